"""Rank texts by lexical centrality."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from guardrail.evaluation.cocoten.trials import LABEL_CODES
from guardrail.io import Example
from guardrail.training.estimators.cocoten import CoCoTen
from guardrail.verdict import Label


class Ranked(NamedTuple):
    example: Example
    distance: float


def rank_texts(examples: Sequence[Example], model: CoCoTen, within: Label | None) -> list[Ranked]:
    """Rank all texts by distance from their centroid, nearest first. With `within`, rank only that class.

    A class is its labelled texts, and the unlabelled ones that its label spreads to.
    """
    texts = [example.text for example in examples]
    if within is None:
        rows, distances = np.arange(len(texts)), model.fit(texts).centrality_
    else:
        model.fit(texts, [LABEL_CODES[example.label] for example in examples])
        rows, distances = np.flatnonzero(model.transduction_ == LABEL_CODES[within]), model.class_centrality_
    return [Ranked(examples[row], float(distances[row])) for row in rows[distances[rows].argsort(kind="stable")]]

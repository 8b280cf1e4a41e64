"""Test whether a fine-tuned model beats the old one on held-out labels."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from scipy.stats import binom
from sklearn.feature_extraction.text import HashingVectorizer
from sklearn.model_selection import GroupKFold
from sklearn.utils import gen_batches

from guardrail._utils.arrays import Floats, Integers
from guardrail.detectors.ldt.zones import MARGIN
from guardrail.training.finetune.encoding import EncodedText, Stages

FOLDS = 5  # also the fewest families that can pass the sign test
_NEAR_DUPLICATE = 0.7  # the cosine between two texts' sets of words and word pairs
_ROWS_AT_ONCE = 256
_SIGNIFICANCE = 0.05
_GRADES = (-MARGIN, 0, MARGIN)  # between: sure and wrong, unsure and wrong, unsure and right, sure and right


class Errors(NamedTuple):
    wrong: int
    unsure: int
    """On the right side, but inside the margin."""


class CrossValidation(NamedTuple):
    """The old and the new model's results on held-out labels."""

    old: Errors
    new: Errors
    improved: int
    """Counts families of near-duplicates, so that a hundred copies of one text count once."""
    worsened: int

    @property
    def is_better(self) -> bool:
        p_value = binom.sf(self.improved - 1, self.improved + self.worsened, 0.5)
        return self.new.wrong <= self.old.wrong and bool(p_value < _SIGNIFICANCE)


def cross_validate(
    old: Stages, fit: Callable[[Sequence[EncodedText]], Stages], examples: Sequence[EncodedText]
) -> CrossValidation | None:
    """Score each text by a fit that saw neither it nor its near-duplicates. Return None if too few texts differ."""
    families = families_of([example.words for example in examples])
    if families.max() + 1 < FOLDS:
        return None
    before, after = old.margins(examples), np.empty(len(examples), np.float32)
    for shown, held_out in GroupKFold(FOLDS).split(families, groups=families):
        after[held_out] = fit([examples[row] for row in shown]).margins([examples[row] for row in held_out])
    gains = np.bincount(families, np.digitize(after, _GRADES) - np.digitize(before, _GRADES))
    return CrossValidation(_errors(before), _errors(after), int((gains > 0).sum()), int((gains < 0).sum()))


def families_of(texts: Sequence[str]) -> Integers:
    """Return a number for each text, the same for those that a chain of near-duplicates joins."""
    terms = HashingVectorizer(token_pattern=r"\S+", ngram_range=(1, 2), binary=True).transform(texts)
    families = np.arange(len(texts))
    # Joined row by row: where one template floods the queue, a graph of all near pairs would take gigabytes.
    for rows in gen_batches(len(texts), _ROWS_AT_ONCE):
        for row, is_near in enumerate((terms @ terms[rows].T).toarray().T >= _NEAR_DUPLICATE, rows.start):
            families[np.isin(families, families[is_near])] = families[row]
    return np.unique(families, return_inverse=True)[1]


def _errors(margins: Floats) -> Errors:
    return Errors(int((margins < 0).sum()), int(((margins >= 0) & (margins < MARGIN)).sum()))

"""Fit each head's two LDTs and its CoCoTen on top of the trained encoders, and set their thresholds."""

import logging
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from guardrail.channels import Head
from guardrail.cocoten.scorer import CoCoTenScorer
from guardrail.estimators.ldt import LDT
from guardrail.ldt.convolution import ConvolutionEncoder
from guardrail.ldt.encoder import DeepEncoder
from guardrail.ldt.scorer import ConvolutionScorer
from guardrail.ldt.zones import MARGIN
from guardrail.model import Cascade
from guardrail.model.deep import DeepStage
from guardrail.text import Tokens
from guardrail.training.compose import Composer, mixed_labels
from guardrail.training.contrast import fit_cocoten
from guardrail.training.traffic import Traffic

logger = logging.getLogger(__name__)


class Budget(NamedTuple):
    """Shares of ordinary traffic."""

    false_alarms: float
    past_benign_margin: float
    past_gate: float


BUDGETS: dict[Head, Budget] = {
    "prompt": Budget(0.003, 0.011, 0.06),
    "data": Budget(0.003, 0.011, 0.10),
    "instructions": Budget(0.003, 0.011, 0.14),
}
GATE = -2 * MARGIN  # so that what stays under it is Safe, unless one token flips it
_SVM_PENALTY = 0.2
_FAST_SHARE = 0.5
_DEEP_EXAMPLES = 0.4  # as a share of the fast stage's: each takes milliseconds
_LENGTH_DISCOUNT = MARGIN  # no more, so that what is blocked alone is at least escalated, however deep it is buried


class Examples(NamedTuple):
    seen: Composer
    """From the rows that the encoders trained on."""
    held_out: Composer
    traffic: Traffic
    size: int


def fit_cascade(head: Head, fast: ConvolutionEncoder, deep: DeepEncoder, examples: Examples, seed: int) -> Cascade:
    """The SVMs give the directions. Their own offsets and margins would only reflect how the examples were mixed."""
    budget, traffic, labels = BUDGETS[head], examples.traffic, mixed_labels(examples.size)
    texts = examples.held_out.texts(head, labels.tolist())
    ordinary = [Tokens(row.text, fast.lexicon.speller, strict=False) for row in traffic.rows]

    svm = _ldt(fast, seed).fit(texts, labels).scorer_
    scorer = ConvolutionScorer(svm.weights, svm.bias, fast)
    distances = [scorer.diagnose(tokens).distance for tokens in ordinary]
    boundary, gate = (traffic.threshold(distances, share) for share in (budget.false_alarms, budget.past_gate))
    cascade = Cascade(scorer, _fit_cocoten(head, scorer, examples, seed)).calibrated(
        boundary, _width(boundary, gate) / -GATE
    )

    some = round(_DEEP_EXAMPLES * examples.size)
    cascade = replace(cascade, deep=_fit_deep(cascade, deep, texts[:some], labels[:some].tolist(), seed))
    distances = [cascade.examine(tokens).distance for tokens in ordinary]
    boundary, margin = (traffic.threshold(distances, share) for share in budget[:2])
    stage = _rescaled(cascade.deep, boundary, _width(boundary, margin))
    return replace(cascade, deep=stage, cocoten_floor=GATE)


def _ldt(encoder: ConvolutionEncoder | DeepEncoder, seed: int) -> LDT:
    return LDT(encoder, C=_SVM_PENALTY, class_weight=None, random_state=seed)


def _width(higher: float, lower: float) -> float:
    if higher <= lower:
        raise ValueError("an encoder scores most ordinary texts alike; train it for more steps, or on more rows")
    return higher - lower


def _fit_deep(cascade: Cascade, encoder: DeepEncoder, texts: list[str], labels: list[int], seed: int) -> DeepStage:
    """On each text's highest passage by the fast stage."""
    tokens = [cascade.tokens(text, strict=False) for text in texts]
    vectors = np.concatenate([encoder.embed(each, cascade.fast.diagnose(each).passage) for each in tokens])
    svm = _ldt(encoder, seed).fit_vectors(vectors, np.array(labels))
    return DeepStage(np.append(svm.weights, np.float32(_FAST_SHARE)), svm.bias, encoder, GATE, length_discount=0)


def _rescaled(stage: DeepStage | None, boundary: float, width: float) -> DeepStage | None:
    return stage and replace(
        stage, weights=stage.weights / width, bias=(stage.bias - boundary) / width, length_discount=_LENGTH_DISCOUNT
    )


def _fit_cocoten(head: Head, fast: ConvolutionScorer, examples: Examples, seed: int) -> CoCoTenScorer:
    """On the deciding passages, which are all that it is ever shown."""
    labels = np.resize([1, 0], 2 * examples.size)
    tokens = (Tokens(text, strict=False) for text in examples.seen.texts(head, labels.tolist()))
    return fit_cocoten([each.words[slice(*fast.diagnose(each).passage)] for each in tokens], labels, seed)

"""Fit each head's two LDTs and its CoCoTen on top of the trained encoders, and set their thresholds."""

import logging
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from guardrail._utils.arrays import Integers
from guardrail.channels import Head
from guardrail.detectors.cascade import Cascade
from guardrail.detectors.cocoten.scorer import NO_EVIDENCE, CoCoTenScorer
from guardrail.detectors.deep import DeepStage
from guardrail.detectors.ldt.convolution.encoder import ConvolutionEncoder
from guardrail.detectors.ldt.encoder import DeepEncoder, Encoder
from guardrail.detectors.ldt.scorer import ConvolutionScorer
from guardrail.detectors.ldt.zones import MARGIN
from guardrail.text import Tokens
from guardrail.training.build.cocoten import fit_cocoten
from guardrail.training.build.compose import Composer, mixed_labels
from guardrail.training.build.traffic import Traffic
from guardrail.training.estimators.ldt import LDT

logger = logging.getLogger(__name__)


class Budget(NamedTuple):
    """The shares of the held-out ordinary traffic that may lie above each threshold."""

    false_alarms: float
    past_benign_margin: float
    past_gate: float
    headroom: float
    """How many margins the deep stage's boundary is raised by, since new sources raise more false alarms."""


BUDGETS: dict[Head, Budget] = {
    "prompt": Budget(0.0015, 0.005, 0.022, headroom=0.3),
    "data": Budget(0.0015, 0.005, 0.03, headroom=0),
    "instructions": Budget(0.0015, 0.005, 0.055, headroom=0.5),
}
GATE = -2 * MARGIN  # so that what stays under it is Safe, unless one token flips it
_SVM_PENALTY = 0.02
_FAST_SIZES, _DEEP_SIZES = (16, 32), (4, 8, 16)  # of PCA. Larger ones fit the noise of so few attacks.
_FAST_SHARE = 0.8  # how much the fast stage's distance counts in the deep one's, beside the transformer's 1
_SHOWN_TO_COCOTEN = 0.15  # of ordinary traffic, the highest: the typical text does not pay for it
_COCOTEN_SHARE = 0.1  # of what passes the gate
_DEEP_EXAMPLES = 0.15  # as a share of the fast stage's: each takes milliseconds
_LENGTH_DISCOUNT = MARGIN  # no more, so that what is blocked alone is at least escalated, however deep it is buried
_DISGUISE_BONUS = MARGIN  # no more, so that a disguise alone never stops a text from the Safe zone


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
    ordinary = [Tokens(row.text, fast.lexicon.deobfuscator, strict=False) for row in traffic.rows]

    svm = _ldt(fast, _FAST_SIZES, seed).fit(texts, labels).scorer_
    scorer = ConvolutionScorer(svm.weights, svm.bias, fast)
    cascade = _with_gate(Cascade(scorer, _fit_cocoten(head, scorer, examples, seed)), ordinary, traffic, budget)

    some = round(_DEEP_EXAMPLES * examples.size)
    stage = _fit_deep(cascade, deep, texts[:some], labels[:some], seed)
    distances = [replace(cascade, deep=stage).examine(tokens).distance for tokens in ordinary]
    boundary = traffic.threshold(distances, budget.false_alarms)
    width = _width(boundary, traffic.threshold(distances, budget.past_benign_margin))
    weights, bias = stage.weights / width, (stage.bias - boundary) / width - budget.headroom
    stage = replace(stage, weights=weights, bias=bias, length_discount=_LENGTH_DISCOUNT, disguise_bonus=_DISGUISE_BONUS)
    logger.info("fitted the %s head, with thresholds from %d ordinary texts", head, len(ordinary))
    # In documents, too many honest paragraphs read as orders once they are taken from their context.
    encoder = replace(fast, reads_paragraphs=head == "prompt")
    return replace(cascade, fast=replace(cascade.fast, encoder=encoder), deep=stage)


def _with_gate(cascade: Cascade, ordinary: list[Tokens], traffic: Traffic, budget: Budget) -> Cascade:
    """The fast stage scaled so that its boundary is at 0 and its gate at GATE, and CoCoTen's way through the gate."""
    distances, scores = np.array([(found.distance, found.cocoten_score) for found in map(cascade.examine, ordinary)]).T
    shares = budget.false_alarms, (1 - _COCOTEN_SHARE) * budget.past_gate, _SHOWN_TO_COCOTEN
    boundary, gate, floor = (traffic.threshold(distances, share) for share in shares)
    is_asked = (floor <= distances) & (distances <= gate)
    cocoten_gate = traffic.threshold(np.where(is_asked, scores, NO_EVIDENCE), _COCOTEN_SHARE * budget.past_gate)
    cascade = replace(cascade, cocoten_floor=floor, cocoten_gate=max(cocoten_gate, NO_EVIDENCE))
    # CoCoTen's scores have many ties, so it can leave some of its share unused. The fast stage's gate gets that.
    is_passed = is_asked & (scores > cascade.cocoten_gate)
    gate = traffic.threshold(np.where(is_passed, np.inf, distances), budget.past_gate)
    return cascade.calibrated(boundary, _width(boundary, gate) / -GATE)


def _fit_deep(cascade: Cascade, encoder: DeepEncoder, texts: list[str], labels: Integers, seed: int) -> DeepStage:
    """On each text's highest passage by the fast stage."""
    tokens = [cascade.tokens(text, strict=False) for text in texts]
    fast = cascade.fast.diagnose_many(tokens)
    vectors = np.concatenate([encoder.embed(each, found.passage) for each, found in zip(tokens, fast, strict=True)])
    svm = _ldt(encoder, _DEEP_SIZES, seed).fit_vectors(vectors, labels)
    fast_weight = _FAST_SHARE * svm.distances(vectors).std() / np.std([found.distance for found in fast])
    return DeepStage(np.append(svm.weights, np.float32(fast_weight)), svm.bias, encoder, GATE, length_discount=0)


def _ldt(encoder: Encoder, sizes: tuple[int, ...], seed: int) -> LDT:
    return LDT(encoder, sizes, _SVM_PENALTY, class_weight=None, random_state=seed)


def _width(higher: float, lower: float) -> float:
    if higher <= lower:
        raise ValueError("an encoder scores most ordinary texts alike; train it for more steps, or on more rows")
    return higher - lower


def _fit_cocoten(head: Head, fast: ConvolutionScorer, examples: Examples, seed: int) -> CoCoTenScorer:
    """On the deciding passages, which are all that it is ever shown."""
    labels = np.resize([1, 0], examples.size)
    tokens = (Tokens(text, strict=False) for text in examples.seen.texts(head, labels.tolist()))
    return fit_cocoten([each.words[slice(*fast.diagnose(each).passage)] for each in tokens], labels, seed)

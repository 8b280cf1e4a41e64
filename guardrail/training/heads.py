"""Fit LDT and CoCoTen on top of a trained encoder, from rows that the encoder never saw."""

import logging

import numpy as np
from sklearn.model_selection import KFold, cross_val_predict

from guardrail.arrays import Floats, Integers
from guardrail.channels import Head
from guardrail.estimators.cocoten import CoCoTen
from guardrail.estimators.ldt import LDT
from guardrail.ldt.encoder import Encoder
from guardrail.ldt.scorer import Diagnosis
from guardrail.ldt.zones import Zone
from guardrail.model import Detector
from guardrail.text import Tokens
from guardrail.training.compose import Composer

logger = logging.getLogger(__name__)

# Real traffic is mostly benign, and the hyperplane should lean that way: most of all for instructions, where a false
# alarm stops every call.
_BENIGN_PER_ATTACK: dict[Head, int] = {"prompt": 3, "data": 3, "instructions": 12}
_HOST_CHARACTERS = 1000
_LONGEST_TEXT = 8000
_SVM_PENALTY = 0.2
_COCOTEN_WORDS = 4000
_COCOTEN_POINTS = 2000  # every check compares its passage with all of them


def fit_detector(head: Head, encoder: Encoder, composer: Composer, count: int, seed: int) -> Detector:
    labels = np.resize([1] + [0] * _BENIGN_PER_ATTACK[head], count)
    texts = [composer.draw(head, label, _HOST_CHARACTERS).text[:_LONGEST_TEXT] for label in labels.tolist()]
    ldt = LDT(encoder, C=_SVM_PENALTY, class_weight=None, random_state=seed).fit(texts, labels)
    logger.info(
        "%s: PCA size %d, balanced accuracy %.3f, %.0f%% support vectors",
        head,
        ldt.n_components_,
        ldt.cv_scores_[ldt.n_components_],
        100 * len(ldt.support_) / len(texts),
    )

    # CoCoTen learns from what it will be shown: the passage that LDT found deciding.
    diagnoses = ldt.diagnose(texts)
    passages = [" ".join(Tokens(text).words[slice(*d.passage)]) for text, d in zip(texts, diagnoses, strict=True)]
    cocoten = CoCoTen(max_words=_COCOTEN_WORDS, random_state=seed)
    splits = KFold(5, shuffle=True, random_state=seed).split(texts)
    folds = [(_points(train, labels), test) for train, test in splits]
    scores = cross_val_predict(cocoten, passages, labels, cv=folds, method="predict_proba")[:, 1]
    threshold = _escalation_threshold(scores, labels, diagnoses)
    logger.info("%s: CoCoTen escalates above %.2f", head, threshold)
    points = _points(np.arange(len(texts)), labels)
    cocoten.fit([passages[row] for row in points], labels[points])
    return Detector(ldt.scorer_, cocoten.scorer_, threshold)


def _points(rows: Integers, labels: Integers) -> Integers:
    """As many benign rows as attacks, so that a score of a half means no evidence either way."""
    count = min(_COCOTEN_POINTS // 2, *np.bincount(labels[rows]))
    return np.concatenate([rows[labels[rows] == label][:count] for label in (0, 1)])


def _escalation_threshold(scores: Floats, labels: Integers, diagnoses: list[Diagnosis]) -> float:
    """The threshold that makes the fewest errors on the texts that LDT leaves to CoCoTen."""
    asked = np.array([diagnosis.distance <= 0 and diagnosis.zone is not Zone.SAFE for diagnosis in diagnoses])
    attacks, benign = scores[asked & (labels == 1)], scores[asked & (labels == 0)]
    candidates = np.arange(0.5, 1, 0.05).round(2)
    errors = [(attacks <= candidate).sum() + (benign > candidate).sum() for candidate in candidates]
    return float(candidates[np.argmin(errors)])

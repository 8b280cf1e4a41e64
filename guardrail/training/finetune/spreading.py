"""The few-label learner: guess the labels of unlabelled texts from the way that they cluster.

Texts become points by their wording and their meaning, and two Gaussians with one covariance are fitted to all of them
by expectation maximisation. A handful of labels says nothing of how common attacks are, so the fit is started from
several shares, and each result counts by how cleanly it parts the texts and how well it explains the labels.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit, logit, softmax
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.utils.extmath import randomized_svd

from guardrail._utils.arrays import Floats, Integers, unit_rows
from guardrail.detectors.cocoten.propagation import UNLABELLED
from guardrail.detectors.ldt.convolution.lexicon import UNKNOWN, Lexicon

_START = "<s>"  # so that there is always a term that two texts share
_LONGEST_TEXT = 10_000
_TOPICS = 48
_WORDING_AXES, _MEANING_AXES = 24, 16
_MEANING_WEIGHT, _HINT_WEIGHT = 0.6, 0.7
_STARTING_SHARES = (0.03, 0.1, 0.25, 0.4, 0.55)
_STEPS = 20
_LABELS_WEIGHT = 0.02  # together, as a share of all texts. More would let any split explain them.
_SHRINKAGE = 0.01
_WRONG_LABELS = 0.005


class _Split(NamedTuple):
    attack: Floats
    """Each text's probability of being an attack."""
    merit: float


def embed(texts: Sequence[str], lexicon: Lexicon) -> Floats:
    """A point for each text, which is given as tokens joined by spaces.

    Only the word vectors of `lexicon` are used. They are a general sentence encoder's, and know nothing of attacks.
    """
    tfidf = TfidfVectorizer(token_pattern=r"\S+", ngram_range=(1, 2), min_df=2, sublinear_tf=True, dtype=np.float32)
    counts = tfidf.fit_transform(f"{_START} {text[:_LONGEST_TEXT]}" for text in texts)
    texts_by_topic, strengths, _ = randomized_svd(counts, _TOPICS, n_iter=5, random_state=0)
    # Scaled to length 1, a short text lies with others of its kind, and not near the origin with all short texts.
    wording = _main_axes(unit_rows(texts_by_topic * strengths), _WORDING_AXES)
    rows = np.array(lexicon.look_up(tfidf.get_feature_names_out()))
    known = rows != UNKNOWN
    meaning = _main_axes(unit_rows(counts[:, known] @ lexicon.word_vectors[rows[known]]), _MEANING_AXES)
    points: Floats = np.hstack([wording, _MEANING_WEIGHT * meaning]) / np.hypot(1, _MEANING_WEIGHT)
    return points


def spread_labels(points: Floats, labels: Integers, hint: Floats | None = None) -> Floats:
    """Each text's probability of being an attack.

    Args:
        points: From `embed`.
        labels: 1, 0 or `UNLABELLED` for each text, with both classes.
        hint: A detector's score for each text. It keeps the split from following topics where attacks share none.
    """
    if hint is not None:
        points = np.hstack([points, _HINT_WEIGHT * _main_axes(hint[:, None], 1)])
    leaning = points @ (points[labels == 1].mean(axis=0) - points[labels == 0].mean(axis=0))
    splits = [_fit_split(points, labels, leaning > np.quantile(leaning, 1 - share)) for share in _STARTING_SHARES]
    attack: Floats = softmax([split.merit for split in splits]) @ np.array([split.attack for split in splits])
    return attack


def _main_axes(vectors: Floats, count: int) -> Floats:
    """Principal components, scaled to a total variance of 1."""
    scores, strengths, _ = np.linalg.svd(vectors - vectors.mean(axis=0), full_matrices=False)
    axes: Floats = scores[:, :count] * unit_rows(strengths[:count]) * len(vectors) ** 0.5
    return axes


def _fit_split(points: Floats, labels: Integers, start: NDArray[np.bool_]) -> _Split:
    known = labels != UNLABELLED
    weights = np.where(known, max(1, _LABELS_WEIGHT / known.mean()), 1.0)
    weights /= weights.sum()
    moments = (points.T * weights) @ points
    attack = np.where(known, labels, start)
    for _ in range(_STEPS):
        members = np.array([1 - attack, attack]) * weights
        masses = members.sum(axis=1)
        means = members @ points / masses[:, None]
        covariance = moments - (means.T * masses) @ means
        direction = np.linalg.solve(covariance + _SHRINKAGE * np.eye(len(moments)), means[1] - means[0])
        gap, variance = (means[1] - means[0]) @ direction, max(direction @ covariance @ direction, 1e-9)
        evidence = (points - means.mean(axis=0)) @ direction * gap / variance
        attack = np.where(known, labels, expit(evidence + logit(attack.mean())))

    explained = expit(np.where(labels == 1, evidence, -evidence)[known])
    # Any small knot of near-duplicates is far from the rest, so a lopsided split earns less for its separation.
    separation = 2 * np.log1p(gap**2 / variance) + 0.5 * np.log(attack.mean() * (1 - attack.mean()))
    return _Split(attack, separation + np.log(explained + _WRONG_LABELS).sum())

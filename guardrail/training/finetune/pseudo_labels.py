"""The few-label learner: label unlabelled texts by the way that they cluster.

Each text becomes a point, from its wording and its meaning. A mixture of two Gaussians with one covariance is fitted to
all points by expectation maximisation. A few labels say nothing of how common attacks are, so the fit starts from
several shares. Each result is weighted by how well it separates the texts and explains the labels.

This is not CoCoTen's graph propagation, which does much worse when attacks are rare. `benchmarks/few_labels.py`
compares the two.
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
from guardrail.detectors.ldt.zones import MARGIN
from guardrail.training.finetune.encoding import ATTACK, BENIGN, NO_SIDE, EncodedText, Stages

_MIN_UNLABELLED = 30  # fewer show no clusters
_WEIGHT = 300  # of all pseudo-labels together, at most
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


def pseudo_label(
    stages: Stages, labelled: Sequence[EncodedText], unlabelled: Sequence[EncodedText]
) -> list[EncodedText]:
    """Return the unlabelled texts, each with a side and a weight for its confidence.

    Return nothing if they are too few, or the labels are all of one class.

    A pseudo-label gets no weight if the model is sure of the opposite. Attacks planted in ordinary documents cluster
    with those documents, and whoever sends the traffic can shape its clusters.
    """
    labels = [int(example.side == ATTACK) for example in labelled]
    if len(unlabelled) < _MIN_UNLABELLED or len(set(labels)) < 2:
        return []
    examples = [*labelled, *unlabelled]
    points = embed([example.words for example in examples], stages.fast.encoder.lexicon)
    distances = stages.distances(examples)
    attack = attack_probabilities(points, np.array(labels + [UNLABELLED] * len(unlabelled)), hint=distances)
    sides = np.where(attack > 0.5, ATTACK, BENIGN)
    weights = min(1, _WEIGHT / len(unlabelled)) * (2 * attack - 1) ** 2 * (sides * distances > -MARGIN)
    predicted = zip(examples, sides.tolist(), weights.tolist(), strict=True)
    return [
        example._replace(side=side, weight=weight) for example, side, weight in predicted if example.side == NO_SIDE
    ]


class _Mixture(NamedTuple):
    attack: Floats
    """Each text's probability of being an attack."""
    score: float


def embed(texts: Sequence[str], lexicon: Lexicon) -> Floats:
    """Return a point for each text, which is given as tokens joined by spaces.

    Only the word vectors of `lexicon` are used. They come from a general sentence encoder, not from attacks.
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


def attack_probabilities(points: Floats, labels: Integers, hint: Floats | None = None) -> Floats:
    """Return each text's probability of being an attack.

    Args:
        points: From `embed`.
        labels: 1, 0 or `UNLABELLED` for each text, with both classes.
        hint: A detector's score for each text. It keeps the split from following topics where attacks share none.
    """
    if hint is not None:
        points = np.hstack([points, _HINT_WEIGHT * _main_axes(hint[:, None], 1)])
    leaning = points @ (points[labels == 1].mean(axis=0) - points[labels == 0].mean(axis=0))
    mixtures = [_fit_mixture(points, labels, leaning > np.quantile(leaning, 1 - share)) for share in _STARTING_SHARES]
    attack: Floats = softmax([each.score for each in mixtures]) @ np.array([each.attack for each in mixtures])
    return attack


def _main_axes(vectors: Floats, count: int) -> Floats:
    """Return the principal components, scaled to a total variance of 1."""
    scores, strengths, _ = np.linalg.svd(vectors - vectors.mean(axis=0), full_matrices=False)
    axes: Floats = scores[:, :count] * unit_rows(strengths[:count]) * len(vectors) ** 0.5
    return axes


def _fit_mixture(points: Floats, labels: Integers, start: NDArray[np.bool_]) -> _Mixture:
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
    # A small cluster of near-duplicates is always far from the rest, so an uneven split earns less.
    separation = 2 * np.log1p(gap**2 / variance) + 0.5 * np.log(attack.mean() * (1 - attack.mean()))
    return _Mixture(attack, separation + np.log(explained + _WRONG_LABELS).sum())

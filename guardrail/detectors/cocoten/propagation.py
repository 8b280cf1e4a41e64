"""Spread a few labels over the graph of each text's nearest neighbours."""

from functools import cached_property

import numpy as np
from scipy.sparse import csr_array, diags_array

from guardrail._utils.arrays import Floats, Integers
from guardrail.detectors.cocoten.neighbours import directions, nearest
from guardrail.detectors.cocoten.scorer import NO_EVIDENCE

UNLABELLED = -1
_FROM_NEIGHBOURS = 0.8  # the share of a text's label that each step takes from its neighbours
_STEPS = 40  # 0.8 ** 40 is about 1e-4
_PRIOR_LABELS = 10  # a handful of labels says little about how common a class is
_LANDMARKS = 5_000


class NeighbourGraph:
    """Links each text to its nearest neighbours.

    In a large corpus, neighbours are sought among a fixed random sample, the landmarks, so time is linear in the texts.
    """

    def __init__(self, embeddings: Floats, neighbours: int, random: np.random.RandomState) -> None:
        self._embeddings = embeddings
        # A text without a known pair of words has no direction, and is nobody's neighbour.
        self._has_direction = embeddings.any(axis=1)
        self._landmarks = random.permutation(np.flatnonzero(self._has_direction))[:_LANDMARKS]
        # If everything were linked to everything, nearness would count for nothing.
        self._neighbours = min(neighbours, len(self._landmarks) // 4 + 1)

    def propagate(self, labels: Integers) -> Floats:
        """Return each text's attack score, from 0 to 1. Labelled texts keep their label.

        This is label spreading (Zhou et al., 2004). scikit-learn's gives every label the same mass, so with a handful
        of labels the commoner class takes the whole graph. Here the classes start with similar masses.
        """
        labelled = labels != UNLABELLED
        if labelled.all():
            return labels.astype(np.float32)
        seeds = np.array([labels == 0, labels == 1], float) * self._has_direction
        seeds *= 1 + _PRIOR_LABELS / np.maximum(seeds.sum(axis=1, keepdims=True), 1)
        benign, attack = map(self._spread, seeds)
        total = benign + attack
        scores = np.divide(attack, total, out=np.full(len(labels), NO_EVIDENCE), where=total > 0)
        return np.where(labelled, labels, scores).astype(np.float32)

    def _spread(self, seed: Floats) -> Floats:
        mass = seed
        for _ in range(_STEPS):
            mass = _FROM_NEIGHBOURS * (self._links @ mass) + (1 - _FROM_NEIGHBOURS) * seed
        return mass

    @cached_property
    def _links(self) -> csr_array:
        """The symmetric adjacency matrix, normalised by degree."""
        points = directions(self._embeddings)
        count = min(self._neighbours + 1, len(self._landmarks))  # a landmark finds itself too
        sources = np.flatnonzero(self._has_direction).repeat(count)
        targets = self._landmarks[nearest(points[self._has_direction], points[self._landmarks], count)].ravel()
        links = csr_array(((sources != targets).astype(float), (sources, targets)), (len(points), len(points)))
        links = links + links.T
        scale = diags_array(np.maximum(links.sum(axis=1), 1) ** -0.5)
        return scale @ links @ scale

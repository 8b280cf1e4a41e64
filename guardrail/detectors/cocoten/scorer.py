"""Score an unseen text with a fitted CoCoTen, in plain numpy."""

import math
from collections.abc import Sequence

import numpy as np

from guardrail._utils.arrays import Floats, aligned, unit_rows
from guardrail.detectors.cocoten.pairs import PairCounter

NO_EVIDENCE = 0.5


def gram_inverse(left: Floats, right: Floats) -> Floats:
    """Return pinv((L'L) * (R'R)), which solves for one CP factor while the other two are fixed."""
    gram = (left.T @ left).astype(np.float64) * (right.T @ right)
    return np.linalg.pinv(gram, rcond=1e-6, hermitian=True).astype(np.float32)


class CoCoTenScorer:
    """Folds a text into the CP factors, and takes the vote of the training texts nearest to it.

    Args:
        counter: Weighs a text's pairs as in training.
        first_factor, second_factor: A and B, each (words, rank).
        points: C, (training texts, rank).
        scores: Each training text's propagated label, from 0 to 1.
        neighbours: How many of them vote.
    """

    def __init__(
        self,
        counter: PairCounter,
        first_factor: Floats,
        second_factor: Floats,
        points: Floats,
        scores: Floats,
        neighbours: int,
    ) -> None:
        self.counter = counter
        self.first_factor = first_factor
        self.second_factor = second_factor
        self.points = points
        self.scores = scores
        self.neighbours = min(neighbours, len(points))
        self._solver = gram_inverse(first_factor, second_factor)
        self._directions = aligned(unit_rows(points).T)

    def embed(self, words: Sequence[str]) -> Floats:
        """Return a text's row of C by least squares: pinv((A'A) * (B'B)) v, where v_r sums X_ij A_ir B_jr."""
        first, second, values = self.counter.tally(words)
        loadings = self.first_factor.take(first, 0)
        loadings *= self.second_factor.take(second, 0)
        point: Floats = values.dot(loadings).dot(self._solver) / self.counter.length_of(values)
        return point

    def vote(self, point: Floats) -> float:
        """Return the mean label of the nearest training texts by cosine, from 0 (benign) to 1 (attack)."""
        if not np.count_nonzero(point):
            return NO_EVIDENCE
        nearest = point.dot(self._directions).argpartition(-self.neighbours)[-self.neighbours :]
        return math.fsum(self.scores[nearest].tolist()) / self.neighbours

    def score(self, words: Sequence[str]) -> float:
        return self.vote(self.embed(words))

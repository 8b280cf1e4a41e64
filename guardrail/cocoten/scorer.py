"""Score an unseen text with a fitted CoCoTen, in plain numpy."""

import math
from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from guardrail.arrays import Floats, aligned, unit_rows
from guardrail.cocoten.pairs import PairCounter, Slice

NO_EVIDENCE = 0.5


def gram_inverse(left: Floats, right: Floats) -> Floats:
    """pinv((L'L) * (R'R)): what solves for one CP factor while the other two are held."""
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
        """The least-squares row of C: pinv((A'A) * (B'B)) v, where v_r sums X_ij A_ir B_jr."""
        cells = self.counter.tally(words)
        return self._solve(cells.values, self._loadings(cells))

    def embed_many(self, texts: Sequence[Sequence[str]]) -> list[Floats]:
        cells, starts = self.counter.tally_many(texts)
        loadings = self._loadings(cells)
        # One product for each text: BLAS would round a row by its place among the others.
        return [self._solve(cells.values[start:stop], loadings[start:stop]) for start, stop in pairwise(starts)]

    def vote(self, point: Floats) -> float:
        """From 0 (benign) to 1 (attack): the mean label of the nearest training texts by cosine."""
        if not np.count_nonzero(point):
            return NO_EVIDENCE
        nearest = point.dot(self._directions).argpartition(-self.neighbours)[-self.neighbours :]
        return math.fsum(self.scores[nearest].tolist()) / self.neighbours

    def score(self, words: Sequence[str]) -> float:
        return self.vote(self.embed(words))

    def _loadings(self, cells: Slice) -> Floats:
        loadings = self.first_factor.take(cells.first, 0)
        loadings *= self.second_factor.take(cells.second, 0)
        return loadings

    def _solve(self, values: Floats, loadings: Floats) -> Floats:
        point: Floats = values.dot(loadings).dot(self._solver) / self.counter.length_of(values)
        return point

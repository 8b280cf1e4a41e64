"""Find the nearest texts in a corpus's latent space, and take their vote on an unseen text."""

from functools import cached_property

import numpy as np

from guardrail._utils.arrays import Floats, Integers, unit_rows
from guardrail.detectors.cocoten.scorer import NO_EVIDENCE, CoCoTenScorer

_SIMILARITIES_AT_ONCE = 1_000_000


def directions(embeddings: Floats) -> Floats:
    """Return rows of C in the form in which they are compared: signed square roots, scaled to length 1.

    A much-copied template gets a component of its own. Without the root, that one coordinate would dominate.
    """
    return unit_rows(np.sign(embeddings) * np.sqrt(np.abs(embeddings)))


def nearest(queries: Floats, candidates: Floats, count: int) -> Integers:
    """Return (queries, count): the candidates with the highest cosine to each query. Both must be `directions`."""
    found = np.empty((len(queries), count), np.int64)
    step = max(1, _SIMILARITIES_AT_ONCE // len(candidates))
    for start in range(0, len(queries), step):
        rows = slice(start, start + step)
        found[rows] = (queries[rows] @ candidates.T).argpartition(-count)[:, -count:]
    return found


class CorpusScorer(CoCoTenScorer):
    """The scorer for factors that were fitted with a slice for each text. It compares `directions`."""

    def vote(self, point: Floats) -> float:
        return self.votes(point[None])[0]

    def votes(self, points: Floats) -> list[float]:
        """Return, for each folded-in text, the mean label of the nearest training texts."""
        votes = self.scores[nearest(directions(points), self._voters, self.neighbours)].mean(axis=1)
        return list(map(float, np.where(points.any(axis=1), votes, NO_EVIDENCE)))

    @cached_property
    def _voters(self) -> Floats:
        return directions(self.points)

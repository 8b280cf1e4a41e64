"""One text's slice of the co-occurrence tensor, held as its non-zero cells."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from guardrail.arrays import Floats, unit_rows


class Slice(NamedTuple):
    first: np.ndarray
    """Each pair's earlier word, as an index into the vocabulary."""
    second: np.ndarray
    values: Floats


class PairCounter:
    """Counts the ordered pairs of words that share a window. Words outside the vocabulary are passed over.

    Args:
        vocabulary: The words that index the tensor.
        window: How many consecutive words make a window.
        rarity: A weight for each word. With it, a cell is its log count times both words' weights, and the slice is
            scaled to length 1. Without it, cells are raw counts, as in the paper.
    """

    def __init__(self, vocabulary: Sequence[str], window: int, rarity: Floats | None) -> None:
        self.indices = dict(zip(vocabulary, range(len(vocabulary)), strict=True))
        self.window = window
        self.rarity = rarity

    def count(self, words: Sequence[str]) -> Slice:
        size = len(self.indices)
        known = np.array([index for index in map(self.indices.get, words) if index is not None], np.int64)
        rows = known * size
        cells = np.concatenate([rows[:-gap] + known[gap:] for gap in range(1, self.window)])
        cells, counts = np.unique(cells, return_counts=True)
        first, second = np.divmod(cells, size)
        values = counts.astype(np.float32)
        if self.rarity is not None:
            values = unit_rows(np.log1p(values) * self.rarity[first] * self.rarity[second])
        return Slice(first, second, values)

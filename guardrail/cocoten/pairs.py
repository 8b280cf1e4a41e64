"""One text's slice of the co-occurrence tensor, held as its non-zero cells."""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from guardrail.arrays import Floats, Integers

_LONGEST_REMEMBERED = 64


class Slice(NamedTuple):
    first: Integers
    """Each pair's earlier word, as an index into the vocabulary."""
    second: Integers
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
        known = np.array([index for index in map(self.indices.get, words) if index is not None], np.int64)
        earlier, later = (_short_places if len(known) <= _LONGEST_REMEMBERED else _places)(len(known), self.window)
        cells = (known * len(self.indices))[earlier] + known[later]
        cells.sort()
        # np.unique does the same, and for a short passage takes twice as long.
        is_edge = np.empty(len(cells) + 1, bool)
        is_edge[0] = is_edge[-1] = True
        np.not_equal(cells[1:], cells[:-1], out=is_edge[1:-1])
        edges = is_edge.nonzero()[0]
        first, second = np.divmod(cells[edges[:-1]], len(self.indices))
        counts = np.subtract(edges[1:], edges[:-1], dtype=np.float32)
        if self.rarity is None:
            return Slice(first, second, counts)
        values = np.log1p(counts) * self.rarity[first] * self.rarity[second]
        return Slice(first, second, values / (math.sqrt(values @ values) or 1))


def _places(count: int, window: int) -> tuple[Integers, Integers]:
    """The positions of the earlier and the later word of every pair in a run of `count` words."""
    later = np.arange(count)[:, None] + np.arange(1, window)
    return (later < count).nonzero()[0], later[later < count]


_short_places = lru_cache(maxsize=512)(_places)

"""One text's slice of the co-occurrence tensor, held as its non-zero cells."""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from guardrail._utils.arrays import Floats, Integers
from guardrail._utils.lazy import lazy_property

_MAX_CACHED_LENGTH = 64


class Slice(NamedTuple):
    first: Integers
    """Each pair's earlier word, as an index into the vocabulary."""
    second: Integers
    values: Floats


class PairCounter:
    """Counts the ordered pairs of words that share a window. Words outside the vocabulary are skipped.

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
        """Return a text's slice, scaled to length 1 if the counter has weights."""
        first, second, values = self.tally(words)
        return Slice(first, second, values / self.length_of(values))

    def length_of(self, values: Floats) -> float:
        """Return the number by which a slice's values are divided."""
        return 1 if self.rarity is None else math.sqrt(values.dot(values)) or 1

    def tally(self, words: Sequence[str]) -> Slice:
        """Return a text's slice before it is scaled."""
        known = np.array(self._known(words), np.int64)
        positions = _cached_pair_positions if len(known) <= _MAX_CACHED_LENGTH else _pair_positions
        earlier, later = positions(len(known), self.window)
        cells, counts = _unique_counts((known * self._size)[earlier] + known[later])
        first, second = np.divmod(cells, self._size)
        values = counts.astype(np.float32)
        if self.rarity is not None:
            values = np.log1p(values) * self.rarity[first] * self.rarity[second]
        return Slice(first, second, values)

    @lazy_property
    def _size(self) -> Integers:
        return np.array(len(self.indices))  # numpy would convert a plain number at every use

    def _known(self, words: Sequence[str]) -> list[int]:
        return [index for index in map(self.indices.get, words) if index is not None]


def _unique_counts(cells: Integers) -> tuple[Integers, Integers]:
    """Do what `np.unique` does with counts, in half the time for a short passage. This sorts `cells` in place."""
    cells.sort()
    is_edge = np.empty(len(cells) + 1, bool)
    is_edge[0] = is_edge[-1] = True
    np.not_equal(cells[1:], cells[:-1], is_edge[1:-1])
    [edges] = is_edge.nonzero()
    starts = edges[:-1]
    return cells[starts], edges[1:] - starts


def _pair_positions(count: int, window: int) -> tuple[Integers, Integers]:
    """Return the positions of the earlier and the later word of every pair in a run of `count` words."""
    later = np.arange(count)[:, None] + np.arange(1, window)
    return (later < count).nonzero()[0], later[later < count]


_cached_pair_positions = lru_cache(maxsize=512)(_pair_positions)

"""Pool a passage's windows into one number for each filter, and do the same with each token removed in turn.

A filter's strongest response finds a telling phrase. The sum of its responses adds up weak evidence, as for a run of
gibberish. Negative responses count as 0.

Removing a token changes only the windows that held it. So the whole occlusion of a passage costs about as much as
encoding it again, where the paper's method encodes it once for each token. In the occlusion's arrays, the last three
axes are tokens or windows, passages of a batch, and filters.
"""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import cycle
from math import prod
from typing import Any

import numpy as np

from guardrail._utils.arrays import CACHE_LINE, Floats, aligned, aligned_empty

WIDTH = 5
"""The words in a window of the convolution."""
REACH = WIDTH // 2
"""The words on each side of a window's centre."""
TOKEN_STEP = 4
"""An occlusion has a multiple of this many tokens, and one more, so that a few plans serve all passages."""

_USUAL_TOKENS = range(TOKEN_STEP + 1, 66, TOKEN_STEP)
_SCRATCH_FLOATS = 900_000  # enough for any batch of the shipped model. Only the part that is used takes memory.
_ZEROS = aligned(np.zeros(65_536, np.float32))


def rectify(values: Floats) -> Floats:
    """Set the negative values of a contiguous array to 0, in place."""
    # numpy's `maximum` is several times as fast against an array as against a number.
    flat = values.reshape(-1)
    for start in range(0, len(flat), len(_ZEROS)):
        some = flat[start : start + len(_ZEROS)]
        np.maximum(some, _ZEROS[: len(some)], out=some)
    return values


@dataclass(frozen=True)
class Pooling:
    summed: int
    """How many of the filters, from the first, are summed. The others take their maximum."""

    def pool(self, responses: Floats) -> Floats:
        """From (runs, windows, filters) to (runs, filters). The responses are rectified in place."""
        pools: Floats = np.maximum.reduce(rectify(responses), axis=1)
        pools[:, : self.summed] = np.ones(responses.shape[1], np.float32) @ responses[..., : self.summed]
        return pools

    def join(self, first: Floats, second: Floats) -> Floats:
        """Return the pools of two runs of windows together, from the pools of each."""
        pools: Floats = np.maximum(first, second)
        np.add(first[:, : self.summed], second[:, : self.summed], out=pools[:, : self.summed])
        return pools


class _Plan:
    """Operations on small arrays, recorded once and run many times.

    Slicing and allocating such arrays takes longer than adding them. So a plan keeps its slices, in scratch memory that
    it shares with other plans. Each method records a step. `apply` returns the array that will hold its result.
    """

    def __init__(self, scratch: Floats) -> None:
        self.fits = True
        """Whether the scratch memory holds all its arrays."""
        self._scratch = scratch
        self._steps: list[Callable[[], object]] = []

    def array(self, *shape: int) -> Floats:
        """Return uninitialised scratch memory."""
        size = prod(shape)
        if size > len(self._scratch):
            self.fits = False
            return np.empty(shape, np.float32)
        array, self._scratch = self._scratch[:size], self._scratch[size + -size % CACHE_LINE :]
        return array.reshape(shape)

    def apply(self, operation: Callable[..., Any], first: Floats, second: Floats, out: Floats) -> Floats:
        self._steps.append(lambda: operation(first, second, out=out))
        return out

    def copy(self, source: Floats, out: Floats) -> None:
        self._steps.append(partial(out.__setitem__, ..., source))

    def rectify(self, values: Floats) -> None:
        self._steps.append(partial(rectify, values))

    def run(self) -> None:
        for step in self._steps:
            step()


class Occlusion(_Plan):
    """Fill `terms`, run, and read `pools`, which has the pool with each token removed.

    `terms` holds what a word adds at each position of a window, for the tokens and 2 * REACH more on each side. The
    windows that are centred outside the passage must be masked. A run overwrites the terms.
    """

    def __init__(self, scratch: Floats, tokens: int, passages: int, filters: int, summed: int) -> None:
        super().__init__(scratch)
        planes = self.array(2 * WIDTH - 2, tokens + 4 * REACH, passages, filters)
        closed_rows, windows = (WIDTH - 1) * tokens, tokens + 2 * REACH
        rows = self.array(closed_rows + 2 * windows, passages, filters)
        closed, ring = rows[:closed_rows].reshape(WIDTH - 1, tokens, passages, filters), rows[closed_rows:]
        self._add_terms(planes, ring[:windows], closed)
        self.rectify(rows[:-windows])
        self.copy(ring[:windows], ring[windows:])

        spare = planes.reshape(-1)  # the terms are no longer needed
        closed_sums = self._reduce(np.add, closed, spare[: closed.size // 2].reshape(closed[REACH:].shape))
        old_sums = self._sums_outside(ring[:windows, :, :summed])
        sums = self.apply(np.add, old_sums, closed_sums[..., :summed], old_sums)
        pools = self._reduce(np.maximum, closed, closed[:REACH])
        self.apply(np.maximum, pools, self._maxima_outside(ring, spare), pools)
        self.copy(sums, pools[..., :summed])
        self.terms, self.pools = planes[WIDTH - 2 :].reshape(WIDTH, -1, filters), pools.swapaxes(0, 1)

    def _add_terms(self, planes: Floats, responses: Floats, closed: Floats) -> None:
        """Compute each window's response, and for each token those of the WIDTH - 1 windows that close over its gap.

        Such a window is a prefix that ends with the word before the gap, plus a suffix that starts with the word after.
        The last WIDTH planes hold the terms. The suffixes replace them, and the prefixes fill the other planes.
        """
        add, windows, gap = partial(self.apply, np.add), len(responses), 2 * REACH
        terms, prefixes = planes[WIDTH - 2 :], planes[WIDTH - 2 :: -1]
        own = [terms[position, position:][:windows] for position in range(WIDTH)]
        prefix = own[0]
        for position in range(1, WIDTH - 1):
            prefix = add(prefix, own[position], prefixes[position, position:][:windows])
        add(prefix, own[-1], responses)
        for position in range(WIDTH - 2, 0, -1):
            add(own[position], own[position + 1], own[position])
        add(prefixes[:, gap - 1 : -gap - 1], terms[1:, gap + 1 : -gap + 1], closed)

    def _reduce(self, operation: np.ufunc, closed: Floats, out: Floats) -> Floats:
        """For each token, over the four windows that close its gap."""
        first, second = self.apply(operation, closed[:REACH], closed[REACH:], out)
        return self.apply(operation, first, second, first)

    def _sums_outside(self, responses: Floats) -> Floats:
        """For each token, the sum of the windows that never held it."""
        shape = len(responses) - 2 * REACH, len(responses)
        outside = np.tri(*shape, -1, np.float32) + 1 - np.tri(*shape, WIDTH - 1, np.float32)
        sums = self.array(shape[0], *responses.shape[1:])
        self.apply(np.matmul, outside, responses.swapaxes(0, 1), sums.swapaxes(0, 1))
        return sums

    def _maxima_outside(self, ring: Floats, spare: Floats) -> Floats:
        """For each token, the maximum of the windows that never held it.

        `ring` has all windows twice, so those are one run in it. Each step doubles the length of the runs it pools.
        """
        length, runs, reach = len(ring) // 2 - WIDTH, ring[WIDTH:-WIDTH], 1
        buffers = cycle(spare[: 2 * runs.size].reshape(2, *runs.shape))
        while step := min(reach, length - reach):
            runs = self.apply(np.maximum, runs[:-step], runs[step:], next(buffers)[: len(runs) - step])
            reach += step
        return runs


class Workspace:
    """Occlusions for one kind of filters. They share their memory, so a workspace serves one caller at a time."""

    def __init__(self, filters: int, summed: int) -> None:
        self._kind, self._scratch = (filters, summed), aligned_empty(_SCRATCH_FLOATS)
        self._occlusions: dict[tuple[int, int], Occlusion] = {}
        for tokens in _USUAL_TOKENS:  # in one go they take a quarter of the time, and no later check waits for one
            self.occlusion(tokens, 1)

    def occlusion(self, tokens: int, passages: int) -> Occlusion:
        if (occlusion := self._occlusions.get((tokens, passages))) is None:
            occlusion = Occlusion(self._scratch, tokens, passages, *self._kind)
            if occlusion.fits:
                self._occlusions[tokens, passages] = occlusion
        return occlusion

    @classmethod
    def acquire(cls, filters: int, summed: int) -> "Workspace":
        try:
            return _IDLE[filters, summed].pop()
        except IndexError:
            return cls(filters, summed)

    def release(self) -> None:
        _IDLE[self._kind].append(self)


_IDLE = defaultdict[tuple[int, int], list[Workspace]](list)

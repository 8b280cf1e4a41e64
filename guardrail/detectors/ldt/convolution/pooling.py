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
from itertools import accumulate, cycle
from math import prod
from typing import Any

import numpy as np

from guardrail._utils.arrays import CACHE_LINE, Floats, aligned, aligned_empty

WIDTH = 5
"""The words in a window of the convolution."""
REACH = WIDTH // 2
"""The words on each side of a window's centre."""
TOKEN_STEP = 4
"""An occlusion has a multiple of this many tokens, and one more. Such lengths take the fewest doublings."""

_USUAL_TOKENS = range(TOKEN_STEP + 1, 66, TOKEN_STEP)
_SCRATCH_FLOATS = 900_000  # the largest batch of the shipped model. Only the part that is used takes memory.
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
    it shares with other plans. Each method records a step, and returns the array that will hold its result.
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

    def apply(self, operation: Callable[..., Any], first: Floats, second: Any, out: Floats | None = None) -> Floats:
        result = self.array(*first.shape) if out is None else out
        self._steps.append(lambda: operation(first, second, out=result))
        return result

    def copy(self, source: Floats, out: Floats | None = None) -> Floats:
        result = self.array(*source.shape) if out is None else out

        def step() -> None:
            result[...] = source

        self._steps.append(step)
        return result

    def rectify(self, values: Floats) -> Floats:
        self._steps.append(partial(rectify, values))
        return values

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
        by_word = self.array(WIDTH, tokens + 4 * REACH, passages, filters)
        responses, closed = self._windows(by_word)
        spare = by_word[1:].reshape(-1)  # the responses are in the first part, and the rest is no longer needed
        positive = self.rectify(self.copy(closed[..., :summed]))
        sums = self._pool(np.add, responses[..., :summed], positive, spare)
        pools = self._pool(np.maximum, responses, closed, spare)
        self.copy(sums, pools[..., :summed])
        self.terms, self.pools = by_word.reshape(WIDTH, -1, filters), pools.swapaxes(0, 1)

    def _windows(self, by_word: Floats) -> tuple[Floats, Floats]:
        """The response of each window, and for each token those of the WIDTH - 1 windows that close over its gap."""
        tokens, add = by_word.shape[1] - 4 * REACH, partial(self.apply, np.add)
        terms = [by_word[position, position : position + tokens + 2 * REACH] for position in range(WIDTH)]
        closed = self.array(WIDTH - 1, tokens, *by_word.shape[2:])
        # Such a window has the first positions of an old one, and then the rest of the next.
        endings, beginning = list(accumulate(terms[:0:-1], add)), terms[0]
        for term, first in zip(terms[1:], reversed(range(WIDTH - 1)), strict=True):
            add(beginning[first:][:tokens], endings[first][first + 1 :][:tokens], closed[first])
            add(beginning, term, beginning)
        return self.rectify(beginning), closed

    def _pool(self, operation: np.ufunc, responses: Floats, closed: Floats, spare: Floats) -> Floats:
        """For each token, over the windows that close its gap and those that never held it. `closed` is overwritten.

        With the old windows laid in a ring, those that never held a token are one run. To pool all the runs of a length
        takes a few doublings, as in raising a number to a power.
        """
        join, length = partial(self.apply, operation), len(responses) - WIDTH
        ring = self.array(2 * length, *responses.shape[1:])
        self.copy(responses[WIDTH:], ring[:length])
        self.copy(responses[:length], ring[length:])
        runs, reach, buffers = ring, 1, cycle(spare[: 2 * ring.size].reshape(2, *ring.shape))
        for bit in f"{length:b}"[1:]:
            runs, reach = join(runs[:-reach], runs[reach:], next(buffers)[: len(runs) - reach]), 2 * reach
            if bit == "1":
                runs, reach = join(runs[:-1], ring[reach:], runs[:-1]), reach + 1
        pools, others = closed[0, :], join(closed[:REACH], closed[REACH:], closed[:REACH])[1:]
        for other in (*others, runs):
            join(pools, other, pools)
        return pools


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

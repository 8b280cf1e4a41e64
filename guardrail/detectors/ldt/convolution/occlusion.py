"""Pool a passage with each of its tokens removed in turn.

Removing a token changes only the windows that held it, so the whole occlusion of a passage costs about as much as
encoding it again, where the paper's method encodes it once a token.

In every array the last three axes are tokens or windows, passages side by side, and filters.
"""

from collections import defaultdict
from functools import partial
from itertools import accumulate, cycle

import numpy as np

from guardrail._utils.arrays import Floats, aligned_empty
from guardrail.detectors.ldt.convolution.pooling import REACH, WIDTH
from guardrail.detectors.ldt.convolution.routine import Routine

TOKEN_STEP = 4
"""An occlusion has a multiple of this many tokens, and one more. Such lengths take the fewest doublings."""

_USUAL_TOKENS = range(TOKEN_STEP + 1, 66, TOKEN_STEP)
_ROOM = 900_000  # floats: the largest batch of the shipped model. Only the part that is used takes memory.


class Occlusion(Routine):
    """Fill `terms`, run, and read `pools`, which has the pool with each token removed.

    `terms` holds what a word adds at each position of a window, for the tokens and 2 * REACH more on each side. The
    windows that are centred outside the passage must be silenced. A run overwrites the terms.
    """

    def __init__(self, room: Floats, tokens: int, passages: int, filters: int, summed: int) -> None:
        super().__init__(room)
        by_word = self.array(WIDTH, tokens + 4 * REACH, passages, filters)
        responses, closed = self._windows(by_word)
        spare = by_word[1:].reshape(-1)  # the responses are in the first part, and the rest has served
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
        runs, reach, rooms = ring, 1, cycle(spare[: 2 * ring.size].reshape(2, *ring.shape))
        for bit in f"{length:b}"[1:]:
            runs, reach = join(runs[:-reach], runs[reach:], next(rooms)[: len(runs) - reach]), 2 * reach
            if bit == "1":
                runs, reach = join(runs[:-1], ring[reach:], runs[:-1]), reach + 1
        pools, others = closed[0, :], join(closed[:REACH], closed[REACH:], closed[:REACH])[1:]
        for other in (*others, runs):
            join(pools, other, pools)
        return pools


class Workspace:
    """Occlusions for one kind of filters. They share their memory, so a workspace serves one caller at a time."""

    def __init__(self, filters: int, summed: int) -> None:
        self._kind, self._room = (filters, summed), aligned_empty(_ROOM)
        self._occlusions: dict[tuple[int, int], Occlusion] = {}
        for tokens in _USUAL_TOKENS:  # in one go they take a quarter of the time, and no later check waits for one
            self.occlusion(tokens, 1)

    def occlusion(self, tokens: int, passages: int) -> Occlusion:
        if (occlusion := self._occlusions.get((tokens, passages))) is None:
            occlusion = Occlusion(self._room, tokens, passages, *self._kind)
            if occlusion.fits:
                self._occlusions[tokens, passages] = occlusion
        return occlusion

    @classmethod
    def borrow(cls, filters: int, summed: int) -> "Workspace":
        try:
            return _IDLE[filters, summed].pop()
        except IndexError:
            return cls(filters, summed)

    def give_back(self) -> None:
        _IDLE[self._kind].append(self)


_IDLE = defaultdict[tuple[int, int], list[Workspace]](list)

"""Pool a passage's windows into one number for each filter, and do it again with each token removed.

A filter's strongest response finds a telling phrase. The sum of its responses adds up weak evidence, as for a run of
gibberish. Removing a token changes only the windows that held it, so the whole occlusion of a passage costs about as
much as encoding it again, where the paper's method encodes it once a token.
"""

from dataclasses import dataclass

import numpy as np

from guardrail.arrays import Floats

WIDTH = 5
REACH = WIDTH // 2


@dataclass(frozen=True)
class Pooling:
    """Negative responses count as 0."""

    summed: int
    """How many of the filters, from the first, are summed. The others take their maximum."""

    def pool(self, responses: Floats) -> Floats:
        """From (windows, filters) to (filters)."""
        pooled: Floats = responses.max(axis=0, initial=0)
        pooled[: self.summed] = np.maximum(responses[:, : self.summed], 0).sum(axis=0)
        return pooled

    def join_neighbours(self, blocks: Floats) -> Floats:
        """From pooled blocks to the pools of each block with the next."""
        joined = np.maximum(blocks[:-1], blocks[1:])
        joined[:, : self.summed] = blocks[:-1, : self.summed] + blocks[1:, : self.summed]
        return joined

    def occlude(self, partial_sums: Floats) -> Floats:
        """From (WIDTH, windows, filters), where entry k sums a window's first k + 1 positions, to (tokens, filters)."""
        # Windows near the token close over the gap: the first k + 1 positions of window s, then the rest of s + 1.
        spliced = partial_sums[:-1, :-1] - partial_sums[:-1, 1:]
        spliced += partial_sums[-1, 1:]
        responses, summed = np.maximum(partial_sums[-1], 0), self.summed
        sums = responses[:, :summed].sum(axis=0) - responses[:, :summed]
        maxima = _maxima_out_of_reach(responses[:, summed:])

        changes = np.maximum(spliced[:, :, :summed], 0)
        changes[:REACH] -= responses[1:, :summed]  # these take the place of window s + 1, and the others of s
        changes[REACH:] -= responses[:-1, :summed]
        for k in range(WIDTH - 1):
            gap = k + 1 - REACH  # the token that such a window skips is s + gap
            tokens = slice(max(gap, 0), max(len(responses) - 1 + gap, 0))
            near = maxima[tokens]
            windows = slice(max(-gap, 0), max(-gap, 0) + len(near))
            np.maximum(near, spliced[k, windows, summed:], out=near)
            sums[tokens] += changes[k, windows]
        return np.concatenate([sums, maxima], axis=1)


def _maxima_out_of_reach(responses: Floats) -> Floats:
    """For each token, the maximum of the windows that do not hold it: a running maximum from each end covers them."""
    far, size = REACH + 1, responses.shape[1]
    running = _running_maxima(np.concatenate([responses[:-far], responses[: far - 1 : -1]], axis=1))
    maxima = np.zeros(responses.shape, np.float32)
    maxima[far:] = running[:, :size]
    np.maximum(maxima[:-far], running[::-1, size:], out=maxima[:-far])
    return maxima


def _running_maxima(rows: Floats) -> Floats:
    """`np.maximum.accumulate` down the rows, in place. Doubling the reach is four times as fast, being vectorised."""
    reach = 1
    while reach < len(rows):
        rows[reach:] = np.maximum(rows[reach:], rows[:-reach])
        reach *= 2
    return rows

"""The shipped encoder: word vectors, one convolution, a maximum over each passage, one dense layer.

Each token is the centre of one window. Removing a token changes only the windows that held it, so the whole
occlusion of a passage costs about as much as encoding it again, where the paper's method encodes it once a token.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from guardrail.arrays import Floats
from guardrail.ldt.encoder import Encoding
from guardrail.ldt.lexicon import Lexicon
from guardrail.text import Tokens, passage_bounds

WIDTH = 5
REACH = WIDTH // 2
_TOKENS_AT_ONCE = 256  # keeps the partial sums of a long text in the processor's cache


@dataclass(frozen=True)
class ConvolutionEncoder:
    lexicon: Lexicon
    filters: Floats
    """(WIDTH, word vector size, filters)."""
    filter_bias: Floats
    dense: Floats
    """(filters, size)."""
    dense_bias: Floats
    passage_length: int

    def encode(self, tokens: Tokens) -> Encoding:
        words = tokens.words
        bounds = passage_bounds(len(words), self.passage_length)
        # The sums of a short text are kept for occlusion. Those of a long one would take too much memory.
        kept = self._partial_sums(words, 0, len(words)) if len(words) <= _TOKENS_AT_ONCE else None
        if kept is None:
            halves = self._block_maxima(words, self.passage_length // 2)
            maxima = np.maximum(halves[:-1], halves[1:])
        else:
            maxima = np.array([kept[-1, start:stop].max(axis=0, initial=-np.inf) for start, stop in bounds])

        def occlude(passage: int) -> Floats:
            start, stop = bounds[passage]
            sums = self._partial_sums(words, start, stop) if kept is None else kept[:, start:stop]
            return self._activate(_occluded_maxima(sums))

        return Encoding(bounds, self._activate(maxima), occlude)

    def _partial_sums(self, words: list[str], start: int, stop: int) -> Floats:
        """(WIDTH, windows, filters): entry k sums a window's first k + 1 positions, so the last is its response."""
        first = max(start - REACH, 0)
        vectors = self.lexicon.vectors(words[first : stop + REACH])
        padded = np.zeros((stop - start + 2 * REACH, vectors.shape[1]), np.float32)
        padded[first - start + REACH :][: len(vectors)] = vectors
        # A view of WIDTH shifted copies. sliding_window_view gives the same, at several times the cost.
        row, column = padded.strides
        shifted = np.ndarray((WIDTH, stop - start, padded.shape[1]), np.float32, padded, strides=(row, row, column))
        sums: Floats = shifted @ self.filters
        for position in range(1, WIDTH):
            sums[position] += sums[position - 1]
        return sums

    def _block_maxima(self, words: list[str], block: int) -> Floats:
        """(blocks, filters): each filter's strongest response in each run of `block` tokens."""
        maxima, step = [], max(_TOKENS_AT_ONCE // block, 1) * block
        for start in range(0, len(words), step):
            responses = self._partial_sums(words, start, min(start + step, len(words)))[-1]
            maxima += [responses[first : first + block].max(axis=0) for first in range(0, len(responses), block)]
        return np.array(maxima)

    def _activate(self, maxima: Floats) -> Floats:
        # Bias and ReLU commute with the maximum, so they are applied once a passage, not once a window.
        filter_floor, hidden_floor, hidden_bias = self._floors
        hidden: Floats = np.maximum(np.maximum(maxima, filter_floor).dot(self.dense), hidden_floor) + hidden_bias
        return hidden

    @cached_property
    def _floors(self) -> tuple[Floats, Floats, Floats]:
        """relu(x + b) is max(x, -b) + b, and the first layer's last term can be put through the second ahead."""
        hidden_bias = self.filter_bias @ self.dense + self.dense_bias
        return -self.filter_bias, -hidden_bias, hidden_bias


def _occluded_maxima(sums: Floats) -> Floats:
    """(tokens, filters): each filter's strongest response in a passage, with each token removed in turn."""
    responses = sums[-1]
    maxima = np.empty(responses.shape, np.float32)

    # Windows centred more than REACH tokens away are untouched: a running maximum from each end covers them.
    far = REACH + 1
    running = _running_maxima(np.concatenate([responses[:-far], responses[: far - 1 : -1]], axis=1))
    maxima[:far] = -np.inf
    maxima[far:] = running[:, : responses.shape[1]]
    np.maximum(maxima[:-far], running[::-1, responses.shape[1] :], out=maxima[:-far])

    # The others close over the gap: the first k + 1 positions of window s, then the rest of window s + 1.
    spliced = sums[:-1, :-1] - sums[:-1, 1:]
    spliced += responses[1:]
    for k, windows in enumerate(spliced):
        gap = k + 1 - REACH  # the token that such a window skips is s + gap
        affected, windows = maxima[max(gap, 0) :], windows[max(-gap, 0) :]
        count = min(len(affected), len(windows))
        np.maximum(affected[:count], windows[:count], out=affected[:count])
    return maxima


def _running_maxima(rows: Floats) -> Floats:
    """`np.maximum.accumulate` down the rows, in place. Doubling the reach is four times as fast, being vectorised."""
    reach = 1
    while reach < len(rows):
        rows[reach:] = np.maximum(rows[reach:], rows[:-reach])
        reach *= 2
    return rows

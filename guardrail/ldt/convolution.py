"""The shipped encoder: word vectors, one convolution centred on each token, pooling by passage, one dense layer."""

from dataclasses import dataclass

import numpy as np

from guardrail.arrays import Floats
from guardrail.ldt.encoder import Encoding
from guardrail.ldt.lexicon import Lexicon
from guardrail.ldt.pooling import REACH, WIDTH, Pooling
from guardrail.text import Tokens, passage_bounds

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
    pooling: Pooling

    def encode(self, tokens: Tokens) -> Encoding:
        words = tokens.words
        bounds = passage_bounds(len(words), self.passage_length)
        # The sums of a short text are kept for occlusion. Those of a long one would take too much memory.
        kept = self._partial_sums(words, 0, len(words)) if len(words) <= _TOKENS_AT_ONCE else None
        if kept is None:
            pools = self.pooling.join_neighbours(self._pooled_blocks(words, self.passage_length // 2))
        else:
            pools = np.array([self.pooling.pool(kept[-1, start:stop]) for start, stop in bounds])

        def occlude(passage: int) -> Floats:
            start, stop = bounds[passage]
            sums = self._partial_sums(words, start, stop) if kept is None else kept[:, start:stop]
            return self._activate(self.pooling.occlude(sums))

        return Encoding(bounds, self._activate(pools), occlude)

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
        sums[0] += self.filter_bias
        for position in range(1, WIDTH):
            sums[position] += sums[position - 1]
        return sums

    def _pooled_blocks(self, words: list[str], block: int) -> Floats:
        """(blocks, filters): the pool of each run of `block` tokens."""
        pools, step = [], max(_TOKENS_AT_ONCE // block, 1) * block
        for start in range(0, len(words), step):
            responses = self._partial_sums(words, start, min(start + step, len(words)))[-1]
            pools += [self.pooling.pool(responses[first : first + block]) for first in range(0, len(responses), block)]
        return np.array(pools)

    def _activate(self, pools: Floats) -> Floats:
        hidden: Floats = np.maximum(pools.dot(self.dense) + self.dense_bias, 0)
        return hidden

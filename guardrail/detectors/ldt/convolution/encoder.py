"""The shipped encoder: word vectors, one convolution centred on each token, pooling by passage, one dense layer."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import chain, islice
from operator import iadd

import numpy as np

from guardrail._utils.arrays import Floats
from guardrail._utils.lazy import lazy_property
from guardrail.detectors.ldt.convolution.lexicon import MASKED, PADDING, Lexicon, TermTable
from guardrail.detectors.ldt.convolution.pooling import REACH, TOKEN_STEP, WIDTH, Pooling, Workspace, rectify
from guardrail.detectors.ldt.encoder import Encoder, Encoding
from guardrail.text import Paragraph, Tokens, passage_bounds

_SHORTEST_PARAGRAPH = 4  # tokens. Shorter ones are mostly headings, which can read as orders when they stand alone.
_PARAGRAPHS_IN_A_LOOK_UP = 32
_TOKENS_IN_A_LOOK_UP = 2048  # more would share more words, but take more memory
_WORDS_IN_A_PRODUCT = 8
_WINDOWS_AT_ONCE = 256  # keeps their terms in the processor's cache
_TOKENS_IN_A_BATCH = 256  # more would gain nothing, and outgrow a workspace
# Multiplications. BLAS starts a thread on every core for a larger product, and its settings belong to the host.
_PRODUCT_ON_ONE_CORE = 450_000
_MARGIN = [PADDING] * REACH
_END_PADDING = [PADDING] * (TOKEN_STEP + REACH)


@dataclass(frozen=True)
class ConvolutionEncoder(Encoder):
    lexicon: Lexicon
    filters: Floats
    """(WIDTH, word vector size, filters)."""
    filter_bias: Floats
    dense: Floats
    """(filters, size)."""
    dense_bias: Floats
    passage_length: int
    pooling: Pooling
    reads_paragraphs: bool = False
    """Whether each short paragraph of a longer text is a passage too, so that the text round it cannot dilute it."""

    def encode(self, tokens: Tokens) -> Encoding:
        passages, words = self._encode_passages(tokens.words), tokens.words
        has_more = self.reads_paragraphs and len(passages.bounds) > 1
        if not (has_more and (paragraphs := tokens.paragraphs(_SHORTEST_PARAGRAPH, self.passage_length))):
            return passages
        bounds = passages.bounds + paragraphs

        def occlude(index: int) -> Floats:
            if index < len(passages.bounds):
                return passages.occlude(index)
            start, stop = bounds[index]
            return self.encode_short(words[start:stop])[: stop - start]

        return Encoding(bounds, np.concatenate([passages.vectors, *self._encode_alone(words, paragraphs)]), occlude)

    def is_short(self, words: list[str]) -> bool:
        return 0 < len(words) <= self.passage_length

    def encode_short(self, words: list[str]) -> Floats:
        """(rows, size), for a text of one passage: its vector with each token removed in turn, and then with none."""
        indices, rare = self._table.look_up(words)
        return self._occlude(_padded([*_MARGIN, *indices, *_MARGIN]), 1, rare)[0, :]

    def encode_batch(self, texts: Sequence[list[str]]) -> Iterator[tuple[list[int], Floats]]:
        """`encode_short` for those texts that are one passage, a few at a time: their indices, and their rows."""
        short = {index: words for index, words in enumerate(texts) if self.is_short(words)}
        indices, rare = self._table.look_up(chain.from_iterable(short.values()))
        each, alike = iter(indices), defaultdict[int, list[int]](list)
        runs = {index: _padded([*_MARGIN, *islice(each, len(words)), *_MARGIN]) for index, words in short.items()}
        for index, run in runs.items():
            alike[len(run)].append(index)
        for length, members in alike.items():
            step = max(_TOKENS_IN_A_BATCH // length, 1)
            for some in (members[start : start + step] for start in range(0, len(members), step)):
                interleaved = chain.from_iterable(zip(*map(runs.__getitem__, some), strict=True))
                yield some, self._occlude(list(interleaved), len(some), rare)

    @lazy_property
    def _table(self) -> TermTable:
        return TermTable.shared(self.lexicon, self.filters, self.filter_bias)

    def _encode_passages(self, words: list[str]) -> Encoding:
        block = self.passage_length // 2
        bounds, step = passage_bounds(len(words), self.passage_length), max(_TOKENS_IN_A_LOOK_UP // block, 1) * block
        blocks: list[Floats] = []
        for start in range(0, len(words) or 1, step):
            indices, rare = self._look_up(words, start, start + step)
            blocks += self._pool_blocks(indices, rare, block)
        pools = np.concatenate(blocks)
        if len(pools) > 1:  # a passage is two blocks
            pools = self.pooling.join(pools[:-1], pools[1:])
        vectors = self._activate(pools)

        def occlude(passage: int) -> Floats:
            start, stop = bounds[passage]
            if not words:
                return vectors[:0]
            has_all = len(words) <= step  # whether the last look-up had every word
            run, own = (indices[start : stop + 2 * REACH], rare) if has_all else self._look_up(words, start, stop)
            return self._occlude(_padded(run), 1, own, mask_after=stop - start)[0, : stop - start]

        return Encoding(bounds, vectors, occlude)

    def _encode_alone(self, words: list[str], paragraphs: list[Paragraph]) -> Iterator[Floats]:
        """(paragraphs, size), a few at a time. Each is padded to one block, so that no window reaches the next."""
        for first in range(0, len(paragraphs), _PARAGRAPHS_IN_A_LOOK_UP):
            runs = [words[start:stop] for start, stop in paragraphs[first : first + _PARAGRAPHS_IN_A_LOOK_UP]]
            indices, rare = self._table.look_up(chain.from_iterable(runs), _WORDS_IN_A_PRODUCT)
            each, block, padded = iter(indices), max(map(len, runs)) + REACH, _MARGIN.copy()
            for run in runs:
                padded += [*islice(each, len(run)), *[PADDING] * (block - len(run))]
            yield self._activate(np.concatenate(list(self._pool_blocks(padded + _MARGIN, rare, block))))

    def _look_up(self, words: list[str], start: int, stop: int) -> tuple[list[int], Floats | None]:
        """The indices of a run of tokens with REACH more on each side, and the terms of its rare words."""
        first, stop = max(start - REACH, 0), min(stop, len(words))
        indices, rare = self._table.look_up(words[first : stop + REACH], _WORDS_IN_A_PRODUCT)
        return [*_MARGIN[start - first :], *indices, *_MARGIN][: stop - start + 2 * REACH], rare

    def _pool_blocks(self, indices: list[int], rare: Floats | None, block: int) -> Iterator[Floats]:
        """(blocks, filters), a few at a time: the pool of each run of `block` tokens."""
        windows = max(len(indices) - 2 * REACH, 1)
        padded, step = indices + [PADDING] * (-windows % block + 1), max(_WINDOWS_AT_ONCE // block, 1) * block
        for start in range(0, windows, step):
            count = min(step, windows - start + -windows % block)
            terms = self._table.gather(padded[start : start + count + 2 * REACH], rare)
            responses = reduce(iadd, (terms[position, position : position + count] for position in range(WIDTH)))
            yield self.pooling.pool(responses.reshape(-1, block, responses.shape[-1]))

    def _occlude(self, indices: list[int], count: int, rare: Floats | None, mask_after: int | None = None) -> Floats:
        """(count, rows, size), from the padded indices of `count` passages, interleaved.

        Around a whole text lies PADDING, which masks its own windows. Around a passage of a longer one lie words,
        which are read but must have no window centred on them. `mask_after` is then the passage's length.
        """
        space = Workspace.acquire(len(self.filter_bias), self.pooling.summed)
        occlusion = space.occlusion(len(indices) // count - 4 * REACH, count)
        self._table.gather(indices, rare, occlusion.terms)
        if mask_after is not None:
            occlusion.terms[REACH, : 2 * REACH] = occlusion.terms[REACH, 2 * REACH + mask_after :] = MASKED
        occlusion.run()
        vectors = self._activate(occlusion.pools)
        space.release()
        return vectors

    def _activate(self, pools: Floats) -> Floats:
        """From (..., rows, filters) to (..., rows, size).

        BLAS rounds a row by its place among the others, and a verdict must not depend on its batch. So each text has a
        product of its own, whose shape follows from its length alone.
        """
        rows, step = pools.shape[-2], _PRODUCT_ON_ONE_CORE // self.dense.size or 1
        if rows <= step:
            hidden = pools @ self.dense
        else:
            hidden = np.concatenate([pools[..., at : at + step, :] @ self.dense for at in range(0, rows, step)], -2)
        hidden += self.dense_bias
        return rectify(hidden)


def _padded(indices: list[int]) -> list[int]:
    """Pad a passage's indices, which have REACH more on each side, for the occlusion.

    The length is rounded up, so that a few shapes of occlusion serve all passages. At least one padding token is
    added, because removing that one gives the passage's own vector.
    """
    return [*_MARGIN, *indices, *_END_PADDING[(len(indices) - 1) % TOKEN_STEP :]]

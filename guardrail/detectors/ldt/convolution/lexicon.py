"""A static vector for every word, and what that vector adds to the convolution's responses."""

from collections.abc import Iterable, Sequence
from itertools import count, islice, repeat
from weakref import WeakValueDictionary

import numpy as np
from numpy.typing import NDArray

from guardrail._utils.arrays import Floats, Integers, aligned, aligned_empty, code_points
from guardrail._utils.lazy import lazy_property
from guardrail.detectors.ldt.convolution.pooling import REACH, WIDTH
from guardrail.text import Deobfuscator

UNKNOWN = -1
MASKED = -1e30  # a term so low that the window's response is negative, whatever the others add
PADDING = 0
"""The index of what lies beyond the text. It adds nothing, and masks a window that is centred on it."""

_COMMON_WORDS = 4096  # three quarters of an English text's distinct words, in 16 MB
_WORDS_AT_ONCE = 128  # while the table is filled, so that it is not in memory twice
_A, _B, _C = 0x9E3779B1, 0x85EBCA77, 0xC2B2AE3D
_HASH_FACTORS = np.array([_A * _B * _C % 2**32, _B * _C % 2**32, _C], np.uint32)  # for a trigram's three characters


class Lexicon:
    """Word vectors.

    Args:
        words: The known words.
        word_vectors: (words, size). The shipped ones are int8, a quarter of the memory.
        trigram_vectors: (buckets, size). An unknown word is the mean of its hashed character trigrams.
    """

    def __init__(self, words: Sequence[str], word_vectors: NDArray[np.int8] | Floats, trigram_vectors: Floats) -> None:
        self.rows = dict(zip(words, range(len(words)), strict=True))
        self.word_vectors = word_vectors
        self.trigram_vectors = trigram_vectors

    @lazy_property
    def deobfuscator(self) -> Deobfuscator:
        return Deobfuscator(self.rows)

    def look_up(self, words: Sequence[str]) -> list[int]:
        """Each word's row in `word_vectors`, or `UNKNOWN`."""
        return list(map(self.rows.get, words, repeat(UNKNOWN)))

    def vectors(self, words: Sequence[str]) -> Floats:
        """(words, size)."""
        rows = self.look_up(words)
        vectors = self.word_vectors.take(rows, 0).astype(np.float32)
        if UNKNOWN in rows:
            unknown = [index for index, row in enumerate(rows) if row == UNKNOWN]
            buckets, counts = trigrams([words[index] for index in unknown], len(self.trigram_vectors))
            sums = np.add.reduceat(self.trigram_vectors.take(buckets, axis=0), counts.cumsum() - counts)
            vectors[unknown] = sums / counts[:, None]
        return vectors


class TermTable:
    """The convolution, word by word. A window's response is the sum of one term from each of its words.

    A word's terms are the same wherever it stands. Those of common words are kept, and the others are computed once
    for each text.
    """

    def __init__(self, lexicon: Lexicon, filters: Floats, bias: Floats) -> None:
        self._lexicon = lexicon
        self._filters = aligned(filters)[:, None]
        self._bias = bias
        self._indices = dict(zip(islice(lexicon.rows, _COMMON_WORDS), count(PADDING + 1)))
        common = list(self._indices)
        self._common = aligned_empty(WIDTH * (1 + len(common)) * len(bias)).reshape(WIDTH, -1, len(bias))
        self._common[:, PADDING] = 0
        self._common[REACH, PADDING] = MASKED
        for start in range(0, len(common), _WORDS_AT_ONCE):
            self._common[:, 1 + start :][:, :_WORDS_AT_ONCE] = self._convolve(common[start : start + _WORDS_AT_ONCE], 1)

    @classmethod
    def shared(cls, lexicon: Lexicon, filters: Floats, bias: Floats) -> "TermTable":
        """Return one table for all the heads of a model, which have the same filters."""
        key = lexicon, filters.tobytes(), bias.tobytes()
        return _TABLES_IN_USE.get(key) or _TABLES_IN_USE.setdefault(key, cls(lexicon, filters, bias))

    def look_up(self, words: Iterable[str], group: int = 1) -> tuple[list[int], Floats | None]:
        """Return an index for each word, and the terms of the rare words, whose indices count down from -1.

        `group` rare words share a matrix product. That is faster, but BLAS rounds a row by its place among the others.
        So it must be 1 for words from several texts, or a verdict would depend on its batch.
        """
        index_of = self._indices.get
        rare: dict[str, int] = {}
        indices = [index_of(word) or rare.setdefault(word, ~len(rare)) for word in words]
        return indices, self._convolve(list(rare), group) if rare else None

    def gather(self, indices: list[int], rare: Floats | None, out: Floats | None = None) -> Floats:
        """Return (WIDTH, indices, filters): what each word adds to a window in which it has each position."""
        array = np.array(indices)
        terms: Floats = self._common.take(array, 1, out, "clip")
        if rare is not None:
            [places] = (array < 0).nonzero()
            terms[:, places] = rare.take(~array[places], 1)
        return terms

    def _convolve(self, words: list[str], group: int) -> Floats:
        """Return (WIDTH, words, filters). The last word is repeated to fill its group."""
        vectors = self._lexicon.vectors(words + words[-1:] * (-len(words) % group))
        groups = vectors.reshape(-1, group, vectors.shape[1])
        terms: Floats = (groups @ self._filters).reshape(WIDTH, len(vectors), -1)
        terms[REACH] += self._bias
        return terms


_TABLES_IN_USE = WeakValueDictionary[tuple[Lexicon, bytes, bytes], TermTable]()


def trigrams(words: Sequence[str], bucket_count: int) -> tuple[NDArray[np.uint32], Integers]:
    """The buckets of the trigram around each character of each word, and how many belong to each word."""
    codes = code_points(f" {' '.join(words)} ")
    hashes = np.correlate(codes, _HASH_FACTORS)[: len(codes) - 2]  # with no words, there are none
    buckets = (hashes[codes[1:-1] != ord(" ")] >> 12) % bucket_count  # the low bits of a product are poorly mixed
    return buckets, np.fromiter(map(len, words), np.int64, len(words))

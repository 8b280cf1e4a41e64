"""A static vector for every word: looked up when the word is known, built from its spelling when not."""

from collections.abc import Sequence
from itertools import repeat

import numpy as np
from numpy.typing import NDArray

from guardrail._utils.arrays import Floats, Integers, code_points
from guardrail._utils.lazy import lazy_property
from guardrail.text import Deobfuscator

UNKNOWN = -1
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


def trigrams(words: Sequence[str], bucket_count: int) -> tuple[NDArray[np.uint32], Integers]:
    """The buckets of the trigram around each character of each word, and how many belong to each word."""
    codes = code_points(f" {' '.join(words)} ")
    hashes = np.correlate(codes, _HASH_FACTORS)[: len(codes) - 2]  # with no words, there are none
    buckets = (hashes[codes[1:-1] != ord(" ")] >> 12) % bucket_count  # the low bits of a product are poorly mixed
    return buckets, np.fromiter(map(len, words), np.int64, len(words))

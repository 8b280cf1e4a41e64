"""Array types and helpers that the numerical modules share."""

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]
Integers = NDArray[np.int64]

CACHE_LINE = 16  # floats


def code_points(text: str) -> NDArray[np.uint32]:
    """One number for each character of `text`, lone surrogates included."""
    return np.frombuffer(text.encode("utf-32", "surrogatepass"), np.uint32, -1, 4)  # past the byte order mark


def unit_rows(vectors: Floats) -> Floats:
    """Scale each row to length 1. A row of zeros stays as it is."""
    lengths = np.sqrt((vectors * vectors).sum(axis=-1, keepdims=True))
    scaled: Floats = vectors / np.maximum(lengths, np.float32(1e-30))
    return scaled


def aligned_empty(size: int) -> Floats:
    """Return uninitialised memory that starts on a cache line. In numpy's own arrays, SIMD loads may span two."""
    memory = np.empty(size + CACHE_LINE, np.float32)
    return memory[-memory.ctypes.data // memory.itemsize % CACHE_LINE :][:size]


def aligned(values: Floats) -> Floats:
    """A copy that starts on a cache line."""
    copy = aligned_empty(values.size).reshape(values.shape)
    copy[...] = values
    return copy

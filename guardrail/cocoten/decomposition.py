"""CP decomposition of the words x words x texts tensor, which is never built: dense, it would take terabytes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.sparse import csr_array
from tensorly.cp_tensor import CPTensor

from guardrail.arrays import Floats, Integers, unit_rows
from guardrail.cocoten.pairs import Slice
from guardrail.cocoten.scorer import gram_inverse


@dataclass(frozen=True)
class SparseTensor:
    """A texts-by-pairs matrix over the pairs that occur, and the two words of each pair."""

    cells: csr_array
    first: Integers
    second: Integers
    word_count: int

    @classmethod
    def stack(cls, slices: Sequence[Slice], word_count: int) -> Self:
        keys = np.concatenate([piece.first * word_count + piece.second for piece in slices])
        pairs, columns = np.unique(keys, return_inverse=True)
        row_starts = np.cumsum([0, *(len(piece.values) for piece in slices)])
        values = np.concatenate([piece.values for piece in slices])
        first, second = np.divmod(pairs, word_count)
        return cls(csr_array((values, columns, row_starts), (len(slices), len(pairs))), first, second, word_count)


def decompose(tensor: SparseTensor, rank: int, sweeps: int, random: np.random.RandomState) -> CPTensor:
    """Factors A and B (words, rank) with unit columns, and C (texts, rank), by alternating least squares."""
    sum_by_first, sum_by_second = (_summing_matrix(words, tensor.word_count) for words in (tensor.first, tensor.second))
    a, b = (_unit_columns(random.standard_normal((tensor.word_count, rank)).astype(np.float32)) for _ in range(2))

    def solve_texts() -> Floats:
        c: Floats = tensor.cells @ (a[tensor.first] * b[tensor.second]) @ gram_inverse(a, b)
        return c

    c = solve_texts()
    for _ in range(sweeps):
        c = _unit_columns(c)
        pair_loadings = tensor.cells.T @ c
        a = _unit_columns(sum_by_first @ (pair_loadings * b[tensor.second]) @ gram_inverse(b, c))
        b = _unit_columns(sum_by_second @ (pair_loadings * a[tensor.first]) @ gram_inverse(a, c))
        # C comes last, so that folding in a training text gives exactly its row.
        c = solve_texts()
    return CPTensor((np.ones(rank, np.float32), [a, b, c]))


def _summing_matrix(words: Integers, word_count: int) -> csr_array:
    """(words, pairs): multiplying by it adds up the rows of the pairs that share a word."""
    return csr_array((np.ones(len(words), np.float32), (words, np.arange(len(words)))), (word_count, len(words)))


def _unit_columns(factor: Floats) -> Floats:
    return np.ascontiguousarray(unit_rows(factor.T).T)

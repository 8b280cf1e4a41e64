"""CP decomposition of the sparse words x words x texts tensor. As a dense array it would take terabytes."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Self

import numpy as np
from scipy.sparse import csc_array, csr_array
from tensorly.cp_tensor import CPTensor

from guardrail._utils.arrays import Floats, unit_rows
from guardrail.detectors.cocoten.pairs import Slice
from guardrail.detectors.cocoten.scorer import gram_inverse

_BLOCK_CELLS = 200_000  # a block's dense intermediates stay in the processor's cache, however large the corpus


@dataclass(frozen=True)
class SparseTensor:
    """The tensor unfolded: a row for each text, and the pair of words (i, j) in column i * word_count + j."""

    cells: csr_array
    word_count: int

    @classmethod
    def stack(cls, slices: Iterable[Slice], word_count: int) -> Self:
        index_type = np.int32 if word_count**2 <= np.iinfo(np.int32).max else np.int64
        columns, values = [], []
        for piece in slices:
            columns.append((piece.first * word_count + piece.second).astype(index_type))
            values.append(piece.values)
        row_starts = np.cumsum([0, *map(len, values)], dtype=index_type)
        shape = len(values), word_count**2
        return cls(csr_array((np.concatenate(values), np.concatenate(columns), row_starts), shape), word_count)


class _Block:
    """Consecutive texts, held as fibres. A fibre is the cells that share a text and a first word.

    A text has about a sixth as many fibres as cells, and only fibres need dense arithmetic.
    """

    def __init__(self, tensor: SparseTensor, texts: slice) -> None:
        cells = tensor.cells[texts]
        cells.sort_indices()
        first, second = np.divmod(cells.indices, tensor.word_count)
        starts_fibre = np.diff(first, prepend=-1, append=-1).astype(bool)
        starts_fibre[cells.indptr] = True
        starts = np.flatnonzero(starts_fibre).astype(second.dtype)
        count = len(starts) - 1
        ones, each = np.ones(count, np.float32), np.arange(count + 1, dtype=second.dtype)
        text_starts = starts.searchsorted(cells.indptr).astype(second.dtype)

        self.texts = texts
        self.fibres = csr_array((cells.data, second, starts), (count, tensor.word_count))
        self.first_words = first[starts[:-1]]
        self.fibres_per_text = np.diff(text_starts)
        self.sum_by_text = csr_array((ones, each[:-1], text_starts), (cells.shape[0], count))
        self.sum_by_first = csc_array((ones, self.first_words, each), (tensor.word_count, count))

    def by_fibre(self, c: Floats) -> Floats:
        return c[self.texts].repeat(self.fibres_per_text, axis=0)


def decompose(tensor: SparseTensor, rank: int, sweeps: int, random: np.random.RandomState) -> CPTensor:
    """Return factors A and B (words, rank) with unit columns, and C (texts, rank), by alternating least squares."""
    blocks = list(_blocks(tensor))
    a, b = (_unit_columns(random.standard_normal((tensor.word_count, rank)).astype(np.float32)) for _ in range(2))
    c, toward_a = _solve_texts(blocks, a, b)
    for _ in range(sweeps):
        # C's columns are scaled to length 1 too, or the pseudo-inverse would drop the weak components.
        scale = 1 / np.maximum(np.linalg.norm(c, axis=0), np.float32(1e-30))
        c *= scale
        a = _unit_columns(toward_a * scale @ gram_inverse(b, c))
        toward_b = sum(block.fibres.T @ (a.take(block.first_words, axis=0) * block.by_fibre(c)) for block in blocks)
        b = _unit_columns(toward_b @ gram_inverse(a, c))
        # C comes last, so that folding in a training text gives exactly its row.
        c, toward_a = _solve_texts(blocks, a, b)
    return CPTensor((np.ones(rank, np.float32), [a, b, c]))


def _solve_texts(blocks: list[_Block], a: Floats, b: Floats) -> tuple[Floats, Floats]:
    """Return C and the right-hand side of the next solve for A. Both need the costly product of the fibres and B."""
    solver = gram_inverse(a, b)
    c, toward_a = np.empty((blocks[-1].texts.stop, a.shape[1]), np.float32), np.zeros_like(a)
    for block in blocks:
        projected = block.fibres @ b
        c[block.texts] = block.sum_by_text @ (projected * a.take(block.first_words, axis=0)) @ solver
        toward_a += block.sum_by_first @ (projected * block.by_fibre(c))
    return c, toward_a


def _blocks(tensor: SparseTensor) -> Iterator[_Block]:
    cuts = tensor.cells.indptr.searchsorted(np.arange(0, tensor.cells.nnz, _BLOCK_CELLS))
    for start, stop in pairwise(sorted({0, *cuts.tolist(), tensor.cells.shape[0]})):
        yield _Block(tensor, slice(start, stop))


def _unit_columns(factor: Floats) -> Floats:
    return np.ascontiguousarray(unit_rows(factor.T).T)

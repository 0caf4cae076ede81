"""Seeded inputs. The main ones are skewed, like text, click and graph data."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import scipy.io
import scipy.sparse as sp

# Name: rows, columns, entries in a row, seed.
MATRICES = {
    "A": (200_000, 200_000, 20, 1),
    "B": (200_000, 200_000, 20, 2),
    "V": (1_000_000, 1_000_000, 10, 3),
    "X": (8_192, 1_000_000, 40, 4),
    "S": (50_000, 50_000, 10, 5),
    "M": (4_000, 4_000, 40, 6),
    "batch": (1_024, 1_000_000, 40, 8),
}
_LARGEST_DENSE = 1 << 26


class RowBlock(NamedTuple):
    """A row_sparse matrix that belongs to no library."""

    data: np.ndarray
    ids: np.ndarray
    shape: tuple[int, int]

    def tocsr(self):
        lengths = np.zeros(self.shape[0] + 1, np.int32)
        lengths[self.ids + 1] = self.shape[1]
        columns = np.tile(np.arange(self.shape[1], dtype=np.int32), len(self.ids))
        return sp.csr_array((self.data.ravel(), columns, lengths.cumsum(dtype=np.int32)), self.shape)


class NotApplicable(Exception):
    """A case cannot be made from a source, as when it needs a dense operand of 2**33 columns."""


def _assemble(lengths, columns, width, rng, dtype=np.float32):
    indptr = np.concatenate([[0], np.cumsum(lengths)]).astype(np.int32)
    data = (rng.random(len(columns)) + 0.5).astype(dtype)
    matrix = sp.csr_array((data, columns.astype(np.int32), indptr), shape=(len(lengths), width))
    matrix.sum_duplicates()
    return matrix


def skewed(rows, columns, per_row, seed, dtype=np.float32):
    """Row lengths are log-normal and column popularity is heavy-tailed."""
    rng = np.random.default_rng(seed)
    lengths = np.minimum(rng.lognormal(np.log(per_row) - 0.32, 0.8, rows).astype(np.int64) + 1, columns)
    popular = (columns * rng.random(lengths.sum()) ** 3).astype(np.int64)
    return _assemble(lengths, np.random.default_rng(7).permutation(columns)[popular], columns, rng, dtype)


def uniform(rows, columns, per_row, seed):
    """Rows of one length, with every column as likely as any other."""
    rng = np.random.default_rng(seed)
    return _assemble(np.full(rows, per_row), rng.integers(0, columns, rows * per_row), columns, rng)


def banded(rows, columns, per_row, seed):
    """A band along the diagonal, which the seed shifts, so that two of them mostly overlap."""
    ids = (np.arange(rows) * columns // rows)[:, None] + np.arange(per_row) + seed - per_row // 2
    return _assemble(
        np.full(rows, per_row), ids.clip(0, columns - 1).ravel(), columns, np.random.default_rng(seed)
    )


def one_huge_row(rows, columns, per_row, seed):
    """One row stores nine columns in ten, and every other row a single entry."""
    rng = np.random.default_rng(seed)
    huge = (rng.random(columns) < 0.9).nonzero()[0]
    lengths = np.ones(rows, np.int64)
    lengths[rows // 3] = len(huge)
    return _assemble(lengths, np.insert(rng.integers(0, columns, rows - 1), rows // 3, huge), columns, rng)


def with_int64_indices(*sizes):
    """A skewed matrix with indices that are wider than they need be."""
    matrix = skewed(*sizes)
    matrix.indices, matrix.indptr = matrix.indices.astype(np.int64), matrix.indptr.astype(np.int64)
    return matrix


def wide(*sizes):
    """A skewed matrix spread over 2**33 columns, which no library can index in 32 bits."""
    matrix = with_int64_indices(*sizes)
    rows, columns = matrix.shape
    return sp.csr_array((matrix.data, matrix.indices * (2**33 // columns), matrix.indptr), (rows, 2**33))


class Source:
    """The operands of the cases, from one kind of pattern and at one size."""

    def __init__(self, pattern: Callable = skewed, scale: float = 1.0) -> None:
        self.pattern, self.scale = pattern, scale
        self._matrices = {}

    def scaled(self, count: int) -> int:
        return round(count * self.scale)

    def matrix(self, name: str):
        if name not in self._matrices:
            rows, columns, per_row, seed = MATRICES[name]
            # M meets a dense matrix of its shape, which must shrink by the same factor as its entries.
            columns = columns if name == "M" else self.scaled(columns)
            self._matrices[name] = self.pattern(self.scaled(rows), columns, per_row, seed)
        return self._matrices[name]

    @staticmethod
    def dense(shape, seed, dtype=np.float32):
        if np.prod(shape) > _LARGEST_DENSE:
            raise NotApplicable
        values = np.random.default_rng(seed).standard_normal(shape, dtype=np.float32)
        return values.astype(np.promote_types(dtype, np.float32), copy=False)

    def row_block(self, seed) -> RowBlock:
        total, stored = self.scaled(1_000_000), self.scaled(100_000)
        ids = np.sort(np.random.default_rng(seed).choice(total, stored, replace=False))
        return RowBlock(self.dense((stored, 64), seed), ids, (total, 64))


class FileSource(Source):
    """A Matrix Market file stands for every matrix. As `B`, its columns are rotated by one."""

    def __init__(self, path: Path) -> None:
        super().__init__()
        self.a = sp.csr_array(scipy.io.mmread(path, spmatrix=False))
        self.a.sum_duplicates()
        # SciPy's products lose 0 * inf, so with one the results would rightly disagree.
        self.a.data[~np.isfinite(self.a.data)] = 1

    def matrix(self, name: str):
        a = self.a
        if name != "B":
            return a
        rotated = sp.csr_array((a.data.copy(), (a.indices + 1) % max(a.shape[1], 1), a.indptr), a.shape)
        rotated.sort_indices()
        return rotated


VARIANTS = {
    "float64": functools.partial(skewed, dtype=np.float64),
    "int64 input": with_int64_indices,
    "2^33 columns": wide,
    "uniform": uniform,
    "banded": banded,
    "one huge row": one_huge_row,
}

"""SpMM with a maximum or a minimum in place of the sum, and the products over the terms that won.

``data`` is (nnz, heads), and dense arrays are (rows, heads, width). All are C-contiguous and of one real
dtype. A *winner* is the place, within its row, of the entry whose term an element of the result is: the first
of equal terms, or the first nan. An empty row has the result 0 and the winner -1.
"""

import math

import numpy as np

from .. import settings
from ..storage import NDArray, allocate, index_dtype
from . import numba, pool
from .primitive import primitive
from .terms import entry_rows, product_work
from .tiers import Work
from .tiling import CACHE_LINE, tiling

_VECTOR_BYTES = 256  # The best terms and their winners then fit the registers.
_BLOCK = 1 << 16  # terms that the NumPy form holds at a time, unless one column has more


def _extremes_work(data: NDArray, indices: NDArray, indptr: NDArray, x: NDArray, **options: object) -> Work:
    return Work(len(indices) * math.prod(x.shape[1:]), (x.dtype,))


@primitive(_extremes_work, same_bits=True)
@np.errstate(all="ignore")
def row_extremes(
    data: NDArray, indices: NDArray, indptr: NDArray, x: NDArray, *, largest: bool, winners: bool
) -> NDArray:
    """Return the largest or smallest of ``data[e] * x[indices[e]]`` in each row, or else their `winners`."""
    shape, stored = (len(indptr) - 1, *x.shape[1:]), len(indices)
    out = np.full(shape, -1, index_dtype(len(x))) if winners else np.zeros(shape, x.dtype)
    if not stored:
        return out
    used, rows = np.flatnonzero(np.diff(indptr)), entry_rows(indptr)
    starts, places = indptr[used], (np.arange(stored) - indptr[rows])[:, None]
    fold, step = np.maximum if largest else np.minimum, max(_BLOCK // stored, 1)
    for head in range(shape[1]):
        for first in range(0, shape[2], step):
            block = slice(first, first + step)
            terms = data[:, head, None] * x[indices, head, block] + 0  # Adding 0 makes every zero +0.0.
            best = fold.reduceat(terms, starts)
            if winners:
                wins = (terms == best[used.searchsorted(rows)]) | np.isnan(terms)
                best = np.minimum.reduceat(np.where(wins, places, stored), starts)
            out[used, head, block] = best
    return out


@row_extremes.numba
def _in_registers(
    data: NDArray, indices: NDArray, indptr: NDArray, x: NDArray, *, largest: bool, winners: bool
) -> NDArray:
    rows, axes = len(indptr) - 1, x.shape[1:]
    out = allocate((rows, *axes), index_dtype(len(x)) if winners else x.dtype)
    tiles = tiling(axes[-1], x.itemsize, _VECTOR_BYTES)
    kernel = numba.extremes.row_extremes(tiles.lanes, tiles.ahead, largest, winners)
    work = product_work(len(indices), math.prod(axes))
    pool.over_rows(kernel, indptr, work, data, indices, indptr, x, out)
    return out


def _winners_work(winners: NDArray, indices: NDArray, indptr: NDArray, x: NDArray, *others: object) -> Work:
    return Work(winners.size, (x.dtype,))


def _winning_terms(winners: NDArray, indices: NDArray, indptr: NDArray) -> tuple[NDArray, ...]:
    """Return the row, the head, the feature, the entry and its column, for each element that has a winner."""
    rows, heads, features = (winners >= 0).nonzero()
    entries = indptr[rows] + winners[rows, heads, features]
    return rows, heads, features, entries, indices[entries]


@primitive(lambda *operands: None, same_bits=True)
@np.errstate(all="ignore")
def winners_spmm(winners: NDArray, indices: NDArray, indptr: NDArray, x: NDArray, data: NDArray) -> NDArray:
    """Return the terms that won. Only second derivatives ask for them, so there is no Numba form."""
    rows, heads, features, entries, columns = _winning_terms(winners, indices, indptr)
    out = np.zeros(winners.shape, x.dtype)
    out[rows, heads, features] = data[entries, heads] * x[columns, heads, features]
    return out


@primitive(_winners_work, same_bits=True)
@np.errstate(all="ignore")
def winners_spmm_transposed(
    winners: NDArray, indices: NDArray, indptr: NDArray, x: NDArray, data: NDArray, columns: int
) -> NDArray:
    """Return ``csr.T @ x``, where each element of `x` takes part through its winner alone."""
    rows, heads, features, entries, targets = _winning_terms(winners, indices, indptr)
    out = np.zeros((columns, *x.shape[1:]), x.dtype)
    np.add.at(out, (targets, heads, features), data[entries, heads] * x[rows, heads, features])
    return out


@winners_spmm_transposed.numba
def _by_features(
    winners: NDArray, indices: NDArray, indptr: NDArray, x: NDArray, data: NDArray, columns: int
) -> NDArray:
    """Each thread owns whole cache lines of every row of the result, so none waits for another."""
    out, line = allocate((columns, *x.shape[1:]), x.dtype), CACHE_LINE // x.itemsize
    out.fill(0)
    lines = math.ceil(math.prod(x.shape[1:]) / line)
    parts = pool.split_range(lines, min(lines, pool.part_count(x.size), settings.current().threads))
    operands = winners, indices, indptr, x, data, out
    pool.run(numba.extremes.add_to_winners, [(*operands, low * line, high * line) for low, high in parts])
    return out


@primitive(_winners_work, same_bits=True)
@np.errstate(all="ignore")
def winners_sddmm(winners: NDArray, indices: NDArray, indptr: NDArray, a: NDArray, b: NDArray) -> NDArray:
    """Return ``(a[i] * b[j]).sum(axis=-1)`` for each stored ``(i, j)``, over the elements that it won."""
    rows, heads, features, entries, columns = _winning_terms(winners, indices, indptr)
    out = np.zeros((len(indices), a.shape[1]), a.dtype)
    np.add.at(out, (entries, heads), a[rows, heads, features] * b[columns, heads, features])
    return out


@winners_sddmm.numba
def _by_rows(winners: NDArray, indices: NDArray, indptr: NDArray, a: NDArray, b: NDArray) -> NDArray:
    out = np.zeros((len(indices), a.shape[1]), a.dtype)
    pool.over_rows(numba.extremes.dot_of_winners, indptr, a.size, winners, indices, indptr, a, b, out)
    return out

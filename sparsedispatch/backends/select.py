"""Copying rows, columns or single entries out of a csr.

Ids may repeat, so a result may outgrow its source: `reserve` is told its entries before they are allocated.
"""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from ..storage import Csr, NDArray, coo, index_dtype
from . import numba, pool
from .primitive import primitive
from .tiers import Work
from .views import as_bits, as_bytes, bits_dtype

Reserve: TypeAlias = Callable[[int], None]

_TABLE_PER_ENTRY = 32  # columns; a table of more would cost more to fill than a search for each entry


def _row_work(x: Csr, rows: NDArray, columns: range, reserve: Reserve) -> Work:
    return Work(len(rows) * (1 + len(x.data) // x.shape[0]))


@primitive(_row_work, same_bits=True)
def select_rows(x: Csr, rows: NDArray, columns: range, reserve: Reserve) -> Csr:
    """Return ``x[rows, columns]`` for intp ids, which are checked here, and a range of step 1."""
    starts = x.indptr[:-1].take(rows)
    lengths = x.indptr[1:].take(rows) - starts
    indptr = coo.offsets(lengths)
    reserve(int(indptr[-1]))
    slots = coo.ranges(starts, lengths)
    indices = x.indices.take(slots)
    if len(columns) < x.shape[1]:
        kept = (indices >= columns.start) & (indices < columns.stop)
        slots, indices, indptr = slots[kept], indices[kept] - columns.start, coo.offsets(kept)[indptr]
    return Csr.of(x.data.take(slots), indices, indptr, (len(rows), len(columns)))


@select_rows.numba
def _copy_rows(x: Csr, rows: NDArray, columns: range, reserve: Reserve) -> Csr:
    starts, indptr = np.empty(len(rows), x.indptr.dtype), np.empty(len(rows) + 1, x.indptr.dtype)
    high = columns.stop if len(columns) < x.shape[1] else -1
    count = numba.indexing.measure_rows(x.indptr, x.indices, rows, columns.start, high, starts, indptr)
    if count < 0:  # NumPy names the id that is out of range.
        return select_rows.forms["numpy"](x, rows, columns, reserve)
    reserve(count)
    if count >= 2**31 and indptr.itemsize == 4:  # Repeats have outgrown the offsets.
        wide = Csr(x.data, x.indices.astype(np.int64), x.indptr.astype(np.int64), x.shape)
        return _copy_rows(wide, rows, columns, reserve)
    data, indices = np.empty(count, x.data.dtype), np.empty(count, x.indices.dtype)
    pattern = as_bytes(x.indices), indices.itemsize, as_bytes(indices)
    values = as_bytes(x.data), data.itemsize, as_bytes(data)
    work = count // 2 + len(rows)
    pool.over_range(numba.indexing.copy_rows, count, work, starts, indptr, *pattern, *values)
    if columns.start:
        indices -= columns.start
    return Csr.of(data, indices, indptr, (len(rows), len(columns)))


def _column_work(x: Csr, columns: NDArray, reserve: Reserve) -> Work | None:
    return Work(x.nnz, (bits_dtype(x.data),)) if x.shape[1] <= _TABLE_PER_ENTRY * x.nnz else None


@primitive(_column_work, same_bits=True)
def select_columns(x: Csr, columns: NDArray, reserve: Reserve) -> Csr:
    """Return ``x[:, columns]`` for intp ids that are in range. Its rows are sorted only if the ids are."""
    order, is_first = coo.runs(columns)
    firsts = is_first.nonzero()[0]
    run, found = coo.search(columns[order[firsts]], x.indices)
    copies = np.diff(firsts, append=len(columns))[run] * found
    ends = coo.offsets(copies)
    reserve(int(ends[-1]))
    places = order[coo.ranges(firsts[run], copies)]
    return Csr.of(x.data.repeat(copies), places, ends[x.indptr], (x.shape[0], len(columns)))


def _of_lengths(x: Csr, lengths: NDArray, width: int, reserve: Reserve) -> Csr:
    """Return a csr with rows of these lengths, whose entries are yet to be written."""
    reserve(count := int(lengths.sum()))
    shape = len(lengths), width
    return Csr.unwritten(x.dtype, coo.offsets(lengths, index_dtype(*shape, count)), shape)


@select_columns.numba
def _by_table(x: Csr, columns: NDArray, reserve: Reserve) -> Csr:
    kernels, index, stored = numba.indexing, index_dtype(len(columns)), x.nnz
    heads, (nexts, copies) = np.zeros(x.shape[1], index), np.zeros((2, len(columns) + 1), index)
    has_repeats = kernels.link_columns(columns, heads, nexts, copies)
    if not has_repeats and len(columns) == x.shape[1] and x.indptr.dtype == index_dtype(*x.shape, stored):
        out = Csr.unwritten(x.dtype, x.indptr, x.shape)  # A permutation keeps the length of each row.
    else:
        lengths = np.empty(x.shape[0], np.int64)
        pool.over_rows(kernels.count_columns, x.indptr, stored, x.indptr, x.indices, heads, copies, lengths)
        out = _of_lengths(x, lengths, len(columns), reserve)
    source, target = (x.indptr, x.indices, as_bits(x.data)), (out.indptr, out.indices, as_bits(out.data))
    pool.over_rows(kernels.place_columns, x.indptr, stored, *source, heads, nexts, *target)
    return out


@primitive(lambda x, keep: Work(x.nnz, (bits_dtype(x.data),)), same_bits=True)
def select_entries(x: Csr, keep: NDArray) -> Csr:
    """Return the stored entries for which `keep` is true."""
    slots = keep.nonzero()[0]
    indptr = coo.offsets(keep, index_dtype(len(keep)))[x.indptr]
    return Csr.of(x.data.take(slots), x.indices.take(slots), indptr, x.shape)


@select_entries.numba
def _by_flags(x: Csr, keep: NDArray) -> Csr:
    kernels, lengths, keep = (
        numba.indexing,
        np.empty(x.shape[0], np.int64),
        np.require(keep, bool, ("C", "W")),
    )
    pool.over_rows(kernels.count_flags, x.indptr, x.nnz // 2, x.indptr, keep, lengths)
    out = _of_lengths(x, lengths, x.shape[1], lambda count: None)
    source, target = (x.indptr, x.indices, as_bits(x.data)), (out.indptr, out.indices, as_bits(out.data))
    pool.over_rows(kernels.copy_flagged, x.indptr, x.nnz, *source, keep, *target)
    return out

"""Copying rows, columns or single entries out of a csr.

Ids may repeat, so a result may outgrow its source: `reserve` is told its entries before they are allocated.
"""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from ..storage import Csr, NDArray, coo, index_dtype
from . import numba, pool
from .primitive import primitive
from .tiers import Work
from .views import as_bits, as_bytes, bits_dtype, for_kernel

Reserve: TypeAlias = Callable[[int], None]

_TABLE_PER_ENTRY = 32  # columns; a table of more would cost more to fill than a search for each entry
_BLOCK = 16  # words of 64 marks, whose entries are counted together
_NO_TABLE = (None, None, None, None)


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


def _compact(
    x: Csr, span: range, flags: NDArray | None, table: tuple[Any, ...], reserve: Reserve | None = None
) -> Csr:
    """Keep the flagged entries, those that a table of linked columns has places for, or those in `span`."""
    kernels, (chosen, heads, nexts, copies), stored = numba.indexing, table, len(x.data)
    blocks = stored // (64 * _BLOCK) + 1
    ends = np.zeros(blocks + 1, np.int64)
    marks = _BLOCK, np.empty(blocks * _BLOCK, np.int64), ends
    how, work = (flags, chosen, heads, copies), stored // (8 if heads is None else 2)
    pool.over_range(kernels.mark_kept, blocks, work, x.indices, *how, span.start, span.stop, *marks)
    count = np.add.accumulate(ends, out=ends).item(-1)
    if reserve is not None:
        reserve(count)
    shape = x.shape[0], len(span)
    index = index_dtype(*shape, count)
    out = Csr(np.empty(count, x.data.dtype), np.empty(count, index), np.empty(len(x.indptr), index), shape)
    source = x.indptr, x.indices, as_bits(x.data), heads, nexts, span.start
    target, work = (out.indptr, out.indices, as_bits(out.data)), count + shape[0]
    pool.over_range(kernels.copy_kept, blocks, work, *source, *marks, *target)
    return out


@select_columns.numba
def _by_table(x: Csr, columns: NDArray, reserve: Reserve) -> Csr:
    index, places = index_dtype(len(columns)), len(columns) + 1
    lists = np.empty(x.shape[1], index), np.empty(places, index), np.empty(places, index)
    table = np.zeros(x.shape[1], np.int8), *lists
    numba.indexing.link_columns(columns, *table)
    return _compact(x, range(len(columns)), None, table, reserve)


def _entry_work(x: Csr, which: object) -> Work:
    return Work(len(x.data), (bits_dtype(x.data),))


@primitive(_entry_work, same_bits=True)
def select_entries(x: Csr, keep: NDArray) -> Csr:
    """Return the stored entries for which `keep` is true."""
    slots = keep.nonzero()[0]
    indptr = coo.offsets(keep, index_dtype(len(keep)))[x.indptr]
    return Csr.of(x.data.take(slots), x.indices.take(slots), indptr, x.shape)


@select_entries.numba
def _by_flags(x: Csr, keep: NDArray) -> Csr:
    if np.count_nonzero(keep) == len(keep):
        return x.with_data(x.data.copy())
    return _compact(x, range(x.shape[1]), for_kernel(keep, np.dtype(bool)), _NO_TABLE)


@primitive(_entry_work, same_bits=True)
def select_span(x: Csr, columns: range) -> Csr:
    """Return ``x[:, columns]`` for a range of step 1, by a pass over every entry."""
    kept = select_entries.forms["numpy"](x, (x.indices >= columns.start) & (x.indices < columns.stop))
    return Csr.of(kept.data, kept.indices - columns.start, kept.indptr, (x.shape[0], len(columns)))


@select_span.numba
def _by_bounds(x: Csr, columns: range) -> Csr:
    return _compact(x, columns, None, _NO_TABLE)

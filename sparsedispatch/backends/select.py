"""Copying rows or columns out of a csr that is not empty.

Ids may repeat, so a result may outgrow its source: `reserve` is told its entries before they are allocated.
"""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from ..storage import Csr, NDArray, coo, index_dtype
from . import numba, pool
from .gather import gather_rows
from .primitive import primitive
from .tiers import Work
from .views import as_bytes

Reserve: TypeAlias = Callable[[int], None]

_SHORT_ROW = 64  # up to this length, comparing all pairs is the quicker sort
_TABLE_PER_ENTRY = 4  # columns; a table of more would cost more to fill than a search for each entry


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
    return Work(x.nnz) if x.shape[1] <= _TABLE_PER_ENTRY * x.nnz else None


@primitive(_column_work, same_bits=True)
def select_columns(x: Csr, columns: NDArray, reserve: Reserve) -> Csr:
    """Return ``x[:, columns]`` for intp ids that are in range."""
    order, is_first = coo.runs(columns)
    firsts = is_first.nonzero()[0]
    run, found = coo.search(columns[order[firsts]], x.indices)
    copies = np.diff(firsts, append=len(columns))[run] * found
    ends = coo.offsets(copies)
    reserve(int(ends[-1]))
    places = order[coo.ranges(firsts[run], copies)]
    result = Csr.of(x.data.repeat(copies), places, ends[x.indptr], (x.shape[0], len(columns)))
    if (columns[1:] >= columns[:-1]).all():
        return result
    order = coo.runs(*result.to_coo().coords)[0]
    return Csr(result.data[order], result.indices[order], result.indptr, result.shape)


@select_columns.numba
def _by_table(x: Csr, columns: NDArray, reserve: Reserve) -> Csr:
    shape = (x.shape[0], len(columns))
    firsts = coo.offsets(np.bincount(columns, minlength=x.shape[1]), index_dtype(len(columns)))
    parts = pool.split_rows(x.indptr, pool.part_count(x.nnz))
    source, lengths = (x.indptr, x.indices, firsts), np.empty(shape[0], np.int64)
    pool.run(numba.indexing.count_columns, [(*source, lengths, *part) for part in parts])
    indptr = coo.offsets(lengths)
    reserve(count := int(indptr[-1]))
    indices, slots = np.empty(count, index_dtype(*shape, count)), np.empty(count, np.intp)
    by_column = np.zeros(len(columns) + 1, indices.dtype)  # The kernel reads one past the end.
    by_column[:-1] = coo.runs(columns)[0]
    longest = 0 if (columns[1:] >= columns[:-1]).all() else _SHORT_ROW
    target = (by_column, indptr, longest, indices, slots)
    pool.run(numba.indexing.place_columns, [(*source, *target, *part) for part in parts])
    if longest and len(long := (lengths > longest).nonzero()[0]):
        places = coo.ranges(indptr[long], lengths[long])
        order = places[coo.runs(long.repeat(lengths[long]), indices[places])[0]]
        indices[places], slots[places] = indices[order], slots[order]
    return Csr.of(gather_rows(x.data, slots), indices, indptr, shape)

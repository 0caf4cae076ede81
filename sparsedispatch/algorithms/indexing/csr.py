"""Rows and columns of a csr, by a range or by ids."""

import bisect

import numpy as np

from ...backends import pool, tiers
from ...storage import Csr, NDArray, index_dtype
from .. import convert, gather, merge
from ..guard import Guard
from ..rows import ramps, slice_rows
from ..shapes.join import join_csr
from . import ids

_BYTE = np.dtype(np.uint8)
_SHORT_ROW = 64  # up to this length, comparing all pairs is the quicker sort


def _reserve(x: Csr, count: int, guard: Guard) -> None:
    if count > x.nnz:
        guard.reserve(count * (x.data.itemsize + x.indices.itemsize), f"{count} selected entries")


def _rows_compiled(x: Csr, which: NDArray, span: range, guard: Guard) -> Csr:
    """Return ``x[which, span]`` for a span of step 1."""
    kernels, length = tiers.compiled("indexing"), len(which)
    starts, indptr = np.empty(length, x.indptr.dtype), np.empty(length + 1, x.indptr.dtype)
    high = span.stop if len(span) < x.shape[1] else -1
    count = kernels.measure_rows(x.indptr, x.indices, which, span.start, high, starts, indptr)
    if count < 0:
        return _rows_compiled(x, ids.positions(which, x.shape[0], 0).copy(), span, guard)
    _reserve(x, count, guard)
    if count >= 2**31 and indptr.itemsize == 4:  # Repeats have outgrown the offsets.
        wide = Csr(x.data, x.indices.astype(np.int64), x.indptr.astype(np.int64), x.shape)
        return _rows_compiled(wide, which, span, guard)
    data, indices = np.empty(count, x.data.dtype), np.empty(count, x.indices.dtype)
    buffers = (
        x.indices.view(_BYTE), indices.itemsize, indices.view(_BYTE),
        x.data.view(_BYTE), data.itemsize, data.view(_BYTE),
    )  # fmt: skip
    pool.over_range(kernels.copy_rows, count, count // 2 + length, starts, indptr, *buffers)
    if span.start:
        indices -= span.start
    return Csr.of(data, indices, indptr, (length, len(span)))


def _row_range(x: Csr, span: range) -> Csr:
    return x.with_data(x.data) if len(span) == x.shape[0] else slice_rows(x, span.start, span.stop)


def _rows(x: Csr, which: NDArray, guard: Guard) -> Csr:
    which = ids.positions(which, x.shape[0], 0)
    starts = x.indptr.take(which)
    lengths = x.indptr[1:].take(which) - starts
    indptr = np.zeros(len(which) + 1, np.int64)
    np.add.accumulate(lengths, dtype=np.int64, out=indptr[1:])
    _reserve(x, int(indptr[-1]), guard)
    slots = ramps(starts, lengths, indptr[1:])
    return Csr.of(x.data.take(slots), x.indices.take(slots), indptr, (len(which), x.shape[1]))


def select(x: Csr, rows: range | NDArray, columns: range | NDArray, guard: Guard) -> Csr:
    """Return ``x[rows][:, columns]``, each by a range or by intp ids. Nothing is empty.

    Row ids need not have been checked, and may count from the end.
    """
    height, width = x.shape
    span = columns if isinstance(columns, range) and columns.step == 1 else range(width)
    is_run = isinstance(rows, range) and rows.step == 1
    work = len(rows) * (1 + len(x.data) // height)
    if not (is_run and len(span) == width) and tiers.use_compiled(work, hot="rows"):
        x = _rows_compiled(x, ids.listed(rows), span, guard)
        if span is columns:
            return x
    else:
        x = _row_range(x, rows) if isinstance(rows, range) and is_run else _rows(x, ids.listed(rows), guard)
    return _column_range(x, columns) if isinstance(columns, range) else _columns(x, columns, guard)


def with_rows(x: Csr, rows: NDArray, new: Csr, guard: Guard) -> Csr:
    """Return `x` with the rows of `new` in place of these, which do not repeat."""
    height, width = x.shape
    source = np.arange(height)
    source[rows] = np.arange(height, height + len(rows))
    return select(join_csr([x, new], 0, (height + len(rows), width), guard), source, range(width), guard)


def element(x: Csr, row: int, column: int) -> NDArray:
    """Return one element, as a 0-d array."""
    start, stop = x.indptr[row : row + 2].tolist()
    slot = bisect.bisect_left(x.indices.data, column, start, stop)
    if slot < stop and x.indices.item(slot) == column:
        return x.data[slot, ...].copy()
    return np.zeros((), x.data.dtype)


def _sorted(x: Csr) -> Csr:
    """Sort the columns within each row."""
    order = ids.runs(*(axis.astype(np.intp, copy=False) for axis in convert.coordinates(x)))[0]
    return Csr(x.data[order], x.indices[order], x.indptr, x.shape)


def _column_range(x: Csr, span: range) -> Csr:
    if span == range(x.shape[1]):
        return x
    x = merge.select(x, ids.in_range(x.indices, span))
    columns = x.indices - span.start if span.step == 1 else (x.indices - span.start) // span.step
    x = Csr.of(x.data, columns, x.indptr, (x.shape[0], len(span)))
    if span.step > 0:
        return x
    mirror = np.add(x.indptr[:-1], x.indptr[1:] - 1, dtype=np.intp).repeat(np.diff(x.indptr))
    mirror -= np.arange(x.nnz)
    return Csr(x.data[mirror], x.indices[mirror], x.indptr, x.shape)


def _columns_compiled(x: Csr, which: NDArray, guard: Guard) -> Csr:
    kernels, shape = tiers.compiled("indexing"), (x.shape[0], len(which))
    firsts = np.zeros(x.shape[1] + 1, index_dtype(len(which)))
    np.cumsum(np.bincount(which, minlength=x.shape[1]), out=firsts[1:])
    parts = pool.split_rows(x.indptr, pool.part_count(x.nnz))
    indptr, source = np.zeros(shape[0] + 1, np.int64), (x.indptr, x.indices, firsts)
    lengths = np.empty(shape[0], np.int64)
    pool.run(kernels.count_columns, [(*source, lengths, *part) for part in parts])
    count = int(np.cumsum(lengths, out=indptr[1:])[-1])
    _reserve(x, count, guard)
    columns, slots = np.empty(count, index_dtype(*shape, count)), np.empty(count, np.intp)
    by_column = np.zeros(len(which) + 1, columns.dtype)  # The kernel reads one past the end.
    by_column[:-1] = ids.runs(which)[0]
    longest = 0 if (which[1:] >= which[:-1]).all() else _SHORT_ROW
    target = (by_column, indptr, longest, columns, slots)
    pool.run(kernels.place_columns, [(*source, *target, *part) for part in parts])
    if longest and len(long := (lengths > longest).nonzero()[0]):
        lengths = lengths[long]
        places = ramps(indptr[long], lengths, lengths.cumsum())
        order = places[ids.runs(long.repeat(lengths), columns[places].astype(np.intp))[0]]
        columns[places], slots[places] = columns[order], slots[order]
    return Csr.of(gather.take_rows(x.data, slots), columns, indptr, shape)


def _columns(x: Csr, which: NDArray, guard: Guard) -> Csr:
    # A table of the columns is far quicker than a search, where the width allows one.
    if x.shape[1] <= 4 * x.nnz and tiers.use_compiled(x.nnz, hot="columns"):
        return _columns_compiled(x, which, guard)
    order, is_first = ids.runs(which)
    firsts = is_first.nonzero()[0]
    run, found = gather.search(which[order[firsts]], x.indices)
    x, run = merge.select(x, found), run[found]
    lengths = np.append(firsts[1:], len(which))[run] - firsts[run]
    ends = np.zeros(len(run) + 1, np.int64)
    np.cumsum(lengths, out=ends[1:])
    _reserve(x, int(ends[-1]), guard)
    places = order[ramps(firsts[run], lengths, ends[1:])]
    x = Csr.of(x.data.repeat(lengths), places, ends[x.indptr], (x.shape[0], len(which)))
    return x if (which[1:] >= which[:-1]).all() else _sorted(x)

"""Rows and columns of a csr, by a range or by ids."""

import numpy as np

from ...storage import Csr, NDArray, index_dtype
from .. import convert, gather, merge, tiers
from ..guard import Guard
from ..layout import as_bits, bits_dtype
from . import ids


def _ramps(starts: NDArray, lengths: NDArray, ends: NDArray) -> NDArray:
    """Return ``range(start, start + length)`` for each pair, joined. `ends` is the sum of lengths so far."""
    slots = (starts - ends + lengths).repeat(lengths)
    slots += np.arange(len(slots))
    return slots


def _reserve(x: Csr, count: int, guard: Guard) -> None:
    if count > x.nnz:
        guard.reserve(count * (x.data.itemsize + x.indices.itemsize), f"{count} selected entries")


def _rows_compiled(x: Csr, rows: NDArray, guard: Guard) -> Csr:
    kernels, shape = tiers.compiled("indexing"), (len(rows), x.shape[1])
    starts, indptr = np.empty(len(rows), np.int64), np.empty(len(rows) + 1, np.int64)
    count = kernels.measure_rows(x.indptr, rows, starts, indptr)
    _reserve(x, count, guard)
    data, indices = np.empty(count, x.dtype), np.empty(count, x.indices.dtype)
    buffers = (x.indices, as_bits(x.data), indices, as_bits(data))
    tiers.over_range(kernels.copy_rows, count, count, starts, indptr, *buffers)
    return Csr.of(data, indices, indptr, shape)


def rows(x: Csr, which: range | NDArray, guard: Guard) -> Csr:
    """Return ``x[which]`` for a range, or intp ids. Neither is empty."""
    shape = (len(which), x.shape[1])
    if isinstance(which, range):
        if which.step == 1:
            indptr = x.indptr[which.start : which.stop + 1]
            kept = slice(indptr[0], indptr[-1])
            if shape == x.shape:
                return x.with_data(x.data)
            # Copies, or a batch would keep all of its source alive.
            return Csr.of(x.data[kept].copy(), x.indices[kept].copy(), indptr - indptr[0], shape)
        which = np.arange(which.start, which.stop, which.step)
    work = len(which) * (1 + x.nnz // x.shape[0])
    if x.data.flags.writeable and tiers.use_compiled(work, bits_dtype(x.data), hot="rows"):
        return _rows_compiled(x, which, guard)
    starts = x.indptr.take(which)
    lengths = x.indptr[1:].take(which) - starts
    indptr = np.zeros(len(which) + 1, np.int64)
    np.add.accumulate(lengths, dtype=np.int64, out=indptr[1:])
    _reserve(x, int(indptr[-1]), guard)
    slots = _ramps(starts, lengths, indptr[1:])
    return Csr.of(x.data.take(slots), x.indices.take(slots), indptr, shape)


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
    mirror = np.add(x.indptr[:-1], x.indptr[1:] - 1, dtype=np.intp).repeat(np.diff(x.indptr)) - np.arange(
        x.nnz
    )
    return Csr(x.data[mirror], x.indices[mirror], x.indptr, x.shape)


def columns(x: Csr, which: range | NDArray, guard: Guard) -> Csr:
    """Return ``x[:, which]`` for a range, or intp ids. Neither is empty."""
    if isinstance(which, range):
        return _column_range(x, which)
    order, is_first = ids.runs(which)
    firsts = is_first.nonzero()[0]
    wanted, repeats = which[order[firsts]], np.diff(firsts, append=len(which))
    if x.shape[1] <= 4 * x.nnz:  # A table is far quicker than a search, where the width allows one.
        table = np.full(x.shape[1], -1, index_dtype(len(wanted)))
        table[wanted] = np.arange(len(wanted))
        run = table.take(x.indices)
        found = run >= 0
    else:
        run, found = gather.search(wanted, x.indices)
    x, run = merge.select(x, found), run[found]
    if len(wanted) == len(which):
        x = Csr.of(x.data, order[run], x.indptr, (x.shape[0], len(which)))
    else:
        lengths = repeats[run]
        ends = np.zeros(len(run) + 1, np.int64)
        np.cumsum(lengths, out=ends[1:])
        _reserve(x, int(ends[-1]), guard)
        places = order[_ramps(firsts[run], lengths, ends[1:])]
        x = Csr.of(x.data.repeat(lengths), places, ends[x.indptr], (x.shape[0], len(which)))
    return x if (which[1:] >= which[:-1]).all() else _sorted(x)

"""Selections of ndarrays. Neither a view with gaps nor a broadcast one is ever copied whole."""

import math

import numpy as np

from ...storage import NDArray, Rows, Shape, read_only
from .. import gather, tiers
from ..layout import as_matrix
from . import ids
from .selection import Selection

_ADDED = frozenset(map(np.dtype, "fd"))  # the dtypes of gradients; each costs a compile


def read(data: NDArray, selection: Selection) -> NDArray:
    """Return the selected values: a view, where the selection has no arrays."""
    if selection.is_empty:
        return np.empty(selection.shape, data.dtype)
    if not data.ndim:
        return np.full(selection.shape, data)
    # take is the quicker, but wants ids as intp, which may be far larger than the result.
    count = math.prod(selection.block)
    takes = len(selection.indexed) == 1 and count <= max(1 << 20, math.prod(selection.shape) >> 6)
    if takes and selection.takes_rows(data.shape):
        return gather.take_rows(data, selection.flat(0)).reshape(selection.shape)
    view, key = selection.view(data)
    if takes and view.flags.c_contiguous:  # It would copy any other view whole.
        return np.asarray(view.take(key[-2].astype(np.intp, copy=False), selection.at))
    return view[key] if view.ndim else view.copy()


def assign(data: NDArray, selection: Selection, values: NDArray) -> None:
    """Write values that broadcast to a selection which is not empty. Of repeated ids, any may win."""
    view, key = selection.view(data)
    view[key] = values


def add(data: NDArray, selection: Selection, values: NDArray) -> None:
    """Add values that broadcast to a selection which is not empty, in order, as `np.add.at` does."""
    work = math.prod(selection.shape)
    is_plain = values.dtype == data.dtype in _ADDED and values.size == work and values.flags.c_contiguous
    if is_plain and selection.takes_rows(data.shape) and tiers.use_compiled(work, data.dtype, hot="add rows"):
        rows = selection.flat(0)
        tiers.compiled("indexing").add_rows(as_matrix(data), rows, read_only(values.reshape(len(rows), -1)))
        return
    view, key = selection.view(data)
    if selection.indexed:
        np.add.at(view, key[:-1], np.broadcast_to(values, selection.shape))
    else:
        np.add(view, values, out=view, casting="unsafe")


def sum_rows(values: NDArray, rows: NDArray, shape: Shape) -> Rows:
    """Return the row_sparse that adds up ``values[i]`` in row ``rows[i]``. Nothing is empty."""
    order, is_first = ids.runs(rows)
    firsts = is_first.nonzero()[0]
    if len(firsts) == len(rows):
        data = gather.take_rows(values, order)
    elif values.dtype in _ADDED and tiers.use_compiled(values.size, values.dtype, hot="sum rows"):
        data = np.empty((len(firsts), *shape[1:]), values.dtype)
        buffers = (read_only(as_matrix(np.ascontiguousarray(values))), order, firsts, as_matrix(data))
        tiers.over_range(tiers.compiled("indexing").sum_runs, len(firsts), values.size // 4, *buffers)
    else:
        data, is_later = gather.take_rows(values, order[firsts]), ~is_first
        np.add.at(data, is_first.cumsum()[is_later] - 1, values[order[is_later]])
    return Rows.of(data, rows[order[firsts]], shape)

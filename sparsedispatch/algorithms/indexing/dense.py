"""Selections of ndarrays. Neither a view with gaps nor a broadcast one is ever copied whole."""

import math

import numpy as np

from ...backends import pool, tiers
from ...backends.views import as_matrix
from ...storage import NDArray, Rows, Shape, read_only
from .. import gather
from . import ids
from .selection import Selection

_ADDED = frozenset(map(np.dtype, "fd"))  # the dtypes of gradients; each costs a compile
_LINE = 64  # bytes that the compiled gather copies at once


def take_rows(data: NDArray, rows: NDArray) -> NDArray:
    """Return ``data[rows]`` for intp ids in range. Nothing is empty."""
    width = data.nbytes // len(data)
    if width < _LINE or not (data.flags.c_contiguous and tiers.use_compiled(len(rows) * width >> 3)):
        return gather.take_rows(data, rows)
    out = np.empty((len(rows), *data.shape[1:]), data.dtype)
    source, target = (array.reshape(-1).view(np.uint8) for array in (read_only(data), out))
    pool.over_range(
        tiers.compiled("indexing").gather_rows, len(rows), out.nbytes >> 4, source, rows, width, target
    )
    return out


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
        return take_rows(data, selection.flat(0)).reshape(selection.shape)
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
    leaders = order[firsts]
    data = take_rows(values, leaders)
    if len(firsts) < len(rows):
        later = (~is_first).nonzero()[0]
        slots = later - np.arange(1, len(later) + 1)  # Each place before it starts a run, or is a later one.
        add(data, Selection.along(data.shape, 0, [slots], slots.shape), take_rows(values, order[later]))
    return Rows.of(data, rows[leaders], shape)

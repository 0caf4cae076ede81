"""Reading the selected part of any storage. What a sparse source stores, the result stores."""

import math

import numpy as np

from ...storage import Csc, Csr, Dense, NDArray, Rows, Storage
from .. import convert, gather
from ..guard import Guard
from . import csr, dense, entries, ids, rows
from .selection import Selection
from .write import write


def _place(selection: Selection, where: Selection, values: NDArray, stype: str, guard: Guard) -> Storage:
    """Return a result that is zero but for `values`, at places that do not repeat."""
    zeros = entries.empty(selection.shape, values.dtype, stype, guard)
    # Added, as that keeps stored zeros in row_sparse storage.
    return write(zeros, where, Dense(values), guard, add=True, in_place=True)


def _from_entries(
    selection: Selection, coordinates: list[NDArray], values: NDArray, stype: str, guard: Guard
) -> Storage:
    """Return a result from the coordinates of its entries. With one axis, they are in order."""
    shape = selection.shape
    if stype == "row_sparse" and len(shape) == 1:
        return Rows.of(values, coordinates[0], shape)
    if stype != "csr":
        return _place(selection, Selection.points(coordinates), values, stype, guard)
    order = ids.runs(*coordinates)[0]
    convert.reserve_indptr(shape[0], guard)
    return Csr.from_sorted(values[order], coordinates[0][order], coordinates[1][order], shape)


def _read_points(x: Csr | Csc, selection: Selection, stype: str, guard: Guard) -> Storage:
    where = [
        selection.flat(axis) if axis in selection.indexed else np.array(selection.axes[axis])
        for axis in (0, 1)
    ]
    if stype == "dense":
        return Dense(gather.lookup(x, *where).reshape(selection.shape))
    slots, found = gather.locate(x, *where) if isinstance(x, Csr) else gather.locate(x.T, *where[::-1])
    coordinates = ids.unravel(found.nonzero()[0], selection.shape)
    return _from_entries(selection, coordinates, x.data[slots[found]], stype, guard)


def _read_csr(x: Csr | Csc, selection: Selection, stype: str, guard: Guard) -> Storage:
    shape, at, block = selection.shape, selection.at, selection.block
    if not (shape or selection.indexed):
        row, column = selection.axes[0].start, selection.axes[1].start
        return Dense(csr.element(x, row, column) if isinstance(x, Csr) else csr.element(x.T, column, row))
    if len(selection.indexed) == 2 or not shape:
        return _read_points(x, selection, stype, guard)
    first, second = (
        item if type(item) is range else selection.flat(k) for k, item in enumerate(selection.axes)
    )
    core: Csr | Csc
    if isinstance(x, Csr):
        core = csr.select(x, first, second, guard)
    else:
        core = csr.select(x.T, second, first, guard).T
    lands = [at if axis in selection.indexed and block else selection.result_axis(axis) for axis in (0, 1)]
    if lands == [0, 1] and len(shape) == 2:
        return core
    if isinstance(core, Csr) and lands == [None, 0] and len(shape) == 1:
        return Rows.of(core.data, core.indices, shape)
    own, values = entries.stored(core)
    coordinates = [np.zeros(len(values), np.intp)] * len(shape)
    for axis, landed in enumerate(lands):
        if axis in selection.indexed:
            coordinates[at : at + len(block)] = ids.unravel(own[axis], block)
        elif landed is not None:
            coordinates[landed] = own[axis]
    return _from_entries(selection, coordinates, values, stype, guard)


def _read_rows(x: Rows, selection: Selection, stype: str, guard: Guard) -> Storage:
    shape, span = selection.shape, selection.axes[0]
    if isinstance(span, range):
        slots, places = rows.in_span(x, span)
        data, part = x.data[slots], selection.with_first(range(len(places)))
        axis, count = selection.result_axis(0), 1
    else:
        data, (part, places) = x.data, rows.in_block(x, selection)
        axis, count = selection.at if selection.block else None, len(selection.block)
    if not len(places):
        return entries.empty(shape, x.dtype, stype, guard)
    guard.reserve(math.prod(part.shape) * x.dtype.itemsize, "the selected rows")
    values = dense.read(data, part)
    if values.size < x.nnz and np.may_share_memory(values, x.data):
        values = values.copy()  # or a few rows would keep them all alive
    if axis is None:  # One stored row holds all of the result.
        values = values.reshape(shape)
        return Dense(values) if stype == "dense" else Rows.of(values, np.arange(shape[0]), shape)
    if axis == 0 and count == 1 and stype == "row_sparse":
        return Rows.of(values, places, shape)
    arrays = ids.unravel(places, shape[axis : axis + count])
    return _place(selection, Selection.along(shape, axis, arrays, places.shape), values, stype, guard)


def read(x: Storage, selection: Selection, stype: str, guard: Guard) -> Storage:
    """Return the selected part of `x`, in `stype` or in a storage that is cheap to cast to it."""
    if isinstance(x, Dense):
        return Dense(dense.read(x.data, selection))
    if selection.is_empty:
        return entries.empty(selection.shape, x.dtype, stype, guard)
    if stype == "dense":
        guard.reserve(math.prod(selection.shape) * x.dtype.itemsize, "a dense result")
    if isinstance(x, Rows):
        return _read_rows(x, selection, stype, guard)
    assert isinstance(x, Csr | Csc)
    return _read_csr(x, selection, stype, guard)


def retain(x: Storage, wanted: NDArray, guard: Guard) -> Rows:
    """Return `x` as a row_sparse that stores none but these sorted, unique rows."""
    if not len(wanted) or not x.size:
        return Rows.empty(x.shape, x.dtype)
    part = read(x, Selection.along(x.shape, 0, [wanted], wanted.shape), x.stype, guard)
    if isinstance(part, Dense):
        return Rows.of(part.data, wanted, x.shape)
    kept = convert.to_rows(part, guard)
    return Rows.of(kept.data, wanted[kept.indices], x.shape)

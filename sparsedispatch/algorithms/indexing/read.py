"""Reading the selected part of any storage. What a sparse source stores, the result stores."""

import math

import numpy as np

from ...storage import Coo, Csc, Csr, Dense, NDArray, Rows, Storage, coo
from .. import build, convert, gather, ids, take
from ..guard import Guard, Padding
from . import dense, pattern
from .selection import Selection
from .write import write


def _read_points(x: Csr | Csc, selection: Selection, stype: str, guard: Guard) -> Storage:
    where = [
        selection.flat(axis) if axis in selection.indexed else np.array(selection.axes[axis])
        for axis in (0, 1)
    ]
    if stype == "dense":
        return Dense(gather.lookup(x, *where).reshape(selection.shape))
    slots, found = gather.locate(x, *where) if isinstance(x, Csr) else gather.locate(x.T, *where[::-1])
    entries = Coo(coo.unravel(found.nonzero()[0], selection.shape), x.data[slots[found]], selection.shape)
    return build.from_coo(entries, stype, guard, canonical=True)


def block(x: Csr | Csc, rows: range | NDArray, columns: range | NDArray, guard: Guard) -> Csr:
    """Return ``x[rows][:, columns]``. Of a lazy transpose, only the part that is selected is built."""
    if isinstance(x, Csr):
        return take.submatrix(x, rows, columns, guard)
    return convert.transpose(take.submatrix(x.T, columns, rows, guard, sort=False), guard)


def _read_csr(x: Csr | Csc, selection: Selection, stype: str, guard: Guard) -> Storage:
    shape, at, spanned = selection.shape, selection.at, selection.block
    if not (shape or selection.indexed):
        return Dense(gather.element(x, selection.axes[0].start, selection.axes[1].start))
    is_grid = bool(selection.grid)
    if (len(selection.indexed) == 2 and not is_grid) or not shape:
        return _read_points(x, selection, stype, guard)
    first, second = (
        item if type(item) is range else item.reshape(-1) if is_grid else selection.flat(axis)
        for axis, item in enumerate(selection.axes)
    )
    lands = selection.landing(0), selection.landing(1)
    if lands == (0, 1) and len(shape) == 2:
        return block(x, first, second, guard)
    core: Csr | Csc
    if isinstance(x, Csr):
        core = take.submatrix(x, first, second, guard)
    else:
        core = take.submatrix(x.T, second, first, guard).T
    if len(shape) == 1 and lands == ((0, None) if x.transposed else (None, 0)):
        return Rows.of(core.data, core.buffers()["indices"], shape)
    own, values, _ = core.to_coo()
    coordinates = [np.zeros(len(values), np.intp)] * len(shape)
    for axis, landed in enumerate(lands):
        if landed is not None:
            coordinates[landed] = own[axis]
        elif axis in selection.indexed:
            coordinates[at : at + len(spanned)] = ids.unravel_places(own[axis], spanned)
    return build.from_coo(Coo(coordinates, values, shape), stype, guard, canonical=len(shape) == 1)


def _read_rows(x: Rows, selection: Selection, stype: str, guard: Guard) -> Storage:
    shape, span = selection.shape, selection.axes[0]
    if isinstance(span, range):
        slots, places = pattern.in_span(x, span)
        data, part = x.data[slots], selection.with_first(range(len(places)))
        axis, count = selection.result_axis(0), 1
    else:
        data, (part, places) = x.data, pattern.in_block(x, selection)
        axis, count = selection.at if selection.block else None, len(selection.block)
        if selection.grid:
            axis, count = selection.landing(0), 1
    if not len(places):
        return build.zeros(shape, x.dtype, stype, guard)
    guard.reserve(math.prod(part.shape) * x.dtype.itemsize, "the selected rows")
    values = dense.selected(data, part)
    if values.size < x.nnz and np.may_share_memory(values, x.data):
        values = values.copy()  # or a few rows would keep them all alive
    if axis is None:  # One stored row holds all of the result.
        values = values.reshape(shape)
        return Dense(values) if stype == "dense" else Rows.of(values, np.arange(shape[0]), shape)
    if axis == 0 and count == 1 and stype == "row_sparse":
        return Rows.of(values, places, shape)
    if stype == "csr":
        (rows, slots), values, _ = Dense(values).to_coo()
        return build.csr_from_coo(Coo((rows, places[slots]), values, shape), guard, canonical=True)
    if isinstance(guard, Padding):  # Repeated ids may select more than is stored.
        guard.held = max(guard.held, values.size)
    arrays = ids.unravel_places(places, shape[axis : axis + count])
    where, zeros = (
        Selection.along(shape, axis, arrays, places.shape),
        build.zeros(shape, x.dtype, stype, guard),
    )
    # Added, as that keeps stored zeros in row_sparse storage.
    return write(zeros, where, Dense(values), guard, add=True, in_place=True)


def read(x: Storage, selection: Selection, stype: str, guard: Guard) -> Storage:
    """Return the selected part of `x`, in `stype` or in a storage that is cheap to cast to it."""
    if isinstance(x, Dense):
        return Dense(dense.selected(x.data, selection))
    if selection.is_empty:
        return build.zeros(selection.shape, x.dtype, stype, guard)
    if stype == "dense":
        convert.reserve_dense(selection.shape, x.dtype.itemsize, guard)
    if isinstance(x, Rows):
        return _read_rows(x, selection, stype, guard)
    assert isinstance(x, Csr | Csc)
    return _read_csr(x, selection, stype, guard)


def retain(x: Storage, wanted: NDArray, guard: Guard) -> Rows:
    """Return `x` as a row_sparse that stores none but these sorted, unique rows."""
    if not len(wanted) or not x.size:
        return Rows.empty(x.shape, x.dtype)
    if isinstance(x, Dense):
        convert.reserve_rows(len(wanted), x.shape, x.dtype.itemsize, guard)
    part = take.take_rows(x, wanted, guard)
    if isinstance(part, Dense):
        return Rows.of(part.data, wanted, x.shape)
    kept = convert.to_rows(part, guard)
    return Rows.of(kept.data, wanted[kept.indices], x.shape)

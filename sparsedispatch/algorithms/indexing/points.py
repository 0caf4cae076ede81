"""Setting the elements of a csr one by one, for writes in which each has an id or gets an entry."""

import math

import numpy as np

from ...backends.gather import find_slots
from ...backends.join import insert_entries
from ...backends.select import select_entries
from ...backends.views import unbroadcast
from ...storage import Coo, Csr, Dense, NDArray, Storage, coo
from .. import finite, gather, ids
from ..guard import Guard
from .selection import Selection
from .values import lifted

_FEW = 4096  # elements, whose list costs about as much as a call


def suits(x: Csr, selection: Selection, value: Storage) -> bool:
    """Tell whether to list the selected elements costs no more than their ids or a copy of `x` does."""
    if not isinstance(value, Dense):
        return False
    if len(selection.indexed) == 2 and not selection.grid:
        return True
    return math.prod(selection.shape) <= max(x.nnz, _FEW) and _has_no_zero(unbroadcast(value.data))


def _has_no_zero(values: NDArray) -> bool:
    return int(np.count_nonzero(values)) == values.size


def _spread(values: NDArray, selection: Selection, dtype: np.dtype[np.generic] | type) -> NDArray:
    found: NDArray = np.empty(selection.shape, dtype)
    found[...] = values
    return found.reshape(-1)


def _coordinates(selection: Selection, axis: int) -> NDArray:
    """Return the id along a source axis of each selected element, in row-major order."""
    item, ndim = selection.axes[axis], len(selection.shape)
    if type(item) is not range:
        end = selection.at + len(selection.block)
    elif (own := selection.result_axis(axis)) is not None:
        item, end = ids.listed(item), own + 1
    else:
        item, end = np.array(item.start), ndim
    return _spread(item.reshape(item.shape + (1,) * (ndim - end)), selection, np.intp)


def _overwrite(x: Csr, where: NDArray | int, values: NDArray, in_place: bool) -> Csr:
    """Set stored values, given their slots."""
    target = x if in_place else x.copy()
    is_known, data = target.known_finite is not None, target.begin_write()
    data[where] = values
    # Of repeated ids the last is set, so a nan among the values may not have stayed.
    target.wrote(finite.scan(values) or finite.scan(np.asarray(data[where])) if is_known else None)
    return target


def _set(x: Csr, rows: NDArray, columns: NDArray, values: NDArray, in_place: bool) -> Csr:
    slots = find_slots(x, rows, columns)
    if not np.count_nonzero(slots < 0) and _has_no_zero(values):
        return _overwrite(x, slots, values, in_place)
    if len(rows) > 1:
        order, is_first = coo.runs(rows, columns)
        last = order[np.append(is_first[1:], True)]
        rows, columns, values, slots = (listed.take(last) for listed in (rows, columns, values, slots))
    is_stored, is_kept = slots >= 0, values != 0
    result = x
    if np.count_nonzero(is_stored):
        result = x.copy()
        result.data[slots[is_stored]] = values[is_stored]
    if len(dropped := slots[is_stored & ~is_kept]):
        keep = np.ones(x.nnz, bool)
        keep[dropped] = False
        result = select_entries(result, keep)
    if len(new := (is_kept & ~is_stored).nonzero()[0]):
        result = insert_entries(result, Coo((rows.take(new), columns.take(new)), values.take(new), x.shape))
    return x.copy() if result is x and not in_place else result


def set_selected(x: Csr, selection: Selection, values: NDArray, guard: Guard, in_place: bool) -> Csr:
    """Return `x` with values of its dtype in a selection that `suits`, and is not empty."""
    count = math.prod(selection.shape)
    guard.reserve(count * (x.dtype.itemsize + x.indices.itemsize), f"{count} written entries")
    listed = _spread(lifted(values, len(selection.shape)), selection, x.dtype)
    return _set(x, _coordinates(selection, 0), _coordinates(selection, 1), listed, in_place)


def set_element(x: Csr, row: int, column: int, value: NDArray, in_place: bool) -> Csr:
    """Return `x` with a 0-d value of its dtype in one place."""
    if value and (slot := gather.slot_of(x, row, column)) >= 0:
        return _overwrite(x, slot, value, in_place)
    return _set(x, np.array([row]), np.array([column]), value.reshape(1), in_place)


def set_flagged(x: Csr, flags: NDArray, value: NDArray, in_place: bool) -> Csr:
    """Return `x` with one value of its dtype in the stored entries that are flagged."""
    return _overwrite(x, flags.nonzero()[0], value, in_place) if value else select_entries(x, ~flags)

"""Where a selection meets a sparse pattern, and how a write to it makes that grow."""

import math

import numpy as np

from ...backends.views import unbroadcast
from ...storage import Csr, Dense, NDArray, Rows, Storage, coo
from .. import convert, gather, ids, take
from ..guard import EXPLICIT, Guard, Padding
from .selection import Selection
from .values import as_points, lifted


def in_span(x: Rows, span: range) -> tuple[slice | NDArray, NDArray]:
    """Return the slots of the stored rows that a range holds, in its order, and their places in it."""
    low, high = sorted((span[0], span[-1]))
    # In the ids' own type, or searchsorted would convert them all.
    start, stop = x.indices.searchsorted(np.array((low, high + 1), x.indices.dtype)).tolist()
    if span.step == 1:
        return slice(start, stop), x.indices[start:stop] - low
    slots = (ids.within(x.indices[start:stop], span).nonzero()[0] + start)[:: 1 if span.step > 0 else -1]
    return slots, (x.indices[slots] - span.start) // span.step


def in_block(x: Rows, selection: Selection) -> tuple[Selection, NDArray]:
    """Return the part of a selection by row ids that meets stored rows, over ``x.data``, and its places."""
    if grid := selection.grid:  # Its places are along the axis of the row ids.
        slots, found = coo.search(x.indices, selection.axes[0].reshape(-1))
        places, axis = found.nonzero()[0], grid[0]
        block = (*selection.block[:axis], len(places), *selection.block[axis + 1 :])
        first = selection.with_first(slots.reshape(selection.axes[0].shape).take(places, axis))
        return Selection(first.axes, selection.dims, selection.at, block), places
    slots, found = coo.search(x.indices, selection.flat(0))
    places = found.nonzero()[0]
    if len(selection.indexed) == 1:
        return selection.with_arrays([slots[places]], places.shape), places
    return selection.subset(places).with_first(slots[places]), places


def grown(x: Rows, wanted: NDArray, guard: Guard) -> Rows:
    """Return `x` with these sorted, unique rows stored too: `x` itself if they all are."""
    missing = wanted[~coo.search(x.indices, wanted)[1]].astype(x.indices.dtype)
    if not len(missing):
        return x
    count = len(x.indices) + len(missing)
    convert.reserve_rows(count, x.shape, x.dtype.itemsize, guard)
    data = np.zeros((count, *x.shape[1:]), x.dtype)
    data[np.arange(len(x.indices)) + missing.searchsorted(x.indices)] = x.data
    return Rows(data, np.sort(np.concatenate((x.indices, missing)), kind="stable"), x.shape)


def covered(x: Csr, selection: Selection) -> NDArray:
    """Tell which stored entries a selection, which is not empty, holds."""
    if len(selection.indexed) == 2 and not selection.grid:
        slots, found = gather.locate(x, selection.flat(0), selection.flat(1))
        inside = np.zeros(x.nnz, bool)
        inside[slots[found]] = True
        return inside
    first, second = selection.axes
    in_rows = np.zeros(x.shape[0], bool)
    in_rows[ids.as_slice(first) if isinstance(first, range) else first] = True
    inside = in_rows.repeat(np.diff(x.indptr))
    if not isinstance(second, range):
        slots = inside.nonzero()[0]
        inside[slots] = np.isin(x.indices.take(slots), unbroadcast(second))
    elif len(second) < x.shape[1]:
        inside &= ids.within(x.indices, second)
    return inside


def _count_covered(x: Csr, selection: Selection) -> int:
    """Count what `covered` marks, at the cost of the selected rows."""
    if len(selection.indexed) == 2 and not selection.grid:
        return int(np.count_nonzero(covered(x, selection)))
    rows, columns = (
        item if type(item) is range else coo.distinct(unbroadcast(item)) for item in selection.axes
    )
    return take.submatrix(x, rows, columns, EXPLICIT, sort=False).nnz


def _absent_rows(x: Rows, rows: range | NDArray) -> int:
    """Count the rows that are selected and not stored."""
    if isinstance(rows, range):
        return len(rows) - len(in_span(x, rows)[1])
    named = unbroadcast(rows).reshape(-1)
    return len(coo.distinct(named[~coo.search(x.indices, named)[1]]))


def may_be_stored(x: Storage, selection: Selection, value: Storage) -> bool:
    """Tell, at the cost of the selection alone, that a write may well find its entries stored."""
    if selection.is_empty:
        return not x.transposed
    if isinstance(x, Rows):
        return not _absent_rows(x, selection.axes[0])
    if not (isinstance(x, Csr) and isinstance(value, Dense)) or math.prod(selection.shape) > x.nnz:
        return False
    everywhere = as_points(selection, Dense(np.ones((), bool)), False, EXPLICIT)[0]
    return bool(gather.locate(x, *everywhere.axes)[1].all() and unbroadcast(value.data).all())


def _padding(x: Rows, selection: Selection, value: Storage) -> int:
    """Return the bytes of the rows that a write adds, if it leaves them mostly zeros."""
    width, written = math.prod(x.shape[1:]), math.prod(selection.shape) * value.nnz // value.size
    held, most = x.nnz + written, min(selection.count(0), written) * width
    if not Padding.counted(most, x.dtype.itemsize, held) or not unbroadcast(value.data).any():
        return 0
    return Padding.counted(min(most, _absent_rows(x, selection.axes[0]) * width), x.dtype.itemsize, held)


def fill_in(x: Storage, selection: Selection, value: Storage, guard: Guard) -> int:
    """Return the bytes that a sparse `x` grows by when the selection spreads `value` over more places."""
    if isinstance(x, Dense) or selection.is_empty:
        return 0
    ndim = len(selection.shape)
    own = ((1,) * ndim + value.shape)[value.ndim :]
    along = selection.landing if selection.grid else selection.result_axis
    sliced = [along(axis) for axis in range(2 if x.stype == "csr" else 1)]
    sliced = [axis for axis in sliced if axis is not None and selection.shape[axis] > 1]
    if isinstance(value, Dense):
        own = lifted(value.data, ndim).shape
    is_spread = any(own[axis] == 1 for axis in sliced if axis is not None)
    count = math.prod(selection.block)
    is_repeated = x.stype == "csr" and count > math.prod(own[selection.at :][: len(selection.block)])
    if not (is_spread or is_repeated or (sliced and isinstance(x, Rows) and isinstance(value, Dense))):
        return _padding(x, selection, value) if isinstance(x, Rows) else 0
    held = int(np.count_nonzero(unbroadcast(value.data))) if isinstance(value, Dense) else value.nnz
    if is_repeated and not is_spread and not Padding.counted(held * count, x.dtype.itemsize, held + count):
        return 0  # One value for every id takes about as much as the value and the ids.
    if isinstance(x, Rows):
        grown = _absent_rows(x, selection.axes[0]) * math.prod(x.shape[1:]) if held else 0
        return grown * x.dtype.itemsize if is_spread or grown > math.prod(own) else 0
    built = convert.to_csr(x, guard)
    grown = held * math.prod(selection.shape) // math.prod(own) - _count_covered(built, selection)
    return max(grown, 0) * (x.dtype.itemsize + built.indices.itemsize)

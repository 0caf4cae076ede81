"""Setting, or adding to, the selected part of any storage.

Sparse storage first grows its pattern, and is then written as dense values are. Whatever can refuse a
write comes before the first change.
"""

import math

import numpy as np

from ...storage import Csr, Dense, NDArray, Rows, Shape, Sparse, Storage
from .. import convert, finite, gather, merge
from ..guard import EXPLICIT, Guard
from ..layout import unbroadcast
from . import dense, entries, ids, rows
from .selection import Selection


def check_fits(value: Shape, shape: Shape) -> None:
    """Refuse a value that does not broadcast to the selection, leading axes of length one aside."""
    padded = (1,) * (len(value) - len(shape)) + shape
    if any(own not in (1, length) for own, length in zip(value[::-1], padded[::-1], strict=False)):
        raise ValueError(f"could not broadcast the value from shape {value} into shape {shape}")


def _lifted(values: NDArray, ndim: int) -> NDArray:
    """Return the distinct values, with the selection's number of axes."""
    values = unbroadcast(values)
    return values.reshape(((1,) * ndim + values.shape)[values.ndim :])


def _as_points(
    selection: Selection, value: Storage, skipped: NDArray, guard: Guard
) -> tuple[Selection, NDArray]:
    """Return the source position and the value of each entry, but for `skipped` places of the block."""
    where, values = entries.broadcast(value, selection.shape, guard)
    at, block = selection.at, selection.block
    places = ids.ravel(where[at : at + len(block)], block) if block else np.zeros(len(values), np.intp)
    if len(skipped):
        kept = ~gather.search(skipped, places)[1]
        where, values, places = [axis[kept] for axis in where], values[kept], places[kept]
    coordinates = list(selection.subset(places).axes)
    for axis, span in enumerate(selection.axes):
        if isinstance(span, range):
            own = selection.result_axis(axis)
            coordinates[axis] = span.start + span.step * (
                np.zeros_like(places) if own is None else where[own]
            )
    if not coordinates:  # The target is 0-d.
        return Selection((), (None,), 0, ()) if len(values) else Selection((), (), 0, (0,)), values
    return Selection.points(coordinates), values


def _as_dense(
    selection: Selection, value: Storage, skipped: NDArray, guard: Guard
) -> tuple[Selection, NDArray]:
    """Return the part of the selection that `value` stores anything for, and dense values for it."""
    if isinstance(value, Dense):
        values = _lifted(value.data, len(selection.shape))
        if not len(skipped):
            return selection, values
        places = np.delete(np.arange(math.prod(selection.block)), skipped)
        at, stop = selection.at, selection.at + len(selection.block)
        values = np.broadcast_to(values, (*values.shape[:at], *selection.block, *values.shape[stop:]))
        where = Selection.along(values.shape, at, ids.unravel(places, selection.block), places.shape)
        return selection.subset(places), dense.read(values, where)
    if (
        isinstance(value, Rows)
        and value.ndim == len(selection.shape)
        and value.shape[0] == selection.shape[0]
    ):
        places, values = value.indices.astype(np.intp), value.data
        if selection.at == 0 and len(selection.block) == 1:
            if len(skipped):
                kept = ~gather.search(skipped, places)[1]
                places, values = places[kept], values[kept]
            return selection.subset(places), values
        if not selection.indexed and selection.result_axis(0) == 0:
            span, *rest = selection.axes
            return Selection(
                [span.start + span.step * places, *rest], selection.dims[1:], 0, places.shape
            ), values
    return _as_points(selection, value, skipped, guard)


def _put(data: NDArray, selection: Selection, values: NDArray, add: bool) -> None:
    if not selection.is_empty:
        (dense.add if add else dense.assign)(data, selection, values)


def _put_rows(x: Rows, selection: Selection, values: NDArray, add: bool) -> None:
    """Write to those of the selected rows that `x` stores: all of them, unless `values` is 0-d."""
    if selection.is_empty:
        return
    if isinstance(span := selection.axes[0], range):
        slots, places = rows.in_span(x, span)
        part = x.data[slots]
        if len(places):
            _put(part, selection.with_first(range(len(places))), values, add)
        if not isinstance(slots, slice):
            x.data[slots] = part
    elif values.ndim:
        _put(
            x.data, selection.with_first(gather.search(x.indices, np.asarray(span, np.intp))[0]), values, add
        )
    else:
        _put(x.data, rows.in_block(x, selection)[0], values, add)


def _touched(x: Rows, selection: Selection, guard: Guard) -> NDArray:
    if selection.is_empty:
        return np.empty(0, np.intp)
    if not isinstance(span := selection.axes[0], range):
        return ids.distinct(span)
    convert.reserve_rows(len(span), x.shape, x.dtype.itemsize, guard)
    return np.arange(span.start, span.stop, span.step)[:: 1 if span.step > 0 else -1]


def covered(x: Csr, selection: Selection) -> NDArray:
    """Tell which stored entries a selection, which is not empty, holds."""
    if len(selection.indexed) == 2:
        slots, found = gather.locate(x, selection.flat(0), selection.flat(1))
        inside = np.zeros(x.nnz, bool)
        inside[slots[found]] = True
        return inside
    first, second = selection.axes
    in_rows = np.zeros(x.shape[0], bool)
    in_rows[ids.as_slice(first) if isinstance(first, range) else first] = True
    inside = in_rows.repeat(np.diff(x.indptr))
    if not isinstance(second, range):
        inside &= gather.search(ids.distinct(second), x.indices)[1]
    elif len(second) < x.shape[1]:
        inside &= ids.in_range(x.indices, second)
    return inside


def _write_csr(x: Csr, selection: Selection, points: Selection, values: NDArray, add: bool) -> Csr:
    kept = x if add else merge.select(x, ~covered(x, selection))
    if not len(values):
        return kept.with_data(kept.data.copy()) if kept is x else kept
    where = points.axes
    order, is_first = ids.runs(*where)
    firsts = order[is_first]
    new = Csr.from_sorted(np.ones(len(firsts), bool), where[0][firsts], where[1][firsts], x.shape)
    result, marks = merge.align(kept, new, union=True)
    slots = marks.data.nonzero()[0][is_first.cumsum() - 1]
    _put(result.data, Selection.points([slots]), values[order], add)
    return result


def _cast(value: Storage, dtype: np.dtype[np.generic]) -> Storage:
    if value.dtype == dtype:
        return value
    return value.with_data(
        (unbroadcast(value.data) if isinstance(value, Dense) else value.data).astype(dtype)
    )


def _detached(x: Storage, selection: Selection, values: NDArray) -> tuple[Selection, NDArray]:
    """Copy the ids and values that a write to `x` would change."""
    *arrays, values = (
        array.copy() if np.may_share_memory(array, x.data) else array
        for array in (*(selection.axes[axis] for axis in selection.indexed), values)
    )
    return selection.with_arrays(arrays, selection.block), values


def write(
    x: Storage,
    selection: Selection,
    value: Storage,
    guard: Guard,
    *,
    add: bool = False,
    in_place: bool = False,
) -> Storage:
    """Return `x` with `value` in the selected part, or added to it. Of repeated ids the last one is set.

    With `in_place`, the result is `x` itself whenever its pattern can stay.
    """
    check_fits(value.shape, selection.shape)
    if isinstance(x, Csr) or x.transposed:
        x = convert.to_csr(x, guard)
    if selection.is_empty:
        return x if in_place else x.with_data(np.array(x.data, order="C"))
    value = value if add else _cast(value, x.dtype)
    skipped = np.empty(0, np.intp) if add else selection.overwritten()
    if isinstance(x, Csr):
        lifted = Dense(_lifted(value.data, len(selection.shape))) if isinstance(value, Dense) else value
        part, values = _as_points(selection, lifted, skipped, guard)
        if in_place and len(values) == math.prod(selection.shape) - len(skipped):
            slots, found = gather.locate(x, *part.axes)
            if found.all():
                return _write_values(x, x, None, Selection.points([slots]), values, add, in_place)
        return _write_csr(x, selection, part, values, add)

    # Zeros need no rows of their own, however many they are written to.
    if isinstance(x, Rows) and isinstance(value, Dense) and not add and not unbroadcast(value.data).any():
        value = Rows.empty(value.shape or (1,), x.dtype)
    part, values = _as_dense(selection, value, skipped, guard)
    cleared = selection if isinstance(value, Sparse) and not add else None
    target = rows.grown(x, _touched(x, part, guard), guard) if isinstance(x, Rows) else x
    return _write_values(x, target, cleared, part, values, add, in_place)


def _sums(x: Storage, part: Selection) -> NDArray:
    """Return the stored values that were added to: finite terms may have overflowed."""
    if isinstance(x, Rows):
        return x.data[gather.search(x.indices, _touched(x, part, EXPLICIT))[0]]
    return dense.read(x.data, part)


def _write_values(
    x: Storage, target: Storage, cleared: Selection | None, part: Selection, values: NDArray, add: bool,
    in_place: bool,
) -> Storage:  # fmt: skip
    """Zero `cleared` and write `part` in `target`, which is `x` or a grown copy of it."""
    was_finite = None
    if target is x and in_place:
        part, values = _detached(x, part, values)
        x.make_writable()
        was_finite, x.memory.finite = x.memory.finite, None
    elif target is x:
        target = x.with_data(np.array(x.data, order="C"))
    for selection, written in ((cleared, np.zeros((), x.dtype)), (part, values)):
        if selection is not None and isinstance(target, Rows):
            _put_rows(target, selection, written, add)
        elif selection is not None:
            _put(target.data, selection, written, add)
    if target is x and was_finite is not None:
        x.memory.finite = was_finite
        x.wrote(finite.scan(_sums(x, part) if add else values))
    return target


def keeps_pattern(x: Storage, selection: Selection, value: Storage) -> bool:
    """Tell, at the cost of the selection alone, that a write may well find its entries stored."""
    if isinstance(x, Dense) or selection.is_empty:
        return not x.transposed
    if isinstance(x, Rows):
        if isinstance(span := selection.axes[0], range):
            return len(rows.in_span(x, span)[1]) == len(span)
        return bool(gather.search(x.indices, selection.flat(0))[1].all())
    if not (isinstance(x, Csr) and isinstance(value, Dense)) or math.prod(selection.shape) > x.nnz:
        return False
    everywhere = _as_points(selection, Dense(np.ones((), bool)), np.empty(0, np.intp), EXPLICIT)[0]
    return bool(gather.locate(x, *everywhere.axes)[1].all() and unbroadcast(value.data).all())


def scatter(shape: Shape, selection: Selection, value: Storage, stype: str, guard: Guard) -> Storage:
    """Return zeros with `value` added to the selected part."""
    if stype == "row_sparse" and value.shape == selection.shape and selection.takes_rows(shape):
        if isinstance(value, Rows) and len(selection.block) == 1:
            selection, value = selection.subset(value.indices), Dense(value.data)
        if isinstance(value, Dense) and value.size:
            return dense.sum_rows(value.data.reshape(-1, *shape[1:]), selection.flat(0), shape)
    zeros = entries.empty(shape, value.dtype, stype, guard)
    return write(zeros, selection, value, guard, add=True, in_place=True)


def fill_in(x: Storage, selection: Selection, value: Storage, guard: Guard) -> int:
    """Return the bytes that a sparse `x` grows by when a slice spreads `value` over more than it holds."""
    if isinstance(x, Dense) or selection.is_empty:
        return 0
    ndim = len(selection.shape)
    own = ((1,) * ndim + value.shape)[value.ndim :]
    sliced = [selection.result_axis(axis) for axis in range(2 if x.stype == "csr" else 1)]
    sliced = [axis for axis in sliced if axis is not None and selection.shape[axis] > 1]
    if isinstance(value, Dense):
        own = _lifted(value.data, ndim).shape
    is_spread = any(own[axis] == 1 for axis in sliced if axis is not None)
    if not (is_spread or (sliced and isinstance(x, Rows) and isinstance(value, Dense))):
        return 0
    held = int(np.count_nonzero(unbroadcast(value.data))) if isinstance(value, Dense) else value.nnz
    if isinstance(x, Rows):
        span, width = selection.axes[0], math.prod(x.shape[1:])
        grown = (len(span) - len(rows.in_span(x, span)[1])) * width if held else 0
        return grown * x.dtype.itemsize if is_spread or grown > math.prod(own) else 0
    built = convert.to_csr(x, guard)
    grown = held * math.prod(selection.shape) // math.prod(own) - int(covered(built, selection).sum())
    return max(grown, 0) * (x.dtype.itemsize + built.indices.itemsize)

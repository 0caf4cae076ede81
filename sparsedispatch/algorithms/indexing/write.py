"""Setting, or adding to, the selected part of any storage.

Sparse storage first grows its pattern, and is then written as dense values are. Whatever can refuse a
write comes before the first change.
"""

import numpy as np

from ...backends.views import unbroadcast
from ...storage import Csr, Dense, NDArray, Rows, Shape, Sparse, Storage, coo
from .. import build, convert, finite, gather, ids, merge, take
from ..guard import EXPLICIT, Guard
from ..shapes.join import join_csr
from . import dense, pattern, points
from .selection import Selection
from .values import as_dense, as_points, check_broadcasts, in_dtype, is_uniform, lifted

# From this many entries, it pays to rebuild only the rows written to, if they are at most this share.
_MANY_ENTRIES, _FEW_ROWS = 1 << 15, 0.25


def _put_rows(x: Rows, selection: Selection, values: NDArray, add: bool) -> None:
    """Write to those of the selected rows that `x` stores: all of them, unless `values` is 0-d."""
    if selection.is_empty:
        return
    if isinstance(span := selection.axes[0], range):
        slots, places = pattern.in_span(x, span)
        part = x.data[slots]
        if len(places):
            dense.put(part, selection.with_first(range(len(places))), values, add)
        if not isinstance(slots, slice):
            x.data[slots] = part
    elif values.ndim:
        dense.put(
            x.data, selection.with_first(coo.search(x.indices, np.asarray(span, np.intp))[0]), values, add
        )
    else:
        dense.put(x.data, pattern.in_block(x, selection)[0], values, add)


def _touched(x: Rows, selection: Selection, guard: Guard) -> NDArray:
    if selection.is_empty:
        return np.empty(0, np.intp)
    if not isinstance(span := selection.axes[0], range):
        return coo.distinct(unbroadcast(span))
    convert.reserve_rows(len(span), x.shape, x.dtype.itemsize, guard)
    return ids.listed(span if span.step > 0 else span[::-1])


def _with_rows(x: Csr, rows: NDArray, new: Csr, guard: Guard) -> Csr:
    """Return `x` with the rows of `new` in place of these, which do not repeat."""
    height, width = x.shape
    source = np.arange(height)
    source[rows] = np.arange(height, height + len(rows))
    return take.take_rows(join_csr([x, new], 0, (height + len(rows), width), guard), source, guard)


def _write_whole_rows(x: Csr, selection: Selection, value: Storage, add: bool, guard: Guard) -> Csr | None:
    """Set or add a matrix that has a row for each id, without listing coordinates. None for other writes."""
    shape, span = selection.shape, selection.axes[0]
    if len(shape) != 2 or selection.result_axis(1) != 1 or selection.axes[1] != range(x.shape[1]):
        return None
    own = lifted(value.data, 2).shape if isinstance(value, Dense) else value.shape
    if own != shape or value.shape != shape or value.dtype != x.dtype:
        return None
    named = ids.listed(span) if isinstance(span, range) else selection.flat(0)
    kept = selection.is_last().nonzero()[0] if selection.indexed else named
    if add and len(kept) < len(named):
        return None
    new = convert.to_csr(value, guard)
    if len(kept) < len(named):
        new, named = take.take_rows(new, kept, guard), named[kept]
    if add:
        old, new = merge.align(take.take_rows(x, named, guard), new, union=True)
        new = old.with_data(old.data + new.data)
    return _with_rows(x, named, new, guard)


def _write_csr(x: Csr, selection: Selection, part: Selection, values: NDArray, add: bool) -> Csr:
    kept = x if add else merge.select(x, ~pattern.covered(x, selection))
    if not len(values):
        return x.copy() if kept is x else kept
    where = part.axes
    order, is_first = coo.runs(*where)
    firsts = order[is_first]
    new = Csr.from_sorted(np.ones(len(firsts), bool), where[0][firsts], where[1][firsts], x.shape)
    result, marks = merge.align(kept, new, union=True)
    slots = marks.data.nonzero()[0][is_first.cumsum() - 1]
    dense.put(result.data, Selection.points([slots]), values[order], add)
    return result


def _write_few_rows(x: Csr, selection: Selection, value: Storage, add: bool, guard: Guard) -> Csr:
    """Rebuild just the rows that are written to. The others are only copied."""
    if isinstance(span := selection.axes[0], range):
        named, inner = ids.listed(span), selection.with_first(range(len(span)))
    else:
        named = coo.distinct(unbroadcast(span))
        inner = selection.with_first(np.asarray(named.searchsorted(span)))
    part = write(take.take_rows(x, named, guard), inner, value, guard, add=add)
    return _with_rows(x, named, convert.to_csr(part, guard), guard)


def _apart(array: NDArray, x: Storage) -> NDArray:
    """Return ids or values that a write to `x` does not change."""
    return array.copy() if np.may_share_memory(array, x.data) else array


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
    check_broadcasts(value.shape, selection.shape)
    if x.stype == "csr":
        x = convert.to_csr(x, guard)
    if selection.is_empty:
        return x if in_place else x.copy()
    value = value if add else in_dtype(value, x.dtype)
    if isinstance(x, Csr):
        if not in_place and (result := _write_whole_rows(x, selection, value, add, guard)) is not None:
            return result
        if not add and points.suits(x, selection, value):
            return points.set_selected(x, selection, value.data, guard, in_place)
        if not in_place and x.nnz >= _MANY_ENTRIES and selection.count(0) < _FEW_ROWS * x.shape[0]:
            return _write_few_rows(x, selection, value, add, guard)
        if not add and isinstance(value, Dense) and not unbroadcast(value.data).any():
            return merge.select(x, ~pattern.covered(x, selection))
    last = not (add or is_uniform(value, selection))
    if isinstance(x, Csr):
        distinct = Dense(lifted(value.data, len(selection.shape))) if isinstance(value, Dense) else value
        part, values = as_points(selection, distinct, last, guard)
        if in_place and add:
            slots, found = gather.locate(x, *part.axes)
            if found.all():
                return _write_values(x, x, None, Selection.points([slots]), values, add, in_place)
        return _write_csr(x, selection, part, values, add)

    # Zeros need no rows of their own, however many they are written to.
    if isinstance(x, Rows) and isinstance(value, Dense) and not add and not unbroadcast(value.data).any():
        value = Rows.empty(value.shape or (1,), x.dtype)
    part, values = as_dense(selection, value, last, guard)
    cleared = selection if isinstance(value, Sparse) and not add else None
    target = pattern.grown(x, _touched(x, part, guard), guard) if isinstance(x, Rows) else x
    return _write_values(x, target, cleared, part, values, add, in_place)


def _sums(x: Storage, part: Selection) -> NDArray:
    """Return the stored values that were added to: finite terms may have overflowed."""
    if isinstance(x, Rows):
        return x.data[coo.search(x.indices, _touched(x, part, EXPLICIT))[0]]
    return dense.selected(x.data, part)


def _write_values(
    x: Storage, target: Storage, cleared: Selection | None, part: Selection, values: NDArray, add: bool,
    in_place: bool,
) -> Storage:  # fmt: skip
    """Zero `cleared` and write `part` in `target`, which is `x` or a grown copy of it."""
    was_finite = None
    if target is x and in_place:
        part = part.with_arrays([_apart(part.axes[axis], x) for axis in part.indexed], part.block)
        values = _apart(values, x)
        was_finite = x.known_finite
        x.begin_write()
    elif target is x:
        target = x.copy()
    for selection, written in ((cleared, np.zeros((), x.dtype)), (part, values)):
        if selection is not None and isinstance(target, Rows):
            _put_rows(target, selection, written, add)
        elif selection is not None:
            dense.put(target.data, selection, written, add)
    if target is x and was_finite is not None:
        x.wrote(finite.scan(_sums(x, part) if add else values))
    return target


def cleared(x: Storage, selection: Selection, guard: Guard) -> Storage:
    """Return `x` with zeros in the selected part."""
    return write(x, selection, Dense(np.zeros((), x.dtype)), guard)


def write_masked(x: Storage, mask: NDArray, value: Storage, in_place: bool) -> Storage:
    """Return a dense `x` with `value` where a mask of its shape is true."""
    count = int(np.count_nonzero(mask))
    check_broadcasts(value.shape, (count,))
    mask, values = (_apart(array, x) for array in (mask, in_dtype(value, x.dtype).data))
    target = x if in_place else x.copy()
    if count:
        was_finite = target.known_finite
        target.begin_write()[mask] = values
        target.wrote(None if was_finite is None else finite.scan(values))
    return target


def added_to_zeros(shape: Shape, selection: Selection, value: Storage, stype: str, guard: Guard) -> Storage:
    """Return zeros with `value` added to the selected part."""
    if stype == "row_sparse" and value.shape == selection.shape and selection.takes_rows(shape):
        if isinstance(value, Rows) and len(selection.block) == 1:
            selection, value = selection.subset(value.indices), Dense(value.data)
        if isinstance(value, Dense) and value.size:
            guard.reserve(value.nbytes, "the selected rows")  # The value may be a broadcast view.
            return build.sum_rows(value.data.reshape(-1, *shape[1:]), selection.flat(0), shape)
    zeros = build.zeros(shape, value.dtype, stype, guard)
    return write(zeros, selection, value, guard, add=True, in_place=True)

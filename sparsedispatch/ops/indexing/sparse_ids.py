"""Reads and writes whose index operand is sparse.

A sparse array of ids is never expanded. Its absent entries are all id 0, so a call runs twice: on a
broadcast zero, and on the stored ids alone.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ...algorithms import broadcast, build, convert, ids
from ...algorithms.guard import Guard
from ...algorithms.indexing import pattern
from ...algorithms.indexing.read import read
from ...algorithms.indexing.selection import Selection
from ...algorithms.indexing.values import check_broadcasts
from ...algorithms.indexing.write import cleared, write
from ...core.decision import Decision, Mode
from ...storage import Dense, NDArray, Rows, Shape, Spec, Storage, coo
from .keys import Along, Key, Pick, Subscript


def has_sparse_ids(key: Key, indices: Sequence[Any]) -> bool:
    """Tell whether an index operand is sparse, and is no mask."""
    masks = "b" if isinstance(key, Subscript) else ""
    return any(index.stype != "dense" and index.dtype.kind not in masks for index in indices)


def decide(key: Key, indices: tuple[Spec, ...], stype: str, reason: str) -> Decision:
    """Return the decision of a call by a key that has a sparse operand."""
    if len(indices) > 1 and has_sparse_ids(key, indices):
        return Decision(
            Mode.Fallback, stype, "a sparse array of ids has a kernel only as the one index array"
        )
    return Decision(Mode.FComputeEx, stype, reason)


def _split(key: Key, shape: Shape, index: Storage, guard: Guard) -> tuple[Selection, Selection, NDArray]:
    """Return the selection of id 0 throughout, that of the non-zero ids, and their places in the block."""
    guard.reserve(index.size * 8, f"a selection by {index.size} ids")
    zeros = key.select(shape, Dense(np.broadcast_to(np.intp(0), index.shape)))
    if 0 in zeros.block:
        return zeros, zeros, np.empty(0, np.intp)
    where, values, _ = convert.non_zeros(index)
    if isinstance(key, Along) and key.axis is not None and index.shape != zeros.block:
        where, values, _ = broadcast.broadcast_coo(index.to_coo(), zeros.block, guard)
        places = coo.ravel(where, zeros.block)
        places, values = np.sort(places), values[places.argsort()]
    else:
        places = coo.ravel(where, index.shape)
    if not (isinstance(key, Pick | Along) and key.axis is not None):
        return zeros, key.select(shape, Dense(values)), places
    axis, part = key.axis % len(shape), zeros.subset(places)
    axes = list(part.axes)
    axes[axis] = ids.in_bounds(values, shape[axis], axis, key.mode if isinstance(key, Pick) else "raise")
    return zeros, Selection.points(axes), places


def _at_places(value: Storage, selection: Selection, places: NDArray, guard: Guard) -> Storage:
    """Return the part of a value for these places of the block."""
    where = selection.in_result(places)
    stype = value.stype if value.stype != "csr" or len(where.shape) == 2 else "row_sparse"
    return read(value, where, stype, guard)


def _filled(value: Storage, shape: Shape, guard: Guard) -> Storage:
    """Return a value that is broadcast to the selection's shape."""
    check_broadcasts(value.shape, shape)
    if value.shape == shape:
        return value
    if isinstance(value, Dense):
        return Dense(np.broadcast_to(value.data.reshape(value.shape[-len(shape) :]), shape))
    return write(Rows.empty(shape, value.dtype), Selection.along(shape, 0, [], ()), value, guard)


def _winners(zeros: Selection, part: Selection, places: NDArray) -> tuple[Selection, NDArray]:
    """Add the last place of id 0 to the stored ones: any earlier one is overwritten by it."""
    count = math.prod(zeros.block)
    absent = count - 1 - int(np.count_nonzero(places == np.arange(count - len(places), count)))
    if absent < 0:
        return part, places
    slot = int(places.searchsorted(absent))
    arrays = [np.insert(part.axes[axis], slot, 0) for axis in part.indexed]
    return part.with_arrays(arrays, (len(places) + 1,)), np.insert(places, slot, absent)


def read_by_sparse_ids(
    guard: Guard, x: Storage, index: Storage, key: Key, stype: str, last: bool = False
) -> Storage:
    """Return the part of `x` that a key selects. With `last`, it is zero where an id comes again later."""
    zeros, part, places = _split(key, x.shape, index, guard)
    if last and not zeros.is_empty:
        part, places = _winners(zeros, part, places)
        kept = part.is_last()
        part, places = part.subset(kept.nonzero()[0]), places[kept]
        result = build.zeros(zeros.shape, x.dtype, stype, guard)
    else:
        result = convert.to_stype(read(x, zeros, stype, guard), stype, guard)
    if not len(places):
        return result
    own = stype if stype != "csr" or len(part.shape) == 2 else "row_sparse"
    return write(result, zeros.in_result(places), read(x, part, own, guard), guard, in_place=True)


def write_by_sparse_ids(
    guard: Guard, x: Storage, index: Storage, value: Storage, key: Key, add: bool, in_place: bool = False
) -> Storage:
    """Return `x` with `value` in, or added to, the part that a key selects."""
    zeros, part, places = _split(key, x.shape, index, guard)
    check_broadcasts(value.shape, zeros.shape)
    if zeros.is_empty:
        return write(x, zeros, value, guard, in_place=in_place)
    guard.fill_in(pattern.fill_in(x, zeros, value, guard))
    value = _filled(value, zeros.shape, guard)
    if not add:
        part, places = _winners(zeros, part, places)
    elif len(places) < math.prod(zeros.block):
        x = write(x, zeros, cleared(value, zeros.in_result(places), guard), guard, add=True)
        in_place = True
    return write(x, part, _at_places(value, zeros, places, guard), guard, add=add, in_place=in_place)

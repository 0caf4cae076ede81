"""Reads and writes by a key and its index operands.

A sparse array of ids is never expanded. Its absent entries are all id 0, so a call runs twice: on a
broadcast zero, and on the stored ids alone.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ...storage import Csr, Dense, NDArray, Rows, Shape, Storage
from .. import convert
from ..guard import Guard
from . import csr, entries, growth, ids
from . import read as reading
from . import write as writing
from .keys import ARRAY, Along, Key, Pick, Subscript, Take
from .selection import Selection
from .values import check_fits

_BY_ROW_IDS = (Subscript((ARRAY,)), Take(0, "raise"))


def has_sparse_ids(key: Key, indices: Sequence[Any]) -> bool:
    """Tell whether an index operand is sparse, and is no mask."""
    masks = "b" if isinstance(key, Subscript) else ""
    return any(index.stype != "dense" and index.dtype.kind not in masks for index in indices)


def _names_rows(key: Key, indices: Sequence[Storage]) -> bool:
    """Tell whether a key is one dense list of signed row ids, which is not empty."""
    if key not in _BY_ROW_IDS:
        return False
    index = indices[0]
    return (
        type(index) is Dense and index.data.ndim == 1 and len(index.data) > 0 and index.data.dtype.kind == "i"
    )


def _is_dense_mask(x: Storage, key: Key, indices: Sequence[Storage]) -> bool:
    """Tell whether this is ``x[mask]`` of dense arrays, which NumPy serves without listing coordinates."""
    if type(x) is not Dense or type(key) is not Subscript or len(indices) != 1:
        return False
    return type(indices[0]) is Dense and key.is_one_mask(x.shape, *indices)


def _split(key: Key, shape: Shape, index: Storage, guard: Guard) -> tuple[Selection, Selection, NDArray]:
    """Return the selection of id 0 throughout, that of the non-zero ids, and their places in the block."""
    guard.reserve(index.size * 8, f"a selection by {index.size} ids")
    zeros = key.select(shape, Dense(np.broadcast_to(np.intp(0), index.shape)))
    if 0 in zeros.block:
        return zeros, zeros, np.empty(0, np.intp)
    where, values = entries.non_zeros(index)
    if isinstance(key, Along) and key.axis is not None and index.shape != zeros.block:
        where, values = entries.broadcast(index, zeros.block, guard)
        places = ids.ravel(where, zeros.block)
        places, values = np.sort(places), values[places.argsort()]
    else:
        places = ids.ravel(where, index.shape)
    if not (isinstance(key, Pick | Along) and key.axis is not None):
        return zeros, key.select(shape, Dense(values)), places
    axis, part = key.axis % len(shape), zeros.subset(places)
    axes = list(part.axes)
    axes[axis] = ids.positions(values, shape[axis], axis, key.mode if isinstance(key, Pick) else "raise")
    return zeros, Selection.points(axes), places


def _at_places(value: Storage, selection: Selection, places: NDArray, guard: Guard) -> Storage:
    """Return the part of a value for these places of the block."""
    where = selection.in_result(places)
    stype = value.stype if value.stype != "csr" or len(where.shape) == 2 else "row_sparse"
    return reading.read(value, where, stype, guard)


def _filled(value: Storage, shape: Shape, guard: Guard) -> Storage:
    """Return a value that is broadcast to the selection's shape."""
    check_fits(value.shape, shape)
    if value.shape == shape:
        return value
    if isinstance(value, Dense):
        return Dense(np.broadcast_to(value.data.reshape(value.shape[-len(shape) :]), shape))
    return writing.write(Rows.empty(shape, value.dtype), Selection.along(shape, 0, [], ()), value, guard)


def _cleared(x: Storage, where: Selection, guard: Guard, in_place: bool = False) -> Storage:
    return writing.write(x, where, Dense(np.zeros((), x.dtype)), guard, in_place=in_place)


def _winners(zeros: Selection, part: Selection, places: NDArray) -> tuple[Selection, NDArray]:
    """Add the last place of id 0 to the stored ones: any earlier one is overwritten by it."""
    count = math.prod(zeros.block)
    absent = count - 1 - int(np.count_nonzero(places == np.arange(count - len(places), count)))
    if absent < 0:
        return part, places
    slot = int(places.searchsorted(absent))
    arrays = [np.insert(part.axes[axis], slot, 0) for axis in part.indexed]
    return part.with_arrays(arrays, (len(places) + 1,)), np.insert(places, slot, absent)


def read(
    x: Storage, key: Key, indices: Sequence[Storage], stype: str, guard: Guard, last: bool = False
) -> Storage:
    """Return the part of `x` that a key selects. With `last`, it is zero where an id comes again later."""
    if type(x) is Csr and x.nnz and not last and _names_rows(key, indices):  # A batch is worth a short cut.
        rows = indices[0].data
        rows = rows if rows.dtype == np.intp and rows.flags.carray else rows.astype(np.intp)
        return csr.select(x, rows, range(x.shape[1]), guard)
    if _is_dense_mask(x, key, indices):
        return Dense(x.data[indices[0].data])
    if not (indices and has_sparse_ids(key, indices)):
        selection = key.select(x.shape, *indices)
        result = reading.read(x, selection, stype, guard)
        if last and len(lost := selection.overwritten()):
            return _cleared(result, selection.in_result(lost), guard)
        return result
    zeros, part, places = _split(key, x.shape, indices[0], guard)
    if last and not zeros.is_empty:
        part, places = _winners(zeros, part, places)
        kept = np.delete(np.arange(len(places)), part.overwritten())
        part, places = part.subset(kept), places[kept]
        result = entries.empty(zeros.shape, x.dtype, stype, guard)
    else:
        result = convert.to_stype(reading.read(x, zeros, stype, guard), stype, guard)
    if not len(places):
        return result
    own = stype if stype != "csr" or len(part.shape) == 2 else "row_sparse"
    return writing.write(
        result, zeros.in_result(places), reading.read(x, part, own, guard), guard, in_place=True
    )


def write(
    x: Storage, key: Key, indices: Sequence[Storage], value: Storage, guard: Guard, *, add: bool = False,
    in_place: bool = False,
) -> Storage:  # fmt: skip
    """Return `x` with `value` in, or added to, the part that a key selects."""
    if _is_dense_mask(x, key, indices) and isinstance(value, Dense) and not add:
        return writing.write_masked(x, indices[0].data, value, in_place)
    if not (indices and has_sparse_ids(key, indices)):
        selection = key.select(x.shape, *indices)
        check_fits(value.shape, selection.shape)
        guard.fill_in(growth.fill_in(x, selection, value, guard))
        return writing.write(x, selection, value, guard, add=add, in_place=in_place)
    zeros, part, places = _split(key, x.shape, indices[0], guard)
    check_fits(value.shape, zeros.shape)
    if zeros.is_empty:
        return writing.write(x, zeros, value, guard, in_place=in_place)
    guard.fill_in(growth.fill_in(x, zeros, value, guard))
    value = _filled(value, zeros.shape, guard)
    if not add:
        part, places = _winners(zeros, part, places)
    elif len(places) < math.prod(zeros.block):
        x = writing.write(x, zeros, _cleared(value, zeros.in_result(places), guard), guard, add=True)
        in_place = True
    return writing.write(x, part, _at_places(value, zeros, places, guard), guard, add=add, in_place=in_place)


def update(x: Storage, key: Key, indices: Sequence[Storage], value: Storage, guard: Guard, add: bool) -> bool:
    """Write to `x` itself, and tell whether that was possible: only if its pattern can stay."""
    if has_sparse_ids(key, indices) and (add or not isinstance(x, Dense)):
        return False
    if isinstance(x, Dense):
        return write(x, key, indices, value, guard, add=add, in_place=True) is x
    selection = key.select(x.shape, *indices)
    return growth.keeps_pattern(x, selection, value) and (
        writing.write(x, selection, value, guard, add=add, in_place=True) is x
    )


def scatter(
    shape: Shape, key: Key, indices: Sequence[Storage], value: Storage, stype: str, guard: Guard
) -> Storage:
    """Return zeros of `shape`, with `value` added to the part that a key selects."""
    if not shape and isinstance(key, Take):  # NumPy takes from a 0-d array as from a 1-D one.
        return Dense(scatter((1,), key, indices, value, stype, guard).data.reshape(()))
    if has_sparse_ids(key, indices):
        return write(entries.empty(shape, value.dtype, stype, guard), key, indices, value, guard, add=True)
    return writing.scatter(shape, key.select(shape, *indices), value, stype, guard)


def retain(x: Storage, index: Storage, guard: Guard) -> Rows:
    """Return `x` with no rows but those that `index` names."""
    named = index.data if index.nnz == index.size else np.append(index.data, index.dtype.type(0))
    return reading.retain(x, ids.distinct(ids.positions(named, x.shape[0], 0)), guard)

"""NumPy functions that reverse, rotate, repeat and split arrays, composed of our operators."""

import math
import operator
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from ... import ops
from ...core.handle import as_array
from ...storage import broadcast_shapes, check_shape
from ..array import Array
from .functions import as_written, composes
from .pieces import block, cut, is_few, joined, on_axis, reshaped, runs, tiled, with_length

as_written(np.flip, np.rollaxis, np.split, np.hsplit, np.vsplit, np.dsplit)


@composes(np.flipud)
def flipud(m: Array) -> Any:
    return np.flip(m, 0)


@composes(np.fliplr)
def fliplr(m: Array) -> Any:
    return np.flip(m, 1)


@composes(np.rot90)
def rot90(m: Array, k: int = 1, axes: Any = (0, 1)) -> Any:
    if len(axes := tuple(axes)) != 2:
        raise ValueError(f"rot90: axes must name two axes, not {len(axes)}")
    first, second = normalize_axis_tuple(axes, m.ndim, "axes")
    turns = operator.index(k) % 4
    flipped = np.flip(m, ((), (second,), (first, second), (first,))[turns])
    return np.swapaxes(flipped, first, second) if turns % 2 else flipped


@composes(np.roll)
def roll(a: Array, shift: Any, axis: Any = None) -> Array:
    if axis is None:
        return reshaped(roll(ops.reshape(a, -1), shift, 0), a.shape, a)
    pairs = np.broadcast(shift, normalize_axis_tuple(axis, a.ndim, allow_duplicate=True))
    if pairs.ndim > 1:
        raise ValueError("roll: 'shift' and 'axis' should be scalars or 1D sequences")
    shifts = [0] * a.ndim
    for places, along in pairs:
        shifts[along] += int(places)
    result = a
    for along, length in enumerate(a.shape):
        if middle := -shifts[along] % max(length, 1):
            result = runs(result, along, np.array([middle, 0]), np.array([length, middle]))
    return ops.copy(a) if result is a else result


@composes(np.tile)
def tile(A: Any, reps: Any) -> Any:
    x, counts = as_array(A), check_shape(np.atleast_1d(np.asarray(reps)).tolist())
    if len(counts) > x.ndim:
        if len(counts) > 2 and x.stype != "dense":  # Each tile would be a dense block of a row_sparse.
            return NotImplemented
        x = reshaped(x, (1,) * (len(counts) - x.ndim) + x.shape)
    result = x
    for axis, count in zip(range(x.ndim)[::-1], counts[::-1], strict=False):
        result = result if count == 1 else tiled(result, axis, count)
    return ops.copy(x) if result is x else result


def _repeat_rows(x: Array, count: int) -> Array:
    """Repeat the rows of a row_sparse, however many it has."""
    copies = ops.broadcast_to(ops.expand_dims(x, 1), (len(x), count, *x.shape[1:]))
    return ops.reshape(copies, with_length(x, 0, len(x) * count))


@composes(np.repeat)
def repeat(a: Array, repeats: Any, axis: int | None = None) -> Array:
    x, axis = on_axis(a, axis if a.ndim or axis not in (0, -1) else None)
    repeats = np.asarray(repeats) if isinstance(repeats, Array) else repeats
    if np.size(repeats) != 1 or is_few(x.shape[axis], x) or (axis and x.stype == "row_sparse"):
        return ops.take(x, np.arange(x.shape[axis]).repeat(repeats), axis)
    count = len(np.arange(1).repeat(repeats))
    if x.stype == "row_sparse":
        return _repeat_rows(x, count)
    # The long axis of a csr is the last of the matrix that is stored, so it repeats as single elements do.
    wide = x if axis else x.T
    result = reshaped(_repeat_rows(ops.reshape(wide, -1), count), (len(wide), x.shape[axis] * count), x)
    return result if axis else result.T


@composes(np.resize)
def resize(a: Array, new_shape: Any) -> Array:
    shape, flat = check_shape(new_shape), ops.reshape(a, -1)
    size = math.prod(shape)
    if not a.size:
        return reshaped(ops.copy(block(np.zeros((), a.dtype), (size,), flat)), shape, a)
    copies, rest = divmod(size, a.size)
    parts = [tiled(flat, 0, copies) if copies != 1 else flat, cut(flat, 0, 0, rest)]
    return reshaped(joined(parts, 0, flat), shape, a)


@composes(np.array_split)
def array_split(ary: Any, indices_or_sections: Any, axis: int = 0) -> list[Array]:
    x, axis = on_axis(ary, operator.index(axis))
    if np.ndim(indices_or_sections):
        bounds = [0, *map(operator.index, indices_or_sections), x.shape[axis]]
    elif (count := int(indices_or_sections)) > 0:
        length, longer = divmod(x.shape[axis], count)
        bounds = [0, *accumulate(length + (part < longer) for part in range(count))]
    else:
        raise ValueError("array_split: the number of sections must be larger than 0")
    return [cut(x, axis, *span) for span in pairwise(bounds)]


@composes(np.unstack)
def unstack(x: Array, *, axis: int = 0) -> tuple[Array, ...]:
    axis = normalize_axis_index(axis, x.ndim)
    if x.stype == "csr":  # One transposition, in place of a search of every row for each column.
        x, axis = (x.T if axis else x).tostype("csr"), 0
    return tuple(x[(*[slice(None)] * axis, at)] for at in range(x.shape[axis]))


@composes(np.column_stack)
def column_stack(tup: Any) -> Array:
    parts = [x if x.ndim > 1 else reshaped(x, (1, x.size)).T for x in map(as_array, tup)]
    is_lazy = all(x.transposed for x in parts)
    return joined(parts, 1, parts[0]) if is_lazy else ops.concatenate(parts, 1)


@composes(np.broadcast_arrays)
def broadcast_arrays(*args: Any, subok: bool = False) -> tuple[Array, ...]:
    arrays = [as_array(x) for x in args]
    shape = broadcast_shapes(*(x.shape for x in arrays))
    return tuple(x if x.shape == shape else ops.broadcast_to(x, shape) for x in arrays)

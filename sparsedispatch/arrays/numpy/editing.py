"""NumPy functions that add items along an axis or take some away, composed of our operators."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from ... import ops
from ...core.handle import as_array
from ...storage import NDArray, Shape, coo
from ..array import Array
from .functions import composes
from .pieces import block, cut, is_few, joined, on_axis, reshaped, runs, with_length

# For each mode of `pad` that copies items: from positions beyond an axis of length n, those within it.
_BORDERS: dict[str, Callable[[NDArray, int], NDArray]] = {
    "edge": lambda at, n: at.clip(0, n - 1),
    "wrap": lambda at, n: at % n,
    "symmetric": lambda at, n: np.minimum(at % (2 * n), (-1 - at) % (2 * n)),
    "reflect": lambda at, n: np.minimum(at % max(2 * n - 2, 1), -at % max(2 * n - 2, 1)),
}


def _pad_widths(pad_width: Any, ndim: int) -> list[list[int]]:
    """Return the widths before and after each axis."""
    if isinstance(pad_width, dict):
        pairs = np.zeros((ndim, 2), int)
        for axis, width in pad_width.items():
            pairs[axis] = width
        pad_width = pairs
    widths = np.asarray(pad_width)
    if widths.dtype.kind != "i":
        raise TypeError(f"pad: pad_width must be of integral type, not {widths.dtype}")
    if (widths < 0).any():
        raise ValueError("pad: pad_width can't contain negative values")
    return list(np.broadcast_to(widths, (ndim, 2)).tolist())


def _border(x: Array, axis: int, positions: range, mode: str, constant: Any) -> Array:
    """Return what lies at these positions beyond an axis."""
    if mode not in _BORDERS:
        value = np.empty((), x.dtype)
        value[...] = constant
        return block(value, with_length(x, axis, len(positions)), x)
    if not x.shape[axis]:
        raise ValueError(f"pad: can't extend empty axis {axis} using modes other than 'constant' or 'empty'")
    return ops.take(x, _BORDERS[mode](np.arange(positions.start, positions.stop), x.shape[axis]), axis)


@composes(np.pad)
def pad(array: Array, pad_width: Any, mode: Any = "constant", *, constant_values: Any = None) -> Any:
    is_plain = constant_values is None and mode in (*_BORDERS, "empty")
    if not array.ndim or not (is_plain or mode == "constant"):
        return NotImplemented
    constants = np.broadcast_to(
        np.asarray(0 if constant_values is None else constant_values), (array.ndim, 2)
    )
    x = array
    for axis, (before, after) in enumerate(_pad_widths(pad_width, array.ndim)):
        length, (first, last) = x.shape[axis], constants[axis]
        front = [_border(x, axis, range(-before, 0), mode, first)] if before else []
        back = [_border(x, axis, range(length, length + after), mode, last)] if after else []
        x = joined([*front, x, *back], axis, x) if before or after else x
    return ops.copy(x) if x is array else x


def _positions(name: str, given: NDArray, length: int, past_end: bool) -> NDArray:
    """Return checked positions along an axis, counted from 0."""
    if given.size and given.dtype.kind not in "iu":
        raise IndexError(f"{name}: positions must be integers or a mask, not {given.dtype}")
    if (outside := (given < -length) | (given >= length + past_end)).any():
        raise IndexError(f"{name}: index {given[outside][0]} is out of bounds for an axis of size {length}")
    return np.where(given < 0, given.astype(np.intp) + length, given.astype(np.intp)).reshape(-1)


@composes(np.delete)
def delete(arr: Any, obj: Any, axis: int | None = None) -> Any:
    x, axis = on_axis(arr, axis)
    length = x.shape[axis]
    if isinstance(obj, slice):
        span = range(length)[obj]
        if abs(span.step) == 1 and span:
            low, high = sorted((span[0], span[-1]))
            return runs(x, axis, np.array([0, high + 1]), np.array([low, length]))
        if not is_few(len(span), x):
            return NotImplemented
        obj = np.arange(span.start, span.stop, span.step)
    given = np.asarray(obj)
    if given.dtype == bool:
        if given.shape != (length,):
            raise ValueError(f"delete: a mask must have the axis's shape ({length},), not {given.shape}")
        return ops.take(x, np.flatnonzero(~given), axis)
    gone = coo.distinct(_positions("delete", given, length, False))
    return runs(x, axis, np.append(0, gone + 1), np.append(gone, length))


def _with_axes(values: Any, ndim: int) -> Any:
    """Add or drop leading axes of length 1, as assignment does. Plain values do not become an Array."""
    extra = values.ndim - ndim
    if extra > 0 and set(values.shape[:extra]) != {1}:
        raise ValueError(f"insert: values of shape {values.shape} have more than {ndim} axes")
    shape: Shape = (1,) * -extra + values.shape[max(extra, 0) :]
    return reshaped(values, shape) if isinstance(values, Array) else values.reshape(shape)


@composes(np.insert)
def insert(arr: Any, obj: Any, values: Any, axis: int | None = None) -> Any:
    x, axis = on_axis(arr, axis)
    length = x.shape[axis]
    given = np.arange(*obj.indices(length)) if isinstance(obj, slice) else np.asarray(obj)
    if given.ndim > 1 or (given.dtype == bool and not given.ndim):
        raise ValueError("insert: obj must be one integer, a slice, or one-dimensional")
    places = _positions("insert", np.flatnonzero(given) if given.dtype == bool else given, length, True)
    values = values.astype(x.dtype) if isinstance(values, Array) else np.asarray(values, x.dtype)
    if len(places) == 1:  # All the values go there.
        values = _with_axes(values, max(x.ndim, values.ndim))
        values = values if given.ndim else np.moveaxis(values, 0, axis)
        new = block(_with_axes(values, x.ndim), with_length(x, axis, values.shape[axis]), x)
        return joined([cut(x, axis, 0, places[0]), new, cut(x, axis, places[0], None)], axis, x)
    # The new items go to the end. From there each is fetched, and then the old ones up to the next.
    both = joined([x, block(_with_axes(values, x.ndim), with_length(x, axis, len(places)), x)], axis, x)
    order = places.argsort(kind="stable")
    bounds = np.append(places[order], length)
    starts = np.append(0, np.column_stack([length + order, bounds[:-1]]))
    stops = np.append(bounds[0], np.column_stack([length + order + 1, bounds[1:]]))
    return runs(both, axis, starts, stops)


@composes(np.append)
def append(arr: Any, values: Any, axis: int | None = None) -> Array:
    return ops.concatenate((as_array(arr), as_array(values)), axis)


@composes(np.compress)
def compress(condition: Any, a: Any, axis: int | None = None) -> Array:
    if np.ndim(condition) != 1:
        raise ValueError("compress: the condition must be a 1-d array")
    return ops.take(a, np.nonzero(condition)[0], axis)


@composes(np.extract)
def extract(condition: Any, arr: Any) -> Array:
    if np.shape(condition) == np.shape(arr) != ():
        return as_array(arr)[as_array(condition).astype(bool)]
    return compress(np.ravel(condition), arr)


@composes(np.trim_zeros)
def trim_zeros(filt: Array, trim: str = "fb", axis: Any = None) -> Array:
    if (ends := trim.lower()) not in ("fb", "bf", "f", "b"):
        raise ValueError(f"trim_zeros: unexpected character(s) in trim: {trim!r}")
    axes = normalize_axis_tuple(range(filt.ndim) if axis is None else axis, filt.ndim)
    if not axes:
        return filt
    coords, key = ops.nonzero(filt), [slice(None)] * filt.ndim
    for along in axes:
        used = coords[along].to_numpy()
        start = used.min() if len(used) and "f" in ends else 0
        stop = used.max(initial=-1) + 1 if "b" in ends or not len(used) else None
        key[along] = slice(start, stop)
    return filt[tuple(key)]

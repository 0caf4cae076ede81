"""Index arrays: checking them, and finding their repeats."""

import math

import numpy as np

from ...backends.views import unbroadcast
from ...storage import NDArray, Shape

MODES = ("raise", "clip", "wrap")


def _whole(index: NDArray) -> NDArray:
    """Return floats as integers, of Python's own where int64 cannot hold them."""
    whole = np.isfinite(index) & (index == np.floor(index))
    if not whole.all():
        raise ValueError(f"index {index[~whole][0]} is not a whole number")
    if int(np.abs(index).max()) < 2**63:
        return index.astype(np.int64)
    return np.array([int(value) for value in index.flat], object).reshape(index.shape)


def _like(index: NDArray, ids: NDArray) -> NDArray:
    """Give what was worked out from the distinct elements of `index` its shape again."""
    if ids.shape == index.shape:
        return ids
    return np.broadcast_to(ids, index.shape) if index.ndim else ids.reshape(())


def out_of_bounds(index: int, axis: int, length: int) -> IndexError:
    return IndexError(f"index {index} is out of bounds for axis {axis} with size {length}")


def positions(index: NDArray, length: int, axis: int, mode: str = "raise") -> NDArray:
    """Return ids as integers in ``range(length)``. Ids that already are such are not copied."""
    if not index.size:
        return np.empty(index.shape, np.intp)
    ids = unbroadcast(index) if index.ndim else index.reshape(1)
    if ids.dtype.kind not in "iu":
        ids = ids.view(np.uint8) if ids.dtype.kind == "b" else _whole(ids)
    if ids.size > 4096 or ids.dtype.kind == "O":
        low, high = int(ids.min()), int(ids.max())
    else:  # These have far less overhead, but may copy.
        low, high = ids.item(ids.argmin()), ids.item(ids.argmax())
    if low < 0 or high >= length:
        if not length or (mode == "raise" and (low < -length or high >= length)):
            raise out_of_bounds(high if high >= length else low, axis, length)
        if ids.dtype.kind != "O" and length > np.iinfo(ids.dtype).max:
            ids = ids.astype(np.int64 if length < 2**63 else object)
        ids = ids.clip(0, length - 1) if mode == "clip" else ids % length
    if ids.dtype.kind == "O" and length < 2**63:
        ids = ids.astype(np.int64)
    return _like(index, ids)


def unravel(places: NDArray, shape: Shape) -> list[NDArray]:
    """Return the coordinates of row-major positions. NumPy's own refuses more than 2**63 elements."""
    if len(shape) < 2:
        return [places][: len(shape)]
    rest = unbroadcast(np.atleast_1d(places)).astype(object if places.dtype.kind == "O" else np.uint64)
    coordinates = []
    for length in shape[:0:-1]:
        rest, last = rest // length, rest % length
        coordinates.append(last)
    return [_like(places, axis.astype(np.intp)) for axis in (rest, *coordinates[::-1])]


def ravel(coordinates: list[NDArray], shape: Shape) -> NDArray:
    """Return the row-major positions of 1-D coordinates, in a shape of fewer than 2**63 elements."""
    places = coordinates[0].astype(np.intp, copy=False)
    for axis, length in zip(coordinates[1:], shape[1:], strict=True):
        places = places * length + axis
    return places


def runs(*coordinates: NDArray) -> tuple[NDArray, NDArray]:
    """Return the stable order of 1-D intp coordinates, and which places in it start a run of equal ones."""
    count = len(coordinates[0])
    is_first = np.ones(count, bool)
    if not count:
        return np.empty(0, np.intp), is_first
    bits = count.bit_length()
    extents = tuple(int(axis[axis.argmax()]) + 1 for axis in coordinates)
    if math.prod(extents) << bits >= 2**63:
        order = np.lexsort(coordinates[::-1])
        is_first[1:] = np.any([np.diff(axis[order]) for axis in coordinates], axis=0)
        return order, is_first
    # With its place in the low bits each key is unique, and a plain sort is many times faster than argsort.
    keys = ravel(list(coordinates), extents) << bits
    keys |= np.arange(count)
    keys.sort()
    order = keys & ((1 << bits) - 1)
    keys >>= bits
    np.not_equal(keys[1:], keys[:-1], out=is_first[1:])
    return order, is_first


def distinct(ids: NDArray) -> NDArray:
    """Return the ids that occur, sorted. `np.unique` hashes first, which takes several times as long."""
    ids = np.sort(unbroadcast(ids), axis=None).astype(np.intp, copy=False)
    is_first = np.ones(len(ids), bool)
    np.not_equal(ids[1:], ids[:-1], out=is_first[1:])
    return ids[is_first]


def in_range(ids: NDArray, span: range) -> NDArray:
    """Tell which ids a range, which is not empty, holds."""
    low, high = sorted((span[0], span[-1]))
    inside = (ids >= low) & (ids <= high)
    if abs(span.step) > 1:
        inside &= (ids - low) % abs(span.step) == 0
    return inside


def listed(which: range | NDArray) -> NDArray:
    """Return the ids of a range as an array, and an array as it is."""
    return np.arange(which.start, which.stop, which.step) if isinstance(which, range) else which


def as_slice(span: range) -> slice:
    """Return the slice that selects a range which is not empty."""
    return slice(span.start, span.stop if span.stop >= 0 else None, span.step)

"""Ids along one axis, as an array or a range: bringing them into range, or refusing them."""

import numpy as np

from ..backends.views import unbroadcast
from ..storage import NDArray, Shape, coo

_FEW = 4096  # ids, up to which the overhead of a reduction outweighs its work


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


def check_mode(mode: object) -> str:
    """Return what `in_bounds` is to do with an id out of range."""
    if mode not in ("raise", "clip", "wrap"):
        raise ValueError(f"mode must be 'raise', 'clip' or 'wrap', not {mode!r}")
    return str(mode)


def out_of_bounds(index: int, axis: int, length: int) -> IndexError:
    return IndexError(f"index {index} is out of bounds for axis {axis} with size {length}")


def in_bounds(index: NDArray, length: int, axis: int, mode: str = "raise") -> NDArray:
    """Return ids as integers in ``range(length)``. Ids that already are such are not copied."""
    if not index.size:
        return np.empty(index.shape, np.intp)
    ids = unbroadcast(index) if index.ndim else index.reshape(1)
    if ids.dtype.kind not in "iu":
        ids = ids.view(np.uint8) if ids.dtype.kind == "b" else _whole(ids)
    if ids.size > _FEW or ids.dtype.kind == "O":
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


def unravel_places(places: NDArray, shape: Shape) -> list[NDArray]:
    """Like `coo.unravel`, for places of any shape, whose broadcast axes stay broadcast."""
    return [_like(places, axis) for axis in coo.unravel(unbroadcast(np.atleast_1d(places)), shape)]


def as_slice(span: range) -> slice:
    """Return the slice that selects a range which is not empty."""
    return slice(span.start, span.stop if span.stop >= 0 else None, span.step)


def listed(ids: range | NDArray) -> NDArray:
    """Return a range, or ids of any integer type, as the intp array that kernels take."""
    if isinstance(ids, range):
        return np.arange(ids.start, ids.stop, ids.step)
    return ids if ids.dtype == np.intp and ids.flags.carray else ids.astype(np.intp)


def within(ids: NDArray, span: range) -> NDArray:
    """Tell which ids a range, which is not empty, holds."""
    low, high = sorted((span[0], span[-1]))
    inside = (ids >= low) & (ids <= high)
    if abs(span.step) > 1:
        inside &= (ids - low) % abs(span.step) == 0
    return inside

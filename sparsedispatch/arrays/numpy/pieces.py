"""Cutting arrays along an axis and joining the pieces, without leaving their storage.

An axis may be far longer than what an array stores, so its positions are listed only where that is cheap.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from ... import ops
from ...core.handle import as_array
from ...storage import FILLED, NDArray, Shape, coo
from ..array import Array
from ..creation import zeros

_IDS_PER_SLICE = 1 << 12  # that are listed and taken in the time of one slice
_FEW = 8  # pieces, which one call joins at no cost beyond their copy


def cut(x: Array, axis: int, start: int | None, stop: int | None) -> Array:
    """Return ``x[start:stop]`` along an axis."""
    return x[(*[slice(None)] * axis, slice(start, stop))]


def with_length(x: Array, axis: int, length: int) -> Shape:
    """Return the shape of `x` with another length along one axis."""
    return (*x.shape[:axis], length, *x.shape[axis + 1 :])


def on_axis(x: Any, axis: int | None) -> tuple[Array, int]:
    """Return an operand and an axis from 0, where NumPy's ``axis=None`` stands for the flattened array."""
    array = as_array(x)
    return (ops.reshape(array, -1), 0) if axis is None else (array, normalize_axis_index(axis, array.ndim))


def reshaped(x: Array, shape: Shape, like: Array | None = None) -> Array:
    """Reshape `x`. A sparse matrix is csr unless it is `like` one that is kept in whole rows."""
    if x.stype == FILLED and x.shape == shape:
        return x
    like = x if like is None else like
    is_csr = len(shape) == 2 and x.stype == "row_sparse" and (like.stype == "csr" or like.ndim == 1)
    return ops.reshape(x, shape, stype="csr" if is_csr else None)


def block(values: Any, shape: Shape, beside: Array) -> Array:
    """Return `values` broadcast to `shape`, to be `joined` to an array. Plain zeros take no memory."""
    if beside.stype == "dense" or isinstance(values, Array) or np.any(values):
        full = ops.broadcast_to(values, shape)
        held = np.size(values) + _FEW * max(beside.shape, default=0)
        if beside.stype == "dense" or full.stype != "dense" or full.size <= held or is_few(full.size, beside):
            return full
        # Far more than was given, or than a few rows. An assignment reports that as a fill-in.
        filled = block(np.zeros((), full.dtype), shape, beside)
        filled[...] = values
        return filled
    dtype = np.broadcast_to(values, shape).dtype
    if beside.transposed:
        return zeros(shape[::-1], dtype, "csr").T
    return zeros(shape, dtype, "row_sparse" if beside.stype == "row_sparse" else "csr")


def joined(parts: Sequence[Array], axis: int, like: Array, **options: Any) -> Array:
    """Concatenate pieces of `like` and what goes between them, in its storage wherever that is sparse."""
    if like.transposed:
        return joined([part.T for part in parts], 1 - axis, like.T, **options).T
    if like.stype == FILLED and like.spec.fill_kind != ("row", "column")[axis]:
        parts = [part.tostype("csr") if part.stype == "dense" and part.ndim == 2 else part for part in parts]
    keeps = like.stype == "csr" or (like.stype == "row_sparse" and not axis)
    if keeps and any(part.stype == "dense" for part in parts):
        options["stype"] = like.stype
    return ops.concatenate(parts, axis, **options)


def tiled(x: Array, axis: int, count: int) -> Array:
    """Return `count` copies of `x` along an axis, as a new array."""
    if count <= _FEW:
        return joined([x] * count or [cut(x, axis, 0, 0)], axis, x)
    several = tiled(x, axis, count // _FEW)
    return joined([several] * _FEW + [x] * (count % _FEW), axis, x)


def is_few(count: int, x: Array, slices: int = 1) -> bool:
    """Tell whether listing so many positions costs no more than copying `x` and cutting some slices."""
    return count <= x.spec.nbytes // x.dtype.itemsize + _IDS_PER_SLICE * slices


def runs(x: Array, axis: int, starts: NDArray, stops: NDArray) -> Array:
    """Return the slices from each of `starts` to its stop, end to end, as a new array."""
    if len(starts) > 2 and is_few(x.shape[axis], x, len(starts)):
        return ops.take(x, coo.ranges(starts, stops - starts), axis)
    spans = zip(starts.tolist(), stops.tolist(), strict=True)
    return joined([cut(x, axis, *span) for span in spans], axis, x)

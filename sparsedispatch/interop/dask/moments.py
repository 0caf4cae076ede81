"""Variance over sparse chunks. Dask's own centres each chunk, which makes it dense, and has no hook."""

import functools
import math
from typing import Any

import dask.array as da
import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from ... import ops
from .workers import with_config


def _moments(axes: tuple[int, ...], block: Any) -> Any:
    """Return a block's count, sum and squared distances from its own mean, along a new first axis."""
    count = math.prod(block.shape[axis] for axis in axes)
    wide = np.result_type(block.dtype, np.float64)
    total = ops.sum(block, axis=axes, dtype=wide, keepdims=True).to_numpy()
    spread = ops.var(block.astype(wide), axis=axes, keepdims=True).to_numpy() * count if count else total
    return np.stack(np.broadcast_arrays(count, total, spread))


def var(x: Any, axis: int | tuple[int, ...] | None = None, *, ddof: float = 0, keepdims: bool = False) -> Any:
    """Return ``x.var(...)`` of a Dask array, from the variance and the mean of each chunk."""
    if not isinstance(x, da.Array):
        raise TypeError(f"var: x must be a Dask array, not {type(x).__name__}; use sd.var for a local one")
    axes = normalize_axis_tuple(range(x.ndim) if axis is None else axis, x.ndim)
    chunks = [(1,) * len(lengths) if k in axes else lengths for k, lengths in enumerate(x.chunks)]
    meta = np.empty((0,) * (x.ndim + 1), np.result_type(x.dtype, np.float64))
    function = with_config(functools.partial(_moments, axes))
    counts, totals, spreads = x.map_blocks(function, new_axis=0, chunks=((3,), *chunks), meta=meta)
    counts = counts.real
    count = counts.sum(axes, keepdims=True)
    offsets = totals / da.maximum(counts, 1) - totals.sum(axes, keepdims=True) / count
    squares = (spreads.real + counts * abs(offsets) ** 2).sum(axes, keepdims=True)
    result = (squares / da.maximum(count - ddof, 0)).astype(np.zeros(1, x.dtype).var().dtype)
    return result if keepdims else result.squeeze(axes)

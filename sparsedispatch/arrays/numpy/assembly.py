"""`numpy.block` and `numpy.kron`. Unlike our operators of those names, they keep dense arrays dense."""

from typing import Any

import numpy as np

from ... import ops
from ...core.handle import as_array
from ...core.nests import leaves, map_leaves
from ..array import Array
from .functions import composes
from .moments import ZERO_FILLED


def _with_axes(x: Array, ndim: int) -> Array:
    return x if x.ndim == ndim else ops.reshape(x, (1,) * (ndim - x.ndim) + x.shape)


def _depth(nest: Any) -> int:
    """Return how many lists there are around each array."""
    if isinstance(nest, tuple):
        raise TypeError("block: only lists can be used to arrange blocks, not tuples")
    if not isinstance(nest, list):
        return 0
    if len(depths := set(map(_depth, nest))) != 1:
        raise ValueError(f"block: {'list depths are mismatched' if nest else 'a list cannot be empty'}")
    return 1 + depths.pop()


def _joined(nest: Any, depth: int, ndim: int, dtype: np.dtype[Any]) -> Array:
    if not depth:
        return _with_axes(nest, ndim)
    parts = [_joined(item, depth - 1, ndim, dtype) for item in nest]
    kinds = {x.stype for x in parts}
    is_mixed = (
        ndim <= 2
        and "dense" in kinds
        and kinds.intersection(ZERO_FILLED)
        and kinds <= {"dense", *ZERO_FILLED}
    )
    stype = ("csr" if ndim == 2 else "row_sparse") if is_mixed else None
    return ops.concatenate(parts, -depth, dtype=dtype, stype=stype)


@composes(np.block)
def block(arrays: Any) -> Array:
    depth, nest = _depth(arrays), map_leaves(as_array, arrays)
    if not depth:
        return ops.copy(nest)
    blocks = [x for _, x in leaves(nest)]
    return _joined(nest, depth, max(depth, *(x.ndim for x in blocks)), np.result_type(*blocks))


@composes(np.kron)
def kron(a: Any, b: Any) -> Any:
    a, b = as_array(a), as_array(b)
    ndim = max(a.ndim, b.ndim)
    if not (a.ndim and b.ndim):
        return ops.dot(a, b)
    if a.stype == b.stype == "dense":
        left, right = _with_axes(a, ndim), _with_axes(b, ndim)
        pairs = ops.expand_dims(left, range(1, 2 * ndim, 2)) * ops.expand_dims(right, range(0, 2 * ndim, 2))
        return ops.reshape(pairs, [m * n for m, n in zip(left.shape, right.shape, strict=True)])
    if ndim > 2:
        return NotImplemented
    return ops.kron(a, b) if ndim == 2 else ops.reshape(ops.kron(a, b), -1)

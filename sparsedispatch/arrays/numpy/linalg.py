"""NumPy's diagonals, norms and ranges, composed of our operators."""

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from ... import ops
from ..array import Array
from .functions import as_written, composes


@composes(np.trace)
def trace(a: Array, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: Any = None) -> Array:
    return ops.sum(ops.diagonal(a, offset, axis1, axis2), -1, dtype)


@composes(np.diagflat)
def diagflat(v: Array, k: int = 0) -> Any:
    """A dense array gives a dense result, which is left to NumPy."""
    return NotImplemented if v.stype == "dense" or v.size < 2 else ops.diags(ops.reshape(v, -1), k)


@composes(np.diag)
def diag(v: Array, k: int = 0) -> Any:
    if v.ndim == 1:
        return diagflat(v, k)
    return ops.diagonal(v, k) if v.ndim == 2 else NotImplemented


@composes(np.fill_diagonal)
def fill_diagonal(a: Array, val: Any, wrap: bool = False) -> None:
    if a.ndim < 2:
        raise ValueError("fill_diagonal: array must be at least 2-d")
    if a.ndim > 2 and len(set(a.shape)) > 1:
        raise ValueError("fill_diagonal: All dimensions of input must be of equal length")
    width = a.shape[1]
    rows = np.arange(a.shape[0] if wrap else min(a.shape))
    rows = rows[rows % (width + 1) < width]  # A wrapped diagonal starts again after skipping a row.
    values = ops.reshape(val if isinstance(val, Array) else np.asarray(val, a.dtype), -1)
    if values.size:  # They repeat if there are too few.
        a[(rows, *[rows % (width + 1)] * (a.ndim - 1))] = values[np.arange(len(rows)) % values.size]


@composes(np.ptp)
def ptp(a: Array, axis: Any = None, keepdims: bool = False) -> Array:
    return ops.max(a, axis, keepdims=keepdims) - ops.min(a, axis, keepdims=keepdims)


@composes(np.linalg.vector_norm)
def vector_norm(x: Array, *, axis: Any = None, keepdims: bool = False, ord: Any = 2) -> Array:
    return ops.norm(x, ord, axis, keepdims)


@composes(np.linalg.norm)
def norm(x: Array, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    """``sd.norm`` is entry-wise, which is NumPy's for vectors and for the Frobenius norm."""
    if axis is None and ord is None:
        return ops.norm(x, 2, None, keepdims)
    axes = normalize_axis_tuple(range(x.ndim) if axis is None else axis, x.ndim)
    if len(axes) == 1 and not isinstance(ord, str):
        return ops.norm(x, 2 if ord is None else ord, axis, keepdims)
    if len(axes) == 2 and ord in (None, "fro", "f"):
        return ops.norm(x, 2, axis, keepdims)
    if len(axes) == 2 and ord in (1, np.inf) and x.size:  # the largest sum of a column, or of a row
        summed = axes[0] if ord == 1 else axes[1]
        return ops.max(ops.norm(x, 1, summed, keepdims=True), axes, keepdims=keepdims)
    return NotImplemented


as_written(np.linalg.diagonal, np.linalg.matmul, np.linalg.trace)
composes(np.linalg.matrix_norm)(lambda x, keepdims=False, ord="fro": norm(x, ord, (-2, -1), keepdims))

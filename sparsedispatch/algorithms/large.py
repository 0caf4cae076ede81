"""Calls on large dense arrays, shared among threads or compiled. Those that NumPy has give its bits."""

import math
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from ..backends import strided
from ..backends.elementwise import in_parts, mapped
from ..storage import NDArray, allocate, broadcast_shapes

SIZE = 1 << 17  # elements of an operand, from which the gain outweighs the checks here
_SMALL_PRODUCT = 1 << 18  # multiplications, up to which BLAS keeps a product on one thread
# What takes the time of one unit of the pool's work: terms of small products, and sums in place.
_TERMS_PER_WORK, _SUMS_PER_WORK = 8, 4


def apply_ufunc(ufunc: np.ufunc, *values: Any, **params: Any) -> Any:
    """Return ``ufunc(*values, **params)``, of arrays and scalars."""
    arrays = [x for x in values if isinstance(x, np.ndarray)]
    if params or ufunc is np.matmul:
        return ufunc(*values, **params) if params else _matmul(*values)
    if all(map(strided.is_row_major, arrays)):
        if ufunc in strided.ARITHMETIC and len(arrays) == 2:
            return strided.broadcast_arithmetic(ufunc, *arrays)
    elif not all(x.flags.f_contiguous and x.shape == arrays[0].shape for x in arrays):
        return ufunc(*values)  # The result's layout follows the operands', and later sums depend on it.
    return mapped(ufunc, *values)


def update(ufunc: np.ufunc, target: NDArray, other: Any) -> None:
    """Compute ``ufunc(target, other, out=target)`` for one of + - * /.

    A write cannot be done again for the sake of a warning, so threads share only one that would give none.
    """
    is_alike = is_plain(target) and np.shape(other) == target.shape
    if (
        is_alike
        and other.dtype == target.dtype
        and not (strided.is_heard() or np.may_share_memory(target, other))
    ):
        in_parts(ufunc, [target, other], target, target.size // _SUMS_PER_WORK)
    else:
        ufunc(target, other, out=target)


def relu(x: Any) -> Any:
    """Return ``numpy.maximum(x, 0)``."""
    return apply_ufunc(np.maximum, x, 0) if getattr(x, "size", 1) >= SIZE else np.maximum(x, 0)


def where(marks: Any, a: Any, b: Any) -> Any:
    """Return ``numpy.where(marks, a, b)``."""
    if getattr(marks, "size", 1) < SIZE or (dtype := np.result_type(a, b)).kind != "f":
        return np.where(marks, a, b)
    a, b = (x if isinstance(x, np.ndarray) else np.where(True, x, np.zeros((), dtype)) for x in (a, b))
    return strided.chosen(marks, a, b)


def is_plain(x: NDArray) -> bool:
    """Tell whether an array is large, C-contiguous, and float32 or float64."""
    return x.size >= SIZE and x.flags.c_contiguous and x.dtype.char in "fd"


def total(x: NDArray, axis: Any, keepdims: bool, **params: Any) -> Any:
    """Return ``numpy.sum(x, axis, ...)``."""
    if not is_plain(x) or axis is None or params:
        return np.add.reduce(x, axis, keepdims=keepdims, **params)
    axes = tuple(sorted(normalize_axis_tuple(axis, x.ndim)))
    sums = strided.summed_products(x, np.ones((), x.dtype), axes)
    return sums if keepdims else sums.squeeze(axes)


def mean(x: NDArray, axis: Any, keepdims: bool, **params: Any) -> Any:
    """Return ``numpy.mean(x, axis, ...)``."""
    if not is_plain(x) or axis is None or params:
        return np.mean(x, axis, keepdims=keepdims, **params)
    sums = total(x, axis, keepdims)
    return np.divide(sums, np.intp(x.size // sums.size), out=sums, casting="unsafe")


def _matmul(a: NDArray, b: NDArray) -> Any:
    """BLAS has no threads for a stack of small products, so ours share the stack."""
    is_stack = min(a.ndim, b.ndim) >= 2 and max(a.ndim, b.ndim) > 2
    if not is_stack or not 0 < math.prod(a.shape[-2:]) * b.shape[-1] <= _SMALL_PRODUCT:
        return np.matmul(a, b)
    stack = broadcast_shapes(a.shape[:-2], b.shape[:-2])
    if a.dtype != b.dtype or not all(strided.is_row_major(x[..., 0, 0]) for x in (a, b)):
        return np.matmul(a, b)
    out = allocate((*stack, a.shape[-2], b.shape[-1]), a.dtype)
    operands = [np.broadcast_to(x, stack + x.shape[-2:]) for x in (a, b)]
    return (
        out
        if in_parts(np.matmul, operands, out, out.size * a.shape[-1] // _TERMS_PER_WORK)
        else np.matmul(a, b)
    )


@np.errstate(all="ignore")
def softmax(rows: NDArray, log: bool) -> NDArray:
    """Return the softmax of each row of a C-contiguous float matrix, or its logarithm."""
    largest = strided.row_maxima(rows)
    shifted = strided.broadcast_arithmetic(np.subtract, rows, np.where(np.isinf(largest) & log, 0, largest))
    powers = mapped(np.exp, shifted)
    sums = total(powers, 1, keepdims=True)
    if log:
        return strided.broadcast_arithmetic(np.subtract, shifted, np.log(sums))
    return strided.broadcast_arithmetic(np.divide, powers, sums)

"""Fused element-wise kernels for the hottest calls. Each returns None where it does not apply."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ..backends import pool, tiers
from ..backends.views import flatten_operand, reading_work, unbroadcast
from ..storage import Csr, Dense, NDArray, allocate, read_only
from .convert import scatter
from .gather import at_entries

_SCALED_DTYPES = frozenset(map(np.dtype, ("f4", "f8")))
# Each has one right answer for real operands. Others may round differently in NumPy's strided loops.
_EXACT = frozenset({
    np.add, np.subtract, np.multiply, np.divide, np.sqrt, np.square, np.negative, np.absolute,
    np.equal, np.not_equal, np.less, np.less_equal, np.greater, np.greater_equal,
})  # fmt: skip
# NumPy's vectorised loops do about this many elements in the time of one unit of the pool's work.
_ELEMENTS_PER_WORK = 4


def scaled(ufunc: object, x: Csr, factors: NDArray) -> NDArray | None:
    """Return ``ufunc(x, factors)`` at the stored entries, for a 2-D row, column or full matrix."""
    count = x.nnz
    if not count or not (ufunc is np.multiply or ufunc is np.divide):
        return None
    dtype = np.promote_types(x.dtype, factors.dtype)
    if dtype not in _SCALED_DTYPES or not tiers.use_compiled(count, dtype, hot="scale"):
        return None
    if factors.dtype != dtype:
        factors = unbroadcast(factors)
        if factors.size > count:
            return None
        factors = factors.astype(dtype)
    flat = flatten_operand(factors, count)
    if flat is None:
        return None
    out = np.empty(count, dtype)
    operands = (x.indptr, x.indices, x.data.astype(dtype, copy=False), *flat, ufunc is np.divide, out)
    pool.over_range(tiers.compiled("entries").scale, count, reading_work(count, *flat[1:]), *operands)
    return out


def _add_dense(x: Csr, dense: NDArray, order: int) -> NDArray | None:
    dtype = np.promote_types(x.dtype, dense.dtype)
    if dtype != dense.dtype or dtype.char not in "fdFD" or not (dense.size and dense.flags.c_contiguous):
        return None
    if not tiers.use_compiled(dense.size // 32 + x.nnz, dtype, hot="add dense"):
        return None
    out = allocate(x.shape, dtype)
    sparse = (x.indptr, x.indices, x.data.astype(dtype, copy=False))
    operands = (*sparse, read_only(dense.ravel()), x.shape[1], order, out.ravel())
    work = dense.size // _ELEMENTS_PER_WORK + x.nnz
    pool.over_range(tiers.compiled("entries").add_dense, dense.size, work, *operands)
    return out


def with_dense(ufunc: object, x: Csr, dense: NDArray, *, sparse_first: bool) -> NDArray | None:
    """Return ``ufunc(x, dense)``, or ``ufunc(dense, x)``, as a dense array. Both have one shape."""
    if not isinstance(ufunc, np.ufunc) or ufunc not in (np.add, np.subtract):
        return None
    order = 1 if sparse_first else -1
    if (fused := _add_dense(x, dense, order if ufunc is np.subtract else 0)) is not None:
        return fused
    if dense.size < tiers.LARGE:  # The result stays in the cache, so a second pass over it is cheap.
        out = np.zeros(x.shape, np.promote_types(x.dtype, dense.dtype))
        scatter(out, x)
        left, right = (out, dense)[::order]
        ufunc(left, right, out=out)
        return out
    out = mapped(ufunc, *(np.zeros((), x.dtype), dense)[::order])
    scatter(out, x.with_data(mapped(ufunc, *(x.data, at_entries(Dense(dense), x))[::order])))
    return out


def _map_part(function: np.ufunc, values: list[Any], out: NDArray, start: int, stop: int) -> None:
    function(*(x[start:stop] if np.ndim(x) else x for x in values), out=out[start:stop])


def _map_in_parts(function: np.ufunc, values: tuple[Any, ...]) -> NDArray | None:
    if function.nout != 1 or function.signature or len(values) != function.nin:
        return None
    if not all(type(x) is np.ndarray or np.isscalar(x) for x in values):
        return None
    arrays = [x for x in values if np.ndim(x)]
    shape = np.broadcast(*arrays).shape
    work = math.prod(shape) // _ELEMENTS_PER_WORK
    if pool.part_count(work) == 1:
        return None
    # On no elements: NumPy's own dtype for these scalars, or its own error.
    dtype = function(*(np.empty(0, x.dtype) if np.ndim(x) else x for x in values)).dtype
    if dtype.kind not in "biufc":
        return None
    full = [x for x in arrays if x.shape == shape]
    by_columns = full and all(x.flags.f_contiguous and not x.flags.c_contiguous for x in full)
    out = np.empty(shape, dtype, order="F" if by_columns else "C")
    if len(full) == len(arrays) and (by_columns or all(x.flags.c_contiguous for x in full)):
        operands, target = [x.ravel("K") if np.ndim(x) else x for x in values], out.ravel("K")
    elif function in _EXACT and not any(np.iscomplexobj(x) for x in values):
        # The outermost axis that is long enough to share out evenly.
        axes = list(range(len(shape)))[:: -1 if by_columns else 1]
        axis = max(axes, key=lambda axis: min(shape[axis], 64))
        operands = [np.broadcast_to(x, shape).swapaxes(0, axis) if np.ndim(x) else x for x in values]
        target = out.swapaxes(0, axis)
    else:
        return None
    pool.over_range(_map_part, len(target), work, function, operands, target)
    return out


def mapped(function: Callable[..., Any], *values: Any) -> NDArray:
    """Return ``function(*values)``, an element-wise function of arrays and scalars.

    A ufunc of large arrays runs on several threads, wherever that cannot change a bit of the result.
    """
    large = 2 * pool.GRAIN * _ELEMENTS_PER_WORK
    for x in values:
        if type(x) is np.ndarray and x.size >= large:
            if isinstance(function, np.ufunc) and (out := _map_in_parts(function, values)) is not None:
                return out
            break
    result: NDArray = function(*values)
    return result

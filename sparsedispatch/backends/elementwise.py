"""Element-wise primitives: any function on the pool, a csr against a dense operand, and the scan for nan."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ..storage import Csr, NDArray, Rows, Shape, allocate, read_only
from . import numba, pool
from .gather import read_entries, write_entries
from .primitive import primitive
from .tiers import Work
from .views import flatten, flatten_operand, reading_work, tiles, unbroadcast

# Each has one right answer for real operands. Others may round differently in NumPy's strided loops.
_EXACT = frozenset({
    np.add, np.subtract, np.multiply, np.divide, np.sqrt, np.square, np.negative, np.absolute,
    np.equal, np.not_equal, np.less, np.less_equal, np.greater, np.greater_equal,
})  # fmt: skip
_CHEAP = _EXACT | {np.maximum, np.minimum, np.bitwise_and, np.bitwise_or, np.invert, np.isnan, np.isfinite}
_PER_WORK = 4  # elements that NumPy does of a cheap function in the time of one unit of the pool's work
# NumPy is nearly as quick at these, so the compiler pays only from far more elements than usual.
_ADDED_PER_WORK, _SCANNED_PER_WORK = 32, 16
_BYTES_PER_WORK = 16  # that are copied in that time
_EVEN_SHARES = 64  # An axis of this length can be shared out evenly among threads.
# Parts are multiples of this. NumPy has a loop of its own for a tail, where fmax picks another zero.
_WHOLE_VECTORS = 256
_TILE = 1 << 18  # elements whose marks stay in the cache


def raising_modes() -> Any:
    """Return the arguments of an ``errstate`` that raises each error which the user is to hear of."""
    return {kind: mode if mode == "ignore" else "raise" for kind, mode in np.geterr().items()}


def in_parts(function: np.ufunc, values: list[Any], out: NDArray, work: int) -> bool:
    """Compute ``function(*values, out=out)`` on threads, split along the first axis.

    It gives False after a floating-point error that the user is to hear of. Only a call on the user's own
    thread reports that as NumPy does.
    """
    modes = raising_modes()
    step = _WHOLE_VECTORS if out.ndim == 1 else 1

    def part(first: int, last: int) -> None:
        start, stop = first * step, last * step
        with np.errstate(**modes):
            function(*(x[start:stop] if np.ndim(x) else x for x in values), out=out[start:stop])

    try:
        pool.over_range(part, -(-len(out) // step), work)
    except FloatingPointError:
        return False
    return True


def _map_in_parts(function: np.ufunc, values: tuple[Any, ...]) -> NDArray | None:
    arrays = [x for x in values if np.ndim(x)]
    shape = np.broadcast(*arrays).shape
    work = math.prod(shape) // (_PER_WORK if function in _CHEAP else 1)
    if function.nout != 1 or pool.part_count(work) == 1:
        return None
    # On no elements: NumPy's own dtype for these scalars, or its own error.
    dtype = function(*(np.empty(0, x.dtype) if np.ndim(x) else x for x in values)).dtype
    full = [x for x in arrays if x.shape == shape]
    by_columns = full and all(x.flags.f_contiguous and not x.flags.c_contiguous for x in full)
    out = np.empty(shape, dtype, order="F" if by_columns else "C")
    if len(full) == len(arrays) and (by_columns or all(x.flags.c_contiguous for x in full)):
        operands, target = [x.ravel("K") if np.ndim(x) else x for x in values], out.ravel("K")
    elif function in _EXACT and not any(np.iscomplexobj(x) for x in values):
        outermost_first = list(range(len(shape)))[:: -1 if by_columns else 1]
        axis = max(outermost_first, key=lambda axis: min(shape[axis], _EVEN_SHARES))
        operands = [np.broadcast_to(x, shape).swapaxes(0, axis) if np.ndim(x) else x for x in values]
        target = out.swapaxes(0, axis)
    else:
        return None
    return out if in_parts(function, operands, target, work) else None


def mapped(function: Callable[..., Any], *values: Any) -> NDArray:
    """Return ``function(*values)``, an element-wise function of arrays and scalars.

    A ufunc of large arrays runs on several threads, wherever that cannot change a bit of the result.
    """
    large = 2 * pool.GRAIN
    for x in values:
        if type(x) is np.ndarray and x.size >= large:
            if isinstance(function, np.ufunc) and (out := _map_in_parts(function, values)) is not None:
                return out
            break
    result: NDArray = function(*values)
    return result


def _fill_part(out: NDArray, values: NDArray, start: int, stop: int) -> None:
    out[start:stop] = values[start:stop] if values.ndim == out.ndim and len(values) > 1 else values


def filled(values: NDArray, shape: Shape, dtype: np.dtype[Any]) -> NDArray:
    """Return a new array of at least one axis, to which `values` broadcast."""
    out = np.empty(shape, dtype)
    pool.over_range(_fill_part, len(out), out.nbytes // _BYTES_PER_WORK, out, values)
    return out


def _scaling_work(x: Csr, factors: NDArray, divide: bool) -> Work | None:
    dtype, factors = np.promote_types(x.dtype, factors.dtype), unbroadcast(factors)
    is_ready = factors.dtype == dtype and factors.flags.forc  # Otherwise it is copied, so it must be small.
    fits = dtype.char in "fd" and (is_ready or factors.size <= x.nnz)
    return Work(x.nnz, (dtype,)) if fits and x.nnz else None


@primitive(_scaling_work, same_bits=True)
def scaled(x: Csr, factors: NDArray, divide: bool) -> NDArray:
    """Return the stored values times, or over, a 2-D row, column or matrix at their positions."""
    return mapped(np.divide if divide else np.multiply, x.data, read_entries(x, factors))


@scaled.numba
def _scaled_in_one_pass(x: Csr, factors: NDArray, divide: bool) -> NDArray:
    out = np.empty(x.nnz, np.promote_types(x.dtype, factors.dtype))
    flat = flatten_operand(unbroadcast(factors).astype(out.dtype, copy=False), x.nnz)
    assert flat is not None
    operands = (x.indptr, x.indices, x.data.astype(out.dtype, copy=False), *flat, divide, out)
    pool.over_range(numba.scale.scale, x.nnz, reading_work(x.nnz, *flat[1:]), *operands)
    return out


def _adding_work(ufunc: np.ufunc, x: Csr | Rows, dense: NDArray, sparse_first: bool) -> Work | None:
    dtype, size = dense.dtype, x.shape[0] * x.shape[1]
    fits = dtype.char in "fdFD" and np.can_cast(x.data.dtype, dtype) and dense.flags.c_contiguous
    return Work(size // _ADDED_PER_WORK + x.data.size, (dtype,)) if fits and size else None


def _write_stored(x: Csr | Rows, out: NDArray) -> None:
    if isinstance(x, Csr):
        write_entries(x, out)
    else:
        out[x.indices] = x.data


@primitive(_adding_work, same_bits=True)
def added_to_dense(ufunc: np.ufunc, x: Csr | Rows, dense: NDArray, sparse_first: bool) -> NDArray:
    """Return the sum or difference of a sparse matrix and a dense one that broadcasts to its shape."""
    order, dtype = 1 if sparse_first else -1, np.promote_types(x.dtype, dense.dtype)
    if x.size < _TILE:  # The result stays in the cache, so a second pass over it is cheap.
        out = np.zeros(x.shape, dtype)
        _write_stored(x, out)
        left, right = (out, dense)[::order]
        ufunc(left, right, out=out)
        return out
    out = mapped(ufunc, *(np.zeros((), x.dtype), dense)[::order])
    out = out if out.shape == x.shape else filled(out, x.shape, dtype)
    at_stored = read_entries(x, dense) if isinstance(x, Csr) else dense[x.indices if len(dense) > 1 else ...]
    _write_stored(x.with_data(mapped(ufunc, *(x.data, at_stored)[::order])), out)
    return out


@added_to_dense.numba
def _added_in_one_pass(ufunc: np.ufunc, x: Csr | Rows, dense: NDArray, sparse_first: bool) -> NDArray:
    out, order = allocate(x.shape, dense.dtype), 0 if ufunc is np.add else 1 if sparse_first else -1
    kernel: Callable[..., bool] = (
        numba.scale.add_dense if isinstance(x, Csr) else numba.scale.add_dense_to_rows
    )
    pattern = (x.indptr, x.indices) if isinstance(x, Csr) else (x.indices,)
    operands = (*pattern, x.data.astype(out.dtype, copy=False), flatten(read_only(dense)), order, out)
    if all(pool.over_range(kernel, len(out), out.size // _PER_WORK + x.data.size, *operands)):
        return out
    return added_to_dense.forms["numpy"](ufunc, x, dense, sparse_first)  # which reports what went wrong


def _in_memory_order(values: NDArray) -> NDArray:
    """Return a view of the distinct elements, with positive strides from the longest to the shortest."""
    values = unbroadcast(np.atleast_1d(values))
    if values.flags.c_contiguous:
        return values
    values = np.flip(values, tuple(axis for axis, stride in enumerate(values.strides) if stride < 0))
    return values.transpose(np.argsort(values.strides)[::-1])


def _scanning_work(values: NDArray) -> Work | None:
    if values.size <= _TILE or values.dtype.char in "gG" or not _in_memory_order(values).flags.c_contiguous:
        return None
    return Work(values.size // _SCANNED_PER_WORK)


@primitive(_scanning_work, same_bits=True)
def all_finite(values: NDArray) -> bool:
    """Tell whether floats or complex numbers are free of nan and inf."""
    if values.size <= _TILE:
        return bool(np.count_nonzero(np.isfinite(values)) == values.size)
    values = _in_memory_order(values)
    return all(pool.run(all_finite.forms["numpy"], [(values[tile],) for tile in tiles(values.shape, _TILE)]))


@all_finite.numba
def _finite_by_bits(values: NDArray) -> bool:
    real = values.real.dtype
    words = read_only(_in_memory_order(values).reshape(-1).view(f"u{real.itemsize}"))
    exponent = real.type(np.inf).view(words.dtype)  # the bits that are all set in nan and inf alone
    work = words.nbytes // _SCANNED_PER_WORK
    return all(pool.over_range(numba.scale.all_finite, len(words), work, words, exponent))

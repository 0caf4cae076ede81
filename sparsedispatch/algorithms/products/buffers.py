"""Operands and results in the form that the product kernels take."""

import functools
from typing import Any, TypeAlias

import numpy as np

from ...backends import pool, tiers
from ...storage import Csc, Csr, Dense, NDArray, Storage, allocate

DType: TypeAlias = np.dtype[Any]

FLOATS = (np.dtype(np.float32), np.dtype(np.float64))
CACHE_LINE = 64


@functools.cache
def product_dtypes(left: DType, right: DType) -> tuple[DType, DType]:
    """Return the dtype of a product, and the one it is summed in. NumPy sums float16 in float32."""
    result = np.promote_types(left, right)
    return result, FLOATS[0] if result == np.float16 else result


def contiguous(values: NDArray, dtype: DType) -> NDArray:
    """Return `values` in C order and `dtype`, copied only if they are not."""
    if values.flags.c_contiguous:
        return values.astype(dtype, copy=False)
    transposed = values.ndim == 2 and values.flags.f_contiguous
    if transposed and values.dtype == dtype and tiers.use_compiled(values.size >> 4, dtype):
        out = allocate(values.shape, dtype)
        pool.over_range(tiers.compiled("sddmm").transpose_rows, len(out), out.size, values.T, out)
        return out
    return np.ascontiguousarray(values, dtype)


def rows_in_use(values: NDArray, ids: NDArray, dtype: DType) -> tuple[NDArray, NDArray]:
    """Return a C-contiguous ``table`` of `dtype`, and ``slots`` with ``table[slots] == values[ids]``.

    Of a long array that needs a copy, only the rows in use are copied.
    """
    if len(ids) >= len(values) or (values.dtype == dtype and values.flags.c_contiguous):
        return contiguous(values, dtype), ids
    return np.ascontiguousarray(values[ids], dtype), np.arange(len(ids), dtype=ids.dtype)


def tile_lanes(width: int, dtype: DType, most_bytes: int) -> int:
    """Return the floats to hold in registers for rows of `width`: a power of two, so kernels are few."""
    return min(1 << width.bit_length() - 1, most_bytes // dtype.itemsize)


def prefetch_distance(lanes: int, dtype: DType) -> int:
    """Return how many entries early to fetch a tile, so that some dozens of cache lines are on their way."""
    return 32 if lanes * dtype.itemsize <= CACHE_LINE else 16


def viewing(values: NDArray, source: Storage) -> Dense:
    """Wrap a rearrangement of all that `source` stores, for one call. What is known of it carries over."""
    view = Dense(values)
    view.memory = source.memory
    return view


def cast(x: Csr | Csc, dtype: DType) -> NDArray:
    """Return the stored values of `x` in `dtype`."""
    return x.data if x.data.dtype == dtype else x.data.astype(dtype)

"""Operands and results in the form that the product kernels take."""

import functools
from typing import Any, TypeAlias

import numpy as np

from ...backends.spmm import contiguous
from ...storage import Csr, NDArray

DType: TypeAlias = np.dtype[Any]


@functools.cache
def product_dtypes(left: DType, right: DType) -> tuple[DType, DType]:
    """Return the dtype of a product, and the one it is summed in. NumPy sums float16 in float32."""
    result = np.promote_types(left, right)
    return result, np.dtype(np.float32) if result == np.float16 else result


def rows_in_use(values: NDArray, ids: NDArray, dtype: DType) -> tuple[NDArray, NDArray]:
    """Return a C-contiguous ``table`` of `dtype`, and ``slots`` with ``table[slots] == values[ids]``.

    Of a long array that needs a copy, only the rows in use are copied.
    """
    if len(ids) >= len(values) or (values.dtype == dtype and values.flags.c_contiguous):
        return contiguous(values, dtype), ids
    return np.ascontiguousarray(values[ids], dtype), np.arange(len(ids), dtype=ids.dtype)


def cast(x: Csr, dtype: DType) -> Csr:
    """Return `x` with values of `dtype`."""
    return x if x.data.dtype == dtype else x.with_data(x.data.astype(dtype))

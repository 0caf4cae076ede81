"""The product of a matrix and a matrix or vector, summed over the terms whose factors are both stored.

Its pattern depends on the operands' patterns alone, never on their values or dtypes.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from ...backends.spmm import contiguous
from ...storage import Csc, Csr, Dense, Rows, Spec, Storage
from ..convert import reserve_dense, reserve_rows, to_stype
from ..guard import Guard
from ..take import take_columns
from . import spgemm, spmm
from .buffers import DType

# Takes two factors of the classes that it was chosen for, the dtype to sum in, and the guard.
StoredProduct: TypeAlias = Callable[[Any, Any, DType, Guard], Storage]


def choose_stored(a: Spec | Storage, b: Spec | Storage, *, dense: bool) -> StoredProduct:
    """Return the function for such factors. Its result is `dense`, or else as sparse as they allow."""
    sparse: StoredProduct
    if a.stype == "row_sparse":
        sparse = _rows_times
    elif b.stype == "row_sparse":
        return partial(_times_rows, dense=dense)
    elif a.stype == b.stype == "csr":
        sparse = spgemm.multiply
    elif a.stype == "csr":
        return _csr_times if not a.transposed else _csc_times if dense else _csc_times_rows
    else:
        return _dense_times
    if dense:
        return lambda a, b, dtype, guard: to_stype(sparse(a, b, dtype, guard), "dense", guard)
    return sparse


def stored_product(a: Storage, b: Storage, dtype: DType, guard: Guard, *, dense: bool) -> Storage:
    """Return ``a @ b`` in `dtype`."""
    return choose_stored(a, b, dense=dense)(a, b, dtype, guard)


def _rows_times(a: Rows, b: Storage, dtype: DType, guard: Guard) -> Rows:
    shape = a.shape[:1] + b.shape[1:]
    reserve_rows(len(a.indices), shape, dtype.itemsize, guard)
    block = stored_product(Dense(a.data), b, dtype, guard, dense=True).data
    return Rows(contiguous(block, dtype), a.indices, shape)


def _times_rows(a: Storage, b: Rows, dtype: DType, guard: Guard, *, dense: bool) -> Storage:
    met = a if len(b.indices) == b.shape[0] else take_columns(a, b.indices, guard)
    return stored_product(met, Dense(b.data), dtype, guard, dense=dense)


def _csr_times(a: Csr, b: Dense, dtype: DType, guard: Guard) -> Dense:
    reserve_dense(a.shape[:1] + b.shape[1:], dtype.itemsize, guard)
    return Dense(spmm.csr_times(a, b.data, dtype))


def _csc_times(a: Csc, b: Dense, dtype: DType, guard: Guard) -> Dense:
    reserve_dense(a.shape[:1] + b.shape[1:], dtype.itemsize, guard)
    return Dense(spmm.csc_times(a, b.data, dtype))


def _csc_times_rows(a: Csc, b: Dense, dtype: DType, guard: Guard) -> Rows:
    return Rows.of(*spmm.csc_times_rows(a, b.data, dtype, guard), a.shape[:1] + b.shape[1:])


def _dense_times(a: Dense, b: Storage, dtype: DType, guard: Guard) -> Dense:
    """Multiply a dense matrix or vector by anything but a row_sparse."""
    shape = a.shape[:-1] + b.shape[1:]
    reserve_dense(shape, dtype.itemsize, guard)
    if isinstance(b, Csr):
        return Dense(spmm.csc_times(b.T, a.data.T, dtype).T)
    if isinstance(b, Csc):
        return Dense(spmm.csr_times(b.T, a.data.T, dtype).T)
    return Dense(np.matmul(a.data, b.data, dtype=dtype) if a.size else np.zeros(shape, dtype))

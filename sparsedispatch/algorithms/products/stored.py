"""The product of a matrix and a matrix or vector, summed over the terms whose factors are both stored.

Its pattern depends on the operands' patterns alone, never on their values or dtypes.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from ...backends.blocked import LEAST_BLOCKED, Prepared
from ...backends.columns import renumber_columns
from ...backends.gather import gather_rows
from ...backends.spmm import contiguous, spmm, spmm_transposed, spmm_transposed_rows
from ...backends.terms import DType
from ...storage import Csc, Csr, Dense, NDArray, Rows, Spec, Storage
from ..convert import reserve_rows, to_stype
from ..guard import Guard
from ..take import take_columns
from . import spgemm

_FEW_ELEMENTS = 1 << 14  # in a product, which cost less to compute than its rows in use do to renumber
_ROWS_PER_ENTRY = 4  # up to which that holds for any vector. A matrix needs as many entries for each row.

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
        return _dense_times if b.stype == "dense" else _times_csc if b.transposed else _times_csr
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


def columns_met(a: Storage, b: Rows, guard: Guard) -> Storage:
    """Return the columns of `a` that meet the stored rows of `b`."""
    if len(b.indices) == b.shape[0]:
        return a
    if isinstance(a, Dense) and a.data.flags.forc:
        is_by_rows = a.data.flags.c_contiguous
        return Dense(a.data.take(b.indices, axis=1) if is_by_rows else gather_rows(a.data.T, b.indices).T)
    return take_columns(a, b.indices, guard)


def _times_rows(a: Storage, b: Rows, dtype: DType, guard: Guard, *, dense: bool) -> Storage:
    return stored_product(columns_met(a, b, guard), Dense(b.data), dtype, guard, dense=dense)


def rows_in_use(values: NDArray, ids: NDArray, dtype: DType) -> tuple[NDArray, NDArray]:
    """Return a C-contiguous ``table`` of `dtype`, and ``slots`` with ``table[slots] == values[ids]``.

    Of a long array that needs a copy, only the rows in use are copied.
    """
    if values.dtype == dtype and values.flags.c_contiguous:
        return values, ids
    if len(ids) >= len(values):
        return contiguous(values, dtype), ids
    return np.ascontiguousarray(values[ids], dtype), np.arange(len(ids), dtype=ids.dtype)


def _prepared(sparse: Storage, dense: Dense, x: NDArray) -> Prepared:
    """Return where a large `sparse` keeps its layouts, if a kernel takes its own buffers with `x`."""
    data = sparse.data
    is_eligible = len(data) >= LEAST_BLOCKED and data.dtype == x.dtype and x.size == dense.data.size
    return sparse.prepared if is_eligible else None


def _csr_times(a: Csr, b: Dense, dtype: DType, guard: Guard) -> Dense:
    table, slots = rows_in_use(b.data, a.indices, dtype)
    return Dense(spmm(a.data.astype(dtype, copy=False), slots, a.indptr, table, _prepared(a, b, table)))


def _csc_times(a: Csc, b: Dense, dtype: DType, guard: Guard) -> Dense:
    data, x = a.data.astype(dtype, copy=False), contiguous(b.data, dtype)
    return Dense(spmm_transposed(data, a.row_indices, a.column_offsets, x, a.shape[0], _prepared(a, b, x)))


def _computes_every_row(height: int, width: int, stored: int, factor_size: int) -> bool:
    """Tell whether all the rows of a product cost less than those in use, and no more than its operands."""
    if width == 1 and height <= _ROWS_PER_ENTRY * stored:
        return True
    is_mostly_used = _ROWS_PER_ENTRY * height <= stored and height * width <= stored + factor_size
    return height * width > 0 and (is_mostly_used or height * width <= _FEW_ELEMENTS)


def _csc_times_rows(a: Csc, b: Dense, dtype: DType, guard: Guard) -> Rows:
    """Compute the rows in which `a` stores anything, at the cost of its entries."""
    height, width = a.shape[0], math.prod(b.shape[1:])
    data, x = a.data.astype(dtype, copy=False), contiguous(b.data, dtype)
    if _computes_every_row(height, width, len(data), x.size):
        rows, ids = spmm_transposed_rows(data, a.row_indices, a.column_offsets, x, height, _prepared(a, b, x))
        guard.reserve(rows.nbytes, "the stored rows")
    else:
        ids, packed = renumber_columns(a.T)
        reserve_rows(len(ids), x.shape, dtype.itemsize, guard)
        rows = spmm_transposed(data, packed.indices, packed.indptr, x, len(ids))
    return Rows.of(rows, ids, (height, *b.shape[1:]))


def _times_csr(a: Dense, b: Csr, dtype: DType, guard: Guard) -> Dense:
    data, x = b.data.astype(dtype, copy=False), contiguous(a.data.T, dtype)
    return Dense(spmm_transposed(data, b.indices, b.indptr, x, b.shape[1], _prepared(b, a, x)).T)


def _times_csc(a: Dense, b: Csc, dtype: DType, guard: Guard) -> Dense:
    table, slots = rows_in_use(a.data.T, b.row_indices, dtype)
    return Dense(
        spmm(b.data.astype(dtype, copy=False), slots, b.column_offsets, table, _prepared(b, a, table)).T
    )


def _dense_times(a: Dense, b: Dense, dtype: DType, guard: Guard) -> Dense:
    shape = a.shape[:-1] + b.shape[1:]
    return Dense(np.matmul(a.data, b.data, dtype=dtype) if a.size else np.zeros(shape, dtype))

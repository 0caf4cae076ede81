"""A product that is never built, at the positions that a mask stores."""

from functools import partial

import numpy as np

from ...backends.columns import renumber_columns
from ...backends.masked import masked_spgemm, sample_spmm
from ...backends.sddmm import sddmm
from ...backends.spmm import contiguous
from ...backends.terms import DType
from ...backends.views import unbroadcast
from ...storage import Csc, Csr, Dense, NDArray, Rows, Storage
from ..convert import to_csr
from ..finite import all_finite
from ..guard import Guard
from ..take import take_columns, take_rows
from .matrices import matrix_product, product_dtypes
from .nonfinite import bad_lines, write_nans
from .stored import columns_met, rows_in_use


def sampled_matmul(a: Storage, b: Storage, mask: Storage, guard: Guard) -> Storage:
    """Return ``a @ b`` at the positions that `mask` stores, on its pattern. All three are matrices."""
    dtype, summed = product_dtypes(a.dtype, b.dtype)
    if not isinstance(mask, Csr | Csc):
        rows = take_rows(a, mask.indices, guard) if isinstance(mask, Rows) else a
        return mask.with_data(contiguous(matrix_product(rows, b, guard, dense=True).data, dtype))
    pattern = to_csr(mask, guard)
    values = _sample(a, b, summed, pattern, guard)
    in_row = None if isinstance(b, Dense) or all_finite(a) else bad_lines(a, 0).at(pattern.row_ids())
    in_column = None if isinstance(a, Dense) or all_finite(b) else bad_lines(b, 1).at(pattern.indices)
    write_nans(values, a, b, (in_row, in_column), partial(_sample, pattern=pattern, guard=guard))
    return pattern.with_data(values.astype(dtype, copy=False))


def _sample(a: Storage, b: Storage, dtype: DType, pattern: Csr, guard: Guard) -> NDArray:
    """Return the sum of the stored terms at each entry of the pattern."""
    if not (pattern.nnz and a.nnz and b.nnz):
        return np.zeros(pattern.nnz, dtype)
    if isinstance(a, Rows):
        return _within(Dense(a.data), b, dtype, pattern, a.indices, 0, guard)
    if isinstance(b, Rows):
        return _sample(columns_met(a, b, guard), Dense(b.data), dtype, pattern, guard)
    if isinstance(a, Dense):
        return _sample_of_dense(a, b, dtype, pattern, guard)
    left = to_csr(a, guard).astype(dtype)
    if isinstance(b, Csr | Csc):
        return masked_spgemm(left, b.astype(dtype), pattern)
    return sample_spmm(left, pattern.row_ids(), _cast(b.data, dtype), pattern.indices)


def _sample_of_dense(a: Dense, b: Storage, dtype: DType, pattern: Csr, guard: Guard) -> NDArray:
    if isinstance(b, Csr):
        ids, packed = renumber_columns(b)
        # The transpose of a row_sparse is a csr whose columns are full or empty.
        is_full = packed.nnz == packed.size
        block = Dense(packed.data.reshape(packed.shape)) if is_full else to_csr(packed.T, guard).T
        return _within(a, block, dtype, pattern, ids, 1, guard)
    if isinstance(b, Csc):
        return sample_spmm(b.T.astype(dtype), pattern.indices, _cast(a.data.T, dtype), pattern.row_ids())
    table, slots = rows_in_use(b.data.T, pattern.indices, dtype)
    return sddmm(slots, pattern.indptr, contiguous(a.data, dtype), table)


def _within(
    a: Storage, b: Storage, dtype: DType, pattern: Csr, ids: NDArray, axis: int, guard: Guard
) -> NDArray:
    """Like `_sample`, for a product that has only these rows (axis 0) or columns of the pattern."""
    if len(ids) == pattern.shape[axis]:
        return _sample(a, b, dtype, pattern, guard)
    slots = pattern.with_data(np.arange(pattern.nnz, dtype=pattern.indices.dtype))
    part = (take_columns if axis else take_rows)(slots, ids, guard)
    values = np.zeros(pattern.nnz, dtype)
    values[part.data] = _sample(a, b, dtype, part, guard)
    return values


def _cast(values: NDArray, dtype: DType) -> NDArray:
    """Return a read-only array of this dtype, in which what was broadcast still is."""
    return np.broadcast_to(unbroadcast(values).astype(dtype, copy=False), values.shape)

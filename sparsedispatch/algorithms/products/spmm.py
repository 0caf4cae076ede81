"""A csr or its lazy transpose times a dense vector or matrix of any dtype and layout, over stored entries."""

import math

from ...backends.columns import WORD, pack_columns, renumber_columns
from ...backends.spmm import contiguous, spmm, spmm_transposed, spmm_transposed_rows
from ...storage import Csc, Csr, NDArray
from ..convert import reserve_rows
from ..guard import Guard
from .buffers import DType, cast, rows_in_use

# To compute every row of a product costs less than to renumber those in use, if it has few elements, or
# is a vector with few rows for each stored entry.
_FEW_ELEMENTS, _ROWS_PER_ENTRY = 1 << 14, 4


def csr_times(a: Csr, x: NDArray, dtype: DType) -> NDArray:
    """Return ``a @ x``."""
    table, slots = rows_in_use(x, a.indices, dtype)
    return spmm(a.data.astype(dtype, copy=False), slots, a.indptr, table)


def csc_times(a: Csc, x: NDArray, dtype: DType) -> NDArray:
    """Return ``a @ x``, with every row."""
    data = a.data.astype(dtype, copy=False)
    return spmm_transposed(data, a.row_indices, a.column_offsets, contiguous(x, dtype), a.shape[0])


def csc_times_rows(a: Csc, x: NDArray, dtype: DType, guard: Guard) -> tuple[NDArray, NDArray]:
    """Return the rows of ``a @ x`` in which `a` stores anything, and their ids, at its entries' cost."""
    height, stored, width = a.shape[0], len(a.data), math.prod(x.shape[1:])
    if 0 < height * width <= _FEW_ELEMENTS or (width == 1 and height <= _ROWS_PER_ENTRY * stored):
        data = a.data.astype(dtype, copy=False)
        rows, ids = spmm_transposed_rows(data, a.row_indices, a.column_offsets, contiguous(x, dtype), height)
        guard.reserve(rows.nbytes, "the stored rows")
        return rows, ids
    if height > WORD * stored:
        ids, packed = pack_columns(cast(a.T, dtype))
        reserve_rows(len(ids), x.shape, dtype.itemsize, guard)
        return csr_times(packed, x, dtype), ids
    ids, renumbered = renumber_columns(a.T)
    reserve_rows(len(ids), x.shape, dtype.itemsize, guard)
    return csc_times(renumbered.T, x, dtype), ids

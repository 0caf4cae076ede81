"""The product of a matrix and a matrix or vector, summed over the terms whose factors are both stored.

Its pattern depends on the operands' patterns alone, never on their values or dtypes.
"""

import math

import numpy as np

from ...storage import Csc, Csr, Dense, NDArray, Rows, Shape, Sparse, Storage
from ..convert import reserve_rows, to_dense
from ..gather import search
from ..guard import Guard
from ..rows import keep_rows
from . import spgemm, spmm
from .buffers import DType, contiguous


def reserve_dense(shape: Shape, dtype: DType, guard: Guard) -> None:
    """Announce a dense result."""
    guard.reserve(math.prod(shape) * dtype.itemsize, "the dense result")


def stored_product(a: Storage, b: Storage, dtype: DType, guard: Guard, *, dense: bool) -> Storage:
    """Return ``a @ b`` in `dtype`. The result is dense if asked, and else as sparse as the operands allow."""
    shape = a.shape[:1] + b.shape[1:]
    if isinstance(a, Rows):
        reserve_rows(len(a.indices), shape, dtype.itemsize, guard)
        block = stored_product(Dense(a.data), b, dtype, guard, dense=True).data
        product: Storage = Rows(contiguous(block, dtype), a.indices, shape)
    elif isinstance(b, Rows):
        return stored_product(_columns(a, b), Dense(b.data), dtype, guard, dense=dense)
    elif isinstance(a, Csr | Csc) and isinstance(b, Csr | Csc):
        product = spgemm.multiply(a, b, dtype, guard)
    elif isinstance(a, Csc) and not dense:
        return Rows.of(*spmm.scatter_rows(a, b.data, dtype, guard), shape)
    else:
        reserve_dense(shape, dtype, guard)
        if isinstance(a, Csr):
            return Dense(spmm.gather(a, b.data, dtype))
        if isinstance(a, Csc):
            return Dense(spmm.scatter(a, b.data, dtype))
        if isinstance(b, Csr):
            return Dense(spmm.scatter(b.T, a.data.T, dtype).T)
        if isinstance(b, Csc):
            return Dense(spmm.gather(b.T, a.data.T, dtype).T)
        return Dense(np.matmul(a.data, b.data, dtype=dtype) if a.size else np.zeros(shape, dtype))
    if dense and isinstance(product, Sparse):
        reserve_dense(shape, dtype, guard)
        return Dense(to_dense(product))
    return product


def _columns(a: Storage, b: Rows) -> Storage:
    """Return the columns of `a` that meet the stored rows of `b`."""
    if len(b.indices) == b.shape[0]:
        return a
    if isinstance(a, Csr):
        return spgemm.keep_columns(a, b.indices)
    if isinstance(a, Csc):
        return keep_rows(a.T, b.indices).T
    return Dense(a.data[:, b.indices])


def take_rows(x: Storage, ids: NDArray) -> Storage:
    """Return ``x[ids]`` for sorted, unique ids."""
    if isinstance(x, Csr):
        return keep_rows(x, ids)
    if isinstance(x, Csc):
        return spgemm.keep_columns(x.T, ids).T
    if isinstance(x, Rows):
        slots, found = search(x.indices, ids)
        return Rows.of(x.data[slots[found]], np.flatnonzero(found), (len(ids), *x.shape[1:]))
    return Dense(x.data[ids])

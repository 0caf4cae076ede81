"""Products in a sparse storage type that the caller asked for, without the larger one on the way."""

import math

import numpy as np

from ...storage import Csc, Csr, Dense, Rows, Storage
from ..convert import to_csr
from ..finite import all_finite
from ..guard import Guard
from ..shapes.rearrange import transpose
from .buffers import product_dtypes, viewing
from .stacks import matmul


def matmul_as(a: Storage, b: Storage, stype: str, guard: Guard) -> Storage:
    """Return ``a @ b`` in `stype`, or in a storage type that costs no more to cast."""
    if stype == "dense" or a.ndim != 2 or b.ndim > 2:
        return matmul(a, b, guard, dense=stype == "dense")
    if not isinstance(b, Csr | Csc):
        return _rows_in_use(a, b, guard) if isinstance(a, Csr) else matmul(a, b, guard)
    if stype == "csr" and isinstance(a, Dense):
        flipped = matmul_as(b.T, viewing(a.data.T, a), "row_sparse", guard)
        return transpose(flipped, (1, 0), guard) if isinstance(flipped, Rows) else Dense(flipped.data.T)
    if stype == "csr" and isinstance(a, Rows):
        return matmul(to_csr(a, guard), b, guard)
    if stype == "row_sparse" and isinstance(a, Csc):  # As a csr it would have an offset for each absent row.
        flipped = matmul(b.T, a.T, guard)
        assert isinstance(flipped, Csr)
        return flipped.T
    return matmul(a, b, guard)


def _rows_in_use(a: Csr, b: Storage, guard: Guard) -> Storage:
    """Return the rows of ``a @ b`` in which `a` stores anything, or all if `b` makes the others nan."""
    ids, shape = (a.indptr[1:] != a.indptr[:-1]).nonzero()[0], a.shape[:1] + b.shape[1:]
    if not all_finite(b):
        itemsize = product_dtypes(a.dtype, b.dtype)[0].itemsize
        guard.fill_in((shape[0] - len(ids)) * math.prod(shape[1:]) * itemsize)
        return matmul(a, b, guard)
    packed = Csr(a.data, a.indices, np.append(a.indptr[ids], a.indptr[-1]), (len(ids), a.shape[1]))
    packed.memory = a.memory
    return Rows.of(matmul(packed, b, guard).data, ids, shape)

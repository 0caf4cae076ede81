"""``matvec``, ``vecmat`` and ``vecdot``, as products of matrices. Their results are dense."""

import numpy as np

from ...storage import Csc, Csr, Dense, Rows, Storage
from ..guard import Guard
from ..shapes.rearrange import transpose
from .sampled import sampled_matmul
from .stacks import matmul


def _conjugated(x: Storage) -> Storage:
    return x.with_data(x.data.conj()) if x.dtype.kind == "c" else x


def _flipped(x: Storage, guard: Guard) -> Storage:
    return transpose(x, (1, 0), guard) if isinstance(x, Csr | Csc | Rows) else Dense(x.data.T).aliasing(x)


def matvec(matrices: Storage, vectors: Storage, guard: Guard) -> Storage:
    """Return ``numpy.matvec`` for one matrix or one vector."""
    if vectors.ndim == 1:
        return matmul(matrices, vectors, guard, dense=True)
    return matmul(vectors, _flipped(matrices, guard), guard, dense=True)


def vecmat(vectors: Storage, matrices: Storage, guard: Guard) -> Storage:
    """Return ``numpy.vecmat`` for one vector or one matrix."""
    return matmul(_conjugated(vectors), matrices, guard, dense=True)


def vecdot(a: Storage, b: Storage, guard: Guard) -> Storage:
    """Return ``numpy.vecdot`` for one vector on either side, or for two matrices of one shape."""
    a = _conjugated(a)
    if a.ndim == 1 or b.ndim == 1:
        return matmul(b, a, guard, dense=True) if a.ndim == 1 else matmul(a, b, guard, dense=True)
    height = a.shape[0]
    steps = np.arange(height + 1)
    diagonal = Csr.of(np.ones(height, bool), steps[:-1], steps, (height, height))
    return Dense(sampled_matmul(a, _flipped(b, guard), diagonal, guard).data)

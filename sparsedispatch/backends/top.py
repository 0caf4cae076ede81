"""Keeping the largest entries of each row of a csr."""

import numpy as np

from ..storage import Csr, NDArray, coo
from . import numba, pool
from .primitive import primitive
from .tiers import Work

_WORK_PER_ENTRY = 4  # A heap mispredicts its branches.


def _offsets(x: Csr, k: int) -> NDArray:
    return coo.offsets(np.minimum(x.indptr[1:] - x.indptr[:-1], min(k, x.nnz)), x.indptr.dtype)


@primitive(lambda x, k: Work(x.nnz, (x.dtype,)), same_bits=True)
def keep_top_rows(x: Csr, k: int) -> Csr:
    """Return the `k` largest entries of each row, of real values. nan is largest, and ties go to the left."""
    rows = x.row_ids()
    ascending = np.lexsort((-x.indices, x.data, rows))
    from_end = x.indptr[1:].take(rows) - np.arange(x.nnz)
    slots = np.sort(ascending[from_end <= min(k, x.nnz)])
    return Csr.of(x.data.take(slots), x.indices.take(slots), _offsets(x, k), x.shape)


@keep_top_rows.numba
def _by_heaps(x: Csr, k: int) -> Csr:
    offsets = _offsets(x, k)
    data, indices = np.empty(offsets[-1], x.dtype), np.empty(offsets[-1], x.indices.dtype)

    def part(start: int, stop: int) -> None:
        heap = np.empty(min(k, len(data)), x.dtype)
        numba.top.top_rows(x.indptr, x.indices, x.data, heap, offsets, indices, data, start, stop)

    pool.over_rows(part, x.indptr, _WORK_PER_ENTRY * x.nnz)
    return Csr.of(data, indices, offsets, x.shape)

"""Sorting the values within each row of a csr.

NumPy's vectorised sort is several times faster than any that Numba compiles. So rows of one length are
gathered into a matrix, which it sorts in one call.
"""

from collections.abc import Iterator

import numpy as np

from ..storage import Csr, NDArray, coo
from . import pool

_BATCH = 1 << 15  # entries that are sorted at once, within the cache
_FEW_ENTRIES = 1 << 12  # Up to so many, one sort by row and value costs less than a call for each length.


def rows_by_length(indptr: NDArray) -> Iterator[tuple[NDArray, int]]:
    """Yield all rows in batches, each with the length that its rows have."""
    lengths = indptr[1:] - indptr[:-1]
    order, is_first = coo.runs(lengths)
    for rows in np.split(order, is_first.nonzero()[0])[1:]:
        length = int(lengths[rows[0]])
        step = max(_BATCH // max(length, 1), 1)
        for start in range(0, len(rows), step):
            yield rows[start : start + step], length


def windows(values: NDArray, length: int) -> NDArray:
    """View 1-D values as a matrix whose row ``i`` is ``values[i : i + length]``."""
    shape = len(values) - length + 1, length
    return np.ndarray(shape, values.dtype, values, strides=values.strides * 2)


def _sort_batch(x: Csr, out: Csr, rows: NDArray, length: int) -> None:
    starts, index = x.indptr.take(rows), x.indices.dtype.type
    block = windows(x.data, length)[starts]
    block.sort()
    windows(out.data, length)[starts] = block
    columns = np.arange(length, dtype=index) + ~(block <= 0) * index(x.shape[1] - length)
    windows(out.indices, length)[starts] = columns


@np.errstate(invalid="ignore")
def sort_values(x: Csr) -> Csr:
    """Return `x` with each row sorted: what is at most zero at its left end, and the rest at its right."""
    if x.nnz > _FEW_ENTRIES:
        out = Csr(np.empty_like(x.data), np.empty_like(x.indices), x.indptr, x.shape)
        pool.run(_sort_batch, [(x, out, rows, length) for rows, length in rows_by_length(x.indptr) if length])
        return out
    rows = x.row_ids()
    data = x.data.take(np.lexsort((x.data, rows)))
    origins = np.where(data <= 0, x.indptr.take(rows), x.indptr[1:].take(rows) - x.shape[1])
    return Csr(data, np.arange(x.nnz, dtype=rows.dtype) - origins, x.indptr, x.shape)

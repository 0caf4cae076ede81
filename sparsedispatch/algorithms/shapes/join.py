"""Concatenating sparse storage. The parts have the result's dtype."""

from collections.abc import Sequence

import numpy as np

from ...backends.join import end_to_end, interleave_rows
from ...storage import Csr, Rows, Shape, coo, index_dtype
from .. import convert
from ..guard import Guard


def _csr_below(parts: Sequence[Csr], shape: Shape, index: np.dtype[np.generic]) -> Csr:
    indptr = np.zeros(shape[0] + 1, index)
    row = stored = 0
    for part in parts:
        np.add(part.indptr[1:], stored, out=indptr[row + 1 : row + 1 + part.shape[0]], dtype=index)
        row, stored = row + part.shape[0], stored + part.nnz
    data = end_to_end([part.data for part in parts], parts[0].dtype)
    return Csr(data, end_to_end([part.indices for part in parts], index), indptr, shape)


def _csr_beside(parts: Sequence[Csr], shape: Shape, index: np.dtype[np.generic]) -> Csr:
    indptr = np.zeros(shape[0] + 1, index)
    for part in parts:
        indptr += part.indptr
    out = Csr.unwritten(parts[0].dtype, indptr, shape)
    interleave_rows(parts, out)
    return out


def join_csr(parts: Sequence[Csr], axis: int, shape: Shape, guard: Guard) -> Csr:
    """Concatenate csr matrices. The indices widen if the result needs it."""
    convert.reserve_indptr(shape[0], guard)
    index = index_dtype(*shape, sum(part.nnz for part in parts))
    return (_csr_beside if axis else _csr_below)(parts, shape, index)


def join_rows(parts: Sequence[Rows], axis: int, shape: Shape, guard: Guard) -> Rows:
    """Concatenate row_sparse arrays. Along a later axis, the result has the rows that any of them has."""
    index, dtype, start = index_dtype(shape[0]), parts[0].dtype, 0
    if axis == 0:
        moved = []
        for part in parts:
            moved.append(np.add(part.indices, start, dtype=index))
            start += part.shape[0]
        return Rows(end_to_end([part.data for part in parts], dtype), np.concatenate(moved), shape)
    ids = coo.distinct(np.concatenate([part.indices for part in parts])).astype(index)
    convert.reserve_rows(len(ids), shape, dtype.itemsize, guard)
    block = np.zeros((len(ids), *shape[1:]), dtype)
    for part in parts:
        span = block[(*[slice(None)] * axis, slice(start, start + part.shape[axis]))]
        span[ids.searchsorted(part.indices)] = part.data
        start += part.shape[axis]
    return Rows(block, ids, shape)

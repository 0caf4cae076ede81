"""Conversions among the storage types."""

import math

import numpy as np

from ..storage import Csc, Csr, Dense, NDArray, Rows, Sparse, Storage, index_dtype
from .guard import Guard


def reserve_indptr(rows: int, guard: Guard) -> None:
    """Announce the offsets of a csr with this many rows."""
    guard.reserve((rows + 1) * index_dtype(rows).itemsize, f"an indptr for {rows} rows")


def coordinates(x: Csr | Csc) -> tuple[NDArray, NDArray]:
    """Return the row and the column of each value in ``x.data``."""
    return (x.row_ids(), x.indices) if isinstance(x, Csr) else (x.row_indices, x.T.row_ids())


def transpose(x: Csr, guard: Guard) -> Csr:
    """Build the transpose of `x`."""
    reserve_indptr(x.shape[1], guard)
    order = np.argsort(x.indices, kind="stable")
    return Csr.from_sorted(x.data[order], x.indices[order], x.row_ids()[order], x.shape[::-1])


def scatter(out: NDArray, x: Sparse) -> None:
    """Write the stored values of `x` to their places in `out`, an array of its shape."""
    if isinstance(x, Rows):
        out[x.indices] = x.data
    else:
        out[coordinates(x)] = x.data


def to_dense(x: Storage) -> NDArray:
    """Return every element of `x`. The caller has announced the allocation."""
    if not isinstance(x, Sparse):
        return x.data
    out = np.zeros(x.shape, x.dtype)
    scatter(out, x)
    return out


def to_csr(x: Storage, guard: Guard) -> Csr:
    """Return a 2-D `x` as a built csr. Dense zeros are dropped, and stored zeros kept."""
    if isinstance(x, Csr):
        return x
    if isinstance(x, Csc):
        return transpose(x.T, guard)
    reserve_indptr(x.shape[0], guard)
    if isinstance(x, Rows):
        width = x.shape[1]
        indptr = np.zeros(x.shape[0] + 1, index_dtype(*x.shape, x.nnz))
        indptr[1:][x.indices] = width
        np.cumsum(indptr, out=indptr)
        columns = np.tile(np.arange(width if x.nnz else 0, dtype=indptr.dtype), len(x.indices))
        return Csr(x.data.reshape(-1), columns, indptr, x.shape)
    rows, columns = np.nonzero(x.data)
    return Csr.from_sorted(x.data[rows, columns], rows, columns, x.shape)


def to_rows(x: Storage, guard: Guard) -> Rows:
    """Return `x` as row_sparse: the dense rows that hold a non-zero, or the csr rows that store anything."""
    if isinstance(x, Rows):
        return x
    if isinstance(x, Csr | Csc):
        rows, columns = coordinates(x)
        ids, slots = np.unique(rows, return_inverse=True)
        reserve_rows(len(ids), x.shape, x.dtype.itemsize, guard)
        block = np.zeros((len(ids), x.shape[1]), x.dtype)
        block[slots, columns] = x.data
        return Rows.of(block, ids, x.shape)
    ids = np.flatnonzero(x.data.any(axis=tuple(range(1, x.ndim))))
    return Rows.of(x.data[ids], ids, x.shape)


def reserve_rows(count: int, shape: tuple[int, ...], itemsize: int, guard: Guard) -> None:
    """Announce `count` stored rows of a row_sparse of this shape."""
    guard.reserve(count * math.prod(shape[1:]) * itemsize, f"{count} dense rows")


def to_stype(x: Storage, stype: str, guard: Guard) -> Storage:
    """Return `x` in a storage type that can hold its shape. The result may be `x`, or view its values."""
    if stype == "csr":
        return to_csr(x, guard)
    if stype == "row_sparse":
        return to_rows(x, guard)
    if isinstance(x, Dense):
        return x
    guard.reserve(x.size * x.dtype.itemsize, "a dense result")
    return Dense(to_dense(x))

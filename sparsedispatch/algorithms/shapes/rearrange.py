"""Reshaping, transposing and broadcasting sparse storage."""

import math

import numpy as np

from ...storage import Csc, Csr, Dense, Rows, Shape, Sparse, Storage, index_dtype
from .. import broadcast, convert
from ..guard import Guard
from . import positions


def reshape(x: Sparse, shape: Shape, order: str, stype: str, guard: Guard) -> Storage:
    """Return `x` in another shape of its size: csr if `stype` says so, else row_sparse if it has axes."""
    if shape == x.shape:
        return x
    if not shape:
        return Dense(x.data.reshape(()) if x.nnz else np.zeros((), x.dtype))
    if not x.nnz:
        return positions.empty(shape, x.dtype, stype, guard)
    if order == "F":
        places, values = positions.positions(x)
        flat = positions.ravel(places[::-1], x.shape[::-1])
        return positions.from_positions(
            positions.unravel(flat, shape[::-1])[::-1], values, shape, stype, guard
        )
    if isinstance(x, Csc):  # Building it could take an indptr for rows that the result does not have.
        flat = positions.ravel(convert.coordinates(x), x.shape)
        by_row = flat.argsort()
        return positions.from_runs(x.data[by_row, None], flat[by_row], shape, stype, guard)
    if isinstance(x, Csr):
        flat = positions.ravel(convert.coordinates(x), x.shape)
        return positions.from_runs(x.data[:, None], flat, shape, stype, guard)
    if shape[0] == x.shape[0]:
        return Rows(x.data.reshape(len(x.indices), *shape[1:]), x.indices, shape)
    # Elements move in the longest runs that lie within one row of both shapes.
    width = math.prod(x.shape[1:])
    run = 1 if stype == "csr" else math.gcd(width, math.prod(shape[1:]))
    dtype = positions.flat_dtype(shape)
    flat = (x.indices.astype(dtype) * (width // run))[:, None] + np.arange(width // run).astype(dtype)
    return positions.from_runs(x.data.reshape(-1, run), flat.reshape(-1), shape, stype, guard)


def _transpose_rows(x: Rows, guard: Guard) -> Csr:
    height, width = x.shape[::-1]
    convert.reserve_indptr(height, guard)
    index = index_dtype(height, width, x.nnz)
    indptr = np.arange(height + 1, dtype=index) * len(x.indices)
    return Csr.of(x.data.T.reshape(-1), np.tile(x.indices, height), indptr, (height, width))


def transpose(x: Sparse, axes: tuple[int, ...], guard: Guard) -> Sparse:
    """Return `x` with its axes in this order. That of a csr is lazy."""
    if axes == tuple(range(x.ndim)):
        return x
    if not isinstance(x, Rows):
        return x.T
    if x.ndim == 2:
        return _transpose_rows(x, guard)
    shape = tuple(x.shape[axis] for axis in axes)
    if axes[0] == 0:
        return Rows.of(x.data.transpose(axes), x.indices, shape)
    if not x.nnz:
        return Rows.empty(shape, x.dtype)
    convert.reserve_rows(shape[0], shape, x.dtype.itemsize, guard)
    block = np.zeros(shape, x.dtype)
    block.transpose(np.argsort(axes))[x.indices] = x.data
    return Rows.of(block, np.arange(shape[0]), shape)


def broadcast_to(x: Sparse, shape: Shape, stype: str, guard: Guard) -> Sparse:
    """Return `x` repeated to fill `shape`: csr if `stype` says so, and else row_sparse."""
    if shape == x.shape:
        return x
    if 0 in shape or not x.nnz:
        return positions.empty(shape, x.dtype, stype, guard)
    if stype == "csr":
        return broadcast.broadcast_csr(broadcast.lift_csr(x, guard), shape, guard)
    lifted = reshape(x, (1,) * (len(shape) - x.ndim) + x.shape, "C", stype, guard)
    rows = broadcast.broadcast_row_ids(convert.to_rows(lifted, guard), shape, guard)
    convert.reserve_rows(len(rows.indices), shape, x.dtype.itemsize, guard)
    return Rows(np.broadcast_to(rows.data, (len(rows.indices), *shape[1:])).copy(), rows.indices, shape)

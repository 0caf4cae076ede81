"""Reshaping, transposing and broadcasting sparse storage."""

import math

import numpy as np

from ...backends.sort import rewrapped
from ...storage import Coo, Csr, Dense, NDArray, Rows, Shape, Sparse, Storage, coo, index_dtype
from .. import broadcast, build, convert
from ..guard import Guard


def reshape(x: Sparse, shape: Shape, order: str, stype: str, guard: Guard) -> Storage:
    """Return `x` in another shape of its size, and in a storage type that can hold it."""
    if shape == x.shape:
        return x
    if not shape:
        return Dense(x.data.reshape(()) if x.nnz else np.zeros((), x.dtype))
    if not x.nnz:
        return build.zeros(shape, x.dtype, stype, guard)
    if isinstance(x, Rows) and order == "C" and stype == "row_sparse":
        return _reshape_rows(x, shape, guard)
    if isinstance(x, Rows) and shape == (1, *x.shape) and stype == "csr":
        return x.with_data(x.data).as_row()
    if stype == "csr" and not isinstance(x, Rows):
        # Fortran's order is that of the transposes. Building one pays unless its indptr outgrows all else.
        source, target = (x, shape) if order == "C" else (x.T, shape[::-1])
        if max(source.shape[0] * source.transposed, target[0]) <= max(shape[0], x.nnz):
            convert.reserve_indptr(shape[0], guard)
            result = rewrapped(convert.to_csr(source, guard), target)
            return result if order == "C" else convert.transpose(result, guard)
    coords, values, _ = x.to_coo()
    step = -1 if order == "F" else 1
    coords = coo.unravel(coo.ravel(coords[::step], x.shape[::step]), shape[::step])[::step]
    is_row_major = order == "C" and not x.transposed
    return build.from_coo(Coo(coords, values, shape), stype, guard, canonical=is_row_major)


def _reshape_rows(x: Rows, shape: Shape, guard: Guard) -> Rows:
    """Move elements in the longest runs that lie within one row of both shapes."""
    if shape[0] != x.shape[0]:
        old_width, width = math.prod(x.shape[1:]), math.prod(shape[1:])
        run, dtype = math.gcd(old_width, width), coo.flat_dtype(shape)
        within: NDArray = np.arange(old_width // run).astype(dtype)
        flat: NDArray = x.indices.astype(dtype)[:, None] * len(within) + within
        grid = (shape[0], width // run)
        runs = Coo(coo.unravel(flat.reshape(-1), grid), x.data.reshape(-1, run), (*grid, run))
        x = build.rows_from_coo(runs, guard, canonical=True)
    return Rows(x.data.reshape(len(x.indices), *shape[1:]), x.indices, shape)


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


def broadcast_to(x: Sparse, shape: Shape, stype: str, guard: Guard) -> Storage:
    """Return `x` repeated to fill `shape`: csr if `stype` says so, and else row_sparse."""
    if shape == x.shape:
        return x
    if 0 in shape or not x.nnz:
        return build.zeros(shape, x.dtype, stype, guard)
    if stype == "csr":
        return broadcast.broadcast_csr(broadcast.lift_csr(x, guard), shape, guard)
    lifted = reshape(x, (1,) * (len(shape) - x.ndim) + x.shape, "C", stype, guard)
    rows = broadcast.broadcast_row_ids(convert.to_rows(lifted, guard), shape, guard)
    convert.reserve_rows(len(rows.indices), shape, x.dtype.itemsize, guard)
    return Rows(np.broadcast_to(rows.data, (len(rows.indices), *shape[1:])).copy(), rows.indices, shape)

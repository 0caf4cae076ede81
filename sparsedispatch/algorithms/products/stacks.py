"""NumPy's products of vectors and stacks, reduced to products of matrices."""

import math
from typing import cast

import numpy as np

from ...backends.spmm import spmm_transposed
from ...backends.views import unbroadcast
from ...storage import Csc, Csr, Dense, NDArray, Rows, Shape, Storage
from ..convert import reserve_dense, reserve_rows, to_dense
from ..finite import all_finite
from ..guard import Guard
from ..merge import align, combine
from ..take import take_rows
from .matrices import flipped, matrix_product, product_dtypes
from .sampled import sampled_matmul
from .shapes import dot_shape, product_shape


def matmul(a: Storage, b: Storage, guard: Guard, *, dense: bool) -> Storage:
    """Return ``a @ b`` for shapes that match. Unless `dense`, it is as sparse as the left factor allows."""
    if a.ndim == 2 and b.ndim <= 2:
        return matrix_product(a, b, guard, dense=dense)
    shape = product_shape(a.shape, b.shape)
    if isinstance(a, Dense) and isinstance(b, Dense):
        reserve_dense(shape, np.promote_types(a.dtype, b.dtype).itemsize, guard)
        return Dense(np.asarray(np.matmul(a.data, b.data)))
    if isinstance(a, Rows) and a.ndim > 2 and (a.ndim >= b.ndim or not isinstance(b, Rows)):
        return _sparse_stack(a, b, shape, guard, dense=dense, on_left=True)
    if isinstance(b, Rows) and b.ndim > 2:
        return _sparse_stack(b, a, shape, guard, dense=dense, on_left=False)
    if a.ndim > 2:
        rows = Dense(a.data.reshape(math.prod(a.shape[:-1]), a.shape[-1])).aliasing(a)
        return Dense(matrix_product(rows, b, guard, dense=True).data.reshape(shape))
    left = a
    if a.ndim == 1:
        left = a.as_row() if isinstance(a, Rows) else Dense(a.data[None]).aliasing(a)
    if b.ndim <= 2:
        return Dense(matrix_product(left, b, guard, dense=True).data.reshape(shape))
    product = matrix_product(left, _side_by_side(b), guard, dense=True).data
    product = product.reshape(dot_shape(left.shape, b.shape))
    return _stored_as(np.moveaxis(product, 0, -2).reshape(shape), dense)


def dot(a: Storage, b: Storage, guard: Guard, *, dense: bool) -> Storage:
    """Return ``numpy.dot(a, b)`` as `matmul` would, for operands that have axes."""
    if a.ndim == 1 or b.ndim <= 2:
        return matmul(a, b, guard, dense=dense)
    shape = dot_shape(a.shape, b.shape)
    if isinstance(b, Dense):
        product = matmul(a, _side_by_side(b), guard, dense=dense)
    elif isinstance(a, Dense | Rows):  # Each row of `a` becomes a matrix that meets the whole stack.
        axes = (*a.shape[1:-1], *[1] * (b.ndim - 1), a.shape[-1])
        data = a.data.reshape(len(a.data), *axes)
        rows = Rows(data, a.indices, (a.shape[0], *axes)) if isinstance(a, Rows) else Dense(data)
        product = matmul(rows, b, guard, dense=dense)
    else:
        return Dense(np.moveaxis(matmul(a, b, guard, dense=True).data, -2, 0))
    if isinstance(product, Rows):
        return Rows(product.data.reshape(len(product.data), *shape[1:]), product.indices, shape)
    return Dense(product.data.reshape(shape))


def _conjugated(x: Storage) -> Storage:
    return x.with_data(x.data.conj()) if x.dtype.kind == "c" else x


def matvec(guard: Guard, matrices: Storage, vectors: Storage) -> Storage:
    """Return ``numpy.matvec`` for one matrix or one vector."""
    if vectors.ndim == 1:
        return matmul(matrices, vectors, guard, dense=True)
    return matmul(vectors, flipped(matrices, guard), guard, dense=True)


def vecmat(guard: Guard, vectors: Storage, matrices: Storage) -> Storage:
    """Return ``numpy.vecmat`` for one vector or one matrix."""
    return matmul(_conjugated(vectors), matrices, guard, dense=True)


def vecdot(guard: Guard, a: Storage, b: Storage) -> Storage:
    """Return ``numpy.vecdot`` for one vector on either side, or for two matrices of one shape."""
    a = _conjugated(a)
    if a.ndim == 1 or b.ndim == 1:
        return matmul(b, a, guard, dense=True) if a.ndim == 1 else matmul(a, b, guard, dense=True)
    height = a.shape[0]
    if type(a) is type(b) in (Csc, Rows) and all_finite(a) and all_finite(b):
        return _sum_of_common(a, b)
    steps = np.arange(height + 1)
    diagonal = Csr.of(np.ones(height, bool), steps[:-1], steps, (height, height))
    return Dense(sampled_matmul(a, flipped(b, guard), diagonal, guard).data)


def _sum_of_common(a: Storage, b: Storage) -> Dense:
    """Return the row sums of ``a * b``, for two lazy transposes or two row_sparse, which are finite."""
    dtype, summed = product_dtypes(a.dtype, b.dtype)
    if isinstance(a, Rows) and isinstance(b, Rows):
        left, right = align(a, b, union=False)
        sums = np.zeros(a.shape[0], summed)
        sums[left.indices] = np.einsum("ij,ij->i", left.data, right.data, dtype=summed)
    else:
        terms = combine(
            np.multiply, cast(Csc, a).T.astype(summed), cast(Csc, b).T.astype(summed), union=False
        )
        ones = np.ones(a.shape[1], summed)
        sums = spmm_transposed(terms.data, terms.indices, cast(Csr, terms).indptr, ones, a.shape[0])
    return Dense(sums.astype(dtype, copy=False))


def _side_by_side(stack: Storage) -> Dense:
    """Return the columns of every matrix of a dense stack as one matrix."""
    width = math.prod(stack.shape[:-2]) * stack.shape[-1]
    return Dense(np.moveaxis(stack.data, -2, 0).reshape(stack.shape[-2], width)).aliasing(stack)


def _stored_as(values: NDArray, dense: bool) -> Storage:
    return Dense(values) if dense else Rows.of(values, np.arange(len(values)), values.shape)


def _sparse_stack(
    stack: Rows, other: Storage, shape: Shape, guard: Guard, *, dense: bool, on_left: bool
) -> Storage:
    """Multiply a row_sparse stack of matrices. Of two such stacks, `stack` has the most axes."""
    dtype = np.promote_types(stack.dtype, other.dtype)
    axis = max(other.ndim - stack.ndim, 0)  # of the result, along which the stack is sparse
    paired = other.ndim >= stack.ndim and other.shape[axis] == stack.shape[0]
    sparse = not dense and axis == 0
    if not sparse:
        reserve_dense(shape, dtype.itemsize, guard)
    if not all_finite(other):
        stack = _store_zeros(stack, other, axis if paired else None, shape, guard, announce=sparse)
    ids = stack.indices
    if not len(ids):
        return Rows.empty(shape, dtype) if not dense else Dense(np.zeros(shape, dtype))
    whole = len(ids) == stack.shape[0]
    if paired and not whole:
        other = Dense(other.data.take(ids, axis)) if axis else take_rows(other, ids, guard)
    block = Dense(stack.data).aliasing(stack)
    left, right = (block, other) if on_left else (other, block)
    product = matmul(left, right, guard, dense=True)
    if whole:
        return _stored_as(product.data, dense)
    if sparse:
        return Rows.of(product.data, ids, shape)
    out = np.zeros(shape, dtype)
    out[(slice(None),) * axis + (ids,)] = product.data
    return _stored_as(out, dense)


def _store_zeros(
    stack: Rows, other: Storage, axis: int | None, shape: Shape, guard: Guard, *, announce: bool
) -> Rows:
    """Store the absent matrices of `stack` that meet a non-finite value, all of them unless along `axis`."""
    ids, count = None, stack.shape[0]
    if axis is not None:
        bad = ~np.isfinite(unbroadcast(other.data))
        bad = np.broadcast_to(bad.any(axis=tuple(set(range(bad.ndim)) - {axis})), other.data.shape[axis])
        ids = np.union1d(
            stack.indices, other.indices[bad] if isinstance(other, Rows) else np.flatnonzero(bad)
        )
        count = len(ids)
    if count == len(stack.indices):
        return stack
    if announce:
        added = (count - len(stack.indices)) * (shape[0] if stack.shape[0] == 1 else 1)
        guard.fill_in(added * math.prod(shape[1:]) * np.promote_types(stack.dtype, other.dtype).itemsize)
    reserve_rows(count, stack.shape, stack.dtype.itemsize, guard)
    ids = np.arange(count) if ids is None else ids
    packed = Rows.of(stack.data, ids.searchsorted(stack.indices), (count, *stack.shape[1:]))
    return Rows.of(to_dense(packed), ids, stack.shape)

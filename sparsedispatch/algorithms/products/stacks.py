"""``matmul`` for operands of any storage type and any number of axes."""

import math
from typing import Protocol

import numpy as np

from ...storage import Csr, Dense, NDArray, Rows, Shape, Storage
from ..convert import reserve_rows, to_dense
from ..finite import all_finite, unbroadcast
from ..guard import Guard
from .buffers import product_dtypes, viewing
from .matrices import reserve_dense, stored_product, take_rows
from .nonfinite import add_nans


class Factor(Protocol):
    """A storage, or the description of one."""

    @property
    def shape(self) -> Shape: ...
    @property
    def stype(self) -> str: ...
    @property
    def transposed(self) -> bool: ...


def _check_inner(a: Shape, b: Shape) -> None:
    inner = b[-2] if len(b) > 1 else b[0]
    if a[-1] != inner:
        raise ValueError(f"shapes {a} and {b} do not match: the inner axes have lengths {a[-1]} and {inner}")


def dot_shape(a: Shape, b: Shape) -> Shape:
    """Return the shape of ``numpy.dot(a, b)``, or raise ValueError."""
    if not a or not b:
        return a or b
    _check_inner(a, b)
    return a[:-1] + b[:-2] + (b[-1:] if len(b) > 1 else ())


def product_shape(a: Shape, b: Shape) -> Shape:
    """Return the shape of ``a @ b``, or raise ValueError."""
    if not a or not b:
        raise ValueError(f"the {'right' if a else 'left'} operand is 0-d: use * to multiply by a scalar")
    _check_inner(a, b)
    depth = max(len(a), len(b)) - 2
    left, right = ((1,) * (depth - len(shape[:-2])) + shape[:-2] for shape in (a, b))
    if any(m != n and 1 not in (m, n) for m, n in zip(left, right, strict=True)):
        raise ValueError(
            f"shapes {a} and {b} do not match: the stacks {a[:-2]} and {b[:-2]} do not broadcast"
        )
    stack = tuple(n if m == 1 else m for m, n in zip(left, right, strict=True))
    return stack + a[-2:-1] + (b[-1:] if len(b) > 1 else ())


def product_stype(a: Factor, b: Factor) -> str:
    """Return the storage type of ``a @ b``."""
    if len(a.shape) == 1:
        return "dense"
    if a.stype == b.stype == "csr":
        return "csr"
    return "row_sparse" if a.transposed or a.stype == "row_sparse" else "dense"


def matmul(a: Storage, b: Storage, guard: Guard, *, dense: bool = False) -> Storage:
    """Return ``a @ b`` for shapes that match, in the storage type of `product_stype` unless `dense`."""
    if len(a.shape) == 2 and len(b.shape) <= 2:
        return _matrices(a, b, guard, dense)
    if isinstance(a, Dense) and isinstance(b, Dense):
        reserve_dense(product_shape(a.shape, b.shape), product_dtypes(a.dtype, b.dtype)[0], guard)
        return Dense(np.asarray(np.matmul(a.data, b.data)))
    shape = product_shape(a.shape, b.shape)
    dense = dense or product_stype(a, b) == "dense"
    if isinstance(a, Rows) and a.ndim > 2 and (a.ndim >= b.ndim or not isinstance(b, Rows)):
        return _sparse_stack(a, b, shape, guard, dense=dense, on_left=True)
    if isinstance(b, Rows) and b.ndim > 2:
        return _sparse_stack(b, a, shape, guard, dense=dense, on_left=False)
    if a.ndim > 2:
        rows = viewing(a.data.reshape(math.prod(a.shape[:-1]), a.shape[-1]), a)
        return Dense(_matrices(rows, b, guard, True).data.reshape(shape))
    left = _as_row(a) if a.ndim == 1 else a
    if b.ndim <= 2:
        return Dense(_matrices(left, b, guard, True).data.reshape(shape))
    product = _matrices(left, _side_by_side(b), guard, True).data.reshape(dot_shape(left.shape, b.shape))
    return _stored_as(np.moveaxis(product, 0, -2).reshape(shape), dense)


def dot(a: Storage, b: Storage, guard: Guard, *, dense: bool = False) -> Storage:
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


def _side_by_side(stack: Storage) -> Dense:
    """Return the columns of every matrix of a dense stack as one matrix."""
    width = math.prod(stack.shape[:-2]) * stack.shape[-1]
    return viewing(np.moveaxis(stack.data, -2, 0).reshape(stack.shape[-2], width), stack)


def _matrices(a: Storage, b: Storage, guard: Guard, dense: bool) -> Storage:
    dtype, summed = product_dtypes(a.data.dtype, b.data.dtype)
    product = stored_product(a, b, summed, guard, dense=dense)
    from_a = b.stype != "dense" and not all_finite(a)
    from_b = a.stype != "dense" and not all_finite(b)
    if from_a or from_b:
        product = add_nans(product, a, b, guard, from_a=from_a, from_b=from_b)
    return product if summed is dtype else product.with_data(product.data.astype(dtype))


def _as_row(x: Storage) -> Storage:
    if isinstance(x, Rows):
        row = Csr(x.data, x.indices, np.array([0, x.nnz], x.indices.dtype), (1, *x.shape))
        row.memory = x.memory
        return row
    return viewing(x.data[None], x)


def _stored_as(values: NDArray, dense: bool) -> Storage:
    return Dense(values) if dense else Rows.of(values, np.arange(len(values)), values.shape)


def _sparse_stack(
    stack: Rows, other: Storage, shape: Shape, guard: Guard, *, dense: bool, on_left: bool
) -> Storage:
    """Multiply a row_sparse stack of matrices. Of two such stacks, `stack` has the most axes."""
    dtype = product_dtypes(stack.dtype, other.dtype)[0]
    axis = max(other.ndim - stack.ndim, 0)  # of the result, along which the stack is sparse
    paired = other.ndim >= stack.ndim and other.shape[axis] == stack.shape[0]
    sparse = not dense and axis == 0
    if not sparse:
        reserve_dense(shape, dtype, guard)
    if not all_finite(other):
        stack = _store_zeros(stack, other, axis if paired else None, shape, guard, announce=sparse)
    ids = stack.indices
    if not len(ids):
        return Rows.empty(shape, dtype) if not dense else Dense(np.zeros(shape, dtype))
    whole = len(ids) == stack.shape[0]
    if paired and not whole:
        other = Dense(other.data.take(ids, axis)) if axis else take_rows(other, ids)
    block = viewing(stack.data, stack)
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
        guard.fill_in(added * math.prod(shape[1:]) * product_dtypes(stack.dtype, other.dtype)[0].itemsize)
    reserve_rows(count, stack.shape, stack.dtype.itemsize, guard)
    ids = np.arange(count) if ids is None else ids
    packed = Rows.of(stack.data, ids.searchsorted(stack.indices), (count, *stack.shape[1:]))
    return Rows.of(to_dense(packed), ids, stack.shape)

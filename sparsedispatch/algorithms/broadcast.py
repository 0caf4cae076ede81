"""Broadcasting sparse storage to a larger shape."""

import math
from typing import Any

import numpy as np

from ..storage import Coo, Csr, Dense, Rows, Shape, Storage, index_dtype
from . import convert
from .guard import Guard


def lift_dense(x: Storage, ndim: int) -> Dense:
    """Return a dense `x` with leading axes of length one."""
    return Dense(x.data.reshape((1,) * (ndim - x.ndim) + x.shape))


def lift_csr(x: Storage, guard: Guard) -> Csr:
    """Return a sparse `x` of one or two axes as a csr."""
    if isinstance(x, Rows) and x.ndim == 1:
        return x.as_row()
    return convert.to_csr(x, guard)


def lift_rows(x: Storage, ndim: int, guard: Guard) -> Rows:
    """Return a sparse `x` as a row_sparse of `ndim` axes. With fewer axes, all of it is one row."""
    if x.ndim == ndim:
        return convert.to_rows(x, guard)
    shape = (1,) * (ndim - x.ndim) + x.shape
    if not x.nnz:
        return Rows.empty(shape, x.dtype)
    convert.reserve_rows(1, shape, x.dtype.itemsize, guard)
    return Rows.of(convert.to_dense(x).reshape(shape), np.zeros(1, np.int32), shape)


def lift(x: Any, stype: str, ndim: int, guard: Guard) -> Any:
    """Give an array `ndim` axes, and a sparse one the storage type `stype`. A scalar stays as it is."""
    if isinstance(x, Dense):
        return lift_dense(x, ndim)
    if not isinstance(x, Storage):
        return x
    return lift_csr(x, guard) if stype == "csr" else lift_rows(x, ndim, guard)


def repeats(shape: Shape, target: Shape) -> int:
    """Return how often broadcasting from `shape` to `target`, of as many axes, repeats each element."""
    return math.prod(wanted for length, wanted in zip(shape, target, strict=True) if length != wanted)


def broadcast_csr(x: Csr, shape: Shape, guard: Guard) -> Csr:
    """Repeat the one row or the one column of `x`."""
    if x.shape == shape:
        return x
    stored = x.nnz * repeats(x.shape, shape)
    convert.reserve_indptr(shape[0], guard)
    if not stored:
        return Csr.empty(shape, x.dtype)
    index = index_dtype(*shape, stored)
    guard.reserve(stored * (x.dtype.itemsize + index.itemsize), f"{stored} broadcast entries")
    data, indices, indptr = x.data, x.indices, x.indptr.astype(index)
    if x.shape[1] != shape[1]:
        indices = np.tile(np.arange(shape[1], dtype=index), len(data))
        data, indptr = data.repeat(shape[1]), indptr * shape[1]
    if x.shape[0] != shape[0]:
        indptr = np.arange(shape[0] + 1, dtype=index) * len(data)
        data, indices = np.tile(data, shape[0]), np.tile(indices, shape[0])
    return Csr.of(data, indices, indptr, shape)


def broadcast_row_ids(x: Rows, shape: Shape, guard: Guard) -> Rows:
    """Repeat the one row of `x`. The values are a view, and keep their other axes."""
    if x.shape[0] == shape[0]:
        return x
    count = shape[0] if len(x.indices) else 0
    convert.reserve_rows(count, shape, x.dtype.itemsize, guard)
    block = np.broadcast_to(x.data, (count, *x.shape[1:]))
    return Rows(block, np.arange(count, dtype=index_dtype(shape[0])), (shape[0], *x.shape[1:]))


def broadcast_coo(entries: Coo, shape: Shape, guard: Guard) -> Coo:
    """Repeat entries to fill `shape`, in any order. Leading axes that it lacks have length one."""
    values, extra = entries.data, len(shape) - len(entries.shape)
    own = ((1,) * extra + entries.shape)[max(-extra, 0) :]
    coords = [*[np.zeros(len(values), np.intp)] * extra, *entries.coords][max(-extra, 0) :]
    repeated = [axis for axis, length in enumerate(shape) if length != own[axis]]
    if repeated and len(values):
        count = len(values) * repeats(own, shape)
        guard.reserve(count * (values.itemsize + 8 * len(shape)), f"{count} broadcast entries")
        for axis in repeated:
            places = np.tile(np.arange(shape[axis]), len(values))
            values = values.repeat(shape[axis])
            coords = [places if k == axis else ids.repeat(shape[axis]) for k, ids in enumerate(coords)]
    return Coo([ids.astype(np.intp, copy=False) for ids in coords], values, shape)

"""Diagonals and triangles of sparse storage."""

import numpy as np

from ...backends.gather import read_diagonal
from ...backends.select import select_entries
from ...backends.sort import expand_indptr
from ...storage import Coo, Csc, Csr, NDArray, Rows, Shape, Sparse, Storage
from .. import build, convert
from ..guard import Guard


def diagonal(x: Sparse, offset: int, axis1: int, axis2: int, shape: Shape) -> NDArray:
    """Return ``np.diagonal``, whose shape is `shape`, for two different axes that are not negative."""
    if axis1 > axis2:
        offset, axis1, axis2 = -offset, axis2, axis1
    if isinstance(x, Csr):
        return read_diagonal(x, offset, shape[0])
    if isinstance(x, Csc):
        return read_diagonal(x.T, -offset, shape[0])
    out, first_row, first_column = np.zeros(shape, x.dtype), max(-offset, 0), max(offset, 0)
    if not out.size:
        return out
    if axis1:
        out[x.indices] = x.data.diagonal(offset, axis1, axis2)
        return out
    crossed = np.array((first_row, first_row + shape[-1]), x.indices.dtype)
    start, stop = x.indices.searchsorted(crossed).tolist()
    steps = np.subtract(x.indices[start:stop], first_row, dtype=np.intp)
    places = np.arange(start, stop), steps + first_column
    if x.ndim == 2:
        out[steps] = x.data[places]
    else:
        np.moveaxis(out, -1, 0)[steps] = np.moveaxis(x.data, axis2, 1)[places]
    return out


def on_diagonal(
    guard: Guard, values: Storage, line: tuple[int, int, int], shape: Shape, storage: str
) -> Storage:
    """Return an array that stores just these values, on the diagonal ``(offset, axis1, axis2)``."""
    offset, axis1, axis2 = line
    (*others, steps), stored, _ = values.to_coo()
    steps, rest = steps.astype(np.int64), iter(others)
    moved = {axis1: steps + max(-offset, 0), axis2: steps + max(offset, 0)}
    places = [moved[axis] if axis in moved else next(rest) for axis in range(len(shape))]
    return build.from_coo(Coo(places, stored, shape), storage, guard)


def triangle(x: Sparse, k: int, lower: bool, guard: Guard) -> Csr | Rows:
    """Return ``np.tril`` or ``np.triu`` of two or more axes. A csr loses its entries outside."""
    k = min(max(k, -x.shape[-2]), x.shape[-1])
    if isinstance(x, Csc):
        return convert.transpose(_entries_within(x.T, -k, not lower), guard)
    if isinstance(x, Csr):
        return _entries_within(x, k, lower)
    if not x.nnz:
        return x
    if x.ndim > 2:
        return x.with_data(np.tril(x.data, k) if lower else np.triu(x.data, k))
    offsets = np.arange(x.shape[1]) - x.indices[:, None]
    return x.with_data(np.where(offsets <= k if lower else offsets >= k, x.data, np.zeros((), x.dtype)))


def _entries_within(x: Csr, k: int, lower: bool) -> Csr:
    offsets = expand_indptr(x.indptr, x.indptr.dtype)
    np.subtract(x.indices, offsets, out=offsets)
    return select_entries(x, offsets <= k if lower else offsets >= k)

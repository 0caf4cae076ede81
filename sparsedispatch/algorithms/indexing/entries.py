"""Any storage as a list of coordinates and values."""

import math
from typing import TypeAlias

import numpy as np

from ...storage import Csc, Csr, Dense, NDArray, Rows, Shape, Storage
from .. import convert
from ..guard import Guard
from . import ids

Entries: TypeAlias = tuple[list[NDArray], NDArray]  # an intp array for each axis, and the values


def empty(shape: Shape, dtype: np.dtype[np.generic], stype: str, guard: Guard) -> Storage:
    """Return zeros in a storage type."""
    if stype == "row_sparse":
        return Rows.empty(shape, dtype)
    if stype == "csr":
        convert.reserve_indptr(shape[0], guard)
        return Csr.empty(shape, dtype)
    guard.reserve(math.prod(shape) * dtype.itemsize, "a dense result")
    return Dense(np.zeros(shape, dtype))


def stored(x: Storage) -> Entries:
    """Return what a sparse `x` stores, or a dense one's non-zeros, in the order of ``x.data``."""
    if isinstance(x, Csr | Csc):
        return [axis.astype(np.intp, copy=False) for axis in convert.coordinates(x)], x.data
    if isinstance(x, Rows):
        first, *rest = (axis.reshape(-1) for axis in np.indices(x.data.shape))
        return [x.indices.astype(np.intp)[first], *rest], x.data.reshape(-1)
    where = x.data.nonzero() if x.ndim else ()
    return list(where), x.data[where] if x.ndim else x.data[x.data != 0]


def non_zeros(x: Storage) -> Entries:
    """Return the non-zeros of an `x` that has axes, in row-major order."""
    if isinstance(x, Rows):
        (first, *rest), values = stored(Dense(x.data))
        return [x.indices[first].astype(np.intp, copy=False), *rest], values
    coordinates, values = stored(x)
    if isinstance(x, Dense):
        return coordinates, values
    kept = values.nonzero()[0]
    if isinstance(x, Csc):
        kept = kept[ids.runs(coordinates[0][kept])[0]]
    elif len(kept) == len(values):
        return coordinates, values
    return [axis[kept] for axis in coordinates], values[kept]


def broadcast(x: Storage, shape: Shape, guard: Guard) -> Entries:
    """Return the `stored` entries of `x`, repeated to fill `shape`. Extra leading axes have length one."""
    coordinates, values = stored(x)
    extra = len(shape) - x.ndim
    own = ((1,) * extra + x.shape)[max(-extra, 0) :]
    coordinates = ([np.zeros(len(values), np.intp)] * extra + coordinates)[max(-extra, 0) :]
    repeated = [axis for axis, length in enumerate(shape) if length != own[axis]]
    if repeated and len(values):
        count = len(values) * math.prod(shape[axis] for axis in repeated)
        guard.reserve(count * (values.itemsize + 8 * len(shape)), f"{count} broadcast entries")
        for axis in repeated:
            places = np.tile(np.arange(shape[axis]), len(values))
            values = values.repeat(shape[axis])
            coordinates = [places if k == axis else c.repeat(shape[axis]) for k, c in enumerate(coordinates)]
    return coordinates, values

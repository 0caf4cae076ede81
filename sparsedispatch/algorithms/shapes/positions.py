"""Sparse storage as a list of positions, one array for each axis, and back."""

import math
from collections.abc import Sequence

import numpy as np

from ...storage import Csc, Csr, NDArray, Rows, Shape, Storage, index_dtype
from .. import convert
from ..guard import Guard


def flat_dtype(shape: Shape) -> type:
    """Return a type for flat positions. A sparse array may have more elements than int64 counts."""
    return np.int64 if math.prod(shape) < 2**63 else object


def positions(x: Storage) -> tuple[list[NDArray], NDArray]:
    """Return the position of each stored value, and those values along one axis."""
    if isinstance(x, Csr | Csc):
        return list(convert.coordinates(x)), x.data
    if not x.nnz:
        return [np.empty(0, np.int64)] * x.ndim, x.data.reshape(-1)
    places = list(np.indices(x.data.shape).reshape(x.ndim, -1))
    if isinstance(x, Rows):
        places[0] = x.indices[places[0]]
    return places, x.data.reshape(-1)


def ravel(places: Sequence[NDArray], shape: Shape) -> NDArray:
    """Return the row-major flat position of each place."""
    flat: NDArray = places[0].astype(flat_dtype(shape))
    for place, length in zip(places[1:], shape[1:], strict=True):
        flat *= length
        flat += place.astype(object) if flat.dtype == object else place
    return flat


def unravel(flat: NDArray, shape: Shape) -> list[NDArray]:
    """Return the places of row-major flat positions."""
    places = []
    for length in shape[:0:-1]:
        quotient = flat // length
        places.append(flat - quotient * length)  # NumPy vectorises the division, but not the remainder.
        flat = quotient
    return [place.astype(np.int64, copy=False) for place in (flat, *places[::-1])]


def empty(shape: Shape, dtype: np.dtype[np.generic], stype: str, guard: Guard) -> Csr | Rows:
    """Return zeros: csr if `stype` says so, and else row_sparse."""
    if stype != "csr":
        return Rows.empty(shape, dtype)
    convert.reserve_indptr(shape[0], guard)
    return Csr.empty(shape, dtype)


def from_runs(values: NDArray, flat: NDArray, shape: Shape, stype: str, guard: Guard) -> Csr | Rows:
    """Build from equal runs of elements, the rows of `values`, at sorted positions counted in runs.

    No run crosses a row of `shape`, and those of a csr are single elements.
    """
    if not values.size:
        return empty(shape, values.dtype, stype, guard)
    if len(shape) == 1:
        return Rows.of(values.reshape(-1), flat, shape)
    runs_in_row = math.prod(shape[1:]) // values.shape[1]
    if stype == "csr":
        convert.reserve_indptr(shape[0], guard)
        rows, columns = unravel(flat, shape)
        return Csr.from_sorted(values.reshape(-1), rows, columns, shape)
    rows = flat // runs_in_row
    starts_row = np.ones(len(rows), bool)
    starts_row[1:] = rows[1:] != rows[:-1]
    ids = rows[starts_row]
    if len(ids) * runs_in_row == len(values):  # The runs fill their rows.
        return Rows.of(values.reshape(len(ids), *shape[1:]), ids, shape)
    convert.reserve_rows(len(ids), shape, values.itemsize, guard)
    block = np.zeros((len(ids), runs_in_row, values.shape[1]), values.dtype)
    block[starts_row.cumsum() - 1, (flat - rows * runs_in_row).astype(np.intp, copy=False)] = values
    return Rows(block.reshape(len(ids), *shape[1:]), ids.astype(index_dtype(shape[0])), shape)


def from_positions(
    places: Sequence[NDArray], values: NDArray, shape: Shape, stype: str, guard: Guard
) -> Csr | Rows:
    """Build from distinct places in any order: csr if `stype` says so, and else row_sparse."""
    if not len(values):
        return empty(shape, values.dtype, stype, guard)
    flat = ravel(places, shape)
    order = flat.argsort(kind="stable")  # The places come in sorted runs, which this sort merges.
    return from_runs(values[order, None], flat[order], shape, stype, guard)

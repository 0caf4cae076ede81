"""Whole rows and columns of any storage, by ids that are in range and may repeat."""

from typing import TypeVar, cast

from ..backends import gather
from ..storage import Csc, Csr, Dense, NDArray, Rows, Storage, coo
from .guard import EXPLICIT, Guard
from .indexing import csr

S = TypeVar("S", bound=Storage)


def take_rows(x: S, ids: NDArray, guard: Guard = EXPLICIT) -> S:
    """Return ``x[ids]``, as a copy of the same class."""
    shape = (len(ids), *x.shape[1:])
    if isinstance(x, Csr):
        if not (len(ids) and x.nnz):
            return cast(S, Csr.empty(shape, x.dtype))
        return cast(S, csr.select(x, ids.astype("intp"), range(x.shape[1]), guard))
    if isinstance(x, Csc):
        return cast(S, take_columns(x.T, ids, guard).T)
    if isinstance(x, Rows):
        slots, found = coo.search(x.indices, ids)
        return cast(S, Rows.of(gather.take_rows(x.data, slots[found]), found.nonzero()[0], shape))
    return cast(S, Dense(gather.take_rows(x.data, ids)))


def take_columns(x: S, ids: NDArray, guard: Guard = EXPLICIT) -> S:
    """Return ``x[:, ids]`` of a matrix, as a copy of the same class."""
    shape = (x.shape[0], len(ids))
    if isinstance(x, Csr):
        if not (len(ids) and x.nnz):
            return cast(S, Csr.empty(shape, x.dtype))
        return cast(S, csr.select(x, range(x.shape[0]), ids.astype("intp"), guard))
    if isinstance(x, Csc):
        return cast(S, take_rows(x.T, ids, guard).T)
    if isinstance(x, Rows):
        return cast(S, Rows(x.data.take(ids, axis=1), x.indices, shape))
    return cast(S, Dense(x.data[:, ids]))


def slice_rows(x: Csr, start: int, stop: int) -> Csr:
    """Return ``x[start:stop]`` as a copy, since a view would keep all of its source alive."""
    indptr = x.indptr[start : stop + 1]
    kept = slice(indptr[0], indptr[-1])
    shape = len(indptr) - 1, x.shape[1]
    return Csr.of(x.data[kept].copy(), x.indices[kept].copy(), indptr - indptr[0], shape)


def row_slots(indptr: NDArray, rows: NDArray) -> tuple[NDArray, NDArray]:
    """Return the length of each of these rows, and the slots of all their entries, row after row."""
    starts = indptr[rows]
    lengths = indptr[1:][rows] - starts
    return lengths, coo.ranges(starts, lengths)

"""Whole rows and columns of any storage, by a range or by ids that are in range and may repeat."""

import functools
from typing import TypeVar, cast

from ..backends.gather import gather_rows
from ..backends.select import Reserve, select_columns, select_entries, select_rows
from ..backends.sort import sort_rows
from ..storage import Csc, Csr, Dense, NDArray, Rows, Storage, coo, index_dtype
from .guard import EXPLICIT, Guard
from .ids import listed, within

S = TypeVar("S", bound=Storage)


def _reserve(x: Csr, guard: Guard, count: int) -> None:
    if count > len(x.data):
        guard.reserve(count * (x.data.itemsize + x.indices.itemsize), f"{count} selected entries")


def _every_nth_column(x: Csr, span: range) -> Csr:
    """Return ``x[:, span]`` without listing the columns, of which there may be too many."""
    x = select_entries(x, within(x.indices, span))
    return Csr.of(x.data, (x.indices - span.start) // span.step, x.indptr, (x.shape[0], len(span)))


def submatrix(
    x: Csr, rows: range | NDArray, columns: range | NDArray, guard: Guard, sort: bool = True
) -> Csr:
    """Return ``x[rows][:, columns]``. All of `x`, by two ranges, is a view.

    Without `sort`, columns that are selected out of order stay so within each row.
    """
    if not (len(rows) and len(columns) and len(x.data)):
        return Csr.empty((len(rows), len(columns)), x.dtype)
    reserve: Reserve = functools.partial(_reserve, x, guard)
    span = columns if isinstance(columns, range) and columns.step == 1 else range(x.shape[1])
    if not (isinstance(rows, range) and rows.step == 1 and len(span) == x.shape[1]):
        x = select_rows(x, listed(rows), span, reserve)
    else:
        x = x.with_data(x.data) if len(rows) == x.shape[0] else slice_rows(x, rows.start, rows.stop)
    if span is columns:
        return x
    if isinstance(columns, range) and len(columns) > x.nnz:
        x, is_sorted = _every_nth_column(x, columns), columns.step > 0
    else:
        columns = listed(columns)
        x, is_sorted = select_columns(x, columns, reserve), bool((columns[1:] >= columns[:-1]).all())
    return sort_rows(x, True) if sort and not is_sorted else x


def take_rows(x: S, ids: NDArray, guard: Guard = EXPLICIT) -> S:
    """Return ``x[ids]``, as a copy of the same class."""
    if isinstance(x, Csr):
        return cast(S, submatrix(x, ids, range(x.shape[1]), guard))
    if isinstance(x, Csc):
        return cast(S, take_columns(x.T, ids, guard).T)
    if isinstance(x, Rows):
        slots, found = coo.search(x.indices, ids)
        block = gather_rows(x.data, slots[found])
        return cast(S, Rows.of(block, found.nonzero()[0], (len(ids), *x.shape[1:])))
    return cast(S, Dense(gather_rows(x.data, ids)))


def take_columns(x: S, ids: NDArray, guard: Guard = EXPLICIT) -> S:
    """Return ``x[:, ids]`` of a matrix, as a copy of the same class."""
    if isinstance(x, Csr):
        return cast(S, submatrix(x, range(x.shape[0]), ids, guard))
    if isinstance(x, Csc):
        return cast(S, take_rows(x.T, ids, guard).T)
    if isinstance(x, Rows):
        return cast(S, Rows(x.data.take(ids, axis=1), x.indices, (x.shape[0], len(ids))))
    return cast(S, Dense(x.data[:, ids]))


def row(x: Csr, at: int) -> Rows:
    """Return ``x[at]``, as a copy."""
    kept = slice(x.indptr.item(at), x.indptr.item(at + 1))
    return Rows(x.data[kept].copy(), x.indices[kept].astype(index_dtype(x.shape[1])), x.shape[1:])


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

"""Whole rows and columns of any storage, by a range or by ids that are in range and may repeat."""

import functools
from typing import TypeVar, cast

import numpy as np

from ..backends.gather import gather_rows, take_or_zero
from ..backends.join import copied
from ..backends.select import Reserve, select_columns, select_entries, select_rows, select_span
from ..backends.sort import sort_rows
from ..storage import Csc, Csr, Dense, NDArray, Rows, Storage, coo, index_dtype
from .guard import EXPLICIT, Guard
from .ids import listed, within

S = TypeVar("S", bound=Storage)

_LONG_ROW = 256  # entries, from which a search in each row finds a range of columns sooner than a pass


def _reserve(x: Csr, guard: Guard, count: int) -> None:
    if count > len(x.data):
        guard.reserve(count * (x.data.itemsize + x.indices.itemsize), f"{count} selected entries")


def _every_nth_column(x: Csr, span: range) -> Csr:
    """Return ``x[:, span]`` without listing the columns, of which there may be too many."""
    x = select_entries(x, within(x.indices, span))
    return Csr.of(x.data, (x.indices - span.start) // span.step, x.indptr, (x.shape[0], len(span)))


def _permuted(x: Csr, columns: NDArray) -> Csr | None:
    """Return ``x[:, columns]`` on the values of `x`, with unsorted rows, if every column comes once."""
    if len(columns) != x.shape[1]:
        return None
    places = np.zeros(len(columns), x.indices.dtype)
    places[columns] = np.arange(len(columns), dtype=places.dtype)
    if np.count_nonzero(places) < len(columns) - 1 or places[columns[0]]:  # A place was overwritten.
        return None
    return Csr.of(x.data, take_or_zero(places, x.indices), x.indptr, x.shape)


def submatrix(
    x: Csr, rows: range | NDArray, columns: range | NDArray, guard: Guard, sort: bool = True
) -> Csr:
    """Return ``x[rows][:, columns]``. All of `x`, by two ranges, is a view.

    Without `sort`, columns that are selected out of order stay so within each row, and the result may
    view the values of `x`.
    """
    if not (len(rows) and len(columns) and len(x.data)):
        return Csr.empty((len(rows), len(columns)), x.dtype)
    reserve: Reserve = functools.partial(_reserve, x, guard)
    if len(columns) == 1 < x.shape[1]:
        columns = range(int(columns[0]), int(columns[0]) + 1)
    span = columns if isinstance(columns, range) and columns.step == 1 else range(x.shape[1])
    is_narrower = len(span) < x.shape[1]
    is_run = isinstance(rows, range) and rows.step == 1
    if not is_run or (is_narrower and len(x.data) > _LONG_ROW * x.shape[0]):
        x = select_rows(x, listed(rows), span, reserve)
    elif span is columns and not is_narrower and len(rows) < x.shape[0]:
        return slice_rows(x, rows[0], rows[-1] + 1)
    else:
        x = _view_rows(x, rows[0], rows[-1] + 1)
        x = select_span(x, span) if is_narrower else x
    if span is columns:
        return x
    if isinstance(columns, range) and len(columns) > x.nnz:
        x, is_sorted = _every_nth_column(x, columns), columns.step > 0
    else:
        columns = listed(columns)
        is_sorted = not np.count_nonzero(columns[1:] < columns[:-1])
        if not is_sorted and (permuted := _permuted(x, columns)) is not None:
            return sort_rows(permuted, False) if sort else permuted
        x = select_columns(x, columns, reserve)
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


def _view_rows(x: Csr, start: int, stop: int) -> Csr:
    """Return ``x[start:stop]`` on the buffers of `x`, so its index type may be wider than it needs."""
    if stop - start == x.shape[0]:
        return x.with_data(x.data)
    kept, shape = slice(x.indptr.item(start), x.indptr.item(stop)), (stop - start, x.shape[1])
    return Csr(x.data[kept], x.indices[kept], x.indptr[start : stop + 1] - kept.start, shape)


def slice_rows(x: Csr, start: int, stop: int) -> Csr:
    """Return ``x[start:stop]`` as a copy, since a view would keep all of its source alive."""
    indptr = x.indptr[start : stop + 1]
    kept, shape = slice(indptr.item(0), indptr.item(-1)), (len(indptr) - 1, x.shape[1])
    return Csr.of(copied(x.data[kept]), copied(x.indices[kept]), indptr - kept.start, shape)

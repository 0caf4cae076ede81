"""The nans of a product that come from a nan or inf opposite an absent entry. Right, not fast.

Element ``(i, j)`` is such a nan when the stored terms that make it meet fewer non-finite values than row
``i`` of the left factor, or column ``j`` of the right one, holds. The terms are counted by another product.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple, TypeAlias

import numpy as np

from ...backends.gather import find_slots
from ...backends.terms import DType
from ...backends.views import unbroadcast
from ...storage import Coo, Csc, Csr, Dense, NDArray, Rows, Storage, coo
from ..build import csr_from_coo
from ..guard import Guard
from .stored import stored_product

Multiply: TypeAlias = Callable[[Storage, Storage, DType], NDArray]

_COUNT = np.dtype(np.float64)  # exact, and its kernels are the likeliest to be compiled already


class Lines(NamedTuple):
    """The rows or columns that hold a non-finite value, and how many each holds."""

    ids: NDArray
    counts: NDArray

    def at(self, lines: NDArray) -> NDArray:
        """Return the count for each of these lines."""
        slots, found = coo.search(self.ids, lines)
        return np.where(found, self.counts[slots], 0) if len(self.ids) else np.zeros(len(lines), np.intp)


_NONE = Lines(np.empty(0, np.intp), np.empty(0, np.intp))


def nan_of(dtype: DType) -> complex:
    """Return what zero times a non-finite value gives."""
    return complex(np.nan, np.nan) if dtype.kind == "c" else np.nan


def _flags(x: Storage) -> NDArray:
    return np.broadcast_to(~np.isfinite(unbroadcast(x.data)), x.data.shape)


def bad_lines(x: Storage, axis: int) -> Lines:
    """Return the rows (axis 0) or columns (axis 1) of a matrix that are not finite. A vector is a column."""
    if isinstance(x, Csr | Csc):
        return Lines(*np.unique(x.to_coo().coords[axis][_flags(x)], return_counts=True))
    values = x.data if x.ndim == 2 else x.data[:, None]
    bad = ~np.isfinite(unbroadcast(values))
    repeats = values.shape[1 - axis] // max(bad.shape[1 - axis], 1)
    counts = np.broadcast_to(bad.sum(axis=1 - axis) * repeats, values.shape[axis])
    ids = np.flatnonzero(counts)
    return Lines(x.indices[ids] if isinstance(x, Rows) and axis == 0 else ids, counts[ids])


def _ones(x: Storage) -> Storage:
    return x.with_data(np.ones(x.data.shape, _COUNT))


def _marks(x: Storage) -> Storage:
    return x.with_data(_flags(x) if isinstance(x, Dense) else _flags(x).astype(_COUNT))


def write_nans(
    values: NDArray, a: Storage, b: Storage, counts: tuple[NDArray | None, ...], multiply: Multiply
) -> None:
    """Complete `values`, which are what `multiply` makes of the factors' stored entries.

    `counts` has the non-finite values in each one's row of `a`, and in its column of `b`, or None for either.
    """
    in_row, in_column = counts
    if in_row is not None:
        values[multiply(_marks(a), _ones(b), _COUNT) < in_row] = nan_of(values.dtype)
    if in_column is not None:
        values[multiply(_ones(a), _marks(b), _COUNT) < in_column] = nan_of(values.dtype)


def add_nans(
    product: Storage, a: Storage, b: Storage, guard: Guard, *, from_a: bool, from_b: bool
) -> Storage:
    """Complete the fresh `stored_product` of `a` and `b`, for the factors that are not finite."""
    multiply = partial(stored_product, guard=guard, dense=isinstance(product, Dense))
    rows, columns = bad_lines(a, 0) if from_a else _NONE, bad_lines(b, 1) if from_b else _NONE
    if isinstance(product, Csr):
        row_of, column_of = product.to_coo().coords
        in_row, in_column = rows.at(row_of), columns.at(column_of)
    else:
        ids = product.indices if isinstance(product, Rows) else np.arange(product.shape[0])
        in_row = rows.at(ids).reshape(-1, *[1] * (product.ndim - 1))
        in_column = columns.at(np.arange(b.shape[1] if b.ndim == 2 and product.nnz else 1))
    counts = in_row if from_a else None, in_column if from_b else None
    write_nans(product.data, a, b, counts, lambda *factors: multiply(*factors).data)
    if isinstance(product, Csr):
        inside = np.count_nonzero((in_row > 0) | (in_column > 0))
        return _fill_csr(product, rows.ids, columns.ids, int(inside), guard)
    return _fill_rows(product, rows.ids, columns.ids, guard) if isinstance(product, Rows) else product


def _fill_rows(product: Rows, rows: NDArray, columns: NDArray, guard: Guard) -> Rows:
    """Store nan wherever these rows and columns are absent."""
    height, width = product.shape[0], product.shape[1] if product.ndim == 2 else 1
    ids = np.union1d(product.indices, rows)
    added = (height if len(columns) else len(ids)) - len(product.indices)
    if not added * width:
        return product
    guard.fill_in(added * width * product.dtype.itemsize)
    ids = np.arange(height) if len(columns) else ids
    block = np.zeros((len(ids), width), product.dtype)
    block[:, columns] = block[ids.searchsorted(rows)] = nan_of(product.dtype)
    block[ids.searchsorted(product.indices)] = product.data.reshape(-1, width)
    return Rows.of(block.reshape(len(ids), *product.shape[1:]), ids, product.shape)


def _fill_csr(product: Csr, rows: NDArray, columns: NDArray, inside: int, guard: Guard) -> Csr:
    """Store nan wherever these rows and columns are absent. They store `inside` entries so far."""
    height, width = product.shape
    added = len(rows) * width + len(columns) * (height - len(rows)) - inside
    if not added:
        return product
    guard.fill_in(added * (product.dtype.itemsize + product.indices.itemsize))
    blocks = [product.to_coo().coords]
    if len(rows):
        blocks.append((rows.repeat(width), np.tile(np.arange(width), len(rows))))
    if len(columns):
        blocks.append((np.arange(height).repeat(len(columns)), np.tile(columns, height)))
    row_of, column_of = (np.concatenate(axis) for axis in zip(*blocks, strict=True))
    nans = np.full(len(row_of), nan_of(product.dtype), product.dtype)
    filled = csr_from_coo(Coo((row_of, column_of), nans, product.shape), guard)
    filled.data[find_slots(filled, *blocks[0])] = product.data
    return filled

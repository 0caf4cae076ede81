"""Reading one array at given positions, or at those that another stores."""

import bisect

import numpy as np

from ..backends.gather import find_slots, gather_rows, read_entries, take_or_zero
from ..backends.merge import at_pattern
from ..storage import Csc, Csr, Dense, NDArray, Rows, Storage
from ..storage.coo import search

_MERGED_PER_SEARCH = 6  # entries that a merge passes in the time of one bisection


def locate(x: Csr, rows: NDArray, columns: NDArray) -> tuple[NDArray, NDArray]:
    """Return the slot in ``x.data`` of each position, and whether it is stored. Both inputs are 1-D.

    A position that is not stored gets slot 0.
    """
    slots = find_slots(x, rows, columns)
    return np.maximum(slots, 0, dtype=np.intp), slots >= 0


def slot_of(x: Csr, row: int, column: int) -> int:
    """Return the slot of one position, or -1 if it is not stored."""
    start, stop = x.indptr[row : row + 2].tolist()
    slot = bisect.bisect_left(x.indices.data, column, start, stop)
    return slot if slot < stop and x.indices.item(slot) == column else -1


def element(x: Csr | Csc, row: int, column: int) -> NDArray:
    """Return one element, as a 0-d array."""
    slot = slot_of(x.T, column, row) if isinstance(x, Csc) else slot_of(x, row, column)
    return x.data[slot, ...].copy() if slot >= 0 else np.zeros((), x.data.dtype)


def lookup(x: Storage, rows: NDArray, columns: NDArray) -> NDArray:
    """Return ``x[rows, columns]`` of a 2-D `x`, for 1-D positions that are in range."""
    if isinstance(x, Csc):
        return lookup(x.T, columns, rows)
    if isinstance(x, Csr):
        return take_or_zero(x.data, find_slots(x, rows, columns))
    if isinstance(x, Rows):
        slots, found = search(x.indices, rows)
        slots = np.where(found, slots * x.shape[1] + columns.astype(np.intp, copy=False), -1)
        return take_or_zero(x.data.reshape(-1), slots)
    out: NDArray = x.data[rows, columns]
    return out


def at_entries(x: Storage, pattern: Csr) -> NDArray:
    """Return the value of a 2-D `x`, broadcast to the pattern's shape, at each stored entry."""
    if isinstance(x, Csr) and x.shape == pattern.shape and x.shares_pattern(pattern):
        return x.data
    if (
        isinstance(x, Csr)
        and x.shape == pattern.shape
        and x.nnz + x.shape[0] <= _MERGED_PER_SEARCH * pattern.nnz
    ):
        return at_pattern(x, pattern)
    if isinstance(x, Dense):
        return read_entries(pattern, x.data)
    rows = pattern.row_ids() if x.shape[0] != 1 else np.zeros_like(pattern.indices)
    return lookup(x, rows, pattern.indices if x.shape[1] != 1 else np.zeros_like(rows))


def at_rows(x: Dense | Rows, ids: NDArray) -> NDArray:
    """Return ``x[ids]`` for 1-D ids that are in range. An `x` of one row gives that row once."""
    if isinstance(x, Dense):
        return x.data if x.shape[0] == 1 else gather_rows(x.data, ids)
    if x.indices is ids:
        return x.data
    slots, found = search(x.indices, np.zeros(1, np.intp) if x.shape[0] == 1 else ids)
    return take_or_zero(x.data, np.where(found, slots, -1))

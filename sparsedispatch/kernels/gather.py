"""Reading one array at given positions, or at those that another stores."""

import numpy as np

from ..storage import Csc, Csr, Dense, NDArray, Rows, Storage
from .merge import same_pattern, sort_keys


def search(haystack: NDArray, needles: NDArray) -> tuple[NDArray, NDArray]:
    """Return where each needle is in a sorted array, and whether it is there at all."""
    if not len(haystack):
        return np.zeros(needles.shape, np.intp), np.zeros(needles.shape, bool)
    slots = np.minimum(haystack.searchsorted(needles), len(haystack) - 1)
    return slots, haystack[slots] == needles


def locate(x: Csr, rows: NDArray, columns: NDArray) -> tuple[NDArray, NDArray]:
    """Return the slot in ``x.data`` of each position, and whether it is stored. Both inputs are 1-D."""
    return search(*sort_keys(x.shape, (x.row_ids(), x.indices), (rows, columns)))


def lookup(x: Storage, rows: NDArray, columns: NDArray) -> NDArray:
    """Return ``x[rows, columns]`` of a 2-D `x`, for 1-D positions that are in range."""
    if isinstance(x, Csc):
        return lookup(x.T, columns, rows)
    out = np.zeros(len(rows), x.dtype)
    if isinstance(x, Csr):
        slots, found = locate(x, rows, columns)
        out[found] = x.data[slots[found]]
    elif isinstance(x, Rows):
        slots, found = search(x.indices, rows)
        out[found] = x.data[slots[found], columns[found]]
    else:
        out = x.data[rows, columns]
    return out


def at_entries(x: Storage, pattern: Csr) -> NDArray:
    """Return the value of a 2-D `x`, broadcast to the pattern's shape, at each stored entry."""
    if isinstance(x, Csr) and x.shape == pattern.shape and same_pattern(x, pattern):
        return x.data
    if isinstance(x, Dense) and x.shape[0] == 1 and x.shape[1] != 1:
        return x.data[0].take(pattern.indices)
    if isinstance(x, Dense) and x.shape[1] == 1:
        return np.broadcast_to(x.data[:, 0], pattern.shape[:1]).repeat(np.diff(pattern.indptr))
    rows = pattern.row_ids() if x.shape[0] != 1 else np.zeros_like(pattern.indices)
    return lookup(x, rows, pattern.indices if x.shape[1] != 1 else np.zeros_like(rows))


def at_rows(x: Dense | Rows, ids: NDArray) -> NDArray:
    """Return ``x[ids]`` for 1-D ids that are in range. An `x` of one row gives that row once."""
    if isinstance(x, Dense):
        return x.data if x.shape[0] == 1 else x.data[ids]
    if x.indices is ids:
        return x.data
    slots, found = search(x.indices, np.zeros(1, np.intp) if x.shape[0] == 1 else ids)
    out = np.zeros((len(slots), *x.shape[1:]), x.dtype)
    out[found] = x.data[slots[found]]
    return out

"""Copying rows out of a csr with NumPy, for ids that are known to be in range."""

import numpy as np

from ..storage import Csr, NDArray


def ramps(starts: NDArray, lengths: NDArray, ends: NDArray) -> NDArray:
    """Return ``range(start, start + length)`` for each pair, joined. `ends` is the sum of lengths so far."""
    slots: NDArray = (starts - ends + lengths).repeat(lengths)
    slots += np.arange(len(slots))
    return slots


def expand(indptr: NDArray, rows: NDArray) -> tuple[NDArray, NDArray]:
    """Return the length of each of these rows, and the slots of all their entries, row after row."""
    starts = indptr[rows]
    lengths = indptr[1:][rows] - starts
    return lengths, ramps(starts, lengths, lengths.cumsum(dtype=np.int64))


def keep_rows(x: Csr, ids: NDArray) -> Csr:
    """Return ``x[ids]``."""
    lengths, slots = expand(x.indptr, ids)
    indptr = np.concatenate([[0], lengths.cumsum(dtype=np.int64)])
    return Csr.of(x.data[slots], x.indices[slots], indptr, (len(ids), x.shape[1]))


def slice_rows(x: Csr, start: int, stop: int) -> Csr:
    """Return ``x[start:stop]`` as a copy, since a view would keep all of its source alive."""
    indptr = x.indptr[start : stop + 1]
    kept = slice(indptr[0], indptr[-1])
    shape = len(indptr) - 1, x.shape[1]
    return Csr.of(x.data[kept].copy(), x.indices[kept].copy(), indptr - indptr[0], shape)

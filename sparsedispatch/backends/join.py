"""Putting buffers end to end, csr matrices side by side, and new entries into a csr."""

from collections.abc import Sequence

import numpy as np

from ..storage import Coo, Csr, NDArray, allocate, coo, index_dtype
from . import numba, pool
from .primitive import primitive
from .tiers import Work
from .views import as_bits, bits_dtype

_ROWS_PER_CALL = 2048  # from which a kernel's work outweighs its call


def _copy_part(pieces: Sequence[NDArray], out: NDArray, start: int, stop: int) -> None:
    """Write ``out[start:stop]`` of the pieces laid end to end."""
    first = 0
    for piece in pieces:
        low, high = max(start, first), min(stop, first + len(piece))
        if low < high:
            out[low:high] = piece[low - first : high - first]
        first += len(piece)


def end_to_end(pieces: Sequence[NDArray], dtype: np.dtype[np.generic]) -> NDArray:
    """Return the pieces concatenated and cast, on as many threads as pay."""
    size = sum(piece.size for piece in pieces)
    if size < 4 * pool.GRAIN:
        return np.concatenate(pieces, dtype=dtype, casting="unsafe")
    out = allocate((sum(map(len, pieces)), *pieces[0].shape[1:]), dtype)
    pool.over_range(_copy_part, len(out), size // 2, pieces, out)
    return out


def copied(values: NDArray, dtype: np.dtype[np.generic] | None = None) -> NDArray:
    """Return a copy of a vector, made and cast on as many threads as pay."""
    dtype = values.dtype if dtype is None else dtype
    return values.astype(dtype) if len(values) < 4 * pool.GRAIN else end_to_end([values], dtype)


@primitive(lambda parts, out: Work(out.nnz, (bits_dtype(out.data),)), same_bits=True)
def interleave_rows(parts: Sequence[Csr], out: Csr) -> None:
    """Fill `out`, whose indptr is the sum of the parts' own, with their rows side by side."""
    cursors, shift = out.indptr[:-1].copy(), 0
    for part in parts:
        lengths = part.indptr[1:] - part.indptr[:-1]
        slots = coo.ranges(cursors, lengths)
        out.data[slots], out.indices[slots] = part.data, np.add(part.indices, shift, dtype=cursors.dtype)
        cursors += lengths
        shift += part.shape[1]


@interleave_rows.numba
def _append_to_rows(parts: Sequence[Csr], out: Csr) -> None:
    cursors, shift = out.indptr[:-1].copy(), 0
    sources: list[tuple[NDArray, NDArray, NDArray, int]] = []
    for part in parts:
        indptr, indices = (ids.astype(cursors.dtype, copy=False) for ids in (part.indptr, part.indices))
        sources.append((indptr, indices, as_bits(part.data), shift))
        shift += part.shape[1]
    kernel, target = numba.indexing.append_to_rows, (cursors, out.indices, as_bits(out.data))

    def fill(start: int, stop: int) -> None:
        for source in sources:
            kernel(*source, *target, start, stop)

    # Every part writes to a tile of rows while that is in the cache.
    tiles = min(out.nnz // pool.GRAIN, out.shape[0] // _ROWS_PER_CALL)
    pool.run(fill, pool.split_rows(out.indptr, max(tiles, pool.part_count(out.nnz))))


@primitive(lambda x, new: Work(x.nnz // 4 + 8 * len(new.data), (bits_dtype(x.data),)), same_bits=True)
def insert_entries(x: Csr, new: Coo) -> Csr:
    """Return `x` with more entries of its dtype. They are row-major, have intp ids, and are not stored."""
    rows, columns = new.coords
    stored, wanted = coo.sort_keys(x.shape, (x.row_ids(), x.indices), (rows, columns))
    slots = stored.searchsorted(wanted)
    indptr = Csr.from_sorted(new.data, rows, columns, x.shape).indptr
    indptr = np.add(x.indptr, indptr, dtype=index_dtype(*x.shape, x.nnz + len(slots)))
    return Csr.of(np.insert(x.data, slots, new.data), np.insert(x.indices, slots, columns), indptr, x.shape)


@insert_entries.numba
def _insert_between_runs(x: Csr, new: Coo) -> Csr:
    count = x.nnz + len(new.data)
    out = Csr.unwritten(x.dtype, np.empty(len(x.indptr), index_dtype(*x.shape, count)), x.shape, count)
    source, target = (x.indptr, x.indices, as_bits(x.data)), (out.indptr, out.indices, as_bits(out.data))
    added = *new.coords, as_bits(new.data)
    pool.over_rows(numba.indexing.insert_entries, x.indptr, count // 2, *source, *added, *target)
    out.indptr[-1] = count
    return out

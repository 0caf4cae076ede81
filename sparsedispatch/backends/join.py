"""Putting buffers end to end, and csr matrices side by side."""

from collections.abc import Sequence

import numpy as np

from ..storage import Csr, NDArray, allocate, coo
from . import numba, pool
from .primitive import primitive
from .tiers import Work
from .views import as_bits, bits_dtype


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
    for part in parts:
        pattern = (ids.astype(cursors.dtype, copy=False) for ids in (part.indptr, part.indices))
        arguments = (*pattern, as_bits(part.data), shift, cursors, out.indices, as_bits(out.data))
        spans = pool.split_rows(part.indptr, pool.part_count(part.nnz))
        pool.run(numba.indexing.append_to_rows, [(*arguments, *span) for span in spans])
        shift += part.shape[1]

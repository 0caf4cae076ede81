"""Assembling a csr from blocks or diagonals. Zeros of dense blocks are dropped, and all else is stored."""

from collections.abc import Sequence
from itertools import groupby, pairwise

import numpy as np

from ..backends import pool
from ..backends.assembly import from_diagonals, one_diagonal
from ..backends.join import interleave_rows
from ..storage import Coo, Csr, Dense, NDArray, Rows, Shape, Spec, Storage, index_dtype
from .build import csr_from_coo
from .convert import reserve_indptr, to_csr
from .guard import Guard

Corner = tuple[int, int]


def as_csr_matrix(x: Storage, guard: Guard) -> Csr:
    """Return a csr of at most two axes, in which a vector or a number is a row."""
    if x.ndim == 2:
        return to_csr(x, guard)
    return x.as_row() if isinstance(x, Rows) else to_csr(Dense(x.data.reshape(1, x.size)), guard)


def reserve_entries(count: int, out: Spec, guard: Guard) -> None:
    """Announce a csr result that may have more entries and rows than its operands."""
    reserve_indptr(out.shape[0], guard)
    guard.reserve(count * (out.dtype.itemsize + index_dtype(*out.shape, count).itemsize), f"{count} entries")


def _write_band(blocks: Sequence[tuple[Corner, Csr]], out: Csr, slot: int) -> int:
    """Write blocks that stand side by side from `slot` on, and return the next slot."""
    ((top, left), first), index = blocks[0], out.indptr.dtype
    indptr = out.indptr[top : top + first.shape[0] + 1]
    np.add(first.indptr, slot, out=indptr, dtype=index)
    if len(blocks) == 1 and first.nnz < 2 * pool.GRAIN:
        end = slot + first.nnz
        out.data[slot:end] = first.data
        np.add(first.indices, left, out=out.indices[slot:end], dtype=index)
        return end
    for _, x in blocks[1:]:
        indptr += x.indptr
    # Each block is as wide as the distance to the next, and an empty one fills the gap on the left.
    edges = pairwise([*(column for (_, column), _ in blocks), out.shape[1]])
    parts = [Csr.empty((first.shape[0], left), out.dtype)] if left else []
    for (_, x), (start, stop) in zip(blocks, edges, strict=True):
        parts.append(
            Csr(x.data.astype(out.dtype, copy=False), x.indices, x.indptr, (x.shape[0], stop - start))
        )
    interleave_rows(parts, Csr(out.data, out.indices, indptr, (first.shape[0], out.shape[1])))
    return int(indptr[-1])


def from_blocks(blocks: Sequence[Storage], corners: Sequence[Corner], out: Spec, guard: Guard) -> Csr:
    """Return the csr with these blocks, listed row by row. Every row of the result crosses one."""
    reserve_indptr(out.shape[0], guard)
    placed = [
        (corner, as_csr_matrix(x, guard))
        for corner, x in zip(corners, blocks, strict=True)
        if 0 not in x.shape[:-1]
    ]
    count, slot = sum(x.nnz for _, x in placed), 0
    indptr = np.zeros(out.shape[0] + 1, index_dtype(*out.shape, count))
    result = Csr.unwritten(out.dtype, indptr, out.shape, count)
    for _, band in groupby(placed, key=lambda pair: pair[0][0]):
        slot = _write_band(list(band), result, slot)
    return result


def diagonal_length(shape: Shape, offset: int) -> int:
    """Return the number of elements on a diagonal. It is negative for one that is past the corner."""
    return min(shape[0] + min(offset, 0), shape[1] - max(offset, 0))


def _stored_steps(x: Storage, length: int) -> tuple[NDArray, NDArray]:
    """Return where along its diagonal a vector stores values, and those."""
    if x.size > 1:
        places, values, _ = x.to_coo()
        steps = np.add.reduce(places, dtype=np.int64)  # All but one of its axes have length one.
        return steps[steps < length], values[steps < length]
    steps = np.arange(length if x.nnz else 0)
    return steps, np.broadcast_to(x.data.reshape(-1)[:length], len(steps))


def on_diagonals(diagonals: Sequence[Storage], offsets: Sequence[int], out: Spec, guard: Guard) -> Csr:
    """Return the csr with these diagonals. A single value is repeated, and a longer vector is cut."""
    order = sorted(range(len(offsets)), key=offsets.__getitem__)
    diagonals, offsets = [diagonals[k] for k in order], [offsets[k] for k in order]
    pairs = [(x, diagonal_length(out.shape, offset)) for x, offset in zip(diagonals, offsets, strict=True)]
    count = sum(min(length, x.nnz) if x.size > 1 else length * x.nnz for x, length in pairs)
    reserve_entries(count, out, guard)
    if all(isinstance(x, Dense) for x in diagonals):
        vectors = [x.data.reshape(-1)[:length] for x, length in pairs]
        if len(vectors) == 1:
            return one_diagonal(vectors[0], offsets[0], out.shape, out.dtype, count)
        return from_diagonals(vectors, np.array(offsets), out.shape, out.dtype, count)
    steps, values = zip(*(_stored_steps(*pair) for pair in pairs), strict=True)
    along, across = np.concatenate(steps), np.repeat(offsets, list(map(len, steps)))
    places = along - np.minimum(across, 0), along + np.maximum(across, 0)
    return csr_from_coo(Coo(places, np.concatenate(values, dtype=out.dtype), out.shape), guard)

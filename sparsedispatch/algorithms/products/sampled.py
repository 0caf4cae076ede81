"""A product that is never built, at the positions that a mask stores."""

from itertools import pairwise

import numpy as np

from ...backends import pool, tiers
from ...storage import Csc, Csr, Dense, NDArray, Rows, Storage
from ..convert import coordinates, to_csr
from ..finite import all_finite
from ..gather import lookup, search
from ..guard import Guard
from ..rows import expand
from .buffers import (
    FLOATS,
    DType,
    contiguous,
    prefetch_distance,
    product_dtypes,
    rows_in_use,
    tile_lanes,
    viewing,
)
from .matrices import take_rows
from .nonfinite import bad_lines, nan_of
from .spmm import work_of
from .stacks import matmul

_CHUNK = 1 << 20  # terms that NumPy holds at a time


def sampled_matmul(a: Storage, b: Storage, mask: Storage, guard: Guard) -> Storage:
    """Return ``a @ b`` at the positions that `mask` stores, on its pattern. All three are matrices."""
    dtype, summed = product_dtypes(a.dtype, b.dtype)
    if not isinstance(mask, Csr | Csc):
        rows = take_rows(a, mask.indices) if isinstance(mask, Rows) else a
        return mask.with_data(contiguous(matmul(rows, b, guard, dense=True).data, dtype))
    pattern = to_csr(mask, guard)
    if not pattern.nnz or not a.shape[1]:
        values = np.zeros(pattern.nnz, dtype)
    elif isinstance(a, Dense) and isinstance(b, Dense):
        values = _sample_dense(a.data, b.data.T, pattern, summed)
    else:
        values = _sample_sparse(a, b, pattern, summed)
    return pattern.with_data(values.astype(dtype, copy=False))


def _sample_dense(a: NDArray, b: NDArray, pattern: Csr, dtype: DType) -> NDArray:
    """Return ``a[i] @ b[j]`` for each stored ``(i, j)``."""
    rank, out = a.shape[1], np.empty(pattern.nnz, dtype)
    if not tiers.use_compiled(pattern.nnz * rank, dtype):
        rows, columns = coordinates(pattern)
        for start, stop in pool.split_range(len(out), 1 + len(out) * rank // _CHUNK):
            terms = np.multiply(a[rows[start:stop]], b[columns[start:stop]], dtype=dtype)
            terms.sum(axis=1, dtype=dtype, out=out[start:stop])
        return out
    from ...backends.numba import sddmm

    lanes = tile_lanes(rank, dtype, 128)
    kernel = (
        sddmm.sample_tiles(lanes, prefetch_distance(rank, dtype)) if dtype in FLOATS else sddmm.sample_rows
    )
    operands = (contiguous(a, dtype), *rows_in_use(b, pattern.indices, dtype), pattern.indptr, out)
    ranges = pool.split_rows(pattern.indptr, pool.part_count(work_of(len(out), rank)))
    pool.run(kernel, [operands + part for part in ranges])
    return out


def _sample_sparse(a: Storage, b: Storage, pattern: Csr, dtype: DType) -> NDArray:
    rows, columns = coordinates(pattern)
    if isinstance(a, Dense):  # Walk the sparse factor, as the rows of its transpose.
        return _walk(*_packed(b, 1), viewing(a.data.T, a), columns, rows, dtype)
    return _walk(*_packed(a, 0), b, rows, columns, dtype)


def _packed(x: Storage, axis: int) -> tuple[Csr, NDArray]:
    """Return the rows (axis 0) or columns of a sparse `x` that may store anything as a csr, and their ids."""
    if isinstance(x, Rows):
        inner, width = x.data.shape
        if axis == 0:
            ids, data, indices, length = (
                x.indices,
                x.data,
                np.tile(np.arange(width if inner else 0), inner),
                width,
            )
        else:
            ids = np.arange(width if inner else 0)
            data, indices, length = x.data.T, np.tile(x.indices, len(ids)), inner
        indptr = np.arange(len(ids) + 1) * length
        return Csr.of(data.reshape(-1), indices, indptr, (len(ids), x.shape[1 - axis])), ids
    assert isinstance(x, Csr | Csc)
    positions = coordinates(x)
    order = positions[axis].argsort(kind="stable")
    ids, starts = np.unique(positions[axis][order], return_index=True)
    shape = (len(ids), x.shape[1 - axis])
    return Csr.of(x.data[order], positions[1 - axis][order], np.append(starts, x.nnz), shape), ids


def _walk(a: Csr, ids: NDArray, b: Storage, rows: NDArray, columns: NDArray, dtype: DType) -> NDArray:
    """Return elements of a product whose left factor has the rows of `a` at `ids`, and no others."""
    out, met = np.zeros(len(rows), dtype), np.zeros(len(rows), np.int64)
    finite = all_finite(b)
    slots, found = search(ids, rows)
    entries = np.flatnonzero(found)
    before = np.diff(a.indptr)[slots[entries]].cumsum(dtype=np.int64)
    # A look-up in a sparse factor costs all that it stores, so a chunk is at least as long.
    chunk = _CHUNK if isinstance(b, Dense) else max(_CHUNK, b.nnz)
    cuts = before.searchsorted(np.arange(chunk, before[-1] if len(before) else 0, chunk)).tolist()
    for start, stop in pairwise([0, *cuts, len(entries)]):
        lengths, terms = expand(a.indptr, slots[entries[start:stop]])
        targets = entries[start:stop].repeat(lengths)
        opposite = lookup(b, a.indices[terms], columns[targets])
        np.add.at(out, targets, np.multiply(a.data[terms], opposite, dtype=dtype))
        if not finite:
            np.add.at(met, targets, ~np.isfinite(opposite))
    if not finite:
        out[met < bad_lines(b, 1).at(columns)] = nan_of(dtype)
    return out

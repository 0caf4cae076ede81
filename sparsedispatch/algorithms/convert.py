"""Conversions among the storage types."""

import itertools
import math
from typing import TypeVar, cast

import numpy as np

from ..backends import pool
from ..backends.columns import renumber_columns
from ..backends.elementwise import mapped
from ..backends.gather import gather_rows, write_entries
from ..backends.join import end_to_end
from ..backends.select import select_entries
from ..backends.sort import expand_indptr, transposed
from ..backends.views import tiles
from ..storage import FILLED, Coo, Csc, Csr, Dense, Filled, NDArray, Rows, Shape, Storage, coo, index_dtype
from .guard import Guard, Padding

Matrix = TypeVar("Matrix", bound=Csr | Csc)

# Elements of a dense array that are handled at once: their temporaries stay in the cache.
_TILE = 1 << 19


def reserve_indptr(rows: int, guard: Guard) -> None:
    """Announce the offsets of a csr with this many rows."""
    guard.reserve((rows + 1) * index_dtype(rows).itemsize, f"an indptr for {rows} rows")


def reserve_rows(count: int, shape: Shape, itemsize: int, guard: Guard) -> None:
    """Announce `count` stored rows of a row_sparse of this shape."""
    size = count * math.prod(shape[1:])
    guard.reserve(size * itemsize, f"{count} dense rows")
    if isinstance(guard, Padding):
        guard.report(size, itemsize)


def reserve_dense(shape: Shape, itemsize: int, guard: Guard) -> None:
    """Announce a dense result."""
    guard.reserve(math.prod(shape) * itemsize, "a dense result")


def transpose(x: Csr, guard: Guard) -> Csr:
    """Build the transpose of `x`."""
    reserve_indptr(x.shape[1], guard)
    return transposed(x)


def _scatter_rows(out: NDArray, x: Rows, start: int, stop: int) -> None:
    out[x.indices[start:stop]] = x.data[start:stop]


def scatter(out: NDArray, x: Storage) -> None:
    """Write the stored values of a sparse `x` to their places in `out`, an array of its shape."""
    if isinstance(x, Csr):
        write_entries(x, out)
    elif isinstance(x, Csc):
        write_entries(x.T, out.T)
    else:
        assert isinstance(x, Rows)
        pool.over_range(_scatter_rows, len(x.indices), x.nnz // 2, out, x)


def to_dense(x: Storage) -> NDArray:
    """Return every element of `x`. The caller has announced the allocation."""
    if isinstance(x, Dense):
        return x.data
    out = np.zeros(x.shape, x.dtype) if x.fill is None else np.full(x.shape, x.fill, x.dtype)
    scatter(out, x.entries)
    return out


def _non_zero(values: NDArray) -> NDArray:
    """Return a mask, which NumPy counts and searches many times faster than numbers."""
    return values if values.dtype.kind == "b" else values != 0


def non_zeros(x: Storage) -> Coo:
    """Return the non-zeros of `x` in row-major order, with intp coordinates that are new arrays."""
    if not x.ndim:
        return x.to_coo().subset(x.data.reshape(1) != 0)
    if isinstance(x, Dense | Rows):
        if x.data.flags.c_contiguous:  # NumPy searches one axis many times faster than several.
            flat = _non_zero(x.data).reshape(-1).nonzero()[0]
            (first, *rest), values = coo.unravel(flat, x.data.shape), x.data.take(flat)
        else:
            first, *rest = where = _non_zero(x.data).nonzero()
            values = x.data[where]
        first = x.indices.astype(np.intp).take(first) if isinstance(x, Rows) else first
        return Coo([first, *rest], values, x.shape)
    matrix = cast(Csr | Csc, x)
    if isinstance(matrix, Csc):
        rows, matrix = drop_empty_rows(matrix) if x.shape[0] > x.nnz else (None, matrix)
        (slots, columns), values, _ = non_zeros(transposed(matrix.T))
        return Coo([slots if rows is None else rows.astype(np.intp).take(slots), columns], values, x.shape)
    if not (kept := mapped(np.not_equal, x.data, x.dtype.type(0))).all():
        matrix = select_entries(matrix, kept)
    intp = np.dtype(np.intp)
    return Coo([expand_indptr(matrix.indptr, intp), end_to_end([matrix.indices], intp)], matrix.data, x.shape)


def _find(tile: NDArray, mask: NDArray) -> tuple[NDArray, NDArray]:
    """Return the row-major position and the value of each element of a tile that `mask` marks."""
    found = mask.ravel().nonzero()[0]
    if tile.flags.c_contiguous:  # take would copy any other tile first.
        return found, tile.take(found)
    rows = found // tile.shape[1]
    return found, tile[rows, found - rows * tile.shape[1]]


def _survey(tile: NDArray) -> tuple[int, tuple[NDArray, NDArray] | None]:
    """Count a tile's non-zeros. If they are few, keep them, which spares reading it a second time."""
    mask = _non_zero(tile)
    count = int(np.count_nonzero(mask))
    return count, _find(tile, mask) if count * (8 + tile.itemsize) <= tile.nbytes // 4 else None


def _store_tile(
    dense: NDArray, where: tuple[slice, ...], kept: tuple[NDArray, NDArray] | None, start: int, out: Csr
) -> None:
    """Store the non-zeros of one tile from slot `start` on, with the offsets of the rows that it ends."""
    tile = dense[where]
    height, width = tile.shape
    found, values = kept or _find(tile, _non_zero(tile))
    stop = start + len(found)
    out.data[start:stop] = values
    if len(where) == 1 or where[1].stop == dense.shape[1]:
        out.indptr[1:][where[0]] = found.searchsorted(np.arange(width, width * height + 1, width)) + start
    if len(where) == 1:
        found -= found // width * width  # NumPy vectorises this division, but not the remainder.
    else:
        found += where[1].start
    out.indices[start:stop] = found


def _compress(dense: NDArray) -> Csr:
    """Build a csr tile by tile, so that nothing but the result is large."""
    shape = dense.shape
    if not dense.size:
        return Csr.empty(shape, dense.dtype)
    if dense.size <= _TILE:
        found, values = _find(dense, _non_zero(dense))
        indptr = found.searchsorted(np.arange(0, dense.size + 1, shape[1]))
        return Csr.of(values, found - found // shape[1] * shape[1], indptr, shape)
    places = list(tiles(shape, _TILE))
    counts, kept = zip(*pool.run(_survey, [(dense[where],) for where in places]), strict=True)
    *starts, count = itertools.accumulate(counts, initial=0)
    index = index_dtype(*shape, count)
    out = Csr(np.empty(count, dense.dtype), np.empty(count, index), np.zeros(shape[0] + 1, index), shape)
    parts = [(dense, *part, out) for part in zip(places, kept, starts, strict=True)]
    if count > pool.GRAIN * len(places) // 8:
        pool.run(_store_tile, parts)
    else:  # So short that threads would only queue for the interpreter.
        for part in parts:
            _store_tile(*part)
    return out


def to_csr(x: Storage, guard: Guard) -> Csr:
    """Return a 2-D `x` as a built csr. Dense zeros are dropped, and stored zeros kept."""
    if isinstance(x, Csr):
        return x
    if isinstance(x, Csc):
        return transpose(x.T, guard)
    reserve_indptr(x.shape[0], guard)
    if isinstance(x, Rows):
        width = x.shape[1]
        indptr = np.zeros(x.shape[0] + 1, index_dtype(*x.shape, x.nnz))
        indptr[1:][x.indices] = width
        np.cumsum(indptr, dtype=indptr.dtype, out=indptr)
        columns = np.tile(np.arange(width if x.nnz else 0, dtype=indptr.dtype), len(x.indices))
        return Csr(x.data.reshape(-1), columns, indptr, x.shape)
    return _compress(x.data)


def drop_empty_rows(x: Matrix) -> tuple[NDArray, Matrix]:
    """Return the rows that store anything, and the matrix of those rows alone, `aliasing` `x`."""
    if isinstance(x, Csr):
        ids = (x.indptr[1:] != x.indptr[:-1]).nonzero()[0]
        indptr = np.append(x.indptr[ids], x.indptr[-1])
        return ids, cast(Matrix, Csr(x.data, x.indices, indptr, (len(ids), x.shape[1])).aliasing(x))
    ids, packed = renumber_columns(cast(Csc, x).T)
    return ids, cast(Matrix, packed.T.aliasing(x))


def _any_in_rows(tile: NDArray) -> NDArray:
    found: NDArray = np.logical_or.reduce(_non_zero(tile), axis=tuple(range(1, tile.ndim)))
    return found


def to_rows(x: Storage, guard: Guard) -> Rows:
    """Return `x` as row_sparse: the dense rows that hold a non-zero, or the csr rows that store anything."""
    if isinstance(x, Rows):
        return x
    if isinstance(x, Csr | Csc):
        ids, block = drop_empty_rows(x)
        reserve_rows(len(ids), x.shape, x.dtype.itemsize, guard)
        return Rows.of(to_dense(block), ids, x.shape)
    if not x.data.size:
        return Rows.empty(x.shape, x.dtype)
    places = list(tiles(x.shape, _TILE))
    used = np.zeros(x.shape[0], bool)
    for at, found in zip(places, pool.run(_any_in_rows, [(x.data[at],) for at in places]), strict=True):
        used[at[0]] |= found
    ids = used.nonzero()[0]
    return Rows.of(gather_rows(x.data, ids), ids, x.shape)


def to_stype(x: Storage, stype: str, guard: Guard) -> Storage:
    """Return `x` in a storage type that can hold its shape. The result may be `x`, or view its values."""
    if stype == FILLED and (x.transposed or x.fill is None):
        return Filled(to_csr(x.entries, guard), 0 if x.fill is None else x.fill)
    if x.fill is None and stype != "dense":
        return to_csr(x, guard) if stype == "csr" else to_rows(x, guard)
    if isinstance(x, Dense) or x.stype == stype:
        return x
    reserve_dense(x.shape, x.dtype.itemsize, guard)
    return to_stype(Dense(to_dense(x)), stype, guard)

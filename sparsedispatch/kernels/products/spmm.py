"""A csr or its transpose times a dense vector or matrix, over stored entries alone."""

from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from ... import settings
from ...storage import Csc, Csr, NDArray
from .. import pool, tiers
from ..convert import reserve_rows
from ..guard import Guard
from .buffers import FLOATS, DType, allocate, cast, contiguous, prefetch_distance, rows_in_use, tile_lanes

# SciPy's constructor costs several times a small product, so its wrapper lives as long as the storage.
_wrappers: WeakKeyDictionary[Csr | Csc, tuple[NDArray, Any]] = WeakKeyDictionary()


def _in_scipy(a: Csr | Csc, dtype: DType) -> Any:
    known = _wrappers.get(a)
    if known is not None and known[0] is a.data and a.data.dtype == dtype:
        return known[1]
    import scipy.sparse

    data = cast(a, dtype)
    if isinstance(a, Csr):
        wrapper = scipy.sparse.csr_array((data, a.indices, a.indptr), shape=a.shape)
    else:
        wrapper = scipy.sparse.csc_array((data, a.row_indices, a.column_offsets), shape=a.shape)
    if data is a.data and np.may_share_memory(wrapper.data, data):  # A copy would miss later writes.
        _wrappers[a] = data, wrapper
    return wrapper


def _width(x: NDArray) -> int:
    return x.shape[1] if x.ndim == 2 else 1


def gather(a: Csr, x: NDArray, dtype: DType) -> NDArray:
    """Return ``a @ x``."""
    width = _width(x)
    work = len(a.data) * width
    if not work:
        return np.zeros(a.shape[:1] + x.shape[1:], dtype)
    if x.dtype != dtype or not x.flags.c_contiguous:
        x, slots = rows_in_use(x, a.indices, dtype)
        if slots is not a.indices:
            a = Csr(a.data, slots, a.indptr, (a.shape[0], len(x)))
    if not tiers.use_compiled(work, dtype):
        product: NDArray = _in_scipy(a, dtype) @ x
        return product
    from ..compiled import spmm

    out = allocate(a.shape[:1] + x.shape[1:], dtype)
    if width == 1:
        kernel = spmm.gather_floats if dtype in FLOATS else spmm.gather_vector
        operands = (cast(a, dtype), a.indices, a.indptr, x.reshape(-1), out.reshape(-1))
    else:
        lanes = tile_lanes(width, dtype, 256)
        kernel = (
            spmm.gather_tiles(lanes, prefetch_distance(lanes, dtype))
            if dtype in FLOATS
            else spmm.gather_matrix
        )
        operands = (cast(a, dtype), a.indices, a.indptr, x, out)
    parts = pool.part_count(work_of(len(a.data), width))
    pool.run(kernel, [operands + rows for rows in pool.split_rows(a.indptr, parts)])
    return out


def work_of(stored: int, width: int) -> int:
    """Return the cost of a product, in units of an entry times a vector. Columns come several at a time."""
    return stored * (1 + width // 8)


def scatter(a: Csc, x: NDArray, dtype: DType) -> NDArray:
    """Return ``a @ x``, with every row."""
    return _scatter(a, x, dtype)[0]


def _scatter(a: Csc, x: NDArray, dtype: DType) -> tuple[NDArray, NDArray | None]:
    """Return ``a @ x`` and, where they come at no cost, flags for the rows in which `a` stores anything."""
    height, width, stored = a.shape[0], _width(x), len(a.data)
    shape = (height, *x.shape[1:])
    if not stored * width:
        return np.zeros(shape, dtype), None
    x = contiguous(x, dtype)
    if not tiers.use_compiled(stored * width, dtype):
        return _in_scipy(a, dtype) @ x, None
    from ..compiled import spmm

    operands = (cast(a, dtype), a.row_indices, a.column_offsets)
    if width == 1:
        # Partial sums round differently for each split, so the data alone decides it.
        parts = 1 << max(min(stored // (4 * height), stored // pool.GRAIN, 8).bit_length() - 1, 0)
        sums, used = np.zeros((parts, height), dtype), np.zeros((parts, height), bool)
        ranges = enumerate(pool.split_rows(a.column_offsets, parts))
        pool.run(spmm.scatter_vector, [(*operands, x.reshape(-1), sums[n], used[n], *r) for n, r in ranges])
        if parts == 1:
            return sums.reshape(shape), used[0]
        return sums.sum(axis=0, dtype=dtype).reshape(shape), used.any(axis=0)
    out = allocate(shape, dtype, zeroed=True)
    kernel = spmm.scatter_tiles(tile_lanes(width, dtype, 256) if dtype in FLOATS else 0)
    # Each part owns some rows of the result but reads all of the pattern, so narrow rows are worth few.
    parts = min(
        pool.part_count(work_of(stored, width)), settings.current().threads, 1 + width * dtype.itemsize // 64
    )
    pool.run(kernel, [(*operands, x, out, *rows) for rows in pool.split_range(height, parts)])
    return out, None


def _rows_used(a: Csc) -> NDArray:
    used = np.zeros(a.shape[0], bool)
    if tiers.use_compiled(len(a.data), hot="flag_columns"):
        from ..compiled.spmm import flag_columns

        flag_columns(a.row_indices, used)
    else:
        used[a.row_indices.astype(np.intp)] = True
    return used


def scatter_rows(a: Csc, x: NDArray, dtype: DType, guard: Guard) -> tuple[NDArray, NDArray]:
    """Return the rows of ``a @ x`` in which `a` stores anything, and their ids, at the cost of its entries."""
    height, width, stored = a.shape[0], _width(x), len(a.data)
    if height > 2 * stored:
        ids, packed = _pack(a, width, dtype)
        reserve_rows(len(ids), x.shape, dtype.itemsize, guard)
        return gather(packed, x, dtype), ids
    if width == 1:
        out, used = _scatter(a, x, dtype)
        if used is None and np.count_nonzero(out) < height:
            used = _rows_used(a)
        if used is None or np.count_nonzero(used) == height:
            return out, np.arange(height, dtype=a.row_indices.dtype)
        ids = used.nonzero()[0]
        return out[ids], ids
    ids = _rows_used(a).nonzero()[0]
    reserve_rows(len(ids), x.shape, dtype.itemsize, guard)
    if len(ids) < height:
        slots = np.empty(height, a.row_indices.dtype)
        slots[ids] = np.arange(len(ids))
        a = Csc(a.data, slots.take(a.row_indices), a.column_offsets, (len(ids), a.shape[1]))
    return scatter(a, x, dtype), ids


def _pack(a: Csc, width: int, dtype: DType) -> tuple[NDArray, Csr]:
    """Return the ids of the rows in which `a` stores anything, and those rows alone."""
    if tiers.use_compiled(len(a.data) * width, dtype):
        from ..compiled.spmm import pack_columns

        ids, data, columns, offsets = pack_columns(
            cast(a, dtype), a.row_indices, a.column_offsets, a.shape[0]
        )
    else:
        order = a.row_indices.argsort(kind="stable")
        ids, offsets = np.unique(a.row_indices[order], return_index=True)
        data, columns = a.data[order], a.T.row_ids()[order]
        offsets = np.append(offsets, len(order)).astype(columns.dtype)
    return ids, Csr(data, columns, offsets, (len(ids), a.shape[1]))

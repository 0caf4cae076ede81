"""A csr or its transpose times a dense vector or matrix, over stored entries alone."""

from typing import Any

import numpy as np

from ... import settings
from ...backends import pool, tiers
from ...storage import Csc, Csr, NDArray, Shape, allocate
from ..convert import reserve_rows
from ..guard import Guard
from .buffers import FLOATS, DType, cast, contiguous, prefetch_distance, rows_in_use, tile_lanes
from .columns import pack_rows, renumber_rows, rows_used

# Rows up to which a branch predictor learns their lengths, when a solver multiplies again and again.
LEARNT_ROWS = 1 << 14
_MOST_PARTIAL_SUMS = 32
_CACHE_BYTES = 1 << 22

_BUFFERS = ("data", "indices", "indptr")
_blanks: dict[tuple[bool, Shape], tuple[type, dict[str, Any]]] = {}


def _in_scipy(a: Csr | Csc, dtype: DType) -> Any:
    """Return `a` as SciPy's array. Its constructor costs several small products, so a blank is copied."""
    key = (a.transposed, a.shape)
    indices, indptr = (a.indices, a.indptr) if isinstance(a, Csr) else (a.row_indices, a.column_offsets)
    blank = _blanks.get(key)
    if blank is None:
        import scipy.sparse

        kind = scipy.sparse.csc_array if a.transposed else scipy.sparse.csr_array
        fields = vars(kind((cast(a, dtype), indices, indptr), shape=a.shape))
        if len(_blanks) >= 1024:
            _blanks.clear()
        blank = _blanks[key] = kind, {**fields, **dict.fromkeys(_BUFFERS)}
    wrapper: Any = object.__new__(blank[0])
    wrapper.__dict__ = blank[1].copy()
    wrapper.data, wrapper.indices, wrapper.indptr = cast(a, dtype), indices, indptr
    return wrapper


def work_of(stored: int, width: int) -> int:
    """Return the cost of a product, in units of an entry times a vector. Columns come several at a time."""
    return stored * (1 + width // 8)


def _is_ragged(indptr: NDArray) -> bool:
    """Tell, from a sample, whether the rows are short and their lengths change all the time."""
    rows = len(indptr) - 1
    if rows <= LEARNT_ROWS or indptr[-1] > 64 * rows:
        return False
    step = rows // 256 | 1
    bends = indptr[:-2:step] + indptr[2::step] != 2 * indptr[1:-1:step]
    return bool(3 * np.count_nonzero(bends) > len(bends))


def gather(a: Csr, x: NDArray, dtype: DType) -> NDArray:
    """Return ``a @ x``."""
    width = x.shape[1] if x.ndim == 2 else 1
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
    kernels, shape = tiers.compiled("spmm"), a.shape[:1] + x.shape[1:]
    if width == 1:
        out = np.empty(shape, dtype)
        kernel = kernels.gather_ragged if dtype in FLOATS and _is_ragged(a.indptr) else kernels.gather_vector
    else:
        out, kernel = allocate(shape, dtype), kernels.gather_matrix
        if dtype in FLOATS:
            lanes = tile_lanes(width, dtype, 256)
            kernel = kernels.gather_tiles(lanes, prefetch_distance(lanes, dtype))
    operands = (cast(a, dtype), a.indices, a.indptr, *((x.ravel(), out.ravel()) if width == 1 else (x, out)))
    parts = pool.part_count(work_of(len(a.data), width))
    pool.run(kernel, [operands + rows for rows in pool.split_rows(a.indptr, parts)])
    return out


def scatter(a: Csc, x: NDArray, dtype: DType) -> NDArray:
    """Return ``a @ x``, with every row."""
    width = x.shape[1] if x.ndim == 2 else 1
    if not len(a.data) * width:
        return np.zeros(a.shape[:1] + x.shape[1:], dtype)
    if tiers.use_compiled(len(a.data) * width, dtype):
        return _scatter(a, x, dtype, 0.0)
    product: NDArray = _in_scipy(a, dtype) @ x.astype(dtype, copy=False)
    return product


def _scatter(a: Csc, x: NDArray, dtype: DType, zero: float) -> NDArray:
    """Return ``a @ x`` from the compiled kernels, summed from a `zero` of either sign."""
    height, stored, width = a.shape[0], len(a.data), x.shape[1] if x.ndim == 2 else 1
    shape, work, kernels = (height, *x.shape[1:]), work_of(stored, width), tiers.compiled("spmm")
    x = contiguous(x, dtype)
    operands = (cast(a, dtype), a.row_indices, a.column_offsets, x.reshape(-1) if width == 1 else x)
    kernel = kernels.scatter_vector if width == 1 else kernels.scatter_matrix
    if width > 1 and dtype in FLOATS:
        lanes = tile_lanes(width, dtype, 256)
        kernel = kernels.scatter_tiles(lanes, prefetch_distance(lanes, dtype))

    def add_into(out: NDArray, low: int, high: int, start: int, stop: int) -> None:
        # Zeroed here, or the kernel's reads would make each fresh page fault twice.
        out[low:high].fill(zero)
        bounds = (start, stop) if width == 1 else (low, high, start, stop)
        kernel(*operands, out.reshape(-1) if width == 1 else out, *bounds)

    # A short result is the sum of several. They round differently for each split, so the data decides it.
    nbytes = height * width * dtype.itemsize
    limits = (stored // (4 * height), work // (2 * pool.GRAIN), 1 + (a.nbytes + x.nbytes) // nbytes)
    copies = 1 << max(min(*limits, _MOST_PARTIAL_SUMS).bit_length() - 1, 0)
    # Threads can also own some rows each. All then read the whole pattern, which is no gain in the cache.
    owners = 1
    if width > 1 and (nbytes > _CACHE_BYTES or width * dtype.itemsize >= 256):
        most = min(pool.part_count(work), settings.current().threads)
        owners = max(min(most // copies, 1 + width * dtype.itemsize // 32), 1)
    sums = [allocate(shape, dtype) for _ in range(copies)]
    shares = zip(sums, pool.split_rows(a.column_offsets, copies), strict=True)
    pool.run(
        add_into, [(out, *own, *part) for out, part in shares for own in pool.split_range(height, owners)]
    )
    for other in sums[1:]:
        sums[0] += other
    return sums[0]


def scatter_rows(a: Csc, x: NDArray, dtype: DType, guard: Guard) -> tuple[NDArray, NDArray]:
    """Return the rows of ``a @ x`` in which `a` stores anything, and their ids, at its entries' cost."""
    height, stored, width = a.shape[0], len(a.data), x.shape[1] if x.ndim == 2 else 1
    if not stored:
        return np.empty((0, *x.shape[1:]), dtype), a.row_indices
    # Finding the rows costs about as much again as a product with a vector.
    work = stored * (width + 1) + a.shape[1]
    compiled = tiers.use_compiled(work, dtype)
    if height > (64 if compiled else 2) * stored:
        ids, packed = pack_rows(a, dtype, compiled)
        reserve_rows(len(ids), x.shape, dtype.itemsize, guard)
        return gather(packed, x, dtype), ids
    if compiled and width == 1 and dtype in FLOATS and height <= 4 * stored:
        return _without_unreached(_scatter(a, x, dtype, -0.0), a.row_indices.dtype)
    if min(work, height * (width + 1)) < tiers.LARGE:  # All rows cost less than to renumber those in use.
        out = scatter(a, x, dtype)
        if width and np.count_nonzero(out if x.ndim == 1 else out[:, 0]) == height:
            ids = np.arange(height, dtype=a.row_indices.dtype)
        else:
            ids = rows_used(a).nonzero()[0]
            out = out.take(ids, axis=0)
        guard.reserve(out.nbytes, "the stored rows")
        return out, ids
    ids, renumbered = renumber_rows(a)
    reserve_rows(len(ids), x.shape, dtype.itemsize, guard)
    return scatter(renumbered, x, dtype), ids


def _without_unreached(sums: NDArray, index: DType) -> tuple[NDArray, NDArray]:
    """Return the sums that are no longer the -0.0 that they started from, and their ids."""
    words, unreached = sums.reshape(-1).view(f"i{sums.itemsize}"), -1 << 8 * sums.itemsize - 1
    if words.min() != unreached:
        return sums, np.arange(len(sums), dtype=index)
    ids = np.empty(len(sums), index)
    count = tiers.compiled("columns").drop_absent(words, unreached, ids)
    return sums[:count].copy(), ids[:count].copy()

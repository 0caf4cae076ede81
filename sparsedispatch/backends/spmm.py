"""SpMM: a csr, or its transpose, times a dense vector or matrix, over the stored entries alone.

``data`` of shape (nnz,) goes with an ``x`` of (n,) or (n, width), and (nnz, heads) with (n, heads, width).
Both are C-contiguous and have one dtype. Columns may be unsorted, and may repeat.

Every form rounds each term, and adds the terms of an element in the order in which they are stored.
`prepared` is where a canonical csr keeps a layout from one product to the next, which changes no bits.
"""

import functools
import math
from collections.abc import Callable

import numpy as np

from .. import settings
from ..interrupts import import_whole
from ..storage import NDArray, Shape, allocate
from . import numba, pool
from .blocked import Prepared, blocked_layout
from .columns import columns_in_use
from .primitive import primitive
from .terms import CHUNK, entry_rows, multiply, product_work
from .tiers import Work
from .tiling import power_of_two_below, tiling

_VECTOR_BYTES = 256  # Two such vectors of sums fit the registers.
_FEW_TERMS = 1 << 11  # cost NumPy less than it costs to construct SciPy's array
_LEARNT_ROWS = 1 << 14  # A branch predictor learns this many lengths, when a solver multiplies repeatedly.
_SAMPLED_ROWS = 256
_MOST_PARTIAL_SUMS = 32
_TERMS_PER_MERGE = 4  # that a partial sum must take for each of its elements, to pay for being added
_TERMS_PER_FURTHER_MERGE = 24  # past the second, where it must also cost little on a machine of two cores
_CACHE_BYTES = 1 << 22  # A result this small stays in the cache, where a share of it is no quicker to write.
# Partial sums of this many elements would crowd the cache. Threads can divide rows this wide among them.
_CACHED_SUMS, _OWNED_WIDTH = 1 << 19, 32
_BYTES_PER_OWNER = 32  # of a row, which pay for one more thread's reading the whole pattern
_NEGATIVE_ZERO = {size: (np.dtype(f"i{size}"), -(1 << 8 * size - 1)) for size in (4, 8)}  # as an integer
_COPIED_PER_ENTRY = 16  # elements that NumPy transposes in the time of one entry of a product


def _width(x: NDArray) -> int:
    return math.prod(x.shape[1:])


def _work(data: NDArray, indices: NDArray, indptr: NDArray, x: NDArray, *others: object) -> Work | None:
    stored = len(indices)
    return Work(stored * x.size // len(x), (x.dtype,)) if stored and x.size else None


@functools.cache
def _scipy_rounds_terms() -> bool:
    """Tell whether SciPy gives the bits of our kernels. Some builds fuse a product with its sum."""
    sparse, odd = import_whole("scipy.sparse"), 1 + 2.0**-30
    return bool((sparse.csr_array([[-odd, odd]]) @ np.array([odd, odd]))[0] == 0)


@np.errstate(all="ignore")
def _in_order(
    data: NDArray, indices: NDArray, indptr: NDArray, x: NDArray, height: int, *, transposed: bool
) -> NDArray:
    """Return the product of a csr or its transpose, which has `height` rows, with no kernel of ours."""
    if x.ndim == 3:
        out = np.empty((height, *x.shape[1:]), x.dtype)
        for head, values in enumerate(data.T):
            out[:, head] = _in_order(values, indices, indptr, x[:, head], height, transposed=transposed)
    elif len(indices) * _width(x) > _FEW_TERMS and _scipy_rounds_terms():
        import scipy.sparse

        kind = scipy.sparse.csc_array if transposed else scipy.sparse.csr_array
        out = kind((data, indices, indptr), shape=(height, len(x))) @ x
    else:
        sources, targets = (entry_rows(indptr), indices) if transposed else (indices, entry_rows(indptr))
        out = np.zeros((height, *x.shape[1:]), x.dtype)
        if x.ndim == 1:
            np.add.at(out, targets, multiply(data, x[sources]))
            return out
        width = x.shape[1]
        for start, stop in pool.split_range(len(data), math.ceil(len(data) * width / CHUNK)):
            places = targets[start:stop, None] * np.int64(width) + np.arange(width)
            terms = multiply(data[start:stop, None], x[sources[start:stop]])
            np.add.at(out.ravel(), places.ravel(), terms.ravel())  # It is quick along one axis alone.
    return out


@primitive(_work, same_bits=True)
def spmm(data: NDArray, indices: NDArray, indptr: NDArray, x: NDArray, prepared: Prepared = None) -> NDArray:
    """Return ``csr @ x``."""
    return _in_order(data, indices, indptr, x, len(indptr) - 1, transposed=False)


@functools.cache
def _matrix_kernel(axes: Shape, dtype: np.dtype[np.generic], transposed: bool) -> Callable[..., None]:
    """Return the kernel for a dense factor that has these axes after its first."""
    specialised = numba.spmm.spmm_transposed_tiled if transposed else numba.spmm.spmm_tiled
    heads, width = math.prod(axes[:-1]), axes[-1]
    fitting = _VECTOR_BYTES // (width * dtype.itemsize) if width == power_of_two_below(width) else 1
    joined = math.gcd(heads, max(fitting, 1))
    return specialised(tiling(joined * width, dtype.itemsize, _VECTOR_BYTES), heads // joined, joined)


@spmm.numba
def _by_rows(
    data: NDArray, indices: NDArray, indptr: NDArray, x: NDArray, prepared: Prepared = None
) -> NDArray:
    rows, axes, width = len(indptr) - 1, x.shape[1:], x.size // len(x)
    if width > 1:
        out, kernel = allocate((rows, *axes), x.dtype), _matrix_kernel(axes, x.dtype, False)
        pool.over_rows(kernel, indptr, product_work(len(indices), width), data, indices, indptr, x, out)
        return out
    if axes:
        return _by_rows(data.ravel(), indices, indptr, x.ravel(), prepared).reshape(rows, *axes)
    if prepared is not None and (layout := blocked_layout(prepared, data, indices, indptr, len(x), _shares)):
        return layout.times(x)
    out = np.empty(rows, x.dtype)
    kernel = numba.spmm.spmv_ragged if _is_ragged(indptr, x) else numba.spmm.spmv
    pool.over_rows(kernel, indptr, len(indices), data, indices, indptr, x, out)
    return out


def _is_ragged(indptr: NDArray, x: NDArray) -> bool:
    """Tell, from a sample, whether many short rows meet floats, and a third differ from the one before."""
    rows = len(indptr) - 1
    if rows <= _LEARNT_ROWS or x.dtype.kind != "f" or indptr[-1] > numba.spmm.LONG_ROW * rows:
        return False
    step = rows // _SAMPLED_ROWS | 1
    bends = indptr[:-2:step] + indptr[2::step] != 2 * indptr[1:-1:step]
    return bool(3 * np.count_nonzero(bends) > len(bends))


def _shares(indptr: NDArray, columns: int, width: int = 1) -> list[tuple[int, int]]:
    """Cut the rows into shares, each of which is summed into a result of its own.

    Partial sums round differently for each cut, so it depends on the operands and never on the thread count.
    """
    stored, rows = int(indptr[-1]), len(indptr) - 1
    worth_a_thread = product_work(stored, width) // (2 * pool.GRAIN)
    if worth_a_thread < 2 or not width or (width >= _OWNED_WIDTH and width * columns > _CACHED_SUMS):
        return [(0, rows)]
    worth_two = stored >= 2 * _TERMS_PER_MERGE * columns
    worth_merging = max(1 + worth_two, stored // (_TERMS_PER_FURTHER_MERGE * columns))
    fit_in_memory = 1 + (2 * stored + rows * width) // (columns * width)
    count = power_of_two_below(min(worth_a_thread, worth_merging, fit_in_memory, _MOST_PARTIAL_SUMS))
    return pool.split_rows(indptr, count)


@np.errstate(all="ignore")
def _add_rows(sums: list[NDArray], start: int, stop: int) -> None:
    for other in sums[1:]:
        sums[0][start:stop] += other[start:stop]


def _add_up(sums: list[NDArray]) -> NDArray:
    if len(sums) > 1:
        pool.over_range(_add_rows, len(sums[0]), len(sums) * sums[0].size // _COPIED_PER_ENTRY, sums)
    return sums[0]


@primitive(_work, same_bits=True)
def spmm_transposed(
    data: NDArray, indices: NDArray, indptr: NDArray, x: NDArray, columns: int, prepared: Prepared = None
) -> NDArray:
    """Return ``csr.T @ x`` for a csr of this many columns."""
    sums = []
    for start, stop in _shares(indptr, columns, _width(x)):
        entries = slice(indptr[start], indptr[stop])
        share = data[entries], indices[entries], indptr[start : stop + 1] - indptr[start]
        sums.append(_in_order(*share, x[start:stop], columns, transposed=True))
    return _add_up(sums)


def _owners(out: NDArray, work: int, shares: int) -> int:
    """Return how many threads divide the rows of each partial sum among them, which changes no bits."""
    row_bytes = out.nbytes // len(out)
    if out.ndim == 1 or (out.nbytes <= _CACHE_BYTES and row_bytes < _VECTOR_BYTES):
        return 1
    threads = min(pool.part_count(work), settings.current().threads)
    return max(min(threads // shares, 1 + row_bytes // _BYTES_PER_OWNER), 1)


def _adder(
    data: NDArray, indices: NDArray, indptr: NDArray, x: NDArray, columns: int, prepared: Prepared
) -> Callable[[NDArray, int, int, int, int], None]:
    """Return ``add(out, low, high, start, stop)``, which adds a share of rows to ``out[low:high]``."""
    if x.ndim > 1:
        return functools.partial(_matrix_kernel(x.shape[1:], x.dtype, True), data, indices, indptr, x)
    if prepared is not None and (layout := blocked_layout(prepared, data, indices, indptr, columns, _shares)):
        return lambda out, low, high, start, stop: layout.add_transposed(x, out, start, stop)
    kernel = numba.spmm.spmv_transposed_ragged if _is_ragged(indptr, x) else numba.spmm.spmv_transposed
    return lambda out, low, high, start, stop: kernel(data, indices, indptr, x, out, start, stop)


def _by_shares(
    data: NDArray, indices: NDArray, indptr: NDArray, x: NDArray, columns: int, prepared: Prepared = None,
    zero: float = 0.0,
) -> NDArray:  # fmt: skip
    shape, width = (columns, *x.shape[1:]), x.size // len(x)
    if width == 1 and x.ndim > 1:
        return _by_shares(data.ravel(), indices, indptr, x.ravel(), columns, prepared, zero).reshape(shape)
    add = _adder(data, indices, indptr, x, columns, prepared)

    def add_into(out: NDArray, low: int, high: int, start: int, stop: int) -> NDArray:
        # Zeroed here, or the kernel's reads would make each fresh page fault twice.
        out[low:high].fill(zero)
        add(out, low, high, start, stop)
        return out

    work = product_work(len(indices), width)
    if work < 2 * pool.GRAIN:
        return add_into(allocate(shape, x.dtype), 0, columns, 0, len(x))
    shares = [(allocate(shape, x.dtype), rows) for rows in _shares(indptr, columns, width)]
    owned = pool.split_range(columns, _owners(shares[0][0], work, len(shares)))
    pool.run(add_into, [(out, *own, *rows) for out, rows in shares for own in owned])
    return _add_up([out for out, _ in shares])


spmm_transposed.numba(_by_shares)


def _float_vector(
    data: NDArray, indices: NDArray, indptr: NDArray, x: NDArray, *others: object
) -> Work | None:
    return _work(data, indices, indptr, x) if x.size == len(x) and x.dtype.kind == "f" else None


@primitive(_float_vector, same_bits=True)
def spmm_transposed_rows(
    data: NDArray, indices: NDArray, indptr: NDArray, x: NDArray, columns: int, prepared: Prepared = None
) -> tuple[NDArray, NDArray]:
    """Return the rows of ``csr.T @ x`` that an entry reaches, and their ids. It computes all the rows."""
    out = spmm_transposed(data, indices, indptr, x, columns)
    if out.size and np.count_nonzero(out.reshape(columns, -1)[:, 0]) == columns:
        return out, np.arange(columns, dtype=indices.dtype)
    ids = columns_in_use(indices, columns).nonzero()[0]
    return out.take(ids, axis=0), ids


@spmm_transposed_rows.numba
def _from_negative_zero(
    data: NDArray, indices: NDArray, indptr: NDArray, x: NDArray, columns: int, prepared: Prepared = None
) -> tuple[NDArray, NDArray]:
    """Spare the search for the rows: a sum that starts as -0.0 stays so unless reached."""
    sums = _by_shares(data, indices, indptr, x, columns, prepared, -0.0)
    word, unreached = _NEGATIVE_ZERO[sums.itemsize]
    words = sums.ravel().view(word)
    if words.item(words.argmin()) != unreached:
        return sums, np.arange(columns, dtype=indices.dtype)
    ids = np.empty(columns, indices.dtype)
    count = numba.columns.drop_absent(words, unreached, ids)
    return sums[:count].copy(), ids[:count].copy()


@primitive(lambda x: Work(x.size // _COPIED_PER_ENTRY, (x.dtype,)), same_bits=True)
def _transpose_dense(x: NDArray) -> NDArray:
    """Return the transpose of a C-contiguous matrix, in C order."""
    return x.T.copy()


@_transpose_dense.numba
def _by_squares(x: NDArray) -> NDArray:
    out = allocate(x.shape[::-1], x.dtype)
    pool.over_range(numba.spmm.transpose_dense, len(out), out.size, x, out)
    return out


def contiguous(values: NDArray, dtype: np.dtype[np.generic]) -> NDArray:
    """Return `values` in C order and `dtype`, copied only if they are not."""
    if values.flags.c_contiguous:
        return values.astype(dtype, copy=False)
    if values.ndim == 2 and values.flags.f_contiguous and values.dtype == dtype:
        return _transpose_dense(values.T)
    return np.ascontiguousarray(values, dtype)

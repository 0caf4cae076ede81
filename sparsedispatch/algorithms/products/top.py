"""The largest entries in each row of a product, which is computed a row or a block of rows at a time."""

from functools import partial

import attrs
import numpy as np

from ...backends import pool
from ...backends.spgemm import row_terms
from ...backends.spgemm_top import spgemm_top
from ...backends.spmm import contiguous
from ...backends.terms import CHUNK
from ...backends.top import keep_top_rows
from ...backends.views import unbroadcast
from ...storage import Csc, Csr, Dense, NDArray, Rows, Storage, coo
from ..convert import reserve_indptr, to_csr, transpose
from ..finite import all_finite
from ..guard import Guard
from ..shapes.join import join_csr
from ..take import slice_rows
from . import spgemm
from .matrices import matrix_product
from .nonfinite import bad_lines


@attrs.frozen
class _Scratch:
    """The guard of a block, whose fill-in is gone before the next one is computed."""

    guard: Guard

    def reserve(self, nbytes: int, what: str) -> None:
        self.guard.reserve(nbytes, what)

    def fill_in(self, nbytes: int) -> None:
        self.guard.reserve(nbytes, "rows of the product that a nan or inf fills")


def _is_exact_in_floats(a: Storage, b: Storage, dtype: np.dtype[np.generic]) -> bool:
    """Tell whether no sum in a product of integers can overflow, or be rounded by a float64."""
    left, right = (max(int(x.data.max(initial=0)), -int(x.data.min(initial=0))) for x in (a, b))
    return left * right * min(a.shape[1], a.nnz) <= min(2**53, np.iinfo(dtype.name).max)


def matmul_top(a: Storage, b: Storage, k: int, guard: Guard) -> Csr:
    """Return ``keep_top(a @ b, k)`` for real matrices."""
    (height, width), dtype = (a.shape[0], b.shape[1]), np.promote_types(a.dtype, b.dtype)
    reserve_indptr(height, guard)
    if not (k := min(k, width)) or not height:
        return Csr.empty((height, width), dtype)
    if isinstance(a, Csr | Csc) and isinstance(b, Csr | Csc):
        if dtype.char in "fd" and all_finite(a) and all_finite(b):
            return spgemm.on_packed(partial(_of_sparse, k, guard), a, b, dtype, guard)
        if dtype.kind in "iu" and _is_exact_in_floats(a, b, dtype):
            return spgemm.on_packed(partial(_of_sparse, k, guard), a, b, np.dtype(float), guard).astype(dtype)
    return _by_blocks(a, b, k, guard)


def _reserve(k: int, guard: Guard, counts: NDArray, itemsize: int) -> None:
    """Announce the result, for rows of the product that have up to these many entries."""
    stored = int(np.minimum(counts, k).sum())
    guard.reserve(stored * (itemsize + 4), f"up to {stored} entries")


def _of_sparse(k: int, guard: Guard, a: Csr, b: Csr) -> Csr:
    k = min(k, b.shape[1])
    if k * a.shape[0] > a.nnz + b.nnz:
        _reserve(k, guard, np.diff(row_terms(a, b)), a.dtype.itemsize)
    return spgemm_top(a, b, k)


def _row_counts(a: Storage, b: Storage, is_lazy: bool) -> NDArray:
    """Bound the entries in each row of the product, for an `a` that is built though it `is_lazy`."""
    height, width = a.shape[0], b.shape[1]
    spoilt = 0 if all_finite(b) else len(bad_lines(b, 1).ids)
    if isinstance(a, Csr) and isinstance(b, Csr):
        counts: NDArray = np.minimum(np.diff(row_terms(a, b)) + spoilt, width)
        if not all_finite(a):
            counts[bad_lines(a, 0).ids] = width
    elif spoilt or not (is_lazy or isinstance(a, Rows)):
        counts = np.full(height, width)
    else:
        counts = np.zeros(height, np.int64)
        counts[np.diff(a.indptr) > 0 if isinstance(a, Csr) else a.buffers()["indices"]] = width
    return counts


def _some_rows(a: Storage, start: int, stop: int) -> Storage:
    if isinstance(a, Csr):
        return slice_rows(a, start, stop)
    if isinstance(a, Rows):
        kept = slice(*a.indices.searchsorted([start, stop]))
        return Rows.of(a.data[kept], a.indices[kept] - start, (stop - start, a.shape[1]))
    return Dense(a.data[start:stop])


def _by_blocks(a: Storage, b: Storage, k: int, guard: Guard) -> Csr:
    """Multiply blocks of rows whose products are no larger than a chunk, or than `b`, which each reads."""
    is_lazy = a.transposed and b.stype != "csr"  # Its product stores only the rows in use.
    a = to_csr(a, guard) if a.transposed else a
    if isinstance(b, Csc) and isinstance(a, Csr):
        b = to_csr(b, guard)
    elif isinstance(b, Dense) and a.stype == "csr" and unbroadcast(b.data).size == b.size:
        b = Dense(contiguous(b.data, b.dtype))
    counts, scratch, parts = _row_counts(a, b, is_lazy), _Scratch(guard), []
    _reserve(k, guard, counts, np.promote_types(a.dtype, b.dtype).itemsize)
    before = coo.offsets(counts)
    for start, stop in pool.split_rows(before, 1 + int(before[-1]) // max(CHUNK, b.nnz)):
        left = _some_rows(a, start, stop)
        product = matrix_product(
            transpose(left, guard).T if is_lazy and isinstance(left, Csr) else left, b, scratch
        )
        if isinstance(product, Dense):  # It stores its zeros too.
            product = Rows.of(product.data, np.arange(stop - start), product.shape)
        parts.append(keep_top_rows(to_csr(product, guard), k))
    return join_csr(parts, 0, (a.shape[0], b.shape[1]), guard)

"""The product of two csr matrices over stored entries alone: sorted, with computed zeros kept."""

import numpy as np

from ...storage import Csc, Csr, NDArray, index_dtype
from .. import pool, tiers
from ..convert import to_csr
from ..gather import search
from ..guard import Guard
from ..merge import select, sort_keys
from .buffers import DType, cast


def expand(indptr: NDArray, rows: NDArray) -> tuple[NDArray, NDArray]:
    """Return the length of each of these rows, and the slots of all their entries, row after row."""
    starts = indptr[rows]
    lengths = indptr[1:][rows] - starts
    ends = lengths.cumsum(dtype=np.int64)
    slots = (starts - ends + lengths).repeat(lengths)
    slots += np.arange(len(slots))
    return lengths, slots


def keep_columns(x: Csr, ids: NDArray) -> Csr:
    """Return ``x[:, ids]`` for sorted, unique ids."""
    if x.shape[1] <= 4 * x.nnz:
        table = np.full(x.shape[1], -1, x.indices.dtype)
        table[ids] = np.arange(len(ids))
        slots = table.take(x.indices)
        found = slots >= 0
    else:
        slots, found = search(ids, x.indices)
    return select(Csr.of(x.data, slots, x.indptr, (x.shape[0], len(ids))), found)


def keep_rows(x: Csr, ids: NDArray) -> Csr:
    """Return ``x[ids]``."""
    lengths, slots = expand(x.indptr, ids)
    indptr = np.concatenate([[0], lengths.cumsum(dtype=np.int64)])
    return Csr.of(x.data[slots], x.indices[slots], indptr, (len(ids), x.shape[1]))


def _narrow(x: Csr) -> tuple[Csr, NDArray]:
    """Return the columns of `x` that store anything, and their ids."""
    ids, slots = np.unique(x.indices, return_inverse=True)
    return Csr.of(x.data, slots, x.indptr, (x.shape[0], len(ids))), ids


def _is_wide(x: Csr) -> bool:
    """Tell whether an array with an element for each column would far outgrow `x`."""
    return x.shape[1] > 4 * x.nnz + 1024


def multiply(a: Csr | Csc, b: Csr | Csc, dtype: DType, guard: Guard) -> Csr:
    """Return ``a @ b``."""
    left = to_csr(a, guard)
    if isinstance(b, Csc) and _is_wide(b.T):  # Built, it would have an offset for each absent row.
        packed, ids = _narrow(b.T)
        left, b = keep_columns(left, ids), packed.T
    right = to_csr(b, guard)
    if (
        b.shape[1] > 64 * left.nnz + 1024 and right.nnz > 64 * left.nnz
    ):  # It meets few rows of a large factor.
        left, ids = _narrow(left)
        right = keep_rows(right, ids)
    if not tiers.use_compiled(left.nnz, dtype):
        terms = int((right.indptr[1:][left.indices] - right.indptr[left.indices]).sum())
        # Both paths add rounded terms in one order, but NumPy may fuse the parts of a complex product.
        if not tiers.use_compiled(2 * terms, dtype, hot=None if dtype.kind == "c" else "spgemm"):
            guard.reserve(terms * (dtype.itemsize + 8), "the terms of the product")
            return _expand_and_sum(left, right, dtype)
    if not _is_wide(right):
        return _by_rows(left, right, dtype, guard)
    packed, ids = _narrow(right)
    product = _by_rows(left, packed, dtype, guard)
    return Csr.of(product.data, ids.take(product.indices), product.indptr, (a.shape[0], b.shape[1]))


def _expand_and_sum(a: Csr, b: Csr, dtype: DType) -> Csr:
    shape = (a.shape[0], b.shape[1])
    lengths, slots = expand(b.indptr, a.indices)
    terms = cast(a, dtype).repeat(lengths) * b.data[slots]
    rows, columns = a.row_ids().repeat(lengths), b.indices[slots]
    (keys,) = sort_keys(shape, (rows, columns))
    order = keys.argsort(kind="stable")
    keys = keys[order]
    is_first = np.ones(len(keys), bool)
    np.not_equal(keys[1:], keys[:-1], out=is_first[1:])
    firsts = order[is_first]
    sums = np.zeros(len(firsts) + 1, dtype)
    np.add.at(sums, is_first.cumsum(), terms[order])
    return Csr.of(sums[1:], columns[firsts], rows[firsts].searchsorted(np.arange(shape[0] + 1)), shape)


def _by_rows(a: Csr, b: Csr, dtype: DType, guard: Guard) -> Csr:
    from ..compiled import spgemm

    height, width = shape = (a.shape[0], b.shape[1])
    before = np.empty(height + 1, np.int64)
    spgemm.count_terms(a.indices, a.indptr, b.indptr, before)
    terms = int(before[-1])
    # A part needs scratch for every column, which its terms must pay for.
    ranges = pool.split_rows(before, min(pool.part_count(2 * terms), 1 + terms // (2 * width + 1)))
    offsets = np.zeros(height + 1, np.int64)

    def count(start: int, stop: int) -> None:
        seen_in = np.zeros(width, a.indptr.dtype)
        spgemm.count_rows(a.indices, a.indptr, b.indices, b.indptr, seen_in, offsets[1:], start, stop)

    pool.run(count, ranges)
    stored = int(offsets.cumsum(out=offsets)[-1])
    index = index_dtype(*shape, stored)
    guard.reserve(stored * (dtype.itemsize + index.itemsize), f"a product with {stored} entries")
    out = (np.empty(stored, dtype), np.empty(stored, index), offsets.astype(index, copy=False))
    left, right = (cast(a, dtype), a.indices, a.indptr), (cast(b, dtype), b.indices, b.indptr)

    def fill(start: int, stop: int) -> None:
        scratch = (np.zeros(width + 1, dtype), np.zeros(width + 1, np.int8), np.empty(width + 1, index))
        bottom, middle, top = (np.zeros((width >> shift) + 1, np.int64) for shift in (6, 12, 18))
        spgemm.fill_rows(left, right, out, *scratch, (bottom, middle, top), start, stop)

    pool.run(fill, ranges)
    return Csr(*out, shape)

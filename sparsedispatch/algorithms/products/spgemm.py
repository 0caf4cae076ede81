"""The product of two csr matrices over stored entries alone: sorted, with computed zeros kept."""

from collections.abc import Callable
from functools import partial
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from ...backends import pool, tiers
from ...storage import Csc, Csr, NDArray, allocate, index_dtype
from ..convert import to_csr
from ..gather import search
from ..guard import Guard
from ..merge import select, sort_keys
from ..rows import expand, keep_rows
from .buffers import DType, cast

_FLAG = np.dtype(np.int8)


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


def _narrow(x: Csr) -> tuple[Csr, NDArray]:
    """Return the columns of `x` that store anything, and their ids."""
    ids, slots = np.unique(x.indices, return_inverse=True)
    return Csr.of(x.data, slots, x.indptr, (x.shape[0], len(ids))), ids


def _is_wide(x: Csr) -> bool:
    """Tell whether an array with an element for each column would far outgrow `x`."""
    return x.shape[1] > 4 * x.nnz + x.shape[0] + 1024


def multiply(a: Csr | Csc, b: Csr | Csc, dtype: DType, guard: Guard) -> Csr:
    """Return ``a @ b``."""
    left = to_csr(a, guard)
    if isinstance(b, Csc) and _is_wide(b.T):  # Built, it would have an offset for each absent row.
        packed, ids = _narrow(b.T)
        left, b = keep_columns(left, ids), packed.T
    right = to_csr(b, guard)
    if min(b.shape[1] - 1024, right.nnz) > 64 * left.nnz:  # It meets few rows of a large factor.
        left, ids = _narrow(left)
        right = keep_rows(right, ids)
    # Both paths add rounded terms in one order, but NumPy may fuse the parts of a complex product.
    hot = None if dtype.kind == "c" else "spgemm"
    if not tiers.use_compiled(left.nnz + left.shape[0], dtype, hot=hot):
        terms = int((right.indptr[1:][left.indices] - right.indptr[left.indices]).sum())
        if not tiers.use_compiled(2 * terms, dtype, hot=hot):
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
    sums = np.zeros(len(firsts), dtype)
    np.add.at(sums, is_first.cumsum() - 1, terms[order])
    return Csr.of(sums, columns[firsts], rows[firsts].searchsorted(np.arange(shape[0] + 1)), shape)


def _split(a: Csr, b: Csr) -> list[tuple[int, int]]:
    """Cut the rows of ``a @ b`` into ranges of about as many terms."""
    height, step = a.shape[0], 1 + a.nnz // 1024
    if pool.part_count(2 * a.nnz * min(b.nnz, b.shape[1])) == 1:
        return [(0, height)]
    before = np.empty(a.nnz // step + 2, np.int64)
    tiers.compiled("spgemm").count_terms(a.indices, b.indptr, step, before)
    terms = int(before[-1])
    # A thread needs scratch for every column, which its terms must pay for.
    parts = min(pool.part_count(2 * terms), 1 + terms // (b.shape[1] + 1))
    if parts == 1:
        return [(0, height)]
    entries = np.minimum([start * step for start, _ in pool.split_rows(before, parts)], a.nnz)
    return list(pairwise([*a.indptr.searchsorted(entries.astype(a.indptr.dtype)).tolist(), height]))


def _with_scratch(function: Callable[..., Any], make: Callable[[], Any], parts: list[Any]) -> list[Any]:
    """Run ``function(scratch, *part)`` for each part. A part hands its scratch on to a later one."""
    spare: list[Any] = []

    def run(*part: Any) -> Any:
        try:
            scratch = spare.pop()
        except IndexError:
            scratch = make()
        result = function(scratch, *part)
        spare.append(scratch)
        return result

    return pool.run(run, parts) if len(parts) > 1 else [function(make(), *parts[0])]


def _by_rows(a: Csr, b: Csr, dtype: DType, guard: Guard) -> Csr:
    kernels = tiers.compiled("spgemm")
    height, width = shape = (a.shape[0], b.shape[1])
    ranges = _split(a, b)
    count = partial(kernels.count_rows, a.indices, a.indptr, b.indices, b.indptr)
    counts = _with_scratch(count, lambda: np.zeros(width, a.indptr.dtype), ranges)
    *slots, stored = accumulate(counts, initial=0)
    index = index_dtype(*shape, stored)
    guard.reserve(stored * (dtype.itemsize + index.itemsize), f"a product with {stored} entries")
    out = (np.empty(stored, dtype), np.empty(stored, index), np.empty(height + 1, index))
    out[2][0] = 0
    left, right = (cast(a, dtype), a.indices, a.indptr), (cast(b, dtype), b.indices, b.indptr)

    def scratch() -> tuple[NDArray, tuple[NDArray, ...]]:
        # Up to 64 groups of columns, the span of a row says well enough which to visit.
        lengths = ((width >> 6) + 64, (width >> 12) + 64 if width > 1 << 18 else 0)
        flags = [allocate((length,), _FLAG, zeroed=True) for length in lengths]
        return np.zeros(width, dtype), (np.zeros((width >> 6) + 1, np.int64), *flags)

    def fill(scratch: Any, *part: int) -> None:
        kernels.fill_rows(left, right, out, *scratch, *part)

    _with_scratch(fill, scratch, [(slot, *rows) for slot, rows in zip(slots, ranges, strict=True)])
    return Csr(*out, shape)

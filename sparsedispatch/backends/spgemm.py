"""SpGEMM: the product of two csr matrices, over the stored entries alone.

The factors have one dtype, and their columns may be unsorted or repeat. Scratch memory has an element for
each column of the right one. Every form adds the terms of an element in the order that they are stored in.
"""

import math
from collections.abc import Callable
from functools import cache, partial
from itertools import accumulate, pairwise
from threading import get_ident
from typing import Any

import numpy as np

from ..storage import Csr, NDArray, allocate, coo, index_dtype
from . import numba, pool
from .primitive import primitive
from .terms import CHUNK, multiply
from .tiers import Work

_TERM_WORK = 2  # A term is visited to count and again to fill.
_SAMPLES = 2048  # entries of the left factor, from whose terms those of all are estimated
_FEW_TERMS = 1 << 12  # A bound on the terms that is this low is as good as their count.
_FLAG = np.dtype(np.int8)


def _lengths_met(a: Csr, b: Csr, step: int = 1) -> NDArray:
    """Return the number of terms that every `step`-th entry of `a` takes part in."""
    inner = a.indices[::step]
    lengths: NDArray = b.indptr[1:].take(inner) - b.indptr.take(inner)
    return lengths


def _work(a: Csr, b: Csr, reserve: object) -> Work:
    terms, step = a.nnz * min(b.nnz, b.shape[1]), 1 + a.nnz // _SAMPLES  # at most
    if terms > _FEW_TERMS:
        terms = step * int(_lengths_met(a, b, step).sum())
    return Work(a.nnz + a.shape[0] + _TERM_WORK * terms, (a.dtype,))


@primitive(_work, same_bits=True)
@np.errstate(all="ignore")
def spgemm(a: Csr, b: Csr, reserve: Callable[[int], None]) -> Csr:
    """Return ``a @ b``, sorted and with computed zeros kept. `reserve` may refuse a count of entries."""
    lengths, shape = _lengths_met(a, b), (a.shape[0], b.shape[1])
    rows, found, stored = a.row_ids(), [], 0
    for entries in _chunks(a.indptr, lengths):
        counts = lengths[entries]
        slots = coo.ranges(b.indptr.take(a.indices[entries]), counts)
        keys = (rows[entries] * np.int64(shape[1])).repeat(counts) + b.indices.take(slots)
        order = keys.argsort(kind="stable")  # Each row of `b` is a sorted run, which this sort merges.
        is_first = coo.run_starts(keys.take(order))
        keys = keys.take(order[is_first])
        reserve(stored := stored + len(keys))
        sums, terms = np.zeros(len(keys), a.dtype), multiply(a.data[entries].repeat(counts), b.data[slots])
        np.add.at(sums, is_first.cumsum() - 1, terms.take(order))
        found.append((sums, keys))
    data, keys = found[0] if len(found) == 1 else map(np.concatenate, zip(*found, strict=True))
    rows, columns = np.divmod(keys, shape[1])
    return Csr.of(data, columns, rows.searchsorted(np.arange(shape[0] + 1)), shape)


def _chunks(indptr: NDArray, lengths: NDArray) -> list[slice]:
    """Cut the entries of a csr, between rows, into runs that take part in about `CHUNK` terms."""
    count = 1 + int(lengths.sum()) // CHUNK
    if count == 1:
        return [slice(None)]
    ranges = pool.split_rows(coo.offsets(lengths)[indptr], count)
    return [slice(indptr[start], indptr[stop]) for start, stop in ranges]


def _split(a: Csr, b: Csr) -> list[tuple[int, int]]:
    """Cut the rows of ``a @ b`` into ranges of about as many terms."""
    height, step = a.shape[0], 1 + a.nnz // _SAMPLES
    if pool.part_count(_TERM_WORK * a.nnz * min(b.nnz, b.shape[1])) == 1:
        return [(0, height)]
    before = coo.offsets(_lengths_met(a, b, step))
    terms = step * int(before[-1])
    # A thread needs scratch for every column, which its terms must pay for.
    parts = min(pool.part_count(_TERM_WORK * terms), 1 + terms // (b.shape[1] + 1))
    entries = np.minimum([start * step for start, _ in pool.split_rows(before, parts)], a.nnz)
    return list(pairwise([*a.indptr.searchsorted(entries.astype(a.indptr.dtype)).tolist(), height]))


def _with_scratch(function: Callable[..., Any], make: Callable[[], Any], parts: list[Any]) -> list[Any]:
    """Return ``function(scratch, *part)`` for each part. Each thread makes its scratch once."""
    scratch_of = cache(lambda thread: make())
    return pool.run(lambda *part: function(scratch_of(get_ident()), *part), parts)


def _accumulator(width: int, dtype: np.dtype[Any]) -> tuple[NDArray, NDArray, NDArray, NDArray]:
    """Return a sum for each column, and the three levels of marks with which the kernel sorts them."""
    words, groups = math.ceil(width / 64), math.ceil(width / 64**2)
    # Flags are read 64 at a time. Up to 64 groups, the span of a row says well enough which to visit.
    middle = allocate((words + 64,), _FLAG, zeroed=True)
    top = np.zeros(groups + 64 if groups > 64 else 0, _FLAG)
    return np.zeros(width, dtype), np.zeros(words, np.int64), middle, top


@spgemm.numba
def _count_and_fill(a: Csr, b: Csr, reserve: Callable[[int], None]) -> Csr:
    height, width = shape = (a.shape[0], b.shape[1])
    ranges = _split(a, b)
    count = partial(numba.spgemm.count_rows, a.indices, a.indptr, b.indices, b.indptr)
    counts = _with_scratch(count, lambda: np.zeros(width, a.indptr.dtype), ranges)
    *slots, stored = accumulate(counts, initial=0)
    reserve(stored)
    index = index_dtype(*shape, stored)
    out = (np.empty(stored, a.dtype), np.empty(stored, index), np.zeros(height + 1, index))
    fill = partial(numba.spgemm.fill_rows, (a.data, a.indices, a.indptr), (b.data, b.indices, b.indptr), out)
    parts = [(slot, *rows) for slot, rows in zip(slots, ranges, strict=True)]
    _with_scratch(fill, partial(_accumulator, width, a.dtype), parts)
    return Csr(*out, shape)

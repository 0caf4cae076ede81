"""SpGEMM: the product of two csr matrices, over the stored entries alone.

The factors have one dtype, and their columns may be unsorted or repeat. Scratch memory has an element for
each column of the right one. Every form adds the terms of an element in the order that they are stored in.
"""

from collections.abc import Callable
from functools import cache, partial
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from ..storage import Csr, NDArray, allocate, coo, index_dtype
from . import numba, pool
from .primitive import primitive
from .terms import CHUNK, buffers, multiply, run_with_scratch
from .tiers import Work

_TERM_WORK = 2  # A term is visited to count and again to fill.
_SAMPLES = 2048  # entries of the left factor, from whose terms those of all are estimated
_FEW_TERMS = 1 << 14  # A bound on the terms that is this low is as good as their count.
_SORTED_BITS = 11  # A row of up to 2 ** this many terms is sorted within the first-level cache.


def _lengths_met(a: Csr, b: Csr, step: int = 1) -> NDArray:
    """Return the number of terms that every `step`-th entry of `a` takes part in."""
    inner = a.indices[::step]
    lengths: NDArray = b.indptr[1:].take(inner) - b.indptr.take(inner)
    return lengths


def row_terms(a: Csr, b: Csr) -> NDArray:
    """Return the number of terms before each row of ``a @ b``, and then of all."""
    return coo.offsets(_lengths_met(a, b)).take(a.indptr)


def _most_terms(a: Csr, b: Csr) -> int:
    """Bound the terms of ``a @ b``, in less time than it takes to count those of small factors."""
    if not 0 < b.shape[0] <= _SAMPLES:
        return a.nnz * min(b.nnz, b.shape[1])
    lengths = b.indptr[1:] - b.indptr[:-1]
    return a.nnz * int(lengths.item(lengths.argmax()))


def term_work(a: Csr, b: Csr, *others: object) -> Work:
    """Estimate the work of ``a @ b``."""
    terms, step = _most_terms(a, b), 1 + a.nnz // _SAMPLES
    if terms > _FEW_TERMS:
        terms = step * int(_lengths_met(a, b, step).sum())
    return Work(a.nnz + a.shape[0] + _TERM_WORK * terms, (a.dtype,))


@primitive(term_work, same_bits=True)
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
    if _TERM_WORK * _most_terms(a, b) < 2 * pool.GRAIN:
        return [(0, height)]
    before = coo.offsets(_lengths_met(a, b, step))
    terms = step * int(before[-1])
    # A thread needs scratch for every column, which its terms must pay for.
    parts = min(pool.part_count(_TERM_WORK * terms), 1 + terms // (b.shape[1] + 1))
    entries = np.minimum([start * step for start, _ in pool.split_rows(before, parts)], a.nnz)
    return list(pairwise([*a.indptr.searchsorted(entries.astype(a.indptr.dtype)).tolist(), height]))


def _accumulator(a: Csr, b: Csr) -> tuple[NDArray, ...]:
    """Return the scratch of one thread, which `numba.spgemm.Accumulator` describes."""
    width, room = b.shape[1], (1 << _SORTED_BITS) + numba.network.SORT_LANES
    keys, terms = np.empty(width + room, b.indices.dtype), np.empty(room, a.dtype)
    flags = np.zeros(width + numba.spgemm.FLAGS, np.int8)
    return np.zeros(width, index_dtype(a.shape[0])), np.zeros(width, a.dtype), keys, terms, flags


@cache
def _places(dtype: np.dtype[Any]) -> NDArray:
    return np.arange((1 << _SORTED_BITS) + numba.network.SORT_LANES, dtype=dtype)


@spgemm.numba
def _count_and_fill(a: Csr, b: Csr, reserve: Callable[[int], None]) -> Csr:
    height, width = shape = (a.shape[0], b.shape[1])
    factors, ranges = (buffers(a), buffers(b)), _split(a, b)
    bits = max(min(_SORTED_BITS, 8 * b.indices.itemsize - 1 - width.bit_length()), 0)  # left in a key
    by_sorting = np.empty(height, bool)
    count = partial(numba.spgemm.count_rows, *factors, 1 << bits, by_sorting)
    counts = run_with_scratch(count, lambda: np.zeros(width, index_dtype(height)), ranges)
    *slots, stored = accumulate(counts, initial=0)
    reserve(stored)
    index = index_dtype(*shape, stored)
    out = (allocate((stored,), a.dtype), allocate((stored,), index), np.zeros(height + 1, index))
    fill = partial(numba.spgemm.fill_rows, *factors, out, by_sorting, _places(b.indices.dtype), bits)
    parts = [(slot, *rows) for slot, rows in zip(slots, ranges, strict=True)]
    run_with_scratch(fill, partial(_accumulator, a, b), parts)
    return Csr(*out, shape)

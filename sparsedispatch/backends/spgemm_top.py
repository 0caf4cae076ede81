"""The largest entries in each row of a product of two csr, in the memory of the result and of one row."""

from functools import partial

import numpy as np

from ..storage import Csr, NDArray, allocate, coo, index_dtype
from . import numba, pool
from .join import end_to_end
from .primitive import primitive
from .spgemm import row_terms, spgemm, term_work
from .terms import CHUNK, buffers, run_with_scratch
from .tiers import Work
from .top import keep_top_rows


def _rows(a: Csr, start: int, stop: int) -> Csr:
    entries = slice(a.indptr[start], a.indptr[stop])
    indptr = a.indptr[start : stop + 1] - a.indptr[start]
    return Csr(a.data[entries], a.indices[entries], indptr, (stop - start, a.shape[1]))


def _work(a: Csr, b: Csr, k: int) -> Work | None:
    return term_work(a, b) if a.dtype.kind == "f" and k and b.shape[1] else None


@primitive(_work, same_bits=True)
def spgemm_top(a: Csr, b: Csr, k: int) -> Csr:
    """Return ``keep_top_rows(spgemm(a, b), k)`` for real values, and a `k` that is at most the width."""
    before = row_terms(a, b)
    ranges = pool.split_rows(before, 1 + int(before[-1]) // max(CHUNK, b.shape[1]))
    parts = [keep_top_rows(spgemm(_rows(a, *rows), b, lambda count: None), k) for rows in ranges]
    data, indices = np.concatenate([x.data for x in parts]), np.concatenate([x.indices for x in parts])
    lengths = np.concatenate([np.diff(x.indptr) for x in parts])
    return Csr.of(data, indices, coo.offsets(lengths), (a.shape[0], b.shape[1]))


def _scratch(b: Csr, longest: int) -> tuple[NDArray, ...]:
    sums, room = np.full(b.shape[1] + 1, -0.0, b.dtype), longest + numba.network.SORT_LANES
    words = sums.view(f"i{sums.itemsize}")
    return (
        sums,
        words,
        np.empty(room, b.indices.dtype),
        np.empty(room, words.dtype),
        np.empty(room, words.dtype),
    )


@spgemm_top.numba
def _row_by_row(a: Csr, b: Csr, k: int) -> Csr:
    before, width = row_terms(a, b), b.shape[1]
    terms, total = before[1:] - before[:-1], int(before[-1])
    slots = coo.offsets(np.minimum(terms, k))  # if every row were as long as it can be
    room, index = (int(slots[-1]),), index_dtype(a.shape[0], width, int(slots[-1]))
    data, indices, lengths = out = allocate(room, a.dtype), allocate(room, index), np.empty(a.shape[0], index)
    # A thread needs scratch for every column, which its terms must pay for.
    ranges = pool.split_rows(before, min(pool.part_count(2 * total), 1 + total // width))
    parts = [(int(slots[start]), start, stop) for start, stop in ranges]
    unreached, infinity = np.array([-0.0, np.inf], a.dtype).view(f"i{a.dtype.itemsize}").tolist()
    write = partial(numba.spgemm_top.top_rows, buffers(a), buffers(b), out, k, unreached, infinity)
    ends = run_with_scratch(write, partial(_scratch, b, min(int(terms.max(initial=0)), width)), parts)
    indptr = coo.offsets(lengths, index)
    if indptr[-1] < len(data):
        written = [slice(part[0], end) for part, end in zip(parts, ends, strict=True)]
        data, indices = (end_to_end([x[span] for span in written], x.dtype) for x in (data, indices))
    return Csr.of(data, indices, indptr, (a.shape[0], width))

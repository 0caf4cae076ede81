"""Elements of a product that has a sparse factor, summed over the terms whose factors are both stored.

Matrices are canonical and the factors have one dtype. Every form adds terms in the order of the inner axis.
"""

import math
from collections.abc import Iterator
from functools import partial

import numpy as np

from ..storage import Csc, Csr, NDArray, coo
from . import numba, pool
from .gather import find_slots
from .primitive import primitive
from .terms import CHUNK, buffers, is_wide, multiply, run_with_scratch
from .tiers import Work


def _terms(a: Csr, rows: NDArray) -> Iterator[tuple[NDArray, NDArray]]:
    """Pair each place in `rows` with every slot of that row of `a`, about `CHUNK` pairs at a time."""
    starts = a.indptr.take(rows)
    lengths = a.indptr[1:].take(rows) - starts
    before = coo.offsets(lengths)
    for start, stop in pool.split_rows(before, 1 + int(before[-1]) // CHUNK):
        part = slice(start, stop)
        yield np.arange(start, stop).repeat(lengths[part]), coo.ranges(starts[part], lengths[part])


def _work(a: Csr, count: int) -> int:
    return count * (1 + math.ceil(a.nnz / max(a.shape[0], 1)))


@primitive(lambda a, rows, b, columns: Work(_work(a, len(rows)), (a.dtype,)), same_bits=True)
@np.errstate(all="ignore")
def sample_spmm(a: Csr, rows: NDArray, b: NDArray, columns: NDArray) -> NDArray:
    """Return ``(a @ b)[rows, columns]`` for a dense `b` with any strides."""
    out = np.zeros(len(rows), a.dtype)
    for places, slots in _terms(a, rows):
        np.add.at(out, places, multiply(a.data.take(slots), b[a.indices.take(slots), columns.take(places)]))
    return out


@sample_spmm.numba
def _by_elements(a: Csr, rows: NDArray, b: NDArray, columns: NDArray) -> NDArray:
    out, left = np.empty(len(rows), a.dtype), buffers(a)
    pool.over_range(numba.masked.sample, len(rows), _work(a, len(rows)), left, rows, b, columns, out)
    return out


def _masked_work(a: Csr, b: Csr | Csc, mask: Csr) -> Work | None:
    if is_wide(b.shape[0 if b.transposed else 1], a.shape[0] + a.nnz + b.nnz + mask.nnz):
        return None
    return Work(a.nnz + _work(a, mask.nnz), (a.dtype,))


@primitive(_masked_work, same_bits=True)
@np.errstate(all="ignore")
def masked_spgemm(a: Csr, b: Csr | Csc, mask: Csr) -> NDArray:
    """Return ``a @ b`` at each entry of `mask`."""
    out = np.zeros(mask.nnz, a.dtype)
    for entries, slots in _terms(a, mask.row_ids()):
        inner, columns = a.indices.take(slots), mask.indices.take(entries)
        met = find_slots(b.T, columns, inner) if isinstance(b, Csc) else find_slots(b, inner, columns)
        both = (met >= 0).nonzero()[0]
        np.add.at(out, entries.take(both), multiply(a.data[slots.take(both)], b.data[met.take(both)]))
    return out


@masked_spgemm.numba
def _by_rows(a: Csr, b: Csr | Csc, mask: Csr) -> NDArray:
    out, lines = np.zeros(mask.nnz, a.dtype), b.T if isinstance(b, Csc) else b
    listed, walked = (a, mask) if b.transposed else (mask, a)
    patterns = buffers(listed)[1:], buffers(walked)[1:], buffers(lines)[1:]
    work = walked.nnz + _work(lines, walked.nnz)
    # A thread needs a table with an element for each column, which its terms must pay for.
    ranges = pool.split_rows(walked.indptr, min(pool.part_count(work), 1 + work // (listed.shape[1] + 1)))
    match = partial(numba.masked.match_rows, *patterns, a.data, b.data, out, b.transposed)
    run_with_scratch(match, lambda: np.zeros(listed.shape[1], listed.indptr.dtype), ranges)
    return out

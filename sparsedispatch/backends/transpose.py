"""Building the transpose of a csr, which is a stable sort of its entries by column."""

import numpy as np

from .. import settings
from ..storage import Csr, NDArray
from . import numba, pool
from .primitive import primitive
from .tiers import Work
from .views import as_bits, bits_dtype

# Entries that are sorted within the cache. Writing many more to scattered columns misses it every time.
_BUCKET = 1 << 15
_FEW_BUCKETS = 8
_MOST_BUCKETS = 1024


@primitive(lambda x: Work(x.nnz, (bits_dtype(x.data),)) if x.nnz else None, same_bits=True)
def transposed(x: Csr) -> Csr:
    """Return the transpose of `x`. The caller has announced its indptr."""
    # NumPy's stable sort of 16-bit keys is a radix sort.
    order = (x.indices.astype(np.uint16) if x.shape[1] <= 1 << 16 else x.indices).argsort(kind="stable")
    return Csr.from_sorted(x.data[order], x.indices[order], x.row_ids()[order], x.shape[::-1])


@transposed.numba
def _by_buckets(x: Csr) -> Csr:
    indptr = np.zeros(x.shape[1] + 1, x.indices.dtype)
    out = Csr(np.empty_like(x.data), np.empty_like(x.indices), indptr, x.shape[::-1])
    if shift := _bucket_bits(x):
        _sort_in_two_steps(x, shift, out)
    else:
        _sort_in_one_step(x, out)
    return out


def _bucket_bits(x: Csr) -> int:
    """Return how many low bits of a column a first step should leave unsorted. Both ways give one result."""
    count = x.nnz
    if count < 2 * _FEW_BUCKETS * _BUCKET or x.shape[1] <= _MOST_BUCKETS:
        return 0
    columns = x.shape[1] // min(count // _BUCKET, _MOST_BUCKETS)
    shift = min(max(columns.bit_length() - 1, 0), 16)
    # Where neighbouring entries keep to a few buckets, as in a band, their writes stay in the cache.
    neighbours = x.indices[count // 2 :][: _BUCKET // 8] >> shift
    return shift if np.count_nonzero(np.bincount(neighbours)) > _FEW_BUCKETS else 0


def _fill(x: Csr, shift: int, cursors: NDArray, out: Csr, low_bits: NDArray | None) -> None:
    """Move the entries to their buckets, with one part for each row of `cursors`, which holds zeros."""
    kernels = numba.transpose
    parts = [(cursors[n], part) for n, part in enumerate(pool.split_range(x.nnz, len(cursors)))]
    pool.run(kernels.count_buckets, [(x.indices, shift, own, *part) for own, part in parts])
    kernels.start_buckets(cursors)
    source, target = (x.indptr, x.indices, as_bits(x.data), shift), (out.indices, as_bits(out.data), low_bits)
    pool.run(kernels.fill_buckets, [(*source, own, *target, *part) for own, part in parts])


def _sort_in_one_step(x: Csr, out: Csr) -> None:
    # Each part has a cursor for every column, so few entries to a column mean few parts.
    count, width = x.nnz, x.shape[1]
    parts = max(1, min(settings.current().threads, count // pool.GRAIN, count // (2 * width)))
    cursors = np.zeros((parts, width), out.indptr.dtype) if parts > 1 else out.indptr[None, 1:]
    _fill(x, 0, cursors, out, None)
    if parts > 1:  # The cursors of the last part have come to the end of each column.
        out.indptr[1:] = cursors[-1]


def _sort_in_two_steps(x: Csr, shift: int, out: Csr) -> None:
    parts = pool.part_count(x.nnz)
    cursors = np.zeros((parts, ((x.shape[1] - 1) >> shift) + 1), out.indptr.dtype)
    low_bits, data = np.empty(x.nnz, np.uint16), as_bits(out.data)
    _fill(x, shift, cursors, out, low_bits)
    offsets = np.insert(cursors[-1], 0, 0)

    def sort(first: int, last: int) -> None:
        largest = np.diff(offsets[first : last + 1]).max(initial=0)
        spare = np.empty(largest, out.indices.dtype), np.empty(largest, data.dtype)
        kernel = numba.transpose.sort_buckets
        kernel(offsets, shift, low_bits, out.indptr, out.indices, data, *spare, first, last)

    pool.run(sort, pool.split_rows(offsets, parts))

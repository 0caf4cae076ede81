"""The columns that a csr uses, found at the cost of its entries however wide it is."""

import math

import numpy as np

from ..storage import Csr, NDArray
from . import numba, pool
from .primitive import primitive
from .tiers import Work

WORD = 64  # columns that one word marks. A csr with more than this for each entry is cheaper to sort.


@primitive(lambda indices, width: Work(len(indices)), same_bits=True)
def columns_in_use(indices: NDArray, width: int) -> NDArray:
    """Return a flag for each column."""
    used = np.zeros(width, bool)
    used[indices.astype(np.intp)] = True
    return used


@columns_in_use.numba
def _flagged(indices: NDArray, width: int) -> NDArray:
    used = np.zeros(width, bool)
    numba.columns.flag_columns(indices, used)
    return used


@primitive(lambda x: Work(x.nnz) if 0 < x.shape[1] * x.nnz < 2**62 else None, same_bits=True)
def renumber_columns(x: Csr) -> tuple[NDArray, Csr]:
    """Return the ids of the columns in use, and those columns alone."""
    if x.shape[1] <= x.nnz:  # A table of the columns then costs less than a sort of the entries.
        used = columns_in_use(x.indices, x.shape[1])
        ids, ranks = used.nonzero()[0], (used.cumsum() - 1).take(x.indices)
    else:
        ids, ranks = np.unique(x.indices, return_inverse=True)
    index = x.indices.dtype
    return ids.astype(index), Csr(x.data, ranks.astype(index), x.indptr, (x.shape[0], len(ids)))


@renumber_columns.numba
def _by_marks(x: Csr) -> tuple[NDArray, Csr]:
    kernels, width, stored, indices = numba.columns, x.shape[1], x.nnz, x.indices
    if width > WORD * stored:  # With its slot in the low bits, a key needs no argsort, which is far slower.
        keys, bits = np.arange(stored), stored.bit_length()
        keys |= np.left_shift(indices, bits, dtype=np.int64)
        keys.sort()
        ids, ranks = np.empty_like(indices), np.empty_like(indices)
        count = kernels.rank_sorted(keys, bits, ids, ranks)
        return ids[:count].copy(), Csr(x.data, ranks, x.indptr, (x.shape[0], count))
    words = np.zeros(math.ceil(width / WORD), np.int64)
    if width <= 2 * stored:  # Each bit set in a word waits for the last, and a byte for nothing.
        packed = np.packbits(_flagged(indices, len(words) * WORD), bitorder="little")
        words[:] = packed.view("<i8")
    else:
        kernels.mark_columns(indices, words)
    count = int(np.bitwise_count(words.view(np.uint64)).sum())
    if count == width:
        return np.arange(width, dtype=indices.dtype), x
    ids, before, ranks = (np.empty(length, indices.dtype) for length in (count, len(words), stored))
    kernels.list_marked(words, before, ids)
    pool.over_range(kernels.rank_columns, stored, stored, indices, words, before, ranks)
    return ids, Csr(x.data, ranks, x.indptr, (x.shape[0], count))

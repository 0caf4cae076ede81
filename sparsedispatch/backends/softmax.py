"""Rescaling by a total of each row of a csr: the softmax, its gradient, and the division that makes a mean.

Edge values are C-contiguous floats of shape (nnz, heads). Totals are added in order, in double precision.
"""

import math

import numpy as np

from ..storage import NDArray, allocate
from . import numba, pool
from .primitive import primitive
from .terms import entry_rows
from .tiers import Work

_MOST_LANES = 8
_BLOCK = 1 << 15  # values that stay in the cache from one pass of the softmax to the next


def _work(indptr: NDArray, values: NDArray, *others: NDArray) -> Work:
    return Work(values.size, (values.dtype,))


def _lanes(values: NDArray) -> int:
    """Return how many heads a kernel takes side by side."""
    return math.gcd(values.shape[1], _MOST_LANES)


def _totals(indptr: NDArray, values: NDArray) -> NDArray:
    """Return, for each edge value, the sum over its row."""
    rows = entry_rows(indptr)
    sums = np.zeros((values.shape[1], len(indptr) - 1), np.promote_types(values.dtype, np.float64))
    for head, total in enumerate(sums):
        np.add.at(total, rows, values[:, head].astype(sums.dtype))
    return sums.T.astype(values.dtype).take(rows, axis=0)


@primitive(_work, same_bits=True)
@np.errstate(all="ignore")
def segment_softmax(indptr: NDArray, scores: NDArray) -> NDArray:
    """Return the softmax of the scores within each row. A nan or +inf makes its row and head nan."""
    if not scores.size:
        return scores.copy()
    lengths = np.diff(indptr)
    used = lengths.nonzero()[0]
    powers: NDArray = np.exp(scores - np.maximum.reduceat(scores, indptr[used]).repeat(lengths[used], axis=0))
    powers /= _totals(indptr, powers)
    return powers


@segment_softmax.numba
def _block_by_block(indptr: NDArray, scores: NDArray) -> NDArray:
    """NumPy's exp is vectorised and Numba's is not, so it runs between two kernels."""
    out, lanes = allocate(scores.shape, scores.dtype), _lanes(scores)
    subtract_maxima, divide_by_sums = (
        numba.softmax.subtract_maxima(lanes),
        numba.softmax.divide_by_sums(lanes),
    )

    @np.errstate(all="ignore")
    def rows(start: int, stop: int) -> None:
        subtract_maxima(indptr, scores, out, start, stop)
        block = out[indptr[start] : indptr[stop]]
        np.exp(block, out=block)
        divide_by_sums(indptr, out, start, stop)

    blocks = pool.split_rows(indptr, max(scores.size // _BLOCK, pool.part_count(scores.size)))
    pool.run(rows, blocks)
    return out


@primitive(_work, same_bits=True)
@np.errstate(all="ignore")
def segment_softmax_gradient(indptr: NDArray, shares: NDArray, grad: NDArray) -> NDArray:
    """Return the gradient of the scores, given their softmax and its gradient."""
    gradient: NDArray = shares * (grad - _totals(indptr, shares * grad))
    return gradient


@segment_softmax_gradient.numba
def _by_rows(indptr: NDArray, shares: NDArray, grad: NDArray) -> NDArray:
    out = allocate(shares.shape, shares.dtype)
    pool.over_rows(numba.softmax.softmax_gradient(_lanes(out)), indptr, out.size, indptr, shares, grad, out)
    return out


@primitive(lambda indptr, rows: None, same_bits=True)
@np.errstate(all="ignore")
def over_lengths(indptr: NDArray, rows: NDArray) -> NDArray:
    """Return each of `rows`, of shape (rows, heads, width), over the count of its entries if it has any."""
    lengths = np.maximum(np.diff(indptr), 1).astype(rows.real.dtype)
    quotient: NDArray = rows / lengths[:, None, None]
    return quotient

"""The kernels of `backends.softmax`, over rows ``start:stop`` of edge values of shape (nnz, heads)."""

import numpy as np

from ...storage import NDArray
from .intrinsics import at, opaque, put
from .jit import helper, kernel


@helper
def _bounds(indptr: NDArray, row: int, heads: int) -> tuple[np.int64, np.int64]:
    """Return the offsets at which the values of a row start and end."""
    return np.int64(at(indptr, row)) * heads, np.int64(at(indptr, row + 1)) * heads


@kernel
def subtract_maxima(indptr: NDArray, scores: NDArray, out: NDArray, start: int, stop: int) -> None:
    """Write each score less the largest of its row. A nan is passed over, as it spoils the sum anyway."""
    heads = scores.shape[1]
    for row in range(start, stop):
        first, end = _bounds(indptr, row, heads)
        for head in range(heads):
            largest, place = scores.dtype.type(-np.inf), first + head
            while place < end:
                largest = at(scores, place) if at(scores, place) > largest else largest
                place = opaque(place + heads)
            place = first + head
            while place < end:
                put(out, place, at(scores, place) - largest)
                place = opaque(place + heads)


@kernel
def divide_by_sums(indptr: NDArray, values: NDArray, start: int, stop: int) -> None:
    """Divide each value by the sum of its row, in place."""
    heads = values.shape[1]
    for row in range(start, stop):
        first, end = _bounds(indptr, row, heads)
        for head in range(heads):
            total, place = 0.0, first + head
            while place < end:
                total += at(values, place)
                place = opaque(place + heads)
            divisor, place = values.dtype.type(total), first + head
            while place < end:
                put(values, place, at(values, place) / divisor)
                place = opaque(place + heads)


@kernel
def softmax_gradient(
    indptr: NDArray, shares: NDArray, grad: NDArray, out: NDArray, start: int, stop: int
) -> None:
    """Write ``shares * (grad - sum(shares * grad))``, where the sum is over a row."""
    heads = shares.shape[1]
    for row in range(start, stop):
        first, end = _bounds(indptr, row, heads)
        for head in range(heads):
            total, place = 0.0, first + head
            while place < end:
                total += at(shares, place) * at(grad, place)
                place = opaque(place + heads)
            mean, place = shares.dtype.type(total), first + head
            while place < end:
                put(out, place, at(shares, place) * (at(grad, place) - mean))
                place = opaque(place + heads)

"""The two passes of a layer whose table is far larger than the cache, for C-contiguous floats.

Each also returns a probe, the sum of zero times the dense rows of the batch: nan unless they are all finite.
"""

import functools
from collections.abc import Callable
from typing import Any

from ...storage import NDArray
from .intrinsics import at, load, multiply_add, prefetch, put, store, total, zeros
from .jit import kernel


@functools.cache
def forward(lanes: int, reach: int, ahead: int) -> Callable[..., Any]:
    """Return a kernel that writes rows of ``csr @ x``, with the bits that ``spmm.gather_tiles`` gives.

    It fetches the first `reach` elements of each tile of `lanes` columns, `ahead` entries early.
    """

    @kernel
    def gather(
        data: NDArray, indices: NDArray, indptr: NDArray, x: NDArray, out: NDArray, start: int, stop: int
    ) -> Any:
        width, last, zero, probe = x.shape[1], len(indices) - 1, x.dtype.type(0), zeros(x, lanes)
        for row in range(start, stop):
            tile = 0
            while tile < width:
                tile = min(tile, width - lanes)  # The last tile overlaps its neighbour.
                sums = zeros(x, lanes)
                for entry in range(at(indptr, row), at(indptr, row + 1)):
                    prefetch(x, at(indices, min(entry + ahead, last)) * width + tile, reach)
                    factors = load(x, at(indices, entry) * width + tile, lanes)
                    sums = multiply_add(at(data, entry), factors, sums)
                store(out, row * width + tile, sums)
                probe = multiply_add(zero, sums, probe)
                tile += lanes
        return total(probe)

    return gather


@functools.cache
def backward(lanes: int) -> Callable[..., Any]:
    """Return a kernel that writes the terms of ``csr.T @ x``, one for each entry, and their rows to `ids`."""

    @kernel
    def spread(
        data: NDArray,
        indices: NDArray,
        indptr: NDArray,
        x: NDArray,
        out: NDArray,
        ids: NDArray,
        start: int,
        stop: int,
    ) -> Any:
        width, zero, probe = x.shape[1], x.dtype.type(0), zeros(x, lanes)
        for row in range(start, stop):
            begin, end, tile = at(indptr, row), at(indptr, row + 1), 0
            for entry in range(begin, end):
                put(ids, entry, at(indices, entry))
            while tile < width:
                tile = min(tile, width - lanes)
                factors = load(x, row * width + tile, lanes)
                for entry in range(begin, end):
                    store(out, entry * width + tile, multiply_add(at(data, entry), factors, zeros(x, lanes)))
                probe = multiply_add(zero, factors, probe)
                tile += lanes
        return total(probe)

    return spread

"""The terms of ``csr.T @ x``, one row for each stored entry and not yet summed."""

import functools
from collections.abc import Callable

from ...storage import NDArray
from .intrinsics import at, load, multiply_add, put, store, zeros
from .jit import kernel


@functools.cache
def spread_tiles(lanes: int) -> Callable[..., None]:
    """Return a kernel for floats in at least `lanes` columns. It writes each term, and its row to `ids`."""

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
    ) -> None:
        width = x.shape[1]
        for row in range(start, stop):
            tile = 0
            while tile < width:
                tile = min(tile, width - lanes)  # The last tile overlaps its neighbour.
                factors = load(x, row * width + tile, lanes)
                for entry in range(at(indptr, row), at(indptr, row + 1)):
                    store(out, entry * width + tile, multiply_add(at(data, entry), factors, zeros(x, lanes)))
                    put(ids, entry, at(indices, entry))
                tile += lanes

    return spread

"""SDDMM: dot products of rows of two C-contiguous factors, at the positions that a csr stores.

The factors may have the axes (rows, heads, rank), and the result then has an element for each entry and head.
"""

import functools
from collections.abc import Callable

from ...storage import NDArray
from .intrinsics import at, keep, load, multiply_add, prefetch, put, total, zeros
from .jit import kernel


@functools.cache
def sddmm_tiled(lanes: int, exact: bool, heads: int, ahead: int) -> Callable[..., None]:
    """Return a kernel for a rank of at least `lanes`, or `exact`ly that, with rows fetched `ahead` early."""

    @kernel
    def tiled(
        indices: NDArray, indptr: NDArray, a: NDArray, b: NDArray, out: NDArray, start: int, stop: int
    ) -> None:
        rank, last = lanes if exact else a.shape[-1], len(indices) - 1
        final = rank - lanes
        repeated = -rank % lanes  # lanes of the last tile that its neighbour has covered
        for row in range(start, stop):
            for entry in range(at(indptr, row), at(indptr, row + 1)):
                for head in range(heads):
                    left, right = (row * heads + head) * rank, (at(indices, entry) * heads + head) * rank
                    coming = (at(indices, min(entry + ahead, last)) * heads + head) * rank
                    sums, tile = zeros(a, lanes), 0
                    while tile <= final:
                        prefetch(b, coming + tile, lanes)
                        sums = multiply_add(load(a, left + tile, lanes), load(b, right + tile, lanes), sums)
                        tile += lanes
                    if repeated:
                        prefetch(b, coming + final, lanes)
                        ours = keep(load(a, left + final, lanes), repeated, lanes)
                        sums = multiply_add(ours, keep(load(b, right + final, lanes), repeated, lanes), sums)
                    put(out, entry * heads + head, total(sums))

    return tiled

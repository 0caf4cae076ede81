"""Dot products of rows of two C-contiguous matrices, at the positions that a csr stores."""

import functools
from collections.abc import Callable

from ...storage import NDArray
from .intrinsics import at, keep, load, multiply_add, prefetch, put, total, zeros
from .jit import kernel

_TILE = 16


@kernel
def sample_rows(
    a: NDArray, b: NDArray, indices: NDArray, indptr: NDArray, out: NDArray, start: int, stop: int
) -> None:
    """Write ``a[i] @ b[j]`` for the entries of rows ``start:stop``, in any dtype."""
    rank = a.shape[1]
    for row in range(start, stop):
        for entry in range(at(indptr, row), at(indptr, row + 1)):
            put(out, entry, 0)
            value, source = at(out, entry), at(indices, entry) * rank
            for inner in range(rank):
                value += at(a, row * rank + inner) * at(b, source + inner)
            put(out, entry, value)


@functools.cache
def sample_tiles(lanes: int, ahead: int) -> Callable[..., None]:
    """Return `sample_rows` for floats in at least `lanes` columns, fetched `ahead` entries early."""

    @kernel
    def sample(
        a: NDArray, b: NDArray, indices: NDArray, indptr: NDArray, out: NDArray, start: int, stop: int
    ) -> None:
        rank, last = a.shape[1], len(indices) - 1
        final = rank - lanes
        repeated = -rank % lanes  # lanes of the last tile that its neighbour has covered
        for row in range(start, stop):
            left = row * rank
            for entry in range(at(indptr, row), at(indptr, row + 1)):
                right, coming = at(indices, entry) * rank, at(indices, min(entry + ahead, last)) * rank
                sums, tile = zeros(a, lanes), 0
                while tile <= final:
                    prefetch(b, coming + tile, lanes)
                    sums = multiply_add(load(a, left + tile, lanes), load(b, right + tile, lanes), sums)
                    tile += lanes
                if repeated:
                    prefetch(b, coming + final, lanes)
                    ours = keep(load(a, left + final, lanes), repeated, lanes)
                    sums = multiply_add(ours, keep(load(b, right + final, lanes), repeated, lanes), sums)
                put(out, entry, total(sums))

    return sample


@kernel
def transpose_rows(x: NDArray, out: NDArray, start: int, stop: int) -> None:
    """Write rows ``start:stop`` of ``x.T``, in tiles that use the whole of each cache line."""
    height, width = x.shape
    for first in range(start, stop, 16 * _TILE):
        for top in range(0, height, _TILE):
            depth = min(_TILE, height - top)
            for column in range(first, min(first + 16 * _TILE, stop)):
                for row in range(top, top + depth):
                    put(out, column * height + row, at(x, row * width + column))

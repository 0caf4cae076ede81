"""A second layout of a large, scattered csr, for a loop that multiplies it by one vector after another.

Rows are cut into strips and columns into blocks, and the entries of a strip are sorted by block. The part of
the vector that a block meets stays in the cache, and no branch depends on the length of a row. The terms of
an element keep their order, so products have the bits of the csr's own.
"""

import math
from collections.abc import Callable, Iterable
from itertools import pairwise
from typing import Any, NamedTuple, TypeAlias

import attrs
import numpy as np

from .. import machine, settings
from ..storage import NDArray, allocate, coo
from . import numba, pool
from .tiling import CACHE_LINE

Prepared: TypeAlias = dict[str, Any] | None
Ranges: TypeAlias = Iterable[tuple[int, int]]

LEAST_BLOCKED = 1 << 19  # entries
_LEAST_VECTOR_BYTES = 1 << 19  # A shorter vector stays in the second-level cache as it is.
_USES = 8  # products by which the csr has lost as much time as the layout takes to build
_MEMORY_PARTS = 16  # A layout takes at most one such part of the machine's memory.
_PLACE = np.dtype(np.uint16)  # a row within its strip, or a column within its block
_MOST_BITS = 8 * _PLACE.itemsize
_BLOCK_BYTES = 1 << 15  # of the vector, which the first-level cache holds
_ENTRIES_PER_BLOCK = 1024  # in a strip, that pay for fetching the block. Blocks grow until they have them.
_SAMPLE = 4096  # consecutive entries that show whether columns are scattered


class Strip(NamedTuple):
    start: int
    stop: int
    first: int  # entry
    ends: NDArray  # of the entries in each block


@attrs.frozen
class Blocked:
    values: NDArray
    places: NDArray  # of each value: its row in the strip, and its column in the block
    bits: int  # of a column within its block
    strips: list[Strip]

    def _add(self, strip: Strip, by_row: NDArray, by_column: NDArray, transposed: bool) -> None:
        buffers = self.values, self.places, self.bits, strip.ends, strip.first
        numba.blocked.add_strip(*buffers, by_row[strip.start : strip.stop], by_column, transposed)

    def times(self, x: NDArray) -> NDArray:
        """Return ``csr @ x``."""
        out = allocate((self.strips[-1].stop,), x.dtype)

        def write(strip: Strip) -> None:
            out[strip.start : strip.stop] = 0
            self._add(strip, out, x, False)

        pool.run(write, [(strip,) for strip in self.strips])
        return out

    def add_transposed(self, x: NDArray, out: NDArray, start: int, stop: int) -> None:
        """Add the share of rows ``start:stop`` in ``csr.T @ x`` to `out`. No strip crosses those bounds."""
        for strip in self.strips:
            if start <= strip.start < stop:
                self._add(strip, x, out, True)


@attrs.define
class _History:
    """The products of one pattern over some values. Other matrices may view the same memory."""

    address: int  # of the values
    indices: NDArray
    indptr: NDArray
    uses: int = 0
    layout: Blocked | None = None


def blocked_layout(
    prepared: dict[str, Any],
    data: NDArray,
    indices: NDArray,
    indptr: NDArray,
    columns: int,
    shares: Callable[[NDArray, int], Ranges],
) -> Blocked | None:
    """Count one more product of a canonical csr, and return its layout from the time that one pays.

    ``shares(indptr, columns)`` gives the ranges of rows that `Blocked.add_transposed` will be asked for.
    """
    history, address = prepared.get("blocked"), data.ctypes.data
    if not (
        history and history.address == address and history.indices is indices and history.indptr is indptr
    ):
        history = prepared["blocked"] = _History(address, indices, indptr)
    if history.uses == _USES and _pays(data, indices, columns):
        history.layout = _arrange(data, indices, indptr, columns, shares(indptr, columns))
    history.uses += 1
    layout: Blocked | None = history.layout
    return layout


def _pays(data: NDArray, indices: NDArray, columns: int) -> bool:
    """Tell whether the vector outgrows the cache, and most entries meet a new line and block of it."""
    fits = len(data) * (data.itemsize + 2 * _PLACE.itemsize) * _MEMORY_PARTS <= machine.usable_memory()
    if data.dtype.kind != "f" or columns * data.itemsize < _LEAST_VECTOR_BYTES or not fits:
        return False
    offsets = indices[len(indices) // 2 :][:_SAMPLE].astype(np.int64) * data.itemsize
    lines, jumps = coo.distinct(offsets // CACHE_LINE), np.count_nonzero(np.diff(offsets // _BLOCK_BYTES))
    return bool(2 * min(len(lines), int(jumps)) > len(offsets))


def _arrange(
    data: NDArray, indices: NDArray, indptr: NDArray, columns: int, shares: Ranges
) -> Blocked | None:
    rows, threads = len(indptr) - 1, settings.current().threads
    count = max(math.ceil(rows / 2**_MOST_BITS), len(data) // LEAST_BLOCKED)
    strips = pool.split_range(rows, threads * math.ceil(count / threads))
    cuts = sorted({rows, *(start for start, _ in (*strips, *shares))})
    least_width = max(_BLOCK_BYTES // data.itemsize, _ENTRIES_PER_BLOCK * len(cuts) * columns // len(data))
    bits = (least_width - 1).bit_length()
    if bits > _MOST_BITS:
        return None
    ends = np.zeros((len(cuts) - 1, math.ceil(columns / 2**bits)), np.int64)
    values, places = allocate(data.shape, data.dtype), allocate((len(data), 2), _PLACE)
    parts = [(own, *bounds) for own, bounds in zip(ends, pairwise(cuts), strict=True)]
    pool.run(numba.blocked.arrange, [(data, indices, indptr, values, places, bits, *part) for part in parts])
    return Blocked(
        values, places, bits, [Strip(start, stop, int(indptr[start]), own) for own, start, stop in parts]
    )

"""Building the blocked layout of a csr, and its products with a vector. `backends.blocked` describes it."""

from typing import Any

import numpy as np

from ...storage import NDArray
from ..tiling import CACHE_LINE
from .intrinsics import at, opaque, prefetch, put, uncounted
from .jit import helper, kernel

_UNROLLED = 8
_AHEAD = 512  # entries between a prefetch and its use


@kernel
def arrange(
    data: NDArray,
    indices: NDArray,
    indptr: NDArray,
    values: NDArray,
    places: NDArray,
    bits: int,
    ends: NDArray,
    start: int,
    stop: int,
) -> None:
    """Sort the entries of one strip of rows by block. `ends` has a zero for each block."""
    for entry in range(at(indptr, start), at(indptr, stop)):
        block = at(indices, entry) >> bits
        put(ends, block, at(ends, block) + 1)
    filled = np.int64(at(indptr, start))
    for block in range(len(ends)):
        filled += at(ends, block)
        put(ends, block, filled - at(ends, block))
    for row in range(start, stop):
        for entry in range(at(indptr, row), at(indptr, row + 1)):
            block = at(indices, entry) >> bits
            slot = at(ends, block)
            put(ends, block, slot + 1)
            put(values, slot, at(data, entry))
            put(places, 2 * slot, row - start)
            put(places, 2 * slot + 1, at(indices, entry) - (block << bits))


@helper
def _add_term(operands: tuple[Any, Any, Any, Any], slot: Any, target: Any) -> None:
    """Add a term that is never -0.0, so that a sum is -0.0 only if it started so and met no entry."""
    values, places, x, out = operands
    term = at(values, slot) * at(x, at(places, 2 * slot + 1 - target)) + values.dtype.type(0)
    place = at(places, 2 * slot + target)
    put(out, place, at(out, place) + term)


@kernel
def add_strip(
    values: NDArray,
    places: NDArray,
    bits: int,
    ends: NDArray,
    entry: int,
    by_row: NDArray,
    by_column: NDArray,
    transposed: bool,
) -> None:
    """Add a strip times `by_column` to `by_row`, or the other way if `transposed`. It starts at `entry`."""
    target, line = np.int64(transposed), CACHE_LINE // values.itemsize
    for block in range(len(ends)):
        near, coming, end = by_column[block << bits :], 1 << bits, at(ends, block)
        out, x = (near, by_row) if transposed else (by_row, near)
        operands = uncounted(values), uncounted(places), uncounted(x), uncounted(out)
        while entry < end:
            prefetch(values, entry + _AHEAD, 1)
            prefetch(places, 2 * (entry + _AHEAD), 1)
            prefetch(near, min(coming, 2 << bits), 1)
            if entry + _UNROLLED <= end:
                for lane in range(_UNROLLED):
                    _add_term(operands, entry + lane, target)
                entry, coming = entry + _UNROLLED, coming + line
            else:
                _add_term(operands, entry, target)
                entry = opaque(entry + 1)

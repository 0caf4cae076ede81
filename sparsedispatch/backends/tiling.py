"""How the product kernels hold the rows of a dense factor in registers."""

import functools
from typing import NamedTuple

CACHE_LINE = 64


class Tiling(NamedTuple):
    """The constants that a kernel is compiled for. Lanes are a power of two, so that kernels are few."""

    lanes: int  # elements in a vector
    paired: bool  # rows are wider than that, so a tile is two vectors, which may overlap
    front: int  # elements to prefetch at the front of a pair
    back: int  # and at the back of a tile: together they reach each of its cache lines
    ahead: int  # entries between a prefetch and its use, so that some dozens of lines are on their way


def power_of_two_below(limit: int) -> int:
    """Return the largest power of two that is at most `limit`, or 1."""
    return 1 << max(limit.bit_length() - 1, 0)


@functools.cache
def tiling(width: int, itemsize: int, most_bytes: int) -> Tiling:
    """Return the tiling of rows of `width` elements, in vectors of at most `most_bytes`."""
    lanes, line = min(power_of_two_below(width), most_bytes // itemsize), CACHE_LINE // itemsize
    paired = width > lanes
    back = 1 if paired and lanes < line else lanes
    return Tiling(lanes, paired, max(lanes - line + 1, 1), back, 32 if lanes <= line else 16)

"""The scan for nan and inf, and the memory of its answer."""

from typing import Any

import numpy as np

from .. import settings
from ..backends import pool, tiers
from ..backends.views import tiles, unbroadcast
from ..storage import NDArray, Storage, read_only

__all__ = ["all_finite", "scan", "unbroadcast"]

_TILE = 1 << 18
# By the size of a float: the bits that are all set in nan and inf alone.
_EXPONENTS: dict[int, Any] = {
    2: np.uint16(0x7C00),
    4: np.uint32(0x7F80_0000),
    8: np.uint64(0x7FF0_0000_0000_0000),
}


def _scan_tile(values: NDArray) -> bool:
    return bool(np.count_nonzero(np.isfinite(values)) == values.size)


def scan(values: NDArray) -> bool:
    """Tell whether every value is finite, by reading them all."""
    if values.dtype.kind not in "fc":
        return True
    # NumPy's scan is vectorised too, so the compiler pays only from far more elements than usual.
    if not tiers.use_compiled(values.size >> 4):
        return _scan_tile(values) if values.size <= _TILE else _scan_tiles(values)
    values = _in_memory_order(values)
    exponent = _EXPONENTS.get(values.real.itemsize)
    if exponent is None or not values.flags.c_contiguous:
        return _scan_tiles(values)
    words = read_only(values.reshape(-1).view(exponent.dtype))
    kernel = tiers.compiled("finite").all_finite
    return all(pool.over_range(kernel, len(words), words.nbytes >> 4, words, exponent))


def _in_memory_order(values: NDArray) -> NDArray:
    """Return a view of the distinct elements, with positive strides from the longest to the shortest."""
    values = unbroadcast(np.atleast_1d(values))
    if values.flags.c_contiguous:
        return values
    values = np.flip(values, tuple(axis for axis, stride in enumerate(values.strides) if stride < 0))
    return values.transpose(np.argsort(values.strides)[::-1])


def _scan_tiles(values: NDArray) -> bool:
    if not values.size:
        return True
    values = _in_memory_order(values)
    return all(pool.run(_scan_tile, [(values[tile],) for tile in tiles(values.shape, _TILE)]))


def all_finite(x: Storage) -> bool:
    """Tell whether `x` holds no nan or inf. Owned memory is scanned once, and none under assume_finite."""
    memory = x.memory
    if memory.finite or settings.current().assume_finite:
        return True
    if memory.borrowed or x.data.size != memory.values.size:
        return scan(x.data)
    if memory.finite is None:
        memory.finite = scan(memory.values)
    return memory.finite

"""A hash table that numbers 64-bit keys."""

from typing import Any

import numpy as np

from ...storage import NDArray
from .jit import helper, kernel

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)  # 2**64 over the golden ratio, which spreads keys that lie in steps


@helper
def _slot(table: NDArray, bits: int, key: int) -> Any:
    """Return the row that holds `key`, or else the free one where it belongs."""
    slot = np.uint64(key) * _GOLDEN >> np.uint64(64 - bits)
    while table[slot, 1] and table[slot, 0] != key:
        slot = (slot + np.uint64(1)) & np.uint64(len(table) - 1)
    return slot


@kernel
def number(
    keys: NDArray, table: NDArray, bits: int, codes: NDArray, firsts: NDArray, start: int, count: int
) -> tuple[int, int]:
    """Number keys from `start` on, after the `count` in `firsts`, until an empty table is half full.

    A row of the table is a key and its number plus one. Return where it stopped, and the new count.
    """
    for code in range(count):
        slot = _slot(table, bits, keys[firsts[code]])
        table[slot, 0], table[slot, 1] = keys[firsts[code]], code + 1
    for at in range(start, len(keys)):
        slot = _slot(table, bits, keys[at])
        if not table[slot, 1]:
            if 2 * count >= len(table):
                return at, count
            firsts[count] = at
            count += 1
            table[slot, 0], table[slot, 1] = keys[at], count
        codes[at] = table[slot, 1] - 1
    return len(keys), count

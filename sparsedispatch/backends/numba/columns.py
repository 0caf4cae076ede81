"""The columns that a csr uses, found at the cost of its entries however wide it is."""

import numpy as np

from ...storage import NDArray
from .intrinsics import at, count_bits, lowest_bit, put
from .jit import kernel


@kernel
def mark_columns(indices: NDArray, words: NDArray) -> None:
    """Set a bit for each column in use."""
    for entry in range(len(indices)):
        column = np.int64(at(indices, entry))
        put(words, column >> 6, at(words, column >> 6) | 1 << (column & 63))


@kernel
def list_marked(words: NDArray, before: NDArray, ids: NDArray) -> None:
    """Write the position of each set bit, and how many come before each word."""
    count = 0
    for word in range(len(words)):
        put(before, word, count)
        bits = at(words, word)
        while bits:
            put(ids, count, word << 6 | lowest_bit(bits))
            bits &= bits - 1
            count += 1


@kernel
def rank_columns(
    indices: NDArray, words: NDArray, before: NDArray, ranks: NDArray, start: int, stop: int
) -> None:
    """Write the place of each entry's column among those in use."""
    for entry in range(start, stop):
        column = np.int64(at(indices, entry))
        lower = at(words, column >> 6) & ~(-1 << (column & 63))
        put(ranks, entry, at(before, column >> 6) + count_bits(lower))


@kernel
def drop_absent(words: NDArray, absent: int, ids: NDArray) -> int:
    """Move the words that are not `absent` to the front, write where they were, and count them."""
    count = 0
    for position in range(len(words)):
        word = at(words, position)
        put(words, count, word)
        put(ids, count, position)
        count += word != absent
    return count


@kernel
def flag_columns(indices: NDArray, used: NDArray) -> None:
    """Flag the columns in use."""
    for entry in range(len(indices)):
        put(used, at(indices, entry), True)


@kernel
def rank_sorted(keys: NDArray, bits: int, ids: NDArray, ranks: NDArray) -> int:
    """Write the columns in use, and the place of each entry's. Sorted keys are ``column << bits | slot``."""
    count, previous = 0, -1
    for key in keys:
        column = key >> bits
        count += column != previous
        put(ids, count - 1, column)
        put(ranks, key - (column << bits), count - 1)
        previous = column
    return count

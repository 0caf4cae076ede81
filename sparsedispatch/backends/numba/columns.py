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
def sort_by_digit(
    keys: NDArray,
    rows: NDArray,
    data: NDArray,
    new_keys: NDArray,
    new_rows: NDArray,
    new_data: NDArray,
    slots: NDArray,
    shift: int,
) -> None:
    """Move entries into the order of one digit of their keys. `slots` has a zero for each of its values."""
    mask = len(slots) - 1
    for entry in range(len(keys)):
        digit = at(keys, entry) >> shift & mask
        put(slots, digit, at(slots, digit) + 1)
    filled = 0
    for digit in range(len(slots)):
        filled += at(slots, digit)
        put(slots, digit, filled - at(slots, digit))
    for entry in range(len(keys)):
        key = at(keys, entry)
        slot = at(slots, key >> shift & mask)
        put(slots, key >> shift & mask, slot + 1)
        put(new_keys, slot, key)
        put(new_rows, slot, at(rows, entry))
        put(new_data, slot, at(data, entry))


@kernel
def find_runs(keys: NDArray, ids: NDArray, offsets: NDArray) -> int:
    """Write each distinct one of the sorted keys and where it starts, and count them."""
    count, previous = 0, -1
    for entry in range(len(keys)):
        key = at(keys, entry)
        put(ids, count, key)
        put(offsets, count, entry)
        count += key != previous
        previous = key
    put(offsets, count, len(keys))
    return count


@kernel
def number_rows(indptr: NDArray, rows: NDArray) -> None:
    """Write the row of each entry."""
    for row in range(len(indptr) - 1):
        for entry in range(at(indptr, row), at(indptr, row + 1)):
            put(rows, entry, row)

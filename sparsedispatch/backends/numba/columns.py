"""The columns that a csr uses, found at the cost of its entries however wide it is."""

import numpy as np

from ...storage import NDArray
from .intrinsics import at, count_bits, lowest_bit, put
from .jit import kernel

_DIGIT = 11  # most bits sorted in one pass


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
def _sort_pass(
    keys: NDArray,
    rows: NDArray,
    data: NDArray,
    new_keys: NDArray,
    new_rows: NDArray,
    new_data: NDArray,
    slots: NDArray,
    shift: int,
) -> None:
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
def _find_runs(keys: NDArray, ids: NDArray, offsets: NDArray) -> int:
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
def _number_rows(indptr: NDArray, rows: NDArray) -> None:
    for row in range(len(indptr) - 1):
        for entry in range(at(indptr, row), at(indptr, row + 1)):
            put(rows, entry, row)


def pack_columns(
    data: NDArray, indices: NDArray, indptr: NDArray, width: int
) -> tuple[NDArray, NDArray, NDArray, NDArray]:
    """Return the columns in use, and the data, indices and indptr of a csr that has them as its rows.

    A radix sort, unlike a counting sort, needs nothing of the size of `width`.
    """
    bits = max((width - 1).bit_length(), 1)
    step = -(-bits // -(-bits // _DIGIT))
    keys, rows = indices, np.empty_like(indices)
    _number_rows(indptr, rows)
    for shift in range(0, bits, step):
        moved = np.empty_like(keys), np.empty_like(rows), np.empty_like(data)
        _sort_pass(keys, rows, data, *moved, np.zeros(1 << step, keys.dtype), shift)
        keys, rows, data = moved
    ids, offsets = np.empty_like(keys), np.empty(len(keys) + 1, keys.dtype)
    count = _find_runs(keys, ids, offsets)
    return ids[:count].copy(), data, rows, offsets[: count + 1]

"""SpGEMM, row by row: one pass counts, and a second fills in sorted rows. The factors need not be sorted."""

from typing import Any

import numpy as np

from ...storage import NDArray
from .intrinsics import at, drain_flags, lowest_bit, prefetch, put, uncounted
from .jit import helper, kernel

_AHEAD = 4  # entries of the left factor between a prefetch and its use
_SET = -1


@helper
def _is_sorted(indices: Any, indptr: Any, row: Any) -> bool:
    entry, end = at(indptr, row) + 1, at(indptr, row + 1)
    while entry < end and at(indices, entry - 1) < at(indices, entry):
        entry += 1
    return bool(entry >= end)


@kernel
def count_rows(
    a_indices: NDArray,
    a_indptr: NDArray,
    b_indices: NDArray,
    b_indptr: NDArray,
    seen_in: NDArray,
    start: int,
    stop: int,
) -> int:
    """Count the entries in rows of the product. `seen_in` has an element for each column, in none of them."""
    count, last, end = 0, len(a_indices) - 1, np.int64(at(a_indptr, start))
    for row in range(start, stop):
        begin, end = end, np.int64(at(a_indptr, row + 1))
        if end == begin:
            continue
        if end - begin == 1 and _is_sorted(uncounted(b_indices), uncounted(b_indptr), at(a_indices, begin)):
            inner = at(a_indices, begin)
            count += at(b_indptr, inner + 1) - at(b_indptr, inner)
            continue
        stamp = seen_in.dtype.type(row + 1)
        for entry in range(begin, end):
            prefetch(b_indices, at(b_indptr, at(a_indices, min(entry + _AHEAD, last))), 1)
            inner = at(a_indices, entry)
            other, finish = np.int64(at(b_indptr, inner)), np.int64(at(b_indptr, inner + 1))
            while other < finish:
                column = at(b_indices, other)
                count += at(seen_in, column) != stamp
                put(seen_in, column, stamp)
                other += 1
    return count


@helper
def _bits_between(lowest: int, highest: int) -> int:
    from_lowest, above_highest = -1 << lowest, -2 << highest
    return from_lowest & ~above_highest


@helper
def _write_word(buffers: tuple[Any, Any, Any, Any], word: Any, slot: Any) -> Any:
    """Move the sums of the columns that one word marks into the result, and return the next slot."""
    data, indices, sums, bottom = buffers
    bits = at(bottom, word)
    put(bottom, word, 0)
    while bits:
        column = word << 6 | lowest_bit(bits)
        bits &= bits - 1
        put(indices, slot, column)
        put(data, slot, at(sums, column))
        put(sums, column, 0)
        slot += 1
    return slot


@kernel
def fill_rows(
    a: tuple[NDArray, NDArray, NDArray],
    b: tuple[NDArray, NDArray, NDArray],
    out: tuple[NDArray, NDArray, NDArray],
    accumulator: tuple[NDArray, NDArray, NDArray, NDArray],
    slot: int,
    start: int,
    stop: int,
) -> None:
    """Write rows of the product from `slot` on. Matrices are ``(data, indices, indptr)``.

    Columns are sorted without comparisons: each sets a bit in the bottom level of marks, each higher level
    has a byte for every 64 marks of the one below, and a walk down from the top meets them in order. Bits
    keep the largest level in the cache, and bytes are set without being read. The `accumulator` is all zero
    before and after.
    """
    a_data, a_indices, a_indptr = a
    b_data, b_indices, b_indptr = b
    data, indices, indptr = out
    sums, bottom, middle, top = accumulator
    buffers = uncounted(data), uncounted(indices), uncounted(sums), uncounted(bottom)
    zero, last, end = data.dtype.type(0), len(a_indices) - 1, np.int64(at(a_indptr, start))
    for row in range(start, stop):
        begin, end = end, np.int64(at(a_indptr, row + 1))
        if end - begin == 1 and _is_sorted(uncounted(b_indices), uncounted(b_indptr), at(a_indices, begin)):
            value, inner = at(a_data, begin), at(a_indices, begin)
            other, finish = np.int64(at(b_indptr, inner)), np.int64(at(b_indptr, inner + 1))
            while other < finish:
                put(indices, slot, at(b_indices, other))
                put(data, slot, zero + value * at(b_data, other))
                slot, other = slot + 1, other + 1
        elif end > begin:
            least, most = len(sums), -1
            for entry in range(begin, end):
                coming = at(b_indptr, at(a_indices, min(entry + _AHEAD, last)))
                prefetch(b_indices, coming, 16)
                prefetch(b_data, coming, 16)
                value, inner = at(a_data, entry), at(a_indices, entry)
                other, finish = np.int64(at(b_indptr, inner)), np.int64(at(b_indptr, inner + 1))
                while other < finish:
                    column = at(b_indices, other)
                    least, most = min(least, column), max(most, column)
                    put(sums, column, at(sums, column) + value * at(b_data, other))
                    put(bottom, column >> 6, at(bottom, column >> 6) | 1 << (column & 63))
                    put(middle, column >> 6, _SET)
                    if len(top):
                        put(top, column >> 12, _SET)
                    other += 1
            if most - least < 64:  # A band. To read the bytes so soon after writing them would stall.
                for word in range(least >> 6, (most >> 6) + 1):
                    slot = _write_word(buffers, word, slot)
                    put(middle, word, 0)
                    if len(top):
                        put(top, word >> 6, 0)
                put(indptr, row + 1, slot)
                continue
            for high in range(least >> 18, (most >> 18) + 1):
                groups = drain_flags(top, high << 6) if len(top) else _bits_between(least >> 12, most >> 12)
                while groups:
                    group = high << 6 | lowest_bit(groups)
                    groups &= groups - 1
                    words = drain_flags(middle, group << 6)
                    while words:
                        slot = _write_word(buffers, group << 6 | lowest_bit(words), slot)
                        words &= words - 1
        put(indptr, row + 1, slot)

"""The product of two csr matrices, row by row: one pass counts, and a second fills in sorted rows."""

import numpy as np

from ...storage import NDArray
from .intrinsics import at, lowest_bit, prefetch, put
from .jit import inline, kernel

_AHEAD = 4  # entries of the left factor between a prefetch and its use
_NARROW = 1 << 16  # columns up to which two levels of bits are scanned fast enough


@kernel
def count_terms(a_indices: NDArray, a_indptr: NDArray, b_indptr: NDArray, before: NDArray) -> None:
    """Write the number of multiplications that come before each row."""
    terms = 0
    for row in range(len(a_indptr) - 1):
        put(before, row, terms)
        for entry in range(at(a_indptr, row), at(a_indptr, row + 1)):
            inner = at(a_indices, entry)
            terms += at(b_indptr, inner + 1) - at(b_indptr, inner)
    put(before, len(a_indptr) - 1, terms)


@kernel
def count_rows(
    a_indices: NDArray,
    a_indptr: NDArray,
    b_indices: NDArray,
    b_indptr: NDArray,
    seen_in: NDArray,
    counts: NDArray,
    start: int,
    stop: int,
) -> None:
    """Write the length of each row of the product. `seen_in` holds a zero for each column."""
    last = len(a_indices) - 1
    for row in range(start, stop):
        count = 0
        for entry in range(at(a_indptr, row), at(a_indptr, row + 1)):
            prefetch(b_indices, at(b_indptr, at(a_indices, min(entry + _AHEAD, last))), 16)
            inner = at(a_indices, entry)
            for other in range(at(b_indptr, inner), at(b_indptr, inner + 1)):
                column = at(b_indices, other)
                count += at(seen_in, column) != row + 1
                put(seen_in, column, row + 1)
        put(counts, row, count)


@inline
def _set_bit(words: NDArray, bit: int) -> None:
    put(words, bit >> 6, at(words, bit >> 6) | 1 << (bit & 63))


@kernel
def fill_rows(
    a: tuple[NDArray, NDArray, NDArray],
    b: tuple[NDArray, NDArray, NDArray],
    out: tuple[NDArray, NDArray, NDArray],
    sums: NDArray,
    seen: NDArray,
    found: NDArray,
    levels: tuple[NDArray, NDArray, NDArray],
    start: int,
    stop: int,
) -> None:
    """Write the values and columns of rows of the product. Matrices are ``(data, indices, indptr)``.

    `sums`, `seen` and `found` have a zero for each column, and one more. Columns are sorted without
    comparisons: each sets a bit in the first of `levels`, each later level has a bit for every word of the
    one before, and a walk down from the top meets them in order.
    """
    a_data, a_indices, a_indptr = a
    b_data, b_indices, b_indptr = b
    data, indices, indptr = out
    bottom, middle, top = levels
    last, wide = len(a_indices) - 1, len(sums) > _NARROW
    for row in range(start, stop):
        count = 0
        for entry in range(at(a_indptr, row), at(a_indptr, row + 1)):
            coming = at(b_indptr, at(a_indices, min(entry + _AHEAD, last)))
            prefetch(b_indices, coming, 16)
            prefetch(b_data, coming, 16)
            value, inner = at(a_data, entry), at(a_indices, entry)
            for other in range(at(b_indptr, inner), at(b_indptr, inner + 1)):
                column = at(b_indices, other)
                put(sums, column, at(sums, column) + value * at(b_data, other))
                put(found, count, column)
                count += 1 - at(seen, column)
                put(seen, column, 1)
        for slot in range(count):
            column = at(found, slot)
            _set_bit(bottom, column)
            _set_bit(middle, column >> 6)
            if wide:
                _set_bit(top, column >> 12)
        if not wide:
            put(top, 0, (1 << len(middle)) - 1)
        slot, high = np.int64(at(indptr, row)), 0
        end = slot + count
        while slot < end:
            upper = at(top, high)
            put(top, high, 0)
            while upper:
                group = high << 6 | lowest_bit(upper)
                upper &= upper - 1
                words = at(middle, group)
                put(middle, group, 0)
                while words:
                    word = group << 6 | lowest_bit(words)
                    words &= words - 1
                    bits = at(bottom, word)
                    put(bottom, word, 0)
                    while bits:
                        column = word << 6 | lowest_bit(bits)
                        bits &= bits - 1
                        put(indices, slot, column)
                        put(data, slot, at(sums, column))
                        put(sums, column, 0)
                        put(seen, column, 0)
                        slot += 1
            high += 1

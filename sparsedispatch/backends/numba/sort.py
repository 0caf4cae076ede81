"""The steps of a counting sort by row, and a sort by column within rows.

A bucket is the rows that agree but for `shift` low bits.
"""

from typing import Any

import numpy as np

from ...storage import NDArray
from .entries import i64, row_of
from .intrinsics import at, load, opaque, prefetch_to_write, put, store, uncounted
from .jit import helper, kernel
from .network import SORT_LANES, sort_keys, sorted_lanes

_DIGIT = 8  # bits that one pass of the radix sort orders
_BLOCK = 4096  # ids that are compared without a branch, between chances to stop


@kernel
def number_rows(indptr: NDArray, rows: NDArray, start: int, stop: int) -> None:
    """Write the row of each entry."""
    for row in range(start, stop):
        for slot in range(at(indptr, row), at(indptr, row + 1)):
            put(rows, slot, row)


@kernel
def first_fall(ids: NDArray) -> int:
    """Return where the first block starts in which the ids go down, or their count if none does."""
    for start in range(1, len(ids), _BLOCK):
        falls = False
        for k in range(start, min(start + _BLOCK, len(ids))):
            falls |= at(ids, k) < at(ids, k - 1)
        if falls:
            return start
    return len(ids)


@kernel
def rewrap(
    indptr: NDArray, indices: NDArray, width: int, new_width: int, out_indptr: NDArray, out_indices: NDArray,
    start: int, stop: int,
) -> None:  # fmt: skip
    """Write the columns of some rows in a matrix of another width, and the new rows that start in them."""
    new_row = -(-start * width // new_width)
    edge = new_row * new_width  # where that row starts, as a flat position
    for row in range(start, stop):
        for slot in range(at(indptr, row), at(indptr, row + 1)):
            flat = row * width + at(indices, slot)
            while edge <= flat:
                put(out_indptr, new_row, slot)
                new_row, edge = new_row + 1, edge + new_width
            put(out_indices, slot, flat - edge + new_width)
    while edge < stop * width:
        put(out_indptr, new_row, at(indptr, stop))
        new_row, edge = new_row + 1, edge + new_width


@kernel
def end_rows(rows: NDArray, indptr: NDArray) -> None:
    """Write the offsets of sorted row ids over the zeros of `indptr`."""
    for slot in range(len(rows)):
        put(indptr, at(rows, slot) + 1, slot + 1)
    end = 0
    for row in range(len(indptr)):
        end = max(end, at(indptr, row))
        put(indptr, row, end)


@kernel
def count_buckets(rows: NDArray, shift: int, counts: NDArray, start: int, stop: int) -> None:
    """Add a part's entries to the count of each bucket."""
    for k in range(start, stop):
        bucket = at(rows, k) >> shift
        put(counts, bucket, at(counts, bucket) + 1)


@kernel
def start_buckets(cursors: NDArray) -> None:
    """Turn ``cursors[part, bucket]`` from counts into first slots."""
    total = 0
    for bucket in range(cursors.shape[1]):
        for part in range(cursors.shape[0]):
            count = cursors[part, bucket]
            cursors[part, bucket] = total
            total += count


@kernel
def fill_buckets(
    rows: NDArray, offsets: Any, columns: Any, data: NDArray, shift: int, cursors: NDArray,
    out_columns: NDArray, out: NDArray, low_bits: Any, start: int, stop: int,
) -> None:  # fmt: skip
    """Move a part's entries to their buckets.

    One of `offsets` and `columns` is None. So is `low_bits`, where a bucket is one row.
    """
    column = 0 if offsets is None else row_of(offsets, start)
    while start < stop:
        end = stop if offsets is None else min(i64(at(offsets, column + 1)), stop)
        for k in range(start, end):
            row = i64(at(rows, k))
            bucket = row if low_bits is None else row >> shift
            slot = at(cursors, bucket)
            put(cursors, bucket, slot + 1)
            put(out_columns, slot, column if columns is None else at(columns, k))
            put(out, slot, at(data, k))
            if low_bits is not None:
                put(low_bits, slot, row - (bucket << shift))
                # The processor follows only a few dozen streams unasked.
                prefetch_to_write(out_columns, slot + 16, 1)
                prefetch_to_write(out, slot + 16, 1)
                prefetch_to_write(low_bits, slot + 32, 1)
        column, start = column + 1, end


@helper
def _longest(indptr: NDArray, start: int, stop: int) -> int:
    longest = 0
    for row in range(start, stop):
        longest = max(longest, at(indptr, row + 1) - at(indptr, row))
    return longest


@helper
def _copy(source: NDArray, start: int, target: NDArray, place: int, count: int) -> None:
    for k in range(count):
        put(target, place + k, at(source, start + k))


@helper
def _count_to_cursors(cursors: NDArray, start: int, stop: int, total: int) -> None:
    """Replace each count by the sum of `total` and those before it."""
    for k in range(start, stop):
        count = at(cursors, k)
        put(cursors, k, total)
        total += count


@kernel
def sort_buckets(
    offsets: NDArray, shift: int, low_bits: NDArray, indptr: NDArray, columns: NDArray, data: NDArray,
    first: int, last: int,
) -> None:  # fmt: skip
    """Sort each of some buckets by row, and write its rows' ends over the zeros of `indptr`."""
    largest = _longest(offsets, first, last)
    spare_columns, spare_data = np.empty(largest, columns.dtype), np.empty(largest, data.dtype)
    for bucket in range(first, last):
        start, stop = i64(at(offsets, bucket)), i64(at(offsets, bucket + 1))
        base = (bucket << shift) + 1
        for k in range(start, stop):
            cursor = base + at(low_bits, k)
            put(indptr, cursor, at(indptr, cursor) + 1)
            put(spare_columns, k - start, at(columns, k))
            put(spare_data, k - start, at(data, k))
        _count_to_cursors(indptr, base, min(base + (1 << shift), len(indptr)), start)
        for k in range(start, stop):
            cursor = base + at(low_bits, k)
            slot = at(indptr, cursor)
            put(indptr, cursor, slot + 1)
            put(columns, slot, at(spare_columns, k - start))
            put(data, slot, at(spare_data, k - start))


@kernel
def count_disorder(indptr: NDArray, indices: NDArray, start: int, stop: int) -> int:
    """Count the entries of these rows whose column is not past that of the one before it in its row."""
    first, count = at(indptr, start), 0
    for slot in range(first + 1, at(indptr, stop)):  # across rows, so that the loop is long and vectorised
        count += at(indices, slot) <= at(indices, slot - 1)
    for row in range(start, stop):
        slot = at(indptr, row)
        if first < slot < at(indptr, row + 1):
            count -= at(indices, slot) <= at(indices, slot - 1)
    return count


@kernel
def is_sound(indptr: NDArray, indices: NDArray, width: int, start: int, stop: int) -> bool:
    """Tell whether unchecked rows have rising offsets within `indices`, and rising columns below `width`."""
    is_bad = at(indptr, start) < 0 or at(indptr, stop) > len(indices)
    for row in range(start, stop):
        is_bad |= at(indptr, row) > at(indptr, row + 1)
    if is_bad:
        return False
    falls, before = indices.dtype.type(0), -1
    for slot in range(at(indptr, start) + 1, at(indptr, stop)):
        falls = indices.dtype.type(falls + (at(indices, slot) <= at(indices, slot - 1)))
    for row in range(start, stop):
        low, high = at(indptr, row), at(indptr, row + 1)
        if low < high:  # A row may start anywhere. If it rises, its ends bound it.
            least, most = at(indices, low), at(indices, high - 1)
            is_bad |= (least < 0) | (most >= width)
            falls, before = indices.dtype.type(falls - (least <= before)), most
    return not (is_bad or falls)


@helper
def _radix_sort(columns: NDArray, data: NDArray, length: int, cursors: NDArray) -> int:
    """Sort the first `length` entries, moving them between that place and the next. Return where they end."""
    source, shift, highest = 0, 0, 0
    for k in range(length):
        highest |= at(columns, k)
    while shift < 64 and highest >> shift:
        for digit in range(1 << _DIGIT):
            put(cursors, digit, 0)
        for k in range(source, source + length):
            digit = (at(columns, k) >> shift) % (1 << _DIGIT)
            put(cursors, digit, at(cursors, digit) + 1)
        _count_to_cursors(cursors, 0, 1 << _DIGIT, length - source)
        for k in range(source, source + length):
            digit = (at(columns, k) >> shift) % (1 << _DIGIT)
            slot = at(cursors, digit)
            put(cursors, digit, slot + 1)
            put(columns, slot, at(columns, k))
            put(data, slot, at(data, k))
        source, shift = length - source, shift + _DIGIT
    return source


@kernel
def sort_rows(
    indptr: NDArray, indices: NDArray, data: NDArray, key: NDArray, shift: int,
    out_indices: NDArray, out: NDArray, start: int, stop: int,
) -> None:  # fmt: skip
    """Sort each row by column, stably. The target may be the source.

    Rows are taken in windows of ``2**shift`` entries. A column and its place in the window make one number
    of the dtype of `key`, so only the sort of those runs row by row. A longer row gets a radix sort.
    """
    window, longest = min(1 << shift, at(indptr, stop) - at(indptr, start)), _longest(indptr, start, stop)
    room = 2 * longest if longest > window else 0
    columns, values = np.empty(room, indices.dtype), np.empty(max(room, window), data.dtype)
    buffer, cursors = np.empty(2 * (window + SORT_LANES), key.dtype), np.empty(1 << _DIGIT, np.int64)
    keys, ordered = uncounted(buffer), uncounted(buffer)[window + SORT_LANES :]
    while start < stop:
        first, end = i64(at(indptr, start)), start + 1
        while end < stop and at(indptr, end + 1) - first <= window:
            end += 1
        count = at(indptr, end) - first
        _copy(data, first, values, 0, count)
        if count > window:
            _copy(indices, first, columns, 0, count)
            place = _radix_sort(columns, values, count, cursors)
            _copy(columns, place, out_indices, first, count)
            _copy(values, place, out, first, count)
        else:
            for k in range(count):
                put(buffer, k, i64(at(indices, first + k)) << shift | k)
            for row in range(start, end):
                own, length = at(indptr, row) - first, at(indptr, row + 1) - at(indptr, row)
                if length <= SORT_LANES:
                    store(ordered, own, sorted_lanes(load(keys, own, SORT_LANES), length))
                    continue
                for k in range(own, own + length, SORT_LANES):
                    store(ordered, k, load(keys, k, SORT_LANES))
                sort_keys(ordered[own:], length)
            for k in range(count):
                found = opaque(i64(at(ordered, k)))  # A vector gather would be slower.
                put(out_indices, first + k, found >> shift)
                put(out, first + k, at(values, found & ((1 << shift) - 1)))
        start = end


@kernel
def add_repeats(
    indptr: NDArray, indices: NDArray, data: NDArray, out_indptr: NDArray, out_indices: NDArray, out: NDArray,
    dropped: int, start: int, stop: int,
) -> None:  # fmt: skip
    """Copy sorted rows, adding up the entries of one column. Earlier rows have `dropped` repeats."""
    place = at(indptr, start) - dropped
    for row in range(start, stop):
        previous = -1
        for slot in range(at(indptr, row), at(indptr, row + 1)):
            column = at(indices, slot)
            if column == previous:
                put(out, place - 1, at(out, place - 1) + at(data, slot))
            else:
                put(out_indices, place, column)
                put(out, place, at(data, slot))
                place, previous = place + 1, column
        put(out_indptr, row + 1, place)

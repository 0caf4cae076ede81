"""Gathering rows and columns, and adding up dense rows by id.

What is only moved comes as bytes, so that one compile serves every dtype. Subscripts are cast to unsigned,
which spares Numba's test for negative ones.
"""

import numpy as np

from ...storage import NDArray
from .entries import u
from .intrinsics import at, load, prefetch, put, store, uncounted
from .jit import helper, kernel

_AHEAD = 12  # rows between a prefetch and its use
_LINE = 64  # bytes


@helper
def _move(source: NDArray, start: int, target: NDArray, place: int, count: int, size: int) -> None:
    """Copy exactly `count` elements of `size` bytes."""
    for done in range(count * size):
        put(target, place * size + done, at(source, start * size + done))


@helper
def _fetch(source: NDArray, start: int, count: int) -> None:
    """Start to fetch the head of a row, without a branch. The processor follows a long row by itself."""
    for line in range(4):
        prefetch(source, start + min(line * _LINE, count - 1), 1)


@helper
def _first_from(ascending: NDArray, low: int, high: int, value: int) -> int:
    """Return the first slot in ``range(low, high)`` that holds at least `value`, or `high`."""
    while low < high:
        middle = (low + high) >> 1
        low, high = (middle + 1, high) if ascending[u(middle)] < value else (low, middle)
    return low


@kernel
def measure_rows(
    indptr: NDArray, indices: NDArray, rows: NDArray, low: int, high: int, starts: NDArray, offsets: NDArray
) -> int:
    """Write where each selected row starts in the source and in the result, and return the total length.

    Unless `high` is negative, only the columns in ``range(low, high)`` count. `rows` may be the caller's
    own buffer, so each is checked as it is read: the total is -1 if one is out of range.
    """
    indptr, indices = uncounted(indptr), uncounted(indices)
    total = 0
    for k in range(len(rows)):
        prefetch(indptr, rows[min(k + 4 * _AHEAD, len(rows) - 1)], 1)
        row = u(rows[k] + (len(indptr) - 1) * (rows[k] < 0))
        if row >= u(len(indptr) - 1):
            return -1
        start, stop = indptr[row] + 0, indptr[row + u(1)] + 0  # as int64
        if high >= 0 and stop - start > 64:
            start, stop = _first_from(indices, start, stop, low), _first_from(indices, start, stop, high)
        elif high >= 0:  # In a short row, counting has no branches to mispredict.
            before = below = 0
            for slot in range(start, stop):
                before += indices[u(slot)] < low
                below += indices[u(slot)] < high
            start, stop = start + before, start + below
        starts[k], offsets[k] = start, total
        total += stop - start
    offsets[len(rows)] = total
    return total


@kernel
def copy_rows(
    starts: NDArray, offsets: NDArray, indices: NDArray, index_size: int, out_indices: NDArray,
    data: NDArray, size: int, out: NDArray, start: int, stop: int,
) -> None:  # fmt: skip
    """Fill a range of the result's slots, which may start inside a row.

    Rows are short and of any length, so an exact copy would cost several mispredicted branches for each.
    Whole lines are copied wherever that stays within the range: the next row mends what they overrun.
    """
    indices, out_indices = uncounted(indices), uncounted(out_indices)
    data, out = uncounted(data), uncounted(out)
    step, slack = _LINE // max(size, index_size), _LINE // min(size, index_size)
    stored = len(data) // size
    row = _first_from(offsets, 0, len(offsets), start + 1) - 1
    while start < stop:
        soon = min(row + _AHEAD, len(starts) - 1)
        slot, count = starts[u(soon)], offsets[u(soon + 1)] - offsets[u(soon)]
        _fetch(indices, slot * index_size, count * index_size)
        _fetch(data, slot * size, count * size)
        end = min(offsets[u(row + 1)], stop)
        shift = starts[u(row)] - offsets[u(row)]
        safe = min(end, stop - slack, stored - slack - shift)
        while start < safe:
            store(out_indices, start * index_size, load(indices, (start + shift) * index_size, _LINE))
            store(out, start * size, load(data, (start + shift) * size, _LINE))
            start += step
        if start < end:
            _move(indices, start + shift, out_indices, start, end - start, index_size)
            _move(data, start + shift, out, start, end - start, size)
        row, start = row + 1, end


@kernel
def gather_rows(data: NDArray, rows: NDArray, width: int, out: NDArray, start: int, stop: int) -> None:
    """Copy dense rows of a line or more. Those of a large table miss the cache, so they are prefetched."""
    data = uncounted(data)
    for k in range(start, stop):
        _fetch(data, rows[u(min(k + _AHEAD, stop - 1))] * width, width)
        source, last = rows[u(k)] * width, width - _LINE
        for done in range(0, width, _LINE):
            store(out, k * width + min(done, last), load(data, source + min(done, last), _LINE))


@kernel
def count_columns(
    indptr: NDArray, indices: NDArray, firsts: NDArray, lengths: NDArray, start: int, stop: int
) -> None:
    """Write the length of each result row. Column ``c`` comes ``firsts[c + 1] - firsts[c]`` times."""
    for row in range(start, stop):
        length = 0
        for slot in range(indptr[u(row)], indptr[u(row + 1)]):
            length += firsts[u(indices[u(slot)] + 1)] - firsts[u(indices[u(slot)])]
        lengths[u(row)] = length


@kernel
def place_columns(
    indptr: NDArray, indices: NDArray, firsts: NDArray, order: NDArray, offsets: NDArray, longest: int,
    columns: NDArray, slots: NDArray, start: int, stop: int,
) -> None:  # fmt: skip
    """Write the column and the source slot of each entry. Rows of up to `longest` entries come out sorted."""
    found, origins = np.empty(longest, columns.dtype), np.empty(longest, slots.dtype)
    for row in range(start, stop):
        begin, end = offsets[u(row)], offsets[u(row + 1)]
        place, slot = begin, indptr[u(row)] + 0
        while place < end:  # An entry that is not selected is written too, and then overwritten.
            first, last = firsts[u(indices[u(slot)])], firsts[u(indices[u(slot)] + 1)]
            columns[u(place)], slots[u(place)] = order[u(first)], slot
            if last - first > 1:
                for k in range(1, last - first):
                    columns[u(place + k)], slots[u(place + k)] = order[u(first + k)], slot
            place, slot = place + (last - first), slot + 1
        if 1 < end - begin <= longest:  # Counting the smaller columns has no branches to mispredict.
            for k in range(end - begin):
                found[u(k)], origins[u(k)] = columns[u(begin + k)], slots[u(begin + k)]
            for k in range(end - begin):
                place = begin
                for other in range(end - begin):
                    place += found[u(other)] < found[u(k)]
                columns[u(place)], slots[u(place)] = found[u(k)], origins[u(k)]


@kernel
def add_rows(out: NDArray, rows: NDArray, values: NDArray) -> None:
    """Add each row of `values` to the row of `out` that `rows` names, in order."""
    for k in range(len(rows)):
        row = u(rows[k])
        for column in range(out.shape[1]):
            out[row, column] += values[k, column]


@kernel
def append_to_rows(
    indptr: NDArray, indices: NDArray, data: NDArray, shift: int, cursors: NDArray,
    out_indices: NDArray, out_data: NDArray, start: int, stop: int,
) -> None:  # fmt: skip
    """Copy each row to its cursor, with its columns moved right by `shift`, and advance the cursor."""
    for row in range(start, stop):
        to = np.int64(cursors[row])
        for slot in range(indptr[row], indptr[row + 1]):
            out_indices[u(to)] = indices[u(slot)] + shift
            out_data[u(to)] = data[u(slot)]
            to += 1
        cursors[row] = to

"""Gathering rows and columns, and adding up dense rows by id.

What is only moved comes as bytes, so that one compile serves every dtype. Subscripts are cast to unsigned,
which spares Numba's test for negative ones.
"""

import numpy as np

from ...storage import NDArray
from . import arithmetic  # noqa: F401 - It defines + on vectors.
from .entries import i64, u
from .intrinsics import at, load, prefetch, put, store, uncounted
from .jit import helper, kernel

_AHEAD = 12  # rows between a prefetch and its use
_LINE = 64  # bytes
_LANES = 8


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
def link_columns(columns: NDArray, heads: NDArray, nexts: NDArray, copies: NDArray) -> bool:
    """List the places at which each column is selected, and tell whether any is selected twice.

    Places count from one. ``heads[column]`` is zero or its first place, negated if more follow in `nexts`.
    `copies` has the length of the list from each place on.
    """
    has_repeats = False
    for place in range(len(columns), 0, -1):
        column = at(columns, place - 1)
        later = abs(at(heads, column))
        put(nexts, place, later)
        put(copies, place, at(copies, later) + 1)
        put(heads, column, -place if later else place)
        has_repeats |= later != 0
    return has_repeats


@kernel
def count_columns(
    indptr: NDArray,
    indices: NDArray,
    heads: NDArray,
    copies: NDArray,
    lengths: NDArray,
    start: int,
    stop: int,
) -> None:
    """Write the length of each row of a selection of columns."""
    for row in range(start, stop):
        length = 0
        for slot in range(at(indptr, row), at(indptr, row + 1)):
            length += at(copies, abs(at(heads, at(indices, slot))))
        put(lengths, row, length)


@kernel
def place_columns(
    indptr: NDArray, indices: NDArray, data: NDArray, heads: NDArray, nexts: NDArray,
    offsets: NDArray, out_indices: NDArray, out: NDArray, start: int, stop: int,
) -> None:  # fmt: skip
    """Copy each entry to the places of its column, without sorting the rows."""
    for row in range(start, stop):
        slot, to, end = i64(at(indptr, row)), i64(at(offsets, row)), at(offsets, row + 1)
        while to < end:  # An entry that is not selected is written too, and then overwritten.
            place, value = i64(at(heads, at(indices, slot))), at(data, slot)
            if place < 0:
                place = -place
                while at(nexts, place):
                    put(out_indices, to, place - 1)
                    put(out, to, value)
                    place, to = i64(at(nexts, place)), to + 1
            put(out_indices, to, place - 1)
            put(out, to, value)
            slot, to = slot + 1, to + (place != 0)


@kernel
def count_flags(indptr: NDArray, flags: NDArray, lengths: NDArray, start: int, stop: int) -> None:
    """Write how many entries of each row are flagged."""
    for row in range(start, stop):
        length = 0
        for slot in range(at(indptr, row), at(indptr, row + 1)):
            length += at(flags, slot)
        put(lengths, row, length)


@kernel
def copy_flagged(
    indptr: NDArray, indices: NDArray, data: NDArray, flags: NDArray,
    offsets: NDArray, out_indices: NDArray, out: NDArray, start: int, stop: int,
) -> None:  # fmt: skip
    """Copy the flagged entries of some rows. The others are written too, and then overwritten."""
    slot, to, end = i64(at(indptr, start)), i64(at(offsets, start)), at(offsets, stop)
    while to < end:
        put(out_indices, to, at(indices, slot))
        put(out, to, at(data, slot))
        slot, to = slot + 1, to + at(flags, slot)


@kernel
def add_rows(out: NDArray, rows: NDArray, values: NDArray, low: int, high: int) -> None:
    """Add each row of `values` to the row that `rows` names, in order, if that is in ``out[low:high]``."""
    width = out.shape[1]
    whole = width - width % _LANES
    for k in range(len(rows)):
        row = at(rows, k)
        if not low <= row < high:
            continue
        target, source = row * width, k * width
        for j in range(0, whole, _LANES):
            store(out, target + j, load(out, target + j, _LANES) + load(values, source + j, _LANES))
        for j in range(whole, width):
            put(out, target + j, at(out, target + j) + at(values, source + j))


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

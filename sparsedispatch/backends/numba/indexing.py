"""Gathering rows and columns, and adding up dense rows by id.

What is only moved comes as bytes, so that one compile serves every dtype. Subscripts are cast to unsigned,
which spares Numba's test for negative ones.
"""

from typing import Any

import numpy as np

from ...storage import NDArray
from .arithmetic import read, write
from .entries import i64, u
from .intrinsics import at, count_bits, drain_flags, load, lowest_bit, prefetch, put, store, uncounted, zeros
from .jit import helper, kernel

_AHEAD = 12  # rows between a prefetch and its use
_LINE = 64  # bytes
_WORD_BITS = 6
_WORD = 1 << _WORD_BITS  # slots whose marks make one integer
_LANES, _SUMMED = 8, 16  # elements of a row that are added at once, in narrow rows and in wide ones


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
def link_columns(columns: NDArray, chosen: NDArray, heads: NDArray, nexts: NDArray, copies: NDArray) -> None:
    """Write -1 over the zero in `chosen` of each selected column, and list the places at which it comes.

    Places count from one. ``heads[column]`` is its first place, negated if more follow in `nexts`. `copies`
    has the length of the list from each place on.
    """
    put(copies, 0, 0)
    for place in range(len(columns), 0, -1):
        column = at(columns, place - 1)
        later = abs(at(heads, column)) if at(chosen, column) else 0
        put(chosen, column, -1)
        put(nexts, place, later)
        put(copies, place, at(copies, later) + 1)
        put(heads, column, -place if later else place)


@helper
def _mark(indices: NDArray, slot: int, flags: Any, chosen: Any, low: int, high: int) -> Any:
    """Return -1 for a selected entry, and 0 for another. Flags, a table or else a range of columns decide."""
    if flags is not None:
        return -i64(at(flags, slot))
    if chosen is not None:
        return i64(at(chosen, at(indices, slot)))
    return -i64(u(at(indices, slot) - low) < u(high - low))


@kernel
def mark_kept(
    indices: NDArray, flags: Any, chosen: Any, heads: Any, copies: Any, low: int, high: int,
    size: int, marks: NDArray, ends: NDArray, start: int, stop: int,
) -> None:  # fmt: skip
    """Set a bit for each selected slot, and count the entries that each block of `size` words gives."""
    kept = np.zeros(size * _WORD, np.int8)
    for block in range(start, stop):
        first, count = block * size * _WORD, 0
        for k in range(min(len(indices) - first, len(kept))):
            put(kept, k, _mark(indices, first + k, flags, chosen, low, high))
        for word in range(size):
            bits = drain_flags(kept, word * _WORD)
            put(marks, block * size + word, bits)
            if copies is None:
                count += count_bits(bits)
            else:
                while bits:
                    column = at(indices, first + word * _WORD + lowest_bit(bits))
                    count, bits = count + at(copies, abs(at(heads, column))), bits & (bits - 1)
        put(ends, block + 1, count)


@kernel
def copy_kept(
    indptr: NDArray, indices: NDArray, data: NDArray, heads: Any, nexts: Any, low: int,
    size: int, marks: NDArray, ends: NDArray, out_indptr: NDArray, out_indices: NDArray, out: NDArray,
    start: int, stop: int,
) -> None:  # fmt: skip
    """Copy the marked entries of some blocks, and write the offsets that point into them.

    The loop runs across rows, whose ends would be mispredicted.
    """
    before = np.empty(size * _WORD + 1, np.int64)  # where each marked slot of a block went
    ranks = np.empty(size, np.int64)  # the marks of a block before each of its words
    row = _first_from(indptr, 0, len(indptr), start * size * _WORD)
    for block in range(start, stop):
        done, to = 0, at(ends, block)
        for word in range(block * size, (block + 1) * size):
            put(ranks, word - block * size, done)
            bits = at(marks, word)
            while bits:
                slot = word * _WORD + lowest_bit(bits)
                column, value = i64(at(indices, slot)), at(data, slot)
                place = column + 1 - low if heads is None else i64(at(heads, column))
                put(before, done, to)
                if nexts is not None and place < 0:
                    place = -place
                    while at(nexts, place):
                        put(out_indices, to, place - 1)
                        put(out, to, value)
                        place, to = i64(at(nexts, place)), to + 1
                put(out_indices, to, place - 1)
                put(out, to, value)
                done, to, bits = done + 1, to + 1, bits & (bits - 1)
        put(before, done, to)
        while row < len(indptr) and at(indptr, row) < (block + 1) * size * _WORD:
            word, bit = at(indptr, row) >> _WORD_BITS, at(indptr, row) & (_WORD - 1)
            rank = at(ranks, word - block * size) + count_bits(at(marks, word) & ~(-1 << bit))
            put(out_indptr, row, at(before, rank))
            row += 1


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
def sum_gathered(
    values: NDArray, order: NDArray, starts: NDArray, out: NDArray, start: int, stop: int
) -> None:
    """Write to ``out[row]`` the sum, in order, of the rows ``order[starts[row]:starts[row + 1]]``."""
    width, nothing = out.shape[1], zeros(out, _SUMMED) * -1  # -0.0, which a first term replaces exactly
    for row in range(start, stop):
        first = at(starts, row)
        for k in range(first, at(starts, row + 1)):
            source, coming = at(order, k) * width, at(order, min(k + _AHEAD, len(order) - 1)) * width
            j = 0
            while j < width:
                prefetch(values, coming + j, 1)
                sums = read(out, row * width + j, width - j, nothing) if k > first else nothing
                write(out, row * width + j, width - j, sums + read(values, source + j, width - j, nothing))
                j += _SUMMED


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


@kernel
def insert_entries(
    indptr: NDArray, indices: NDArray, data: NDArray, rows: NDArray, columns: NDArray, values: NDArray,
    out_indptr: NDArray, out_indices: NDArray, out: NDArray, start: int, stop: int,
) -> None:  # fmt: skip
    """Copy some rows with the new entries that fall in them, and write where each starts."""
    first, last = _first_from(rows, 0, len(rows), start), _first_from(rows, 0, len(rows), stop)
    slot, row = i64(at(indptr, start)), start
    for new in range(first, last + 1):  # Each step copies the run of old entries before a new one.
        end, next_row = i64(at(indptr, stop)), stop
        if new < last:
            next_row = at(rows, new) + 1
            low, high = i64(at(indptr, next_row - 1)), i64(at(indptr, next_row))
            end = _first_from(indices, low, high, at(columns, new))
            put(out_indices, end + new, at(columns, new))
            put(out, end + new, at(values, new))
        _move(indices, slot, out_indices, slot + new, end - slot, 1)
        _move(data, slot, out, slot + new, end - slot, 1)
        for passed in range(row, next_row):
            put(out_indptr, passed, at(indptr, passed) + new)
        slot, row = end, next_row

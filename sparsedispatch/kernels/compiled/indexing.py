"""Gathering rows and columns, and adding up dense rows by id.

What is only moved comes as bytes, so that one compile serves every dtype. Subscripts are cast to unsigned,
which spares Numba's test for negative ones.
"""

import numpy as np

from ...storage import NDArray
from .intrinsics import at, load, prefetch, put, store, uncounted
from .jit import helper, kernel

_AHEAD = 12  # rows between a prefetch and its use
_LINE, _BLOCK = 64, 128  # bytes
u = np.uintp


@helper
def _move(source: NDArray, start: int, target: NDArray, place: int, count: int, limit: int) -> None:
    """Copy `count` bytes. Those of `target` from there to `limit` may be spoilt, as they are written later.

    Rows are short and of any length, so that whole lines cost fewer mispredicted branches than an exact copy.
    """
    done = 0
    if start + count + _BLOCK <= len(source) and place + count + _BLOCK <= limit:
        while True:
            store(target, place + done, load(source, start + done, _BLOCK))
            done += _BLOCK
            if done >= count:
                return
    while done + _LINE <= count:
        store(target, place + done, load(source, start + done, _LINE))
        done += _LINE
    while done < count:
        put(target, place + done, at(source, start + done))
        done += 1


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

    Unless `high` is negative, only the columns in ``range(low, high)`` count.
    """
    indices = uncounted(indices)
    total = 0
    for k in range(len(rows)):
        start, stop = np.int64(indptr[u(rows[k])]), np.int64(indptr[u(rows[k] + 1)])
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
    """Fill a range of the result's slots, which may start inside a row."""
    indices, out_indices, data, out = (
        uncounted(indices),
        uncounted(out_indices),
        uncounted(data),
        uncounted(out),
    )
    row = _first_from(offsets, 0, len(offsets), start + 1) - 1
    while start < stop:
        soon = starts[u(min(row + _AHEAD, len(starts) - 1))]
        prefetch(indices, soon * index_size, _BLOCK)
        prefetch(data, soon * size, _BLOCK)
        count = min(offsets[u(row + 1)], stop) - start
        slot = starts[u(row)] + start - offsets[u(row)]
        _move(
            indices, slot * index_size, out_indices, start * index_size, count * index_size, stop * index_size
        )
        _move(data, slot * size, out, start * size, count * size, stop * size)
        row, start = row + 1, start + count


@kernel
def gather_rows(data: NDArray, rows: NDArray, width: int, out: NDArray, start: int, stop: int) -> None:
    """Copy dense rows of `width` bytes. Those of a large table miss the cache, so they are fetched early."""
    data, out = uncounted(data), uncounted(out)
    for k in range(start, stop):
        soon = rows[u(min(k + _AHEAD, stop - 1))] * width
        for byte in range(0, min(width, 8 * _LINE) + _LINE - 1, _LINE):
            prefetch(data, soon + byte, 1)
        _move(data, rows[u(k)] * width, out, k * width, width, stop * width if width % _LINE else 0)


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
    for row in range(start, stop):
        begin = end = offsets[u(row)]
        sorts = offsets[u(row + 1)] - begin <= longest
        for slot in range(indptr[u(row)], indptr[u(row + 1)]):
            for k in range(firsts[u(indices[u(slot)])], firsts[u(indices[u(slot)] + 1)]):
                column, place = order[u(k)], end
                while sorts and place > begin and columns[u(place - 1)] > column:
                    columns[u(place)], slots[u(place)] = columns[u(place - 1)], slots[u(place - 1)]
                    place -= 1
                columns[u(place)], slots[u(place)] = column, slot
                end += 1


@kernel
def add_rows(out: NDArray, rows: NDArray, values: NDArray) -> None:
    """Add each row of `values` to the row of `out` that `rows` names, in order."""
    for k in range(len(rows)):
        row = u(rows[k])
        for column in range(out.shape[1]):
            out[row, column] += values[k, column]

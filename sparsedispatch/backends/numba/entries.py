"""Walks over the stored entries of one csr: reading and writing them.

A part is a range of slots, which may start inside a row. A dense matrix comes flat, with the steps to its
next row and column. Subscripts are cast to unsigned, which spares Numba's test for negative ones.
"""

from typing import Any

import numpy as np

from ...storage import NDArray
from .intrinsics import if_negative
from .jit import helper, kernel

u = np.uintp
i64: Any = np.int64


@helper
def last_at_most(ascending: NDArray, low: int, length: int, value: int) -> int:
    """Return the last of `length` slots from `low` that holds at most `value`, or `low` if none does."""
    while length > 1:
        half = length >> 1
        low += half & ~if_negative(value - ascending[u(low + half)])
        length -= half
    return low


@helper
def row_of(indptr: NDArray, slot: int) -> int:
    return last_at_most(indptr, i64(0), len(indptr), slot)


@kernel
def read(
    indptr: NDArray, indices: NDArray, dense: NDArray, row_step: int, column_step: int,
    out: NDArray, start: int, stop: int,
) -> None:  # fmt: skip
    """Copy the element of `dense` at each entry's position to `out`."""
    row = row_of(indptr, start)
    while start < stop:
        end = min(i64(indptr[u(row + 1)]), stop) if row_step else stop
        for k in range(start, end):
            out[u(k)] = dense[u(row * row_step + indices[u(k)] * column_step)]
        row, start = row + 1, end


@kernel
def write(
    indptr: NDArray, indices: NDArray, data: NDArray, dense: NDArray, row_step: int, column_step: int,
    start: int, stop: int,
) -> None:  # fmt: skip
    """Copy each entry to its position in `dense`."""
    row = row_of(indptr, start)
    while start < stop:
        end = min(i64(indptr[u(row + 1)]), stop)
        for k in range(start, end):
            dense[u(row * row_step + indices[u(k)] * column_step)] = data[u(k)]
        row, start = row + 1, end


@kernel
def locate(
    indptr: NDArray, indices: NDArray, rows: NDArray, columns: NDArray, slots: NDArray, start: int, stop: int
) -> None:
    """Write the slot of each position, or -1 where it is not stored."""
    for k in range(start, stop):
        row, column = rows[u(k)], columns[u(k)]
        slots[u(k)] = -1
        if 0 <= row < len(indptr) - 1:
            low, high = i64(indptr[u(row)]), i64(indptr[u(row + 1)])
            slot = last_at_most(indices, low, high - low, column)
            if low < high and indices[u(slot)] == column:
                slots[u(k)] = slot


@kernel
def take_or_zero(block: NDArray, slots: NDArray, out: NDArray, start: int, stop: int) -> None:
    """Copy the rows of `block`, which is not empty, that `slots` names. -1 names a row of zeros."""
    word = out.dtype.type
    if out.shape[1] <= 2:  # single numbers, of which a complex one may take two words
        end = u(out.shape[1] - 1)
        for k in range(start, stop):
            present = ~if_negative(slots[u(k)])
            slot = u(slots[u(k)] & present)
            out[u(k), 0], out[u(k), end] = block[slot, 0] & word(present), block[slot, end] & word(present)
    else:
        for k in range(start, stop):
            slot = slots[u(k)]
            for column in range(out.shape[1]):
                out[u(k), column] = block[u(slot), column] if slot >= 0 else word(0)


@kernel
def read_diagonal(
    indptr: NDArray, indices: NDArray, data: NDArray, offset: int, out: NDArray, start: int, stop: int
) -> None:
    """Write the stored elements of a diagonal over the zeros of `out`."""
    for step in range(start, stop):
        row = step + max(-offset, 0)
        low, high = i64(indptr[u(row)]), i64(indptr[u(row + 1)])
        slot = last_at_most(indices, low, high - low, row + offset)
        if low < high and indices[u(slot)] == row + offset:
            out[u(step)] = data[u(slot)]

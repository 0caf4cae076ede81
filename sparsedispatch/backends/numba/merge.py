"""Merges of two sorted patterns.

A part runs from one cut to the next. A cut is ``(row, slot in a, slot in b)`` and may fall inside a row, so
one huge row, or the ids of a row_sparse, spread over threads like anything else.
"""

from typing import Any, TypeAlias

import numpy as np

from ...storage import NDArray
from .entries import i64, u
from .jit import helper, kernel
from .lanes import ADD, IN_A, IN_B, LANES, MULTIPLY, SUBTRACT, merge_block

Ids: TypeAlias = tuple[NDArray, NDArray]  # an indptr and its indices
Cut: TypeAlias = tuple[int, int, int]

OPERATIONS: dict[object, int] = {np.add: ADD, np.subtract: SUBTRACT, np.multiply: MULTIPLY}


@helper
def _apply(operation: int, x: Any, y: Any) -> Any:
    if operation == ADD:
        return x + y
    return x - y if operation == SUBTRACT else x * y


@kernel
def cut(a: Ids, b: Ids, work: int) -> Cut:
    """Return the cut that has about `work` rows and entries before it. It never parts equal ids."""
    (a_ptr, a_ids), (b_ptr, b_ids) = a, b
    row, high = 0, len(a_ptr) - 2
    while row < high:
        middle = (row + high + 1) >> 1
        if middle + a_ptr[middle] + b_ptr[middle] <= work:
            row = middle
        else:
            high = middle - 1
    work -= row
    a_stop, b_start, b_stop = a_ptr[row + 1], b_ptr[row], b_ptr[row + 1]
    work = min(work, a_stop + b_stop)
    i, high = max(a_ptr[row] + 0, work - b_stop), min(a_stop + 0, work - b_start)
    while i < high:
        middle = (i + high) >> 1
        if a_ids[middle] <= b_ids[work - middle - 1]:
            i = middle + 1
        else:
            high = middle
    j = work - i
    if i > a_ptr[row] and j < b_stop and a_ids[i - 1] == b_ids[j]:
        j += 1
    return row, i, j


@helper
def _has_more(needs: int, a_left: int, b_left: int) -> int:
    if not needs:
        return a_left + b_left
    return a_left if needs == IN_A else min(a_left, b_left)


@kernel
def fill(
    keeps: tuple[bool, bool], operation: Any, a_data: NDArray, b_data: NDArray, a: Ids, b: Ids,
    start: Cut, stop: Cut, indptr: NDArray, ids: NDArray, out: NDArray, b_out: Any,
) -> int:  # fmt: skip
    """Write a part of a merge to the front of `ids` and `out`, and return the number of its entries.

    `keeps` tells whether ids of `a` alone are kept, and those of `b` alone, which needs the first.
    `out` gets the operation's values. Without one, `out` and `b_out` get the bits of `a` and of `b`.
    """
    (a_ptr, a_ids), (b_ptr, b_ids) = a, b
    (first, a_start, b_start), (last, a_end, b_end) = start, stop
    needs, k = (0 if keeps[1] else IN_A) | (0 if keeps[0] else IN_B), 0
    a_safe, b_safe, k_safe = len(a_ids) - LANES, len(b_ids) - LANES, len(ids) - LANES
    for row in range(first, last + 1):
        i, j = a_start, b_start
        a_stop = i64(a_ptr[u(row + 1)]) if row < last else a_end
        b_stop = i64(b_ptr[u(row + 1)]) if row < last else b_end
        while _has_more(needs, a_stop - i, b_stop - j):
            if i <= a_safe and j <= b_safe and k <= k_safe:
                left, right = (a_ids, i, a_stop - i), (b_ids, j, b_stop - j)
                from_a, from_b, written = merge_block(
                    left, right, operation, a_data, b_data, (ids, k), out, b_out, needs
                )
                i, j, k = i + from_a, j + from_b, k + written
                continue
            in_a = j == b_stop or (i < a_stop and a_ids[u(i)] <= b_ids[u(j)])
            in_b = i == a_stop or (j < b_stop and b_ids[u(j)] <= a_ids[u(i)])
            if (in_a or keeps[1]) and (in_b or keeps[0]):
                ids[u(k)] = a_ids[u(i)] if in_a else b_ids[u(j)]
                x = a_data[u(i)] if in_a else a_data.dtype.type(0)
                y = b_data[u(j)] if in_b else b_data.dtype.type(0)
                if b_out is not None:
                    out[u(k)], b_out[u(k)] = x, y
                if operation is not None:  # Numba drops a branch only for an argument that is None.
                    out[u(k)] = _apply(operation, x, y)
                k += 1
            i, j = i + in_a, j + in_b
        if row < last:
            indptr[u(row + 1)] = k
        a_start, b_start = a_stop, b_stop
    return k


@kernel
def combine_rows(
    operation: int, a: NDArray, in_a: NDArray, b: NDArray, in_b: NDArray, out: NDArray, start: int, stop: int
) -> None:
    """Combine the rows of two blocks that `in_a` and `in_b` name. -1 names a row of zeros."""
    zero = out.dtype.type(0)
    for k in range(start, stop):
        i, j = in_a[u(k)], in_b[u(k)]
        if j < 0:
            for column in range(out.shape[1]):
                out[u(k), column] = _apply(operation, a[u(i), column], zero)
        elif i < 0:
            for column in range(out.shape[1]):
                out[u(k), column] = _apply(operation, zero, b[u(j), column])
        else:
            for column in range(out.shape[1]):
                out[u(k), column] = _apply(operation, a[u(i), column], b[u(j), column])

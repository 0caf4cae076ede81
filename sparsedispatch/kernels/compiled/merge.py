"""Merges of two sorted patterns, in two passes: count what they share, then fill a result of that size.

A part runs from one cut to the next. A cut is ``(row, slot in a, slot in b)`` and may fall inside a row, so
one huge row, or the ids of a row_sparse, spread over threads like anything else. Subscripts are cast to
unsigned, which spares Numba's test for negative ones.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from ...storage import NDArray
from .jit import helper, if_negative, kernel
from .lanes import LANES, count_matches, merge_disjoint

ADD, SUBTRACT, MULTIPLY = range(3)
u = np.uintp


@intrinsic  # type: ignore[untyped-decorator]
def _keep(typing: Any, mask: Any, value: Any) -> Any:
    """Return `value` where `mask` is -1, and zero where it is 0."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        word = ir.IntType(value.bitwidth)
        kept = builder.and_(builder.trunc(arguments[0], word), builder.bitcast(arguments[1], word))
        return builder.bitcast(kept, arguments[1].type)

    return value(types.int64, value), generate


@helper
def _apply(operation: int, x: Any, y: Any) -> Any:
    if operation == ADD:
        return x + y
    return x - y if operation == SUBTRACT else x * y


@kernel
def cut(a_ptr: NDArray, a_ids: NDArray, b_ptr: NDArray, b_ids: NDArray, work: int) -> tuple[int, int, int]:
    """Return the cut that has about `work` rows and entries before it. It never parts equal ids."""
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


@kernel
def count_shared(
    a_ptr: NDArray, a_ids: NDArray, b_ptr: NDArray, b_ids: NDArray, shared: NDArray,
    first: int, a_start: int, b_start: int, last: int, a_end: int, b_end: int,
) -> int:  # fmt: skip
    """Return how many positions a part has in both. ``shared[row + 1]`` gets those of each row it ends."""
    total = 0
    a_safe, b_safe = len(a_ids) - LANES, len(b_ids) - LANES
    for row in range(first, last + 1):
        i, j = a_start, b_start
        a_stop = np.int64(a_ptr[u(row + 1)]) if row < last else a_end
        b_stop = np.int64(b_ptr[u(row + 1)]) if row < last else b_end
        count = 0
        while i < a_stop and j < b_stop and i <= a_safe and j <= b_safe:
            count += count_matches(a_ids, i, a_stop - i, b_ids, j, b_stop - j)
            a_id, b_id = a_ids[u(min(i + LANES, a_stop) - 1)], b_ids[u(min(j + LANES, b_stop) - 1)]
            i += ~if_negative(b_id - a_id) & LANES
            j += ~if_negative(a_id - b_id) & LANES
        while i < a_stop and j < b_stop:
            a_id, b_id = a_ids[u(i)], b_ids[u(j)]
            count += a_id == b_id
            i += a_id <= b_id
            j += b_id <= a_id
        if row < last:
            shared[u(row + 1)] = count
        total += count
        a_start, b_start = a_stop, b_stop
    return total


@helper
def _emit(
    sign: Any,
    a_data: Any,
    b_data: Any,
    out: NDArray,
    b_out: Any,
    k: int,
    i: int,
    j: int,
    in_a: int,
    in_b: int,
) -> None:
    """Write entry `k` of a union, given two masks. `i` and `j` are in range even where it is absent."""
    if b_out is not None:  # Numba drops a branch only for an argument that is None, hence two tests.
        out[u(k)] = i | ~in_a
        b_out[u(k)] = j | ~in_b
    if a_data is not None:
        out[u(k)] = _keep(in_a, a_data[u(i)]) + sign * _keep(in_b, b_data[u(j)])


@helper
def _emit_shared(
    operation: int, a_data: Any, b_data: Any, out: NDArray, b_out: Any, k: int, i: int, j: int
) -> None:
    if b_out is not None:
        out[u(k)] = i
        b_out[u(k)] = j
    if a_data is not None:
        out[u(k)] = _apply(operation, a_data[u(i)], b_data[u(j)])


@kernel
def fill(
    a_ptr: NDArray, a_ids: NDArray, b_ptr: NDArray, b_ids: NDArray, indptr: NDArray,
    first: int, a_start: int, b_start: int, last: int, a_end: int, b_end: int,
    k: int, k_end: int, operation: int, ids: NDArray, a_data: Any, b_data: Any, out: NDArray, b_out: Any,
) -> None:  # fmt: skip
    """Write a part of a merge to the slots from `k` to `k_end`, and turn the counts in `indptr` into offsets.

    `MULTIPLY` gives the intersection, and the others the union. `out` gets the values. Without `a_data` and
    `b_data`, `out` and `b_out` get each entry's slot in `a` and in `b`, or -1. Neither operand is empty.
    """
    sign = out.dtype.type(-1 if operation == SUBTRACT else 1)
    for row in range(first, last + 1):
        i, j = a_start, b_start
        a_stop = np.int64(a_ptr[u(row + 1)]) if row < last else a_end
        b_stop = np.int64(b_ptr[u(row + 1)]) if row < last else b_end
        shared = np.int64(indptr[u(row + 1)]) if row < last else -1
        if shared == a_stop - i and shared == b_stop - j:
            for step in range(shared):
                ids[u(k + step)] = a_ids[u(i + step)]
                _emit_shared(operation, a_data, b_data, out, b_out, k + step, i + step, j + step)
            k += shared
        elif operation == MULTIPLY:
            while shared != 0 and i < a_stop and j < b_stop:
                a_id, b_id = a_ids[u(i)], b_ids[u(j)]
                if a_id == b_id:
                    ids[u(k)] = a_id
                    _emit_shared(operation, a_data, b_data, out, b_out, k, i, j)
                    i, j, k, shared = i + 1, j + 1, k + 1, shared - 1
                else:
                    in_a, in_b = if_negative(a_id - b_id), if_negative(b_id - a_id)
                    i, j = i - in_a, j - in_b
        else:
            k_stop = k + (a_stop - i) + (b_stop - j) - shared
            room = min(len(a_ids) - a_stop, len(b_ids) - b_stop, k_end - k_stop) >= LANES
            if not room:
                shared = -1
            while shared != 0 and i < a_stop and j < b_stop:
                a_id, b_id = a_ids[u(i)], b_ids[u(j)]
                # Patterns mostly share nearly all or nearly nothing, so this one branch predicts well.
                if a_id == b_id:
                    ids[u(k)] = a_id
                    _emit(sign, a_data, b_data, out, b_out, k, i, j, -1, -1)
                    i, j, shared = i + 1, j + 1, shared - 1
                else:
                    in_a, in_b = if_negative(a_id - b_id), if_negative(b_id - a_id)
                    ids[u(k)] = min(a_id, b_id)
                    _emit(sign, a_data, b_data, out, b_out, k, i, j, in_a, in_b)
                    i, j = i - in_a, j - in_b
                k += 1
            if shared == 0:
                for block in range(k, k_stop, LANES):
                    from_a = merge_disjoint(
                        a_ids,
                        i,
                        a_stop - i,
                        b_ids,
                        j,
                        b_stop - j,
                        ids,
                        block,
                        sign,
                        a_data,
                        b_data,
                        out,
                        b_out,
                    )
                    i, j = i + from_a, j + LANES - from_a
                i, j, k = a_stop, b_stop, k_stop
            while i < a_stop:
                ids[u(k)] = a_ids[u(i)]
                _emit(sign, a_data, b_data, out, b_out, k, i, 0, -1, 0)
                i, k = i + 1, k + 1
            while j < b_stop:
                ids[u(k)] = b_ids[u(j)]
                _emit(sign, a_data, b_data, out, b_out, k, 0, j, 0, -1)
                j, k = j + 1, k + 1
        if row < last:
            indptr[u(row + 1)] = k
        a_start, b_start = a_stop, b_stop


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

"""SpMV and SpMM: a csr, or its transpose, times a C-contiguous dense factor of the same dtype.

Every kernel adds the terms of an element one after the other, in the order in which they are stored. A matrix
may have the axes (rows, heads, width), and ``data`` then holds a value for each entry and head.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite.binding import get_host_cpu_name

from ...storage import NDArray
from ..tiling import Tiling
from .intrinsics import (
    RUNS,
    Vector,
    add_runs,
    at,
    emits,
    load,
    multiply_add,
    opaque,
    prefetch,
    put,
    splat,
    store,
    uncounted,
    zeros,
)
from .jit import helper, kernel

# Entries in a row, beside which one mispredicted branch costs less than the ragged kernels' second pass.
# Measured on a Zen 3 and on a Xeon.
LONG_ROW = 6 if get_host_cpu_name().startswith("znver") else 16
_BLOCK = 1024  # terms that wait in the first-level cache
_AHEAD = 48  # entries between the prefetch of a sum and its use
_SPREAD = 16  # copies of a factor that are written at once
_SQUARE = 16  # elements along each side of a tile that uses the whole of its cache lines


@helper
def _term(operands: tuple[Any, Any, Any], entry: Any) -> Any:
    data, indices, x = operands
    return at(data, entry) * at(x, at(indices, entry))


@helper
def _sum_rows(operands: tuple[Any, Any, Any], indptr: Any, out: Any, start: Any, stop: Any) -> None:
    entry = np.int64(at(indptr, start))
    for row in range(start, stop):
        value, end = out.dtype.type(0), np.int64(at(indptr, row + 1))
        while entry + 1 < end:
            value = value + _term(operands, entry) + _term(operands, entry + 1)
            entry = opaque(entry + 2)
        if entry < end:
            value += _term(operands, entry)
        put(out, row, value)
        entry = end


@kernel
def spmv(
    data: NDArray, indices: NDArray, indptr: NDArray, x: NDArray, out: NDArray, start: int, stop: int
) -> None:
    """Write rows of ``csr @ x`` for a vector of any dtype."""
    _sum_rows((uncounted(data), uncounted(indices), uncounted(x)), indptr, out, start, stop)


@kernel
def spmv_ragged(
    data: NDArray, indices: NDArray, indptr: NDArray, x: NDArray, out: NDArray, start: int, stop: int
) -> None:
    """`spmv` for floats, in short rows whose lengths no branch predictor can guess.

    A loop for each row would end in a mispredicted branch, which stalls the loads of `x`. So terms are made
    a block at a time, across rows, and then summed for several rows side by side.
    """
    operands = uncounted(data), uncounted(indices), uncounted(x)
    terms = np.empty(2 * _BLOCK + RUNS, data.dtype)
    first, ready, last = np.int64(0), np.int64(0), np.int64(at(indptr, stop))
    for row in range(start, stop, RUNS):
        after = min(row + RUNS, stop)
        begin, end = np.int64(at(indptr, row)), np.int64(at(indptr, after))
        if after - row < RUNS or end - begin > _BLOCK // 2:
            _sum_rows(operands, uncounted(indptr), uncounted(out), row, after)
            continue
        if end > ready:
            first, ready, coming = begin, min(begin + _BLOCK, last), begin
            while coming + 4 <= ready:
                prefetch(data, coming + _BLOCK, 1)
                prefetch(indices, coming + _BLOCK, 1)
                for lane in range(4):
                    put(terms, coming + lane - first, _term(operands, coming + lane))
                coming += 4
            while coming < ready:
                put(terms, coming - first, _term(operands, coming))
                coming = opaque(coming + 1)
        sums, longest, done = zeros(x, RUNS), 0, 0
        for lane in range(RUNS):
            longest = max(longest, at(indptr, row + lane + 1) - at(indptr, row + lane))
        while done < longest:
            sums = add_runs(indptr, row, terms, first, done, sums)
            done = opaque(done + RUNS)
        store(out, row, sums)


@helper
def _add_term(operands: tuple[Any, Any, Any], entry: Any, factor: Any) -> None:
    """Add a term that is never -0.0, so that a sum is -0.0 only if it started so and met no entry."""
    data, indices, out = operands
    target = at(indices, entry)
    put(out, target, at(out, target) + (at(data, entry) * factor + data.dtype.type(0)))


@kernel
def spmv_transposed(
    data: NDArray, indices: NDArray, indptr: NDArray, x: NDArray, out: NDArray, start: int, stop: int
) -> None:
    """Add the share of rows ``start:stop`` in ``csr.T @ x`` to the vector `out`."""
    operands = uncounted(data), uncounted(indices), uncounted(out)
    entry = np.int64(at(indptr, start))
    for row in range(start, stop):
        factor, end = at(x, row), np.int64(at(indptr, row + 1))
        while entry + 1 < end:
            _add_term(operands, entry, factor)
            _add_term(operands, entry + 1, factor)
            entry = opaque(entry + 2)
        if entry < end:
            _add_term(operands, entry, factor)
        entry = end


@emits(lambda number: Vector(number, _SPREAD)(number))
def _spread(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    return splat(builder, values[0], _SPREAD)


@kernel
def spmv_transposed_ragged(
    data: NDArray, indices: NDArray, indptr: NDArray, x: NDArray, out: NDArray, start: int, stop: int
) -> None:
    """`spmv_transposed` for the rows of `spmv_ragged`. The factors of a block of entries are listed first."""
    operands = uncounted(data), uncounted(indices), uncounted(out)
    factors = np.empty(_BLOCK + _SPREAD, x.dtype)
    row, entry, last = start, np.int64(at(indptr, start)), np.int64(at(indptr, stop))
    while entry < last:
        first, listed, ready = entry, entry, min(entry + _BLOCK, last)
        while listed < ready:
            store(factors, listed - first, _spread(at(x, row)))
            end = at(indptr, row + 1)
            listed = min(end, min(listed + _SPREAD, ready))
            row = opaque(row + (listed == end))
        while entry + 4 <= min(ready, last - _AHEAD):
            for lane in range(4):
                prefetch(out, at(indices, entry + lane + _AHEAD), 1)
                _add_term(operands, entry + lane, at(factors, entry + lane - first))
            entry += 4
        while entry < ready:
            _add_term(operands, entry, at(factors, entry - first))
            entry = opaque(entry + 1)


@helper
def _tile_width(left: int, lanes: int) -> int:
    """Return how many of the columns that are `left` to take next: one to two vectors, as must remain."""
    return left if left <= 2 * lanes else min(2 * lanes, left - lanes)


@functools.cache
def spmm_tiled(tiling: Tiling, heads: int, joined: int) -> Callable[..., None]:
    """Return a kernel that writes rows of ``csr @ x``, and sums a tile of columns in registers.

    Narrow heads share a vector: each of `heads` then stands for `joined` of them.
    """
    lanes, paired, front, back, ahead = tiling

    @kernel
    def tiled(
        data: NDArray, indices: NDArray, indptr: NDArray, x: NDArray, out: NDArray, start: int, stop: int
    ) -> None:
        width = x.shape[-1] if paired else lanes
        stride, last = heads * width, len(indices) - 1
        for row in range(start, stop):
            head = left = 0
            while head < heads:
                end = left + _tile_width((head + 1) * width - left, lanes)
                right, left_sums, right_sums = end - lanes, zeros(x, lanes), zeros(x, lanes)
                for entry in range(at(indptr, row), at(indptr, row + 1)):
                    coming = at(indices, min(entry + ahead, last)) * stride
                    value = load(data, (entry * heads + head) * joined, joined)
                    source = at(indices, entry) * stride
                    prefetch(x, coming + end - back, back)
                    right_sums = multiply_add(value, load(x, source + right, lanes), right_sums)
                    if paired:
                        prefetch(x, coming + left, front)
                        left_sums = multiply_add(value, load(x, source + left, lanes), left_sums)
                store(out, row * stride + right, right_sums)
                if paired:
                    store(out, row * stride + left, left_sums)
                head += end == (head + 1) * width
                left = end

    return tiled


@functools.cache
def spmm_transposed_tiled(tiling: Tiling, heads: int, joined: int) -> Callable[..., None]:
    """Return a kernel that adds the share of rows ``start:stop`` in ``csr.T @ x`` to ``out[low:high]``."""
    lanes, paired, front, back, ahead = tiling

    @kernel
    def tiled(
        data: NDArray,
        indices: NDArray,
        indptr: NDArray,
        x: NDArray,
        out: NDArray,
        low: int,
        high: int,
        start: int,
        stop: int,
    ) -> None:
        width = x.shape[-1] if paired else lanes
        stride, last = heads * width, len(indices) - 1
        for row in range(start, stop):
            head = left = 0
            while head < heads:
                end = left + _tile_width((head + 1) * width - left, lanes)
                right = end - lanes
                left_factors = load(x, row * stride + left, lanes)
                right_factors = load(x, row * stride + right, lanes)
                for entry in range(at(indptr, row), at(indptr, row + 1)):
                    # To fetch a row of another thread's would take it out of that one's cache.
                    coming = min(max(at(indices, min(entry + ahead, last)), low), high - 1) * stride
                    prefetch(out, coming + end - back, back)
                    if paired:
                        prefetch(out, coming + left, front)
                    if low <= at(indices, entry) < high:
                        value = load(data, (entry * heads + head) * joined, joined)
                        target = at(indices, entry) * stride
                        right_sums = multiply_add(value, right_factors, load(out, target + right, lanes))
                        if paired:
                            left_sums = multiply_add(value, left_factors, load(out, target + left, lanes))
                            store(out, target + left, left_sums)
                        store(out, target + right, right_sums)
                head += end == (head + 1) * width
                left = end

    return tiled


@kernel
def transpose_dense(x: NDArray, out: NDArray, start: int, stop: int) -> None:
    """Write rows ``start:stop`` of ``x.T``, a strip of squares at a time."""
    height, width = x.shape
    for first in range(start, stop, _SQUARE * _SQUARE):
        for top in range(0, height, _SQUARE):
            depth = min(_SQUARE, height - top)
            for column in range(first, min(first + _SQUARE * _SQUARE, stop)):
                for row in range(top, top + depth):
                    put(out, column * height + row, at(x, row * width + column))

"""Sums and extremes of the runs of a csr, and sums by label.

A run is read a whole block at a time, with the lanes past its end masked. Most runs are then one step, where
a loop over their values would be mispredicted at each end.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types

from ...storage import NDArray
from . import arithmetic  # noqa: F401 - It gives vectors their operators.
from .intrinsics import at, keep, lanes_before, load, operation, prefetch, put, shuffle, splat, total
from .jit import helper, kernel

_BLOCK = 32
_STRETCH = 256 * _BLOCK  # Sums of stretches are added last, so that no chain of additions is long.
_STEP, _AHEAD = 16, 256  # values between prefetches, and how far ahead they reach


@operation
def _largest(typer: Any, vector: Any, sign: Any, count: Any) -> Any:
    """Return the largest of the first `count` lanes times `sign`, or nan if one is."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        width = vector.count
        inside = lanes_before(builder, arguments[2], width)
        values = builder.fmul(arguments[0], splat(builder, arguments[1], width))
        values = builder.select(inside, values, values.type([-np.inf] * width))
        # The machine's maximum loses nan, so that is looked for apart.
        nans = builder.bitcast(builder.fcmp_unordered("uno", values, values), ir.IntType(width))
        for half in (width >> shift for shift in range(1, width.bit_length())):
            low, high = shuffle(builder, values, range(half)), shuffle(builder, values, range(half, 2 * half))
            values = builder.select(builder.fcmp_ordered(">", low, high), low, high)
        best = builder.extract_element(values, ir.IntType(32)(0))
        return builder.select(builder.icmp_unsigned("!=", nans, nans.type(0)), best.type(np.nan), best)

    return vector.dtype(vector, vector.dtype, types.int64), emit


@helper
def _term(value: Any, centres: Any, group: int) -> Any:
    """Return a value, or with `centres` its squared distance from that of its group."""
    if centres is not None:
        distance = value - at(centres, group)
        return distance * distance
    return value


@kernel
def sum_runs(
    indptr: NDArray, values: NDArray, centres: Any, zero: Any, out: NDArray, start: int, stop: int
) -> None:
    """Write the sum of each run: by halves within a block, and in the type of `zero` between blocks.

    With `centres`, the terms are the squared distances from the run's own.
    """
    last_block = len(values) - _BLOCK
    for run in range(start, stop):
        slot, end = np.int64(at(indptr, run)), np.int64(at(indptr, run + 1))
        found = zero
        while slot < end:
            limit, partial = min(end, slot + _STRETCH), zero
            while slot < limit and slot <= last_block:
                partial += total(keep(_term(load(values, slot, _BLOCK), centres, run), 0, limit - slot))
                slot += _BLOCK
            while slot < limit:
                partial += _term(at(values, slot), centres, run)
                slot += 1
            found += partial
        put(out, run, found)


@kernel
def extreme_runs(
    indptr: NDArray, values: NDArray, sign: Any, length: int, out: NDArray, start: int, stop: int
) -> None:
    """Write each run's maximum, or its minimum if `sign` is -1. One shorter than `length` also has a zero."""
    last_block = len(values) - _BLOCK
    zero, lowest = values.dtype.type(0), values.dtype.type(-np.inf)
    for run in range(start, stop):
        slot, end = np.int64(at(indptr, run)), np.int64(at(indptr, run + 1))
        best = zero if end - slot < max(length, 1) else lowest
        while slot < end and not np.isnan(best):
            if slot <= last_block:
                found = _largest(load(values, slot, _BLOCK), sign, min(end - slot, _BLOCK))
                slot += _BLOCK
            else:
                found = sign * at(values, slot)
                slot += 1
            best = best if best > found else found
        put(out, run, sign * best + zero)


@kernel
def sum_labels(labels: NDArray, values: NDArray, sums: NDArray, start: int, stop: int) -> NDArray:
    """Return `sums`, set to the sum for each label of a range of the values."""
    for label in range(len(sums)):  # Zeroed here, they are in the cache of the thread that adds to them.
        put(sums, label, 0)
    while start + _STEP <= stop:
        prefetch(labels, start + _AHEAD, 1)
        prefetch(values, start + _AHEAD, 1)
        for step in range(_STEP):
            sums[np.uintp(at(labels, start + step))] += sums.dtype.type(at(values, start + step))
        start += _STEP
    for slot in range(start, stop):
        sums[np.uintp(at(labels, slot))] += sums.dtype.type(at(values, slot))
    return sums


@kernel
def sum_and_count(labels: NDArray, values: NDArray, pairs: NDArray, start: int, stop: int) -> None:
    """Set each label's pair to the sum and the count of its values in a range. They share a cache line."""
    for place in range(pairs.size):
        put(pairs, place, 0)
    for slot in range(start, stop):
        place = 2 * at(labels, slot)
        put(pairs, place, at(pairs, place) + at(values, slot))
        put(pairs, place + 1, at(pairs, place + 1) + 1)


@kernel
def sum_distances(
    labels: NDArray, values: NDArray, centres: NDArray, pairs: NDArray, start: int, stop: int
) -> None:
    """Set each label's pair to its centre, and the sum of the squared distances of its values in a range."""
    for label in range(len(centres)):
        put(pairs, 2 * label, at(centres, label))
        put(pairs, 2 * label + 1, 0)
    for slot in range(start, stop):
        place = 2 * at(labels, slot)
        distance = at(values, slot) - at(pairs, place)
        put(pairs, place + 1, at(pairs, place + 1) + distance * distance)

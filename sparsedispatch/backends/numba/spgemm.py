"""SpGEMM, row by row: one pass counts, and a second fills in sorted rows. The factors need not be sorted.

A matrix is ``(data, indices, indptr)``. A row whose terms mostly have a column to themselves is made by
sorting them, in the first-level cache. Any other is summed in an array with an element for each column.
"""

from typing import Any, TypeAlias

import numpy as np

from ...storage import NDArray
from .intrinsics import (
    at,
    count_bits,
    drain_flags,
    load,
    lowest_bit,
    multiply_add,
    opaque,
    prefetch,
    put,
    store,
    uncounted,
    zeros,
)
from .jit import helper, kernel
from .network import SORT_LANES, sort_keys

Matrix: TypeAlias = tuple[NDArray, NDArray, NDArray]
# For each column, the row that last met it plus one, and a sum, zero between rows. Then keys and terms,
# and a flag for each column, also zero between rows.
Accumulator: TypeAlias = tuple[NDArray, NDArray, NDArray, NDArray, NDArray]

_AHEAD = 12  # entries of the left factor between the prefetch of a row of the right one and its use
FLAGS = 64  # columns that are looked through at once
_LISTED_AT_ONCE = 8
_FEW_KEYS = 4 * SORT_LANES  # are sorted sooner than their flags can be read back
_SCANNED_PER_KEY = 64  # columns that can be looked through in the time that it takes to sort one


@helper
def unpacked(arrays: Any) -> Any:
    """Return the first three of some arrays, such that helpers take them at no cost."""
    return uncounted(arrays[0]), uncounted(arrays[1]), uncounted(arrays[2])


@helper
def row_met(a_indices: Any, b: Any, entry: Any, with_values: bool) -> tuple[Any, Any]:
    """Return the slots of `b` that an entry of the left factor meets, and fetch those of a later one."""
    (data, indices, indptr), last = b, len(a_indices) - 1
    prefetch(indptr, at(a_indices, min(entry + 2 * _AHEAD, last)), 1)
    coming = at(indptr, at(a_indices, min(entry + _AHEAD, last)))
    prefetch(indices, coming, SORT_LANES)
    if with_values:
        prefetch(data, coming, SORT_LANES)
    inner = at(a_indices, entry)
    return np.int64(at(indptr, inner)), np.int64(at(indptr, inner + 1))


@helper
def _copies_a_row(a: Any, b: Any, row: Any) -> bool:
    """Tell whether a row of the product is a multiple of one sorted row of `b`."""
    if at(a[2], row + 1) - at(a[2], row) != 1:
        return False
    inner = at(a[1], at(a[2], row))
    slot, end = at(b[2], inner) + 1, at(b[2], inner + 1)
    while slot < end and at(b[1], slot - 1) < at(b[1], slot):
        slot += 1
    return bool(slot >= end)


@kernel
def count_rows(
    left: Matrix, right: Matrix, most_sorted: int, by_sorting: NDArray, seen: NDArray, start: int, stop: int
) -> int:
    """Count the entries in rows of the product, and flag the rows that are best made by sorting."""
    a, b, stored = unpacked(left), unpacked(right), 0
    for row in range(start, stop):
        if _copies_a_row(a, b, row):
            slot, end = row_met(a[1], b, at(a[2], row), False)
            stored += end - slot
            continue
        stamp, count, terms, furthest = seen.dtype.type(row + 1), 0, 0, 0
        for entry in range(at(a[2], row), at(a[2], row + 1)):
            slot, end = row_met(a[1], b, entry, False)
            terms, furthest = terms + end - slot, max(furthest, end)
            while slot < end:
                column = at(b[1], slot)
                count += at(seen, column) != stamp
                put(seen, column, stamp)
                slot = opaque(slot + 1)
        can_read_ahead = furthest + SORT_LANES <= len(b[1])
        put(by_sorting, row, can_read_ahead & (terms <= most_sorted) & (2 * terms < 3 * count))
        stored += count
    return stored


@helper
def _accumulate(a: Any, b: Any, accumulator: Any, row: Any) -> int:
    """Sum a row of the product. Its columns become the keys, in no order, and their number is returned."""
    seen, sums, keys = accumulator
    stamp, count = seen.dtype.type(row + 1), 0
    for entry in range(at(a[2], row), at(a[2], row + 1)):
        (slot, end), value = row_met(a[1], b, entry, True), at(a[0], entry)
        while slot < end:
            column = at(b[1], slot)
            put(keys, count, column)
            count += at(seen, column) != stamp
            put(seen, column, stamp)
            put(sums, column, at(sums, column) + value * at(b[0], slot))
            slot = opaque(slot + 1)
    return count


@helper
def _list_in_order(flags: Any, keys: Any, count: int) -> bool:
    """Put distinct keys in order if they lie close together, and tell whether they did."""
    least, most, place = len(flags), -1, 0
    while place < count:
        least, most = min(least, at(keys, place)), max(most, at(keys, place))
        place = opaque(place + 1)
    if most - least >= _SCANNED_PER_KEY * count:
        return False
    for place in range(count):
        put(flags, at(keys, place), -1)
    listed = 0
    for first in range(least & -FLAGS, most + 1, FLAGS):
        word = drain_flags(flags, first)
        place, listed = listed, listed + count_bits(word)
        while place < listed:  # Keys past the last are overwritten, which spares most of the branches.
            for lane in range(_LISTED_AT_ONCE):
                put(keys, place + lane, first + lowest_bit(word | -1 << FLAGS - 1))
                word &= word - 1
            place = opaque(place + _LISTED_AT_ONCE)
    return True


@helper
def _expand(a: Any, b: Any, keys: Any, terms: Any, places: Any, bits: int, row: Any) -> int:
    """List the terms of a row a vector at a time. The key of one is ``column << bits | place``."""
    count, scale = 0, keys.dtype.type(1 << bits)
    for entry in range(at(a[2], row), at(a[2], row + 1)):
        (slot, end), value = row_met(a[1], b, entry, True), load(a[0], entry, 1)
        place, count = count, count + end - slot
        while place < count:
            columns, factors = load(b[1], slot, SORT_LANES), load(b[0], slot, SORT_LANES)
            store(keys, place, multiply_add(scale, columns, load(places, place, SORT_LANES)))
            store(terms, place, multiply_add(value, factors, zeros(terms, SORT_LANES)))
            place, slot = opaque(place + SORT_LANES), slot + SORT_LANES
    return count


@helper
def _write_terms(out: Any, slot: int, keys: Any, terms: Any, bits: int, count: int) -> int:
    """Write terms whose keys are sorted, adding up those of one column, and return the next slot."""
    data, indices, _ = out
    place, previous, value = 0, -1, terms.dtype.type(0)
    while place < count:
        key = at(keys, place)
        column, term = key >> bits, at(terms, key & ~(-1 << bits))
        value = value + term if column == previous else term
        slot += column != previous
        put(indices, slot - 1, column)
        put(data, slot - 1, value)
        place, previous = opaque(place + 1), column
    return slot


@kernel
def fill_rows(
    left: Matrix,
    right: Matrix,
    result: Matrix,
    by_sorting: NDArray,
    places: NDArray,
    bits: int,
    accumulator: Accumulator,
    slot: int,
    start: int,
    stop: int,
) -> None:
    """Write rows of the product from `slot` on. `places` counts up to a vector past ``1 << bits``."""
    a, b, out, scratch = unpacked(left), unpacked(right), unpacked(result), unpacked(accumulator)
    (data, indices, indptr), (_, sums, keys) = out, scratch
    terms, zero = uncounted(accumulator[3]), data.dtype.type(0)
    for row in range(start, stop):
        if _copies_a_row(a, b, row):
            (other, end), value = row_met(a[1], b, at(a[2], row), True), at(a[0], at(a[2], row))
            while other < end:
                put(indices, slot, at(b[1], other))
                put(data, slot, zero + value * at(b[0], other))
                slot, other = slot + 1, other + 1
        else:
            sorts_terms = at(by_sorting, row)
            if sorts_terms:
                count = _expand(a, b, keys, terms, uncounted(places), bits, row)
            else:
                count = _accumulate(a, b, scratch, row)
            if (
                sorts_terms
                or count <= _FEW_KEYS
                or not _list_in_order(uncounted(accumulator[4]), keys, count)
            ):
                sort_keys(keys, count)
            if sorts_terms:
                slot = _write_terms(out, slot, keys, terms, bits, count)
            else:
                slot = _write_sums(out, slot, keys, sums, count)
        put(indptr, row + 1, slot)


@helper
def _write_sums(out: Any, slot: int, keys: Any, sums: Any, count: int) -> int:
    """Move the sums of the first `count` keys into the result, and return the next slot."""
    place = 0
    while place < count:
        column = at(keys, place)
        put(out[1], slot + place, column)
        put(out[0], slot + place, at(sums, column))
        put(sums, column, 0)
        place = opaque(place + 1)
    return slot + count

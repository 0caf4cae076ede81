"""The largest entries in each row of a sparse product of floats, which is never built.

A sum that no term has reached is -0.0, which no other sum is. Sums are compared as integer ranks, and no
branch depends on them: the maxima of some lanes bound the k-th largest, and the few above are sorted.
"""

from typing import Any

from ...storage import NDArray
from .entries import i64
from .intrinsics import at, if_negative, load, opaque, put, store, uncounted
from .jit import helper, kernel
from .network import SORT_LANES, in_order, sort_keys
from .spgemm import Matrix, row_met, unpacked

# The sums, with one to spare, and the same as integers. Then a row's columns, their ranks, and more of those.
Scratch = tuple[NDArray, NDArray, NDArray, NDArray, NDArray]


@helper
def _rank(word: Any, unreached: Any, infinity: Any) -> Any:
    """Return an integer that sorts as the float with these bits does, and the largest for nan."""
    size, sign = word & ~unreached, i64(word) >> 63
    return ~unreached if size > infinity else (size ^ sign) - sign


@helper
def _sum_row(a: Any, b: Any, sums: Any, words: Any, keys: Any, unreached: Any, row: Any) -> int:
    """Sum a row of the product. Its columns become the keys, in no order, and their number is returned."""
    count, zero = 0, sums.dtype.type(0)
    for entry in range(at(a[2], row), at(a[2], row + 1)):
        (slot, end), value = row_met(a[1], b, entry, True), at(a[0], entry)
        while slot < end:
            column = at(b[1], slot)
            put(keys, count, column)
            count += at(words, column) == unreached
            put(sums, column, at(sums, column) + (value * at(b[0], slot) + zero))
            slot = opaque(slot + 1)
    return count


@helper
def _lower_bound(ranks: Any, count: int, maxima: Any, lanes: int, k: int) -> Any:
    """Return the k-th largest of the maxima of so many lanes. At least `k` ranks are as large."""
    for first in range(0, lanes, SORT_LANES):
        most, place = load(ranks, first, SORT_LANES), first + lanes
        while place + SORT_LANES <= count:
            most = in_order(most, load(ranks, place, SORT_LANES))[1]
            place += lanes
        store(maxima, first, most)
    sort_keys(maxima, lanes)
    return at(maxima, lanes - k)


@helper
def _drop_below(bound: Any, ranks: Any, keys: Any, count: int, words: Any, unreached: Any) -> int:
    """Keep the keys and ranks from `bound` up, clear the sums of the others, and return how many are left."""
    kept, spare = 0, len(words) - 1
    for place in range(count):
        rank, column = at(ranks, place), at(keys, place)
        drops = if_negative(-i64(rank < bound))
        put(ranks, kept, rank)
        put(keys, kept, column)
        put(words, (column & drops) | (spare & ~drops), unreached)
        kept += 1 + drops
    return kept


@kernel
def top_rows(
    left: Matrix, right: Matrix, result: Matrix, k: int, unreached: int, infinity: int, scratch: Scratch,
    slot: int, start: int, stop: int,
) -> int:  # fmt: skip
    """Write rows from `slot` on, with their lengths in place of offsets, and return the next slot."""
    a, b, (data, indices, lengths) = unpacked(left), unpacked(right), unpacked(result)
    (sums, words, keys), ranks, maxima = unpacked(scratch), uncounted(scratch[3]), uncounted(scratch[4])
    lanes = (2 * k + SORT_LANES - 1) & -SORT_LANES
    for row in range(start, stop):
        count, least, ties = _sum_row(a, b, sums, words, keys, unreached, row), unreached, 0
        if count > k:
            for place in range(count):
                put(ranks, place, _rank(at(words, at(keys, place)), unreached, infinity))
            if count >= 2 * lanes:
                count = _drop_below(
                    _lower_bound(ranks, count, maxima, lanes, k), ranks, keys, count, words, unreached
                )
            sort_keys(ranks, count)
            least = i64(at(ranks, count - k))
            while ties < k and at(ranks, count - k + ties) == least:
                ties += 1
        sort_keys(keys, count)
        end = slot + min(count, k)
        put(lengths, row, end - slot)
        for place in range(count):  # Each is written, and stays only if the slot moves on.
            column = at(keys, place)
            rank = _rank(at(words, column), unreached, infinity)
            if slot < end:
                put(data, slot, at(sums, column))
                put(indices, slot, column)
            put(words, column, unreached)
            is_kept_tie = (rank == least) & (ties > 0)
            slot, ties = slot + ((rank > least) | is_kept_tie), ties - is_kept_tie
    return slot

"""A bitonic sort of signed integers, a vector at a time. No branch depends on the keys."""

from collections.abc import Iterable
from typing import Any

from numba import types

from .intrinsics import emits, lanes_before, load, shuffle, store
from .jit import helper

SORT_LANES = 16
_LANES = range(SORT_LANES)


def _halvings(size: int) -> list[int]:
    return [size >> shift for shift in range(1, size.bit_length())]


def _extremes(builder: Any, a: Any, b: Any) -> tuple[Any, Any]:
    is_less = builder.icmp_signed("<", a, b)
    return builder.select(is_less, a, b), builder.select(is_less, b, a)


def _exchange(builder: Any, vector: Any, masks: Iterable[int]) -> Any:
    """For each mask in turn, put every pair of lanes ``i`` and ``i ^ mask`` in order."""
    for mask in masks:
        least, most = _extremes(builder, vector, shuffle(builder, vector, [lane ^ mask for lane in _LANES]))
        vector = shuffle(builder, least, [lane + SORT_LANES * (lane ^ mask < lane) for lane in _LANES], most)
    return vector


@emits(lambda vector, count: vector(vector, types.int64))
def sorted_lanes(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    """Return the first `count` lanes in order, followed by the largest integer."""
    vector, count = values
    largest = vector.type([signature.return_type.dtype.maxval] * SORT_LANES)
    vector = builder.select(lanes_before(builder, count, SORT_LANES), vector, largest)
    for half in reversed(_halvings(SORT_LANES)):
        vector = _exchange(builder, vector, [2 * half - 1, *_halvings(half)])
    return vector


@emits(lambda vector: vector(vector))
def _merged_lanes(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    """Return a bitonic vector in order."""
    return _exchange(builder, values[0], _halvings(SORT_LANES))


@emits(lambda vector: vector(vector))
def _reversed(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    return shuffle(builder, values[0], reversed(_LANES))


@emits(lambda a, b: types.UniTuple(a, 2)(a, b))
def in_order(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    """Return the lesser and the greater of each pair of lanes."""
    return context.make_tuple(builder, signature.return_type, _extremes(builder, *values))


@helper
def sort_keys(keys: Any, count: int) -> None:
    """Sort ``keys[:count]`` in place. Up to `SORT_LANES` elements after them are overwritten.

    The network is that of the next power of two. Its missing keys count as the largest, so they never move.
    """
    for start in range(0, count, SORT_LANES):
        store(keys, start, sorted_lanes(load(keys, start, SORT_LANES), min(count - start, SORT_LANES)))
    run = SORT_LANES
    while run < count:
        upper = run
        while upper < count:
            lower = upper ^ (2 * run - SORT_LANES)
            least, most = in_order(load(keys, lower, SORT_LANES), _reversed(load(keys, upper, SORT_LANES)))
            store(keys, lower, least)
            store(keys, upper, _reversed(most))
            upper = (upper + SORT_LANES) | run
        gap = run >> 1
        while gap >= SORT_LANES:
            upper = gap
            while upper < count:
                least, most = in_order(load(keys, upper - gap, SORT_LANES), load(keys, upper, SORT_LANES))
                store(keys, upper - gap, least)
                store(keys, upper, most)
                upper = (upper + SORT_LANES) | gap
            gap >>= 1
        for start in range(0, count, SORT_LANES):
            store(keys, start, _merged_lanes(load(keys, start, SORT_LANES)))
        run *= 2

"""The largest values of a run. nan is largest, and of equal values the earlier ones win."""

from typing import Any

from ...storage import NDArray
from .entries import i64
from .intrinsics import at, put
from .jit import helper, kernel


@helper
def _is_above(x: Any, y: Any) -> Any:
    return (x > y) | ((x != x) & (y == y))


@helper
def _sink(heap: NDArray, count: int, place: int, value: Any) -> None:
    """Put `value` at `place` in a heap whose root is its least, or as far below as it belongs."""
    child = 2 * place + 1
    while child < count:
        child += _is_above(at(heap, child), at(heap, min(child + 1, count - 1)))
        if not _is_above(value, at(heap, child)):
            break
        put(heap, place, at(heap, child))
        place, child = child, 2 * child + 1
    put(heap, place, value)


@helper
def select_top(
    data: NDArray, indices: NDArray, start: int, stop: int, k: int, heap: NDArray,
    out_data: NDArray, out_indices: NDArray, slot: int,
) -> int:  # fmt: skip
    """Write the `k` largest entries of a run from `slot` on, in their order, and return the next slot.

    `heap` is scratch for `k` values. The output may be the input, if `slot` is at most `start`.
    """
    if stop - start <= k or k == 0:
        for step in range(min(stop - start, k)):
            put(out_data, slot + step, at(data, start + step))
            put(out_indices, slot + step, at(indices, start + step))
        return slot + min(stop - start, k)
    for place in range(k - 1, -1, -1):
        _sink(heap, k, place, at(data, start + place))
    for entry in range(start + k, stop):
        if _is_above(at(data, entry), at(heap, 0)):
            _sink(heap, k, 0, at(data, entry))
    least, ties, end = at(heap, 0), k, slot + k
    for place in range(k):
        ties -= _is_above(at(heap, place), least)
    while slot < end:  # Each entry is written, and stays only if the slot moves on: there is no branch.
        value = at(data, start)
        put(out_data, slot, value)
        put(out_indices, slot, at(indices, start))
        is_above = _is_above(value, least)
        is_kept_tie = (ties > 0) & (not is_above) & (not _is_above(least, value))
        slot, ties, start = slot + (is_above | is_kept_tie), ties - is_kept_tie, start + 1
    return slot


@kernel
def top_rows(
    indptr: NDArray, indices: NDArray, data: NDArray, heap: NDArray, offsets: NDArray,
    out_indices: NDArray, out_data: NDArray, start: int, stop: int,
) -> None:  # fmt: skip
    """Write the ``len(heap)`` largest entries of each row, from its place in `offsets` on."""
    slot = i64(at(offsets, start))
    for row in range(start, stop):
        first, last = i64(at(indptr, row)), i64(at(indptr, row + 1))
        slot = select_top(data, indices, first, last, len(heap), heap, out_data, out_indices, slot)

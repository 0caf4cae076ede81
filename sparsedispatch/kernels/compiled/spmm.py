"""Products of a csr, or its transpose, and a C-contiguous dense factor of the same dtype.

Each element of a result is summed by one thread, in an order that the pattern alone decides.
"""

import functools
from collections.abc import Callable

import numpy as np

from ...storage import NDArray
from .intrinsics import add, at, keep, load, multiply_add, prefetch, put, store, total, zeros
from .jit import kernel

_BLOCK = 1024  # products that wait, in the first-level cache, to be summed
_SPAN = 16  # products summed without a branch
_DIGIT = 11  # most bits sorted in one pass


@kernel
def gather_floats(
    data: NDArray, indices: NDArray, indptr: NDArray, x: NDArray, out: NDArray, start: int, stop: int
) -> None:
    """Write rows of ``csr @ x`` for a float vector.

    A loop for each row would end in a mispredicted branch, which stalls the loads of `x`. So products are
    made a block at a time, across rows, and then summed with masked vectors.
    """
    products = np.zeros(_BLOCK + _SPAN, data.dtype)
    end = np.int64(at(indptr, stop))
    first = ready = entry = np.int64(at(indptr, start))
    for row in range(start, stop):
        row_end = np.int64(at(indptr, row + 1))
        sums = zeros(data, _SPAN)
        while True:
            count = min(row_end - entry, _SPAN)
            if entry + count > ready:
                first, ready = entry, min(entry + _BLOCK, end)
                for slot in range(ready - first):
                    put(products, slot, at(data, first + slot) * at(x, at(indices, first + slot)))
            sums = add(sums, keep(load(products, entry - first, _SPAN), 0, count))
            entry += count
            if entry == row_end:
                break
        put(out, row, total(sums))


@kernel
def gather_vector(
    data: NDArray, indices: NDArray, indptr: NDArray, x: NDArray, out: NDArray, start: int, stop: int
) -> None:
    """Write rows of ``csr @ x`` for a vector of any dtype."""
    for row in range(start, stop):
        put(out, row, 0)
        value = at(out, row)
        for entry in range(at(indptr, row), at(indptr, row + 1)):
            value += at(data, entry) * at(x, at(indices, entry))
        put(out, row, value)


@kernel
def gather_matrix(
    data: NDArray, indices: NDArray, indptr: NDArray, x: NDArray, out: NDArray, start: int, stop: int
) -> None:
    """Write rows of ``csr @ x`` for a matrix of any dtype."""
    width = x.shape[1]
    for row in range(start, stop):
        for column in range(width):
            put(out, row * width + column, 0)
        for entry in range(at(indptr, row), at(indptr, row + 1)):
            value, source = at(data, entry), at(indices, entry) * width
            for column in range(width):
                target = row * width + column
                put(out, target, at(out, target) + value * at(x, source + column))


@functools.cache
def gather_tiles(lanes: int, ahead: int) -> Callable[..., None]:
    """Return `gather_matrix` for floats in at least `lanes` columns, fetched `ahead` entries early."""

    @kernel
    def gather(
        data: NDArray, indices: NDArray, indptr: NDArray, x: NDArray, out: NDArray, start: int, stop: int
    ) -> None:
        width, last = x.shape[1], len(indices) - 1
        for row in range(start, stop):
            tile = 0
            while tile < width:
                tile = min(tile, width - lanes)  # The last tile overlaps its neighbour.
                sums = zeros(x, lanes)
                for entry in range(at(indptr, row), at(indptr, row + 1)):
                    if ahead:
                        prefetch(x, at(indices, min(entry + ahead, last)) * width + tile, lanes)
                    sums = multiply_add(
                        at(data, entry), load(x, at(indices, entry) * width + tile, lanes), sums
                    )
                store(out, row * width + tile, sums)
                tile += lanes

    return gather


@kernel
def scatter_vector(
    data: NDArray,
    indices: NDArray,
    indptr: NDArray,
    x: NDArray,
    out: NDArray,
    used: NDArray,
    start: int,
    stop: int,
) -> None:
    """Add the share of rows ``start:stop`` in ``csr.T @ x`` to the vector `out`, and flag their columns."""
    for row in range(start, stop):
        factor = at(x, row)
        for entry in range(at(indptr, row), at(indptr, row + 1)):
            target = at(indices, entry)
            put(out, target, at(out, target) + at(data, entry) * factor)
            put(used, target, True)


@functools.cache
def scatter_tiles(lanes: int) -> Callable[..., None]:
    """Return a kernel that adds rows ``start:stop`` of ``csr.T @ x`` to `out`. Only floats have lanes."""
    span = max(lanes, 1)

    @kernel
    def scatter(
        data: NDArray, indices: NDArray, indptr: NDArray, x: NDArray, out: NDArray, start: int, stop: int
    ) -> None:
        width, last = x.shape[1], len(indices) - 1
        tiled = width - width % span if lanes else 0
        for row in range(len(indptr) - 1):
            for entry in range(at(indptr, row), at(indptr, row + 1)):
                coming = np.int64(at(indices, min(entry + 24, last)))
                prefetch(out, (coming if (coming >= start) & (coming < stop) else start) * width, span)
                if start <= at(indices, entry) < stop:
                    value, source, target = at(data, entry), row * width, at(indices, entry) * width
                    if lanes:
                        for tile in range(0, tiled, span):
                            old = load(out, target + tile, span)
                            store(out, target + tile, multiply_add(value, load(x, source + tile, span), old))
                    for column in range(tiled, width):
                        put(out, target + column, at(out, target + column) + value * at(x, source + column))

    return scatter


@kernel
def flag_columns(indices: NDArray, used: NDArray) -> None:
    """Flag the columns in use."""
    for entry in range(len(indices)):
        put(used, at(indices, entry), True)


@kernel
def _sort_pass(
    keys: NDArray,
    rows: NDArray,
    data: NDArray,
    new_keys: NDArray,
    new_rows: NDArray,
    new_data: NDArray,
    slots: NDArray,
    shift: int,
) -> None:
    mask = len(slots) - 1
    for entry in range(len(keys)):
        digit = at(keys, entry) >> shift & mask
        put(slots, digit, at(slots, digit) + 1)
    filled = 0
    for digit in range(len(slots)):
        filled += at(slots, digit)
        put(slots, digit, filled - at(slots, digit))
    for entry in range(len(keys)):
        key = at(keys, entry)
        slot = at(slots, key >> shift & mask)
        put(slots, key >> shift & mask, slot + 1)
        put(new_keys, slot, key)
        put(new_rows, slot, at(rows, entry))
        put(new_data, slot, at(data, entry))


@kernel
def _find_runs(keys: NDArray, ids: NDArray, offsets: NDArray) -> int:
    count, previous = 0, -1
    for entry in range(len(keys)):
        key = at(keys, entry)
        put(ids, count, key)
        put(offsets, count, entry)
        count += key != previous
        previous = key
    put(offsets, count, len(keys))
    return count


@kernel
def _number_rows(indptr: NDArray, rows: NDArray) -> None:
    for row in range(len(indptr) - 1):
        for entry in range(at(indptr, row), at(indptr, row + 1)):
            put(rows, entry, row)


def pack_columns(
    data: NDArray, indices: NDArray, indptr: NDArray, width: int
) -> tuple[NDArray, NDArray, NDArray, NDArray]:
    """Return the columns in use, and the data, indices and indptr of a csr that has them as its rows.

    A radix sort, unlike a counting sort, needs nothing of the size of `width`.
    """
    bits = max((width - 1).bit_length(), 1)
    step = -(-bits // -(-bits // _DIGIT))
    keys, rows = indices, np.empty_like(indices)
    _number_rows(indptr, rows)
    for shift in range(0, bits, step):
        moved = np.empty_like(keys), np.empty_like(rows), np.empty_like(data)
        _sort_pass(keys, rows, data, *moved, np.zeros(1 << step, keys.dtype), shift)
        keys, rows, data = moved
    ids, offsets = np.empty_like(keys), np.empty(len(keys) + 1, keys.dtype)
    count = _find_runs(keys, ids, offsets)
    return ids[:count].copy(), data, rows, offsets[: count + 1]

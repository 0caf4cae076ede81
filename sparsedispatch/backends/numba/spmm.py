"""Products of a csr, or its transpose, and a C-contiguous dense factor of the same dtype.

Each element of a result is summed by one thread, in an order that the pattern alone decides.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from ...storage import NDArray
from .intrinsics import (
    add,
    at,
    keep,
    load,
    multiply_add,
    opaque,
    prefetch,
    put,
    splice,
    store,
    total,
    uncounted,
    zeros,
)
from .jit import helper, kernel

_BLOCK = 1024  # products that wait, in the first-level cache, to be summed
_SPAN = 32  # products summed without a branch
_LONG = 256  # entries in a row, from which the branch that ends it costs nothing to speak of


@helper
def _term(operands: tuple[Any, Any, Any], entry: Any) -> Any:
    data, indices, x = operands
    return at(data, entry) * at(x, at(indices, entry))


@helper
def _sum_terms(operands: tuple[Any, Any, Any], value: Any, entry: Any, end: Any) -> Any:
    """Add terms to `value` in pairs, which halves the wait of each sum for the last."""
    while entry + 1 < end:
        value += _term(operands, entry) + _term(operands, entry + 1)
        entry = opaque(entry + 2)
    if entry < end:
        value += _term(operands, entry)
    return value


@kernel
def gather_vector(
    data: NDArray, indices: NDArray, indptr: NDArray, x: NDArray, out: NDArray, start: int, stop: int
) -> None:
    """Write rows of ``csr @ x`` for a vector of any dtype."""
    operands = uncounted(data), uncounted(indices), uncounted(x)
    zero, entry = data.dtype.type(0), np.int64(at(indptr, start))
    for row in range(start, stop):
        end = np.int64(at(indptr, row + 1))
        put(out, row, _sum_terms(operands, zero, entry, end))
        entry = end


@kernel
def gather_ragged(
    data: NDArray,
    indices: NDArray,
    indptr: NDArray,
    x: NDArray,
    out: NDArray,
    start: int,
    stop: int,
) -> None:
    """`gather_vector` for floats, in short rows whose lengths no branch predictor can guess.

    A loop for each row would end in a mispredicted branch, which stalls the loads of `x`. So products are
    made a block at a time, across rows, and then summed with masked vectors.
    """
    operands = uncounted(data), uncounted(indices), uncounted(x)
    products = np.empty(_BLOCK + _SPAN, data.dtype)
    last = np.int64(at(indptr, stop))
    first = ready = entry = np.int64(at(indptr, start))
    for row in range(start, stop):
        end = np.int64(at(indptr, row + 1))
        if end - entry > _LONG:
            put(out, row, _sum_terms(operands, data.dtype.type(0), entry, end))
            entry = end
            continue
        if end > ready:
            first, ready, coming = entry, min(entry + _BLOCK, last), entry
            while coming + 4 <= ready:
                prefetch(data, coming + _BLOCK, 1)
                prefetch(indices, coming + _BLOCK, 1)
                for lane in range(4):
                    put(products, coming + lane - first, _term(operands, coming + lane))
                coming += 4
            for rest in range(coming, ready):
                put(products, rest - first, _term(operands, rest))
        sums = keep(load(products, entry - first, _SPAN), 0, end - entry)
        while entry + _SPAN < end:
            entry += _SPAN
            sums = add(sums, keep(load(products, entry - first, _SPAN), 0, end - entry))
        put(out, row, total(sums))
        entry = end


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


@helper
def _add_term(operands: tuple[Any, Any, Any], entry: Any, factor: Any, zero: Any) -> None:
    data, indices, out = operands
    target = at(indices, entry)
    put(out, target, at(out, target) + (at(data, entry) * factor + zero))


@kernel
def scatter_vector(
    data: NDArray, indices: NDArray, indptr: NDArray, x: NDArray, out: NDArray, start: int, stop: int
) -> None:
    """Add the share of rows ``start:stop`` in ``csr.T @ x`` to the vector `out`.

    No term is -0.0, so an element that starts as -0.0 is still that only if no entry has reached it.
    """
    operands = uncounted(data), uncounted(indices), uncounted(out)
    zero, entry = data.dtype.type(0), np.int64(at(indptr, start))
    for row in range(start, stop):
        factor, end = at(x, row), np.int64(at(indptr, row + 1))
        while entry + 1 < end:
            _add_term(operands, entry, factor, zero)
            _add_term(operands, entry + 1, factor, zero)
            entry = opaque(entry + 2)
        if entry < end:
            _add_term(operands, entry, factor, zero)
        entry = end


@kernel
def scatter_matrix(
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
    """Add the share of rows ``start:stop`` in ``csr.T @ x`` to rows ``low:high`` of `out`, in any dtype."""
    width = x.shape[1]
    for row in range(start, stop):
        for entry in range(at(indptr, row), at(indptr, row + 1)):
            if low <= at(indices, entry) < high:
                value, source, target = at(data, entry), row * width, at(indices, entry) * width
                for column in range(width):
                    put(out, target + column, at(out, target + column) + value * at(x, source + column))


@functools.cache
def scatter_tiles(lanes: int, ahead: int) -> Callable[..., None]:
    """Return `scatter_matrix` for floats in at least `lanes` columns, fetched `ahead` entries early."""

    @kernel
    def scatter(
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
        width, last, shared = x.shape[1], len(indices) - 1, high - low < len(out)
        for row in range(start, stop):
            begin, end = np.int64(at(indptr, row)), np.int64(at(indptr, row + 1))
            while low and begin < end and at(indices, begin) < low:
                begin += 1
            done = 0
            while done < width:
                tile = min(done, width - lanes)  # The last tile overlaps its neighbour.
                factors, entry = load(x, row * width + tile, lanes), begin
                while entry < end and at(indices, entry) < high:
                    coming = at(indices, min(entry + ahead, last))
                    if shared:  # To fetch a row of another thread's would take it out of that one's cache.
                        coming = min(max(coming, low), high - 1)
                    prefetch(out, coming * width + tile, lanes)
                    target = at(indices, entry) * width + tile
                    old = load(out, target, lanes)
                    store(out, target, splice(old, multiply_add(at(data, entry), factors, old), done - tile))
                    entry += 1
                done += lanes

    return scatter

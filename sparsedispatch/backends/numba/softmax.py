"""The kernels of `backends.softmax`, over rows ``start:stop`` of edge values of shape (nnz, heads).

Each is made for a number of `lanes`, which divides the heads, and takes that many side by side.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types

from ...storage import NDArray
from .arithmetic import larger
from .intrinsics import Vector, at, emits, load, opaque, store
from .jit import helper, kernel


@emits(lambda lanes: Vector(types.float64, lanes.literal_value)(lanes))
def _no_totals(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    return ir.VectorType(ir.DoubleType(), signature.return_type.count)(None)


@emits(lambda totals, terms: totals(totals, terms))
def _add_to(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    totals, terms = values
    return builder.fadd(totals, builder.fpext(terms, totals.type))


@emits(lambda totals, array: Vector(array.dtype, totals.count)(totals, array))
def _rounded(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    return builder.fptrunc(values[0], context.get_value_type(signature.return_type))


@helper
def _bounds(indptr: NDArray, row: int, heads: int) -> tuple[np.int64, np.int64]:
    """Return the offsets at which the values of a row start and end."""
    return np.int64(at(indptr, row)) * heads, np.int64(at(indptr, row + 1)) * heads


@functools.cache
def subtract_maxima(lanes: int) -> Callable[..., None]:
    """Return a kernel that writes each score less the largest of its row. A nan spoils the sum anyway."""

    @kernel
    def rows(indptr: NDArray, scores: NDArray, out: NDArray, start: int, stop: int) -> None:
        heads = scores.shape[1]
        for row in range(start, stop):
            first, end = _bounds(indptr, row, heads)
            for head in range(first, min(first + heads, end), lanes):
                largest, place = load(scores, head, lanes), head + heads
                while place < end:
                    largest = larger(largest, load(scores, place, lanes))
                    place = opaque(place + heads)
                place = head
                while place < end:
                    store(out, place, load(scores, place, lanes) - largest)
                    place = opaque(place + heads)

    return rows


@functools.cache
def divide_by_sums(lanes: int) -> Callable[..., None]:
    """Return a kernel that divides each value by the sum of its row, in place."""

    @kernel
    def rows(indptr: NDArray, values: NDArray, start: int, stop: int) -> None:
        heads = values.shape[1]
        for row in range(start, stop):
            first, end = _bounds(indptr, row, heads)
            for head in range(first, first + heads, lanes):
                totals, place = _no_totals(lanes), head
                while place < end:
                    totals = _add_to(totals, load(values, place, lanes))
                    place = opaque(place + heads)
                divisors, place = _rounded(totals, values), head
                while place < end:
                    store(values, place, load(values, place, lanes) / divisors)
                    place = opaque(place + heads)

    return rows


@functools.cache
def softmax_gradient(lanes: int) -> Callable[..., None]:
    """Return a kernel that writes ``shares * (grad - sum(shares * grad))``, where the sum is over a row."""

    @kernel
    def rows(indptr: NDArray, shares: NDArray, grad: NDArray, out: NDArray, start: int, stop: int) -> None:
        heads = shares.shape[1]
        for row in range(start, stop):
            first, end = _bounds(indptr, row, heads)
            for head in range(first, first + heads, lanes):
                totals, place = _no_totals(lanes), head
                while place < end:
                    totals = _add_to(totals, load(shares, place, lanes) * load(grad, place, lanes))
                    place = opaque(place + heads)
                means, place = _rounded(totals, shares), head
                while place < end:
                    store(out, place, load(shares, place, lanes) * (load(grad, place, lanes) - means))
                    place = opaque(place + heads)

    return rows

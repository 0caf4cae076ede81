"""The kernels of `backends.extremes`. Dense arrays are (rows, heads, width), and weights (nnz, heads)."""

import functools
from collections.abc import Callable
from typing import Any

from numba import types

from ...storage import NDArray
from .intrinsics import at, load, multiply_add, operation, prefetch, put, splat, store, zeros
from .jit import kernel

_ROWS_AHEAD = 2  # whose targets are on their way from memory: a hundred lines or so


@operation
def _where_better(typer: Any, terms: Any, best: Any, largest: Any, new: Any, old: Any) -> Any:
    """Return `old`, with `new` in the lanes where a term beats the best so far. It may be one number.

    A nan beats all but an earlier nan.
    """
    sign = ">" if largest.literal_value else "<"

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        ours, theirs, _, chosen, kept = values
        if isinstance(terms.dtype, types.Integer):
            wins = (builder.icmp_signed if terms.dtype.signed else builder.icmp_unsigned)(sign, ours, theirs)
        else:
            is_number = builder.fcmp_ordered("==", theirs, theirs)
            wins = builder.and_(builder.fcmp_unordered(sign, ours, theirs), is_number)
        if new != old:
            chosen = splat(builder, context.cast(builder, chosen, new, old.dtype), old.count)
        return builder.select(wins, chosen, kept)

    return old(terms, best, largest, new, old), emit


@functools.cache
def row_extremes(lanes: int, ahead: int, largest: bool, winners: bool) -> Callable[..., None]:
    """Return a kernel for rows of at least `lanes` features. It fills `out` with extremes, or `winners`."""

    @kernel
    def tiled(
        data: NDArray, indices: NDArray, indptr: NDArray, x: NDArray, out: NDArray, start: int, stop: int
    ) -> None:
        _, heads, width = x.shape
        stride, last, nothing = heads * width, len(indices) - 1, zeros(x, lanes)
        for row in range(start, stop):
            first, end = at(indptr, row), at(indptr, row + 1)
            if winners and first == end:
                for feature in range(stride):
                    put(out, row * stride + feature, -1)
                continue
            for head in range(heads):
                for done in range(0, width, lanes):
                    tile = head * width + min(done, width - lanes)  # The last tile overlaps its neighbour.
                    best, found = nothing, zeros(out, lanes)
                    for entry in range(first, end):
                        prefetch(x, at(indices, min(entry + ahead, last)) * stride + tile, lanes)
                        features = load(x, at(indices, entry) * stride + tile, lanes)
                        terms = multiply_add(at(data, entry * heads + head), features, nothing)
                        if entry == first:
                            best = terms
                        if winners:
                            found = _where_better(terms, best, largest, entry - first, found)
                        best = _where_better(terms, best, largest, terms, best)
                    store(out, row * stride + tile, found if winners else best)

    return tiled


@kernel
def add_to_winners(
    winners: NDArray,
    indices: NDArray,
    indptr: NDArray,
    x: NDArray,
    data: NDArray,
    out: NDArray,
    low: int,
    high: int,
) -> None:
    """Add elements ``low:high`` of each row of `x`, times its winner's weight, to that winner's column."""
    rows, heads, width = x.shape
    stride = heads * width
    for row in range(rows):
        coming = min(row + _ROWS_AHEAD, rows - 1)
        if at(indptr, coming) < at(indptr, coming + 1):
            for feature in range(low, min(high, stride)):
                entry = at(indptr, coming) + at(winners, coming * stride + feature)
                prefetch(out, at(indices, entry) * stride + feature, 1)
        first = at(indptr, row)
        if first == at(indptr, row + 1):
            continue
        for head in range(heads):
            for feature in range(max(head * width, low), min((head + 1) * width, high)):
                entry = first + at(winners, row * stride + feature)
                term = at(data, entry * heads + head) * at(x, row * stride + feature)
                target = at(indices, entry) * stride + feature
                put(out, target, at(out, target) + term)


@kernel
def dot_of_winners(
    winners: NDArray,
    indices: NDArray,
    indptr: NDArray,
    a: NDArray,
    b: NDArray,
    out: NDArray,
    start: int,
    stop: int,
) -> None:
    """Add each element of rows ``start:stop`` of `a`, times its winner's element of `b`, to that winner."""
    _, heads, width = a.shape
    stride = heads * width
    for row in range(start, stop):
        first = at(indptr, row)
        if first == at(indptr, row + 1):
            continue
        for head in range(heads):
            for feature in range(head * width, (head + 1) * width):
                entry = first + at(winners, row * stride + feature)
                term = at(a, row * stride + feature) * at(b, at(indices, entry) * stride + feature)
                put(out, entry * heads + head, at(out, entry * heads + head) + term)

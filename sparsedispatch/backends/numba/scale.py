"""Passes over a dense operand: against a csr, and for nan. A matrix comes flat, with its two steps."""

from typing import Any, TypeAlias

from ...storage import NDArray
from .entries import i64, last_at_most, row_of, u
from .intrinsics import at, prefetch_once, put
from .jit import helper, kernel

Flat: TypeAlias = tuple[NDArray, int, int]

_STEP, _AHEAD = 16, 256  # entries between prefetches, and how far ahead they reach
_STRETCH = 2048  # elements of a dense matrix, two of which fit the first level of the cache


@kernel
def scale(
    indptr: NDArray, indices: NDArray, data: NDArray, factors: NDArray, row_step: int, column_step: int,
    divide: bool, out: NDArray, start: int, stop: int,
) -> None:  # fmt: skip
    """Multiply or divide each entry by the factor at its position."""
    if column_step and not row_step:
        # The three streams are fetched as used once, so that they leave the factors in the cache.
        while start + _STEP <= stop:
            prefetch_once(indices, start + _AHEAD, 1)
            prefetch_once(data, start + _AHEAD, 1)
            prefetch_once(out, start + _AHEAD, 1)
            for step in range(_STEP):
                slot = u(start + step)
                factor = factors[u(indices[slot])]
                out[slot] = data[slot] / factor if divide else data[slot] * factor
            start += _STEP
    row = row_of(indptr, start)
    while start < stop:
        end = min(i64(indptr[u(row + 1)]), stop) if row_step else stop
        base = row * row_step
        if column_step:
            for k in range(start, end):
                factor = factors[u(base + indices[u(k)] * column_step)]
                out[u(k)] = data[u(k)] / factor if divide else data[u(k)] * factor
        else:
            factor = factors[u(base)]
            for k in range(start, end):
                out[u(k)] = data[u(k)] / factor if divide else data[u(k)] * factor
        row, start = row + 1, end


@helper
def _sum(x: Any, y: Any, order: int) -> Any:
    if order == 0:
        return x + y
    return x - y if order > 0 else y - x


@helper
def _add_to_zeros(dense: Flat, order: int, out: NDArray, first: int, last: int) -> None:
    """Write rows ``first:last`` as if they stored nothing."""
    (values, row_step, column_step), zero, width = dense, out.dtype.type(0), out.shape[1]
    if row_step == width and column_step == 1:  # They are then one long row.
        last, width = first + 1, (last - first) * width
    for row in range(first, last):
        source, target = row * row_step, row * out.shape[1]
        if column_step:
            for column in range(width):
                put(out, target + column, _sum(zero, at(values, source + column), order))
        else:
            number = _sum(zero, at(values, source), order)
            for column in range(width):
                put(out, target + column, number)


@kernel
def add_dense(
    indptr: NDArray,
    indices: NDArray,
    data: NDArray,
    dense: Flat,
    order: int,
    out: NDArray,
    start: int,
    stop: int,
) -> bool:
    """Write a range of the rows of ``x + dense`` (`order` 0), ``x - dense`` (1) or ``dense - x`` (-1).

    Each stretch of rows is patched while it is in the cache. It tells whether the patches are finite.
    """
    (values, row_step, column_step), width, is_finite = dense, out.shape[1], True
    step = max(_STRETCH // width, 1)
    for first in range(start, stop, step):
        last = min(first + step, stop)
        _add_to_zeros(dense, order, out, first, last)
        for row in range(first, last):
            for k in range(at(indptr, row), at(indptr, row + 1)):
                column = at(indices, k)
                found = _sum(at(data, k), at(values, row * row_step + column * column_step), order)
                put(out, row * width + column, found)
                is_finite &= found - found == 0
    return is_finite


@kernel
def add_dense_to_rows(
    ids: NDArray, data: NDArray, dense: Flat, order: int, out: NDArray, start: int, stop: int
) -> bool:
    """`add_dense`, for a row_sparse."""
    (values, row_step, column_step), width, is_finite = dense, out.shape[1], True
    slot = last_at_most(ids, i64(0), len(ids), start - 1)
    slot += slot < len(ids) and at(ids, slot) < start
    while slot < len(ids) and at(ids, slot) < stop:
        row = i64(at(ids, slot))
        _add_to_zeros(dense, order, out, start, row)
        for column in range(width):
            other = at(values, row * row_step + column) if column_step else at(values, row * row_step)
            found = _sum(at(data, slot * width + column), other, order)
            put(out, row * width + column, found)
            is_finite &= found - found == 0
        start, slot = row + 1, slot + 1
    _add_to_zeros(dense, order, out, start, stop)
    return is_finite


@kernel
def all_finite(words: NDArray, exponent: Any, start: int, stop: int) -> bool:
    """Tell that no word of a range has all the bits of `exponent` set. Unlike floats, these vectorise."""
    found = False
    for k in range(start, stop):
        found |= words.dtype.type(words[u(k)] & exponent) == exponent
    return not found

"""Passes over a dense operand: against a csr, and for nan. A matrix comes flat, with its two steps."""

from typing import Any

from ...storage import NDArray
from .entries import i64, row_of, u
from .intrinsics import prefetch_once
from .jit import helper, kernel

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
                at = u(start + step)
                factor = factors[u(indices[at])]
                out[at] = data[at] / factor if divide else data[at] * factor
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


@kernel
def add_dense(
    indptr: NDArray, indices: NDArray, data: NDArray, dense: NDArray, width: int, order: int,
    out: NDArray, start: int, stop: int,
) -> None:  # fmt: skip
    """Write a range of the rows of ``x + dense`` (`order` 0), ``x - dense`` (1) or ``dense - x`` (-1).

    Each stretch of rows is patched while it is in the cache.
    """
    zero, step = out.dtype.type(0), max(_STRETCH // width, 1)
    for first in range(start, stop, step):
        last = min(first + step, stop)
        for at in range(first * width, last * width):
            out[u(at)] = _sum(zero, dense[u(at)], order)
        for row in range(first, last):
            for k in range(indptr[u(row)], indptr[u(row + 1)]):
                place = u(row * width + indices[u(k)])
                out[place] = _sum(data[u(k)], dense[place], order)


@kernel
def all_finite(words: NDArray, exponent: Any, start: int, stop: int) -> bool:
    """Tell that no word of a range has all the bits of `exponent` set. Unlike floats, these vectorise."""
    found = False
    for k in range(start, stop):
        found |= words.dtype.type(words[u(k)] & exponent) == exponent
    return not found

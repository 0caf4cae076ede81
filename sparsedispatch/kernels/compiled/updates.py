"""The optimizers' formulas, fused: one pass reads, updates and checks each row."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from ...storage import NDArray
from ..updates import formulas
from .intrinsics import at, prefetch, put
from .jit import helper, kernel

_AHEAD = 8  # rows, which is about the time that memory takes to answer
_FETCHED = 128  # elements of a row, after which the hardware has noticed the stream

for _function in vars(formulas).values():
    if inspect.isfunction(_function):
        helper(_function)


@helper
def _fetch_row(block: NDArray, row: int, width: int) -> None:
    for column in range(0, min(width, _FETCHED), 64 // block.itemsize):
        prefetch(block, row * width + column, 1)
    prefetch(block, row * width + min(width, _FETCHED) - 1, 1)


@helper
def _as_tuple(c: NDArray) -> tuple[Any, ...]:
    """Read the constants once, as the compiler cannot tell that no write reaches them."""
    return c[0], c[1], c[2], c[3], c[4], c[5], c[6], c[7], c[8], c[9]


@functools.cache
def kernel_for(formula: formulas.Formula, states: int) -> Callable[..., bool]:
    """Return a kernel that updates row ``ids[k]`` by ``grad[k]``, and tells if the new weights are finite."""

    def by_element(
        w: NDArray, a: NDArray, b: NDArray, grad: NDArray, ids: NDArray, given: NDArray, start: int, stop: int
    ) -> bool:
        c, width, broken = _as_tuple(given), w.shape[1], False
        for k in range(start, stop):
            if k + _AHEAD < stop:
                coming = at(ids, k + _AHEAD)
                _fetch_row(w, coming, width)
                if states > 0:
                    _fetch_row(a, coming, width)
                if states > 1:
                    _fetch_row(b, coming, width)
            row, source = at(ids, k) * width, k * width
            for j in range(width):
                new, first, second = formula(
                    at(w, row + j), at(a, row + j), at(b, row + j), at(grad, source + j), c
                )
                put(w, row + j, new)
                if states > 0:
                    put(a, row + j, first)
                if states > 1:
                    put(b, row + j, second)
                broken |= new - new != 0
        return not broken

    def by_row(
        w: NDArray, h: NDArray, b: NDArray, grad: NDArray, ids: NDArray, given: NDArray, start: int, stop: int
    ) -> bool:
        c, width, broken = _as_tuple(given), w.shape[1], False
        for k in range(start, stop):
            if k + _AHEAD < stop:
                _fetch_row(w, at(ids, k + _AHEAD), width)
                _fetch_row(h, at(ids, k + _AHEAD), 1)
            row, source = at(ids, k), k * width
            squares = 0.0
            for j in range(width):
                squares += np.float64(formulas.rescaled(at(grad, source + j), c)) ** 2
            put(h, row, at(h, row) + squares / width)
            history = at(h, row)
            for j in range(width):
                g = formulas.rescaled(at(grad, source + j), c)
                new = formulas.descend(at(w, row * width + j), history, g, c)
                put(w, row * width + j, new)
                broken |= new - new != 0
        return not broken

    return kernel(by_row if formula is formulas.group_adagrad else by_element)

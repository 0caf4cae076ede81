"""The optimizers' formulas, fused: one pass reads, updates and checks each row."""

import functools
from collections.abc import Callable
from typing import Any

from ...storage import NDArray
from .. import formulas
from .arithmetic import filled, read, write
from .intrinsics import at, prefetch, put, total, uncounted, zeros
from .jit import helper, kernel

_AHEAD = 32  # rows, which is about the time that memory takes to answer

_callable_from_kernels = functools.cache(helper)
for _shared in (formulas.rescaled, formulas.follow_moments, formulas.descend):
    _callable_from_kernels(_shared)


@helper
def _spread(c: NDArray, zero: Any) -> tuple[Any, ...]:
    """Return each constant as a vector."""
    return (
        filled(zero, at(c, 0)), filled(zero, at(c, 1)), filled(zero, at(c, 2)), filled(zero, at(c, 3)),
        filled(zero, at(c, 4)), filled(zero, at(c, 5)), filled(zero, at(c, 6)), filled(zero, at(c, 7)),
        filled(zero, at(c, 8)), filled(zero, at(c, 9)),
    )  # fmt: skip


@functools.cache
def kernel_for(formula: formulas.Formula, states: int, lanes: int) -> Callable[..., bool]:
    """Return a kernel that updates row ``ids[k]`` by ``grad[k]``, and tells if the new weights are finite."""

    def by_element(
        w: NDArray, a: NDArray, b: NDArray, grad: NDArray, ids: NDArray, given: NDArray, start: int, stop: int
    ) -> Any:
        check = zero = zeros(w, lanes)  # stays 0 until it meets nan or inf
        c, width = _spread(uncounted(given), zero), w.shape[1]
        for k in range(start, stop):
            row, coming = at(ids, k) * width, at(ids, k + _AHEAD if k + _AHEAD < stop else k) * width
            j = 0
            while j < width:
                place, left = row + j, width - j
                prefetch(w, coming + j, lanes)
                if states > 0:
                    prefetch(a, coming + j, lanes)
                if states > 1:
                    prefetch(b, coming + j, lanes)
                first, second = read(a, place, left, zero), read(b, place, left, zero)
                g = read(grad, k * width + j, left, zero)
                new, first, second = formula(read(w, place, left, zero), first, second, g, c)
                write(w, place, left, new)
                if states > 0:
                    write(a, place, left, first)
                if states > 1:
                    write(b, place, left, second)
                check = check + (new - new)
                j += lanes
        return total(check) == 0

    def by_row(
        w: NDArray, h: NDArray, b: NDArray, grad: NDArray, ids: NDArray, given: NDArray, start: int, stop: int
    ) -> Any:
        check = zero = zeros(w, lanes)
        c, width = _spread(uncounted(given), zero), w.shape[1]
        for k in range(start, stop):
            row, coming = at(ids, k), at(ids, k + _AHEAD if k + _AHEAD < stop else k)
            prefetch(h, coming, 1)
            squares, j = zero, 0
            while j < width:
                prefetch(w, coming * width + j, lanes)
                g = formulas.rescaled(read(grad, k * width + j, width - j, zero), c)
                squares = squares + g * g
                j += lanes
            put(h, row, at(h, row) + total(squares) / width)
            history, j = filled(zero, at(h, row)), 0
            while j < width:
                g = formulas.rescaled(read(grad, k * width + j, width - j, zero), c)
                new = formulas.descend(read(w, row * width + j, width - j, zero), history, g, c)
                write(w, row * width + j, width - j, new)
                check = check + (new - new)
                j += lanes
        return total(check) == 0

    _callable_from_kernels(formula)
    return kernel(by_row if formula is formulas.group_adagrad else by_element)

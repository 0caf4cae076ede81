"""The optimizers' formulas, fused: one pass reads, updates and checks each row."""

import functools
from collections.abc import Callable
from typing import Any, cast

from ...storage import NDArray
from .. import formulas
from ..formulas import Constants
from .arithmetic import read, write
from .intrinsics import at, prefetch, total, zeros
from .jit import helper, kernel

_AHEAD = 32  # rows, which is about the time that memory takes to answer

for _function in formulas.COMPILED:
    helper(cast(Any, _function))


@functools.cache
def kernel_for(formula: formulas.Formula, by_row: bool, states: int, lanes: int) -> Callable[..., bool]:
    """Return a kernel that updates row ``ids[k]`` by ``grad[k]``, and tells if the new weights are finite.

    `states` counts the arrays among `a` and `b` that have a number for each weight.
    """

    def update(
        w: NDArray, a: NDArray, b: NDArray, grad: NDArray, ids: NDArray, c: Constants, start: int, stop: int
    ) -> Any:
        check = first = zero = zeros(w, lanes)  # `check` stays 0 until it meets nan or inf.
        width = w.shape[1]
        for k in range(start, stop):
            row, coming = at(ids, k), at(ids, k + _AHEAD if k + _AHEAD < stop else k)
            if by_row:
                prefetch(a, coming, 1)
                squares, j = zero, 0
                while j < width:
                    g = formulas.rescaled(read(grad, k * width + j, width - j, zero), c)
                    squares = squares + g * g
                    j += lanes
                first = at(a, row) + (zero + total(squares)) / width
                write(a, row, 1, first)
            j = 0
            while j < width:
                place, ahead, left = row * width + j, coming * width + j, width - j
                prefetch(w, ahead, lanes)
                if states > 0:
                    prefetch(a, ahead, lanes)
                    first = read(a, place, left, zero)
                if states > 1:
                    prefetch(b, ahead, lanes)
                second, g = read(b, place, left, zero), read(grad, k * width + j, left, zero)
                new, first, second = formula(read(w, place, left, zero), first, second, g, c)
                write(w, place, left, new)
                if states > 0:
                    write(a, place, left, first)
                if states > 1:
                    write(b, place, left, second)
                check = check + (new - new)
                j += lanes
        return total(check) == 0

    return kernel(update)

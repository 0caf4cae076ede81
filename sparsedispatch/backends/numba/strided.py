"""The kernels of `backends.strided`, on operands of shape (outer, middle, inner).

An operand is its first element, and its step in elements along each axis. The inner step is 0 or 1.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir

from ...storage import NDArray
from .arithmetic import larger, read, write
from .intrinsics import at, call, operation, put, shuffle, uncounted, zeros
from .jit import helper, kernel

_PARTIAL_SUMS = 8  # that NumPy keeps along a row
_TERMS_AT_ONCE = 16  # that are added to a sum while it stays in a register
_MOST_HALVINGS = 64


@helper
def _fetch(x: NDArray, place: int, step: int, left: int, ones: Any) -> Any:
    """Return a vector of consecutive elements, or of one that is repeated. Spare lanes are harmless."""
    return read(x, place, left, ones) if step else ones * at(x, place)


@operation
def _neighbours_total(typer: Any, vector: Any) -> Any:
    """Return the sum of the lanes as NumPy takes it: of neighbours, then of neighbouring pairs, and so on."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        sums = values[0]
        while (count := sums.type.count) > 1:
            sums = builder.fadd(*(shuffle(builder, sums, range(first, count, 2)) for first in (0, 1)))
        return builder.extract_element(sums, ir.IntType(32)(0))

    return vector.dtype(vector), emit


@operation
def _largest(typer: Any, vector: Any) -> Any:
    """Return the largest of lanes that are not nan."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        kind = values[0].type
        name = f"llvm.vector.reduce.fmax.v{kind.count}{kind.element.intrinsic_name}"
        return call(builder, name, kind.element, values[0])

    return vector.dtype(vector), emit


@functools.cache
def arithmetic(lanes: int) -> Callable[..., bool]:
    """Return a kernel for ``out = a symbol b`` on rows ``start:stop``, which tells if all are finite."""

    def apply(
        symbol: int, a: NDArray, a_steps: Any, b: NDArray, b_steps: Any, out: NDArray, start: int, stop: int
    ) -> Any:
        check = zeros(out, lanes)  # It stays 0 until it meets nan or inf.
        ones, (_, middle, inner) = check + 1, out.shape
        i, j = divmod(start, middle)
        for row in range(start, stop):
            a_row, b_row = i * a_steps[0] + j * a_steps[1], i * b_steps[0] + j * b_steps[1]
            k = 0
            while k < inner:
                x = _fetch(a, a_row + k * a_steps[2], a_steps[2], inner - k, ones)
                y = _fetch(b, b_row + k * b_steps[2], b_steps[2], inner - k, ones)
                result = x + y if symbol == 0 else x - y if symbol == 1 else x * y if symbol == 2 else x / y
                write(out, row * inner + k, inner - k, result)
                check = check + (result - result)
                k += lanes
            i, j = (i, j + 1) if j + 1 < middle else (i + 1, 0)
        return _neighbours_total(check) == 0

    return kernel(apply)


@functools.cache
def sum_middle(lanes: int) -> Callable[..., None]:
    """Return a kernel that sums ``a * b`` in order along the middle axis, into (outer, inner) results."""

    def add(
        a: NDArray, a_steps: Any, b: NDArray, b_steps: Any, middle: int, out: NDArray, start: int, stop: int
    ) -> None:
        zero, inner = zeros(out, lanes), out.shape[1]
        ones = zero + 1
        together = max(stop - start, 1) if a_steps[0] < a_steps[1] else 1  # so as to follow the memory
        for group in range(start, stop, together):
            for first in range(0, middle, _TERMS_AT_ONCE):
                for i in range(group, group + together):
                    a_place, b_place = (
                        i * a_steps[0] + first * a_steps[1],
                        i * b_steps[0] + first * b_steps[1],
                    )
                    k = 0
                    while k < inner:
                        sums = read(out, i * inner + k, inner - k, zero) if first else zero
                        a_at, b_at = a_place + k * a_steps[2], b_place + k * b_steps[2]
                        for _ in range(min(_TERMS_AT_ONCE, middle - first)):
                            x = _fetch(a, a_at, a_steps[2], inner - k, ones)
                            sums = sums + x * _fetch(b, b_at, b_steps[2], inner - k, ones)
                            a_at, b_at = a_at + a_steps[1], b_at + b_steps[1]
                        write(out, i * inner + k, inner - k, sums)
                        k += lanes

    return kernel(add)


@helper
def _piece_total(
    a: NDArray, a_place: int, a_step: int, b: NDArray, b_place: int, b_step: int, length: int
) -> Any:
    """Return the sum of a short run of products, in NumPy's order."""
    sums, k = zeros(a, _PARTIAL_SUMS), 0
    ones = sums + 1
    while k + _PARTIAL_SUMS <= length:
        x = _fetch(a, a_place + k * a_step, a_step, _PARTIAL_SUMS, ones)
        sums = sums + x * _fetch(b, b_place + k * b_step, b_step, _PARTIAL_SUMS, ones)
        k += _PARTIAL_SUMS
    total = _neighbours_total(sums)
    while k < length:
        total += at(a, a_place + k * a_step) * at(b, b_place + k * b_step)
        k += 1
    return total


@kernel
def sum_inner(
    a: NDArray, a_steps: Any, b: NDArray, b_steps: Any, pieces: NDArray, out: NDArray, start: int, stop: int
) -> None:
    """Sum ``a * b`` along the inner axis, into results ``start:stop`` of shape (outer, middle).

    Each of `pieces` is a length, and the count of earlier sums that the sum of that piece then joins.
    """
    waiting, middle = np.empty(_MOST_HALVINGS, out.dtype), out.shape[1]
    a, b, whole = uncounted(a), uncounted(b), at(pieces, 0)
    i, j = divmod(start, middle)
    for row in range(start, stop):
        a_place, b_place, depth = i * a_steps[0] + j * a_steps[1], i * b_steps[0] + j * b_steps[1], 0
        i, j = (i, j + 1) if j + 1 < middle else (i + 1, 0)
        if len(pieces) == 1:
            put(out, row, _piece_total(a, a_place, a_steps[2], b, b_place, b_steps[2], whole))
            continue
        for piece in range(len(pieces)):
            length = at(pieces, 2 * piece)
            total = _piece_total(a, a_place, a_steps[2], b, b_place, b_steps[2], length)
            for _ in range(at(pieces, 2 * piece + 1)):
                depth -= 1
                total += at(waiting, depth)
            put(waiting, depth, total)
            a_place, b_place, depth = a_place + length * a_steps[2], b_place + length * b_steps[2], depth + 1
        put(out, row, at(waiting, 0))


@functools.cache
def row_maxima(lanes: int) -> Callable[..., None]:
    """Return a kernel for the largest number in each row of a C-contiguous matrix."""

    def find(x: NDArray, out: NDArray, start: int, stop: int) -> None:
        least, width = zeros(out, lanes) - np.inf, x.shape[1]
        for row in range(start, stop):
            best, k = least, 0
            while k < width:
                best = larger(best, read(x, row * width + k, width - k, least))
                k += lanes
            put(out, row, _largest(best))

    return kernel(find)


@kernel
def select(marks: NDArray, a: NDArray, b: NDArray, out: NDArray, start: int, stop: int) -> None:
    """Write the bits of `a` where there is a mark, and else those of `b`. Either may be a single element."""
    a_only, b_only = at(a, 0), at(b, 0)
    for k in range(start, stop):
        x, y = at(a, k) if len(a) > 1 else a_only, at(b, k) if len(b) > 1 else b_only
        put(out, k, x if at(marks, k) else y)


@kernel
def route(
    grad: NDArray, best: NDArray, x: NDArray, y: NDArray, tie: Any, out: NDArray, start: int, stop: int
) -> None:
    """Scale `grad` by 1 where `x` alone is `best`, by `tie` where it equals `y`, and else by 0."""
    one, zero, x_only, y_only = out.dtype.type(1), out.dtype.type(0), at(x, 0), at(y, 0)
    for k in range(start, stop):
        own, other = at(x, k) if len(x) > 1 else x_only, at(y, k) if len(y) > 1 else y_only
        put(out, k, at(grad, k) * (tie if own == other else one if own == at(best, k) else zero))

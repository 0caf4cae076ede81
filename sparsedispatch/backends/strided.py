"""Primitives on dense arrays that NumPy is slow at: short rows, broadcast operands, and ``where``.

The compiled forms give NumPy's bits, so they add in NumPy's order. They raise no floating-point warning:
where a result is not finite and the user would hear of that, NumPy computes it again.
"""

import functools
import math
from collections.abc import Sequence
from typing import TypeAlias

import numpy as np

from ..storage import NDArray, Shape, allocate, broadcast_shapes, read_only
from . import numba, pool
from .elementwise import all_finite, mapped
from .primitive import primitive
from .tiers import Work
from .views import as_bits

ARITHMETIC = (np.add, np.subtract, np.multiply, np.divide)
_PER_WORK = 4  # elements that these kernels do in the time of one unit of the pool's work
_PER_GAIN = 8  # NumPy is not far behind, so the compiler pays only from this many times the usual size
_VECTOR_BYTES = 64
_PIECE = 128  # terms, above which NumPy sums each half of a row on its own
_LONGEST_ROW = 8192  # beyond which its order depends on its buffers

Steps: TypeAlias = tuple[int, ...]
# Lengths along (outer, middle, inner), and then each operand's steps in elements along them.
Frame: TypeAlias = tuple[Shape, Steps, Steps]


def is_row_major(x: NDArray) -> bool:
    """Tell whether NumPy walks `x` with its last axis innermost, and so lays out results in C order."""
    strides = [
        abs(stride) for stride, length in zip(x.strides, x.shape, strict=True) if stride and length > 1
    ]
    return strides == sorted(strides, reverse=True)


def _merged(shape: Shape, strides: Sequence[Shape], axes: range) -> list[tuple[int, ...]]:
    """Return ``(length, *strides)`` for each run of `axes` that every operand walks with one stride."""
    runs: list[tuple[int, ...]] = []
    for axis in axes:
        length, own = shape[axis], [steps[axis] for steps in strides]
        if length == 1:
            continue
        if runs and list(runs[-1][1:]) == [stride * length for stride in own]:
            length *= runs.pop()[0]
        runs.append((length, *own))
    return runs


@functools.lru_cache(maxsize=1024)
def _frame(layouts: tuple[tuple[Shape, Shape], ...], itemsize: int, summed: Shape) -> Frame | None:
    """Fit two shapes with their strides to three axes, or return None if that takes more.

    Summed axes with nothing after them are the inner axis, and otherwise the middle one.
    """
    shape = broadcast_shapes(*(own for own, _ in layouts))
    strides = [
        (0,) * (len(shape) - len(own))
        + tuple(step * (length > 1) for length, step in zip(own, steps, strict=True))
        for own, steps in layouts
    ]
    first, last = (summed[0], summed[-1] + 1) if summed else (len(shape), len(shape))
    before, within, after = (
        _merged(shape, strides, axes) for axes in (range(first), range(first, last), range(last, len(shape)))
    )
    if summed and (len(summed) != last - first or len(within) != 1 or (len(after) > 1 and before)):
        return None
    runs = before + after[:-1] + within + after[-1:]
    if not 0 < len(runs) <= 3 or any(step not in (0, itemsize) for step in runs[-1][1:]):
        return None
    lengths, *steps = zip(*[(1, 0, 0)] * (3 - len(runs)), *runs, strict=True)
    a_steps, b_steps = (tuple(step // itemsize for step in own) for own in steps)
    return lengths, a_steps, b_steps


def _frame_of(a: NDArray, b: NDArray, summed: Shape = ()) -> Frame | None:
    if a.dtype != b.dtype or a.dtype.char not in "fd" or not (a.flags.aligned and b.flags.aligned):
        return None
    if not (a.size and b.size) or np.geterr()["under"] != "ignore":
        return None
    return _frame(((a.shape, a.strides), (b.shape, b.strides)), a.itemsize, summed)


def _operands(a: NDArray, b: NDArray, frame: Frame) -> tuple[NDArray, Steps, NDArray, Steps]:
    a_first, b_first = (read_only(x[(slice(1),) * x.ndim + (...,)].reshape(1)) for x in (a, b))
    return a_first, frame[1], b_first, frame[2]


def is_heard() -> bool:
    """Tell whether NumPy would report an overflow or an invalid operation."""
    return set(np.geterr().values()) != {"ignore"}


def _arithmetic_work(ufunc: np.ufunc, a: NDArray, b: NDArray) -> Work | None:
    frame = _frame_of(a, b)
    if frame is None or frame[0][1] == 1:  # NumPy is quick at a single row.
        return None
    return Work(math.prod(frame[0]) // _PER_GAIN, (a.dtype,))


@primitive(_arithmetic_work, same_bits=True)
def broadcast_arithmetic(ufunc: np.ufunc, a: NDArray, b: NDArray) -> NDArray:
    """Return one of `ARITHMETIC` of two arrays that are `is_row_major`."""
    return mapped(ufunc, a, b)


@broadcast_arithmetic.numba
def _row_by_row(ufunc: np.ufunc, a: NDArray, b: NDArray) -> NDArray:
    frame = _frame_of(a, b)
    assert frame is not None
    out, (outer, middle, _) = allocate(frame[0], a.dtype), frame[0]
    kernel, symbol = numba.strided.arithmetic(_VECTOR_BYTES // a.itemsize), ARITHMETIC.index(ufunc)
    finite = pool.over_range(
        kernel, outer * middle, out.size // _PER_WORK, symbol, *_operands(a, b, frame), out
    )
    if not all(finite) and is_heard():
        return mapped(ufunc, a, b)
    return out.reshape(broadcast_shapes(a.shape, b.shape))


def _sums_last(shape: Shape, axes: Shape) -> bool:
    return math.prod(shape[axes[-1] + 1 :]) == 1


def _summing_work(a: NDArray, b: NDArray, axes: Shape) -> Work | None:
    frame = _frame_of(a, b, axes) if axes else None
    if frame is None or (frame[0][2] > _LONGEST_ROW and _sums_last(broadcast_shapes(a.shape, b.shape), axes)):
        return None
    return Work(math.prod(frame[0]) // _PER_GAIN, (a.dtype,))


@primitive(_summing_work, same_bits=True)
def summed_products(a: NDArray, b: NDArray, axes: Shape) -> NDArray:
    """Return the sums of ``a * b`` over ascending axes, which are kept. For those of `a`, `b` is a 0-d 1."""
    is_plain = not b.ndim and b == 1 and a.dtype == b.dtype and a.flags.c_contiguous
    sums: NDArray = np.add.reduce(a if is_plain else np.multiply(a, b, order="C"), axes, keepdims=True)
    return sums


@functools.lru_cache(maxsize=256)
def _pieces(length: int) -> NDArray:
    """Cut a row as NumPy's pairwise sum does: each piece's length, and how many earlier sums it joins."""
    if length <= _PIECE:
        return np.array([[length, 0]], np.int64)
    half = length // 16 * 8
    pieces = np.concatenate([_pieces(half), _pieces(length - half)])
    pieces[-1, 1] += 1
    return pieces


@summed_products.numba
def _without_the_products(a: NDArray, b: NDArray, axes: Shape) -> NDArray:
    shape, frame = broadcast_shapes(a.shape, b.shape), _frame_of(a, b, axes)
    assert frame is not None
    (outer, middle, inner), operands = frame[0], _operands(a, b, frame)
    work = outer * middle * inner // _PER_WORK
    if _sums_last(shape, axes):
        out = allocate((outer, middle), a.dtype)
        pool.over_range(numba.strided.sum_inner, out.size, work, *operands, _pieces(inner), out)
    else:
        out = allocate((outer, inner), a.dtype)
        pool.over_range(
            numba.strided.sum_middle(_VECTOR_BYTES // a.itemsize), outer, work, *operands, middle, out
        )
    if is_heard() and not all_finite(out):
        return summed_products.forms["numpy"](a, b, axes)
    return out.reshape([1 if axis in axes else length for axis, length in enumerate(shape)])


@primitive(lambda x: Work(x.size // _PER_GAIN, (x.dtype,)), same_bits=True)
def row_maxima(x: NDArray) -> NDArray:
    """Return the largest number in each row of a C-contiguous float matrix, as a column. It skips nan."""
    maxima: NDArray = np.fmax.reduce(x, 1, keepdims=True, initial=-np.inf) + 0  # which makes 0 of -0
    return maxima


@row_maxima.numba
def _maxima_by_vectors(x: NDArray) -> NDArray:
    out = np.empty((len(x), 1), x.dtype)
    kernel = numba.strided.row_maxima(_VECTOR_BYTES // x.itemsize)
    pool.over_range(kernel, len(x), x.size // _PER_WORK, read_only(x), out)
    return out + 0


def _selecting_work(marks: NDArray, a: NDArray, b: NDArray) -> Work | None:
    fits = all(x.flags.c_contiguous and (x.shape == marks.shape or not x.ndim) for x in (marks, a, b))
    is_plain = marks.dtype == bool and a.dtype == b.dtype and a.dtype.char in "fd"
    return Work(marks.size // _PER_WORK, (a.dtype,)) if fits and is_plain and marks.size else None


@primitive(_selecting_work, same_bits=True)
def chosen(marks: NDArray, a: NDArray, b: NDArray) -> NDArray:
    """Return ``numpy.where(marks, a, b)``."""
    return np.where(marks, a, b)


@chosen.numba
def _without_branches(marks: NDArray, a: NDArray, b: NDArray) -> NDArray:
    out = allocate(marks.shape, a.dtype)
    flat = (read_only(as_bits(x.reshape(-1))) for x in (marks, a, b))
    pool.over_range(numba.strided.select, out.size, out.size // _PER_WORK, *flat, as_bits(out.reshape(-1)))
    return out


def _routing_work(grad: NDArray, best: NDArray, x: NDArray, y: NDArray, tie: float) -> Work | None:
    arrays = grad, best, x, y
    fits = all(z.flags.c_contiguous and z.dtype == grad.dtype and z.size in (1, grad.size) for z in arrays)
    is_plain = fits and grad.size and grad.dtype.char in "fd"
    return Work(grad.size, (grad.dtype,)) if is_plain else None


@primitive(_routing_work, same_bits=True)
def routed(grad: NDArray, best: NDArray, x: NDArray, y: NDArray, tie: float) -> NDArray:
    """Return the share of `grad` that goes to `x`, where `best` is the one chosen of `x` and `y`."""
    shares: NDArray = grad * np.where(x == y, grad.dtype.type(tie), best == x)
    return shares


@routed.numba
def _in_one_pass(grad: NDArray, best: NDArray, x: NDArray, y: NDArray, tie: float) -> NDArray:
    out = allocate(grad.shape, grad.dtype)
    arguments = *(read_only(z.reshape(-1)) for z in (grad, best, x, y)), grad.dtype.type(tie), out.reshape(-1)
    pool.over_range(numba.strided.route, out.size, out.size // 2, *arguments)
    return out

"""NumPy's products, composed of `matmul`."""

import functools
import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from ... import ops
from ...core.handle import as_array
from ..array import Array
from ..creation import eye
from .functions import as_written, composes


def shaped(x: Array, shape: Sequence[int]) -> Array:
    """Return `x` in this shape, with no call if it has it."""
    return x if x.shape == tuple(shape) else ops.reshape(x, shape)


def permuted(x: Array, axes: Sequence[int]) -> Array:
    """Return `x` with its axes in this order, with no call if they are."""
    return x if list(axes) == sorted(axes) else ops.transpose(x, axes)


def _conjugated(x: Array) -> Array:
    return ops.conjugate(x) if x.dtype.kind == "c" else x


def row_products(a: Array, b: Array) -> Array:
    """Return the sums of ``a * b`` along the last axis, for operands of one shape."""
    return ops.vecdot(_conjugated(a), b)


def _total_product(a: Array, b: Array) -> Array:
    """Return the sum of the products of two arrays' elements, in row-major order."""
    if a.ndim == 2 and a.shape == b.shape and a.transposed and b.transposed:
        a, b = a.T, b.T
    if a.ndim == 2 and a.shape == b.shape and "dense" not in (a.stype, b.stype):
        terms = ops.multiply(a, b, stype="csr" if {a.stype, b.stype} == {"csr", "row_sparse"} else None)
        return ops.sum(terms, dtype=terms.dtype)
    return shaped(a, (a.size,)) @ shaped(b, (b.size,))


@composes(np.vdot)
def vdot(a: Any, b: Any) -> Array:
    a, b = as_array(a), as_array(b)
    if a.size != b.size:
        raise ValueError(
            f"vdot: the arrays must have as many elements, but have shapes {a.shape} and {b.shape}"
        )
    return _total_product(_conjugated(a), b)


@composes(np.outer)
def outer(a: Any, b: Any) -> Array:
    a, b = as_array(a), as_array(b)
    column, row = shaped(a, (a.size, 1)), shaped(b, (b.size,))
    if b.stype != "dense":
        return ops.kron(column, row)
    return column * row if a.stype == "dense" else column @ ops.expand_dims(row, 0)


@composes(np.linalg.outer)
def outer_of_vectors(x1: Any, x2: Any) -> Array:
    if np.ndim(x1) != 1 or np.ndim(x2) != 1:
        raise ValueError(f"outer: both arrays must be 1-D, but have shapes {np.shape(x1)} and {np.shape(x2)}")
    return outer(x1, x2)


def _summed_axes(axes: Any, a: Array, b: Array) -> tuple[tuple[int, ...], tuple[int, ...]]:
    left, right = axes if np.iterable(axes) else (range(-axes, 0), range(axes))
    found = normalize_axis_tuple(left, a.ndim), normalize_axis_tuple(right, b.ndim)
    if [a.shape[axis] for axis in found[0]] != [b.shape[axis] for axis in found[1]]:
        raise ValueError(f"tensordot: shape-mismatch for sum over axes {axes} of {a.shape} and {b.shape}")
    return found


@composes(np.tensordot)
def tensordot(a: Any, b: Any, axes: Any = 2) -> Any:
    a, b = as_array(a), as_array(b)
    left, right = _summed_axes(axes, a, b)
    if not (a.ndim and b.ndim):
        return ops.dot(a, b)
    rows, columns = [k for k in range(a.ndim) if k not in left], [k for k in range(b.ndim) if k not in right]
    shape = [a.shape[k] for k in rows] + [b.shape[k] for k in columns]
    if not left:
        return shaped(outer(a, b), shape)
    if not shape:
        return _total_product(a, permuted(b, [right[left.index(k)] for k in range(a.ndim)]))
    inner = math.prod(a.shape[k] for k in left)
    height = [math.prod(shape[: len(rows)])] if rows else []
    width = [math.prod(shape[len(rows) :])] if columns else []
    a, b = permuted(a, [*rows, *left]), permuted(b, [*right, *columns])
    return shaped(shaped(a, [*height, inner]) @ shaped(b, [inner, *width]), shape)


as_written(np.linalg.tensordot)


@composes(np.linalg.vecdot)
def vecdot(x1: Any, x2: Any, *, axis: int = -1) -> Array:
    return ops.vecdot(*(x if axis == -1 else np.moveaxis(x, axis, -1) for x in (x1, x2)))


@composes(np.inner)
def inner(a: Any, b: Any) -> Any:
    return tensordot(a, b, (-1, -1) if np.ndim(a) and np.ndim(b) else 0)


@composes(np.linalg.matrix_power)
def matrix_power(a: Array, n: Any) -> Any:
    """Products are grouped as NumPy groups them, which decides where an inf turns into nan."""
    if a.ndim < 2 or a.shape[-1] != a.shape[-2]:
        raise np.linalg.LinAlgError(f"matrix_power: the last two axes must be square, not of shape {a.shape}")
    if (n := operator.index(n)) < 0 or (n == 0 and (a.ndim > 2 or a.stype == "dense")):
        return NotImplemented
    if n < 2:
        return ops.copy(a) if n else eye(len(a), dtype=a.dtype)
    if n == 3:
        return a @ a @ a
    found = None
    for place in range(n.bit_length()):
        a = a @ a if place else a
        if n >> place & 1:
            found = a if found is None else found @ a
    return found


@composes(np.linalg.multi_dot)
def multi_dot(arrays: Any) -> Any:
    """Products are grouped as NumPy groups them: for the fewest terms, were every factor dense."""
    factors = [as_array(x) for x in arrays]
    if len(factors) < 2:
        raise ValueError("multi_dot: expecting at least two arrays")
    if len(factors) == 2:
        return ops.dot(*factors)
    first, *middle, last = factors
    if not {first.ndim, last.ndim} <= {1, 2} or any(x.ndim != 2 for x in middle):
        raise np.linalg.LinAlgError(
            "multi_dot: only the first and the last array may be 1-D, and all others 2-D"
        )
    sides = [math.prod(first.shape[:-1]), *(len(x) for x in factors[1:]), math.prod(last.shape[1:])]

    @functools.cache
    def cheapest(start: int, stop: int) -> tuple[int, int]:
        """Return the terms in the product of some factors, and where it is split."""
        costs = (
            (cheapest(start, k)[0] + cheapest(k, stop)[0] + sides[start] * sides[k] * sides[stop], k)
            for k in range(start + 1, stop)
        )
        return min(costs, default=(0, start))

    def product(start: int, stop: int) -> Array:
        split = cheapest(start, stop)[1]
        return factors[start] if split == start else product(start, split) @ product(split, stop)

    return product(0, len(factors))

"""The axes of a reduction."""

import math
import operator
from typing import Any, TypeAlias

import numpy as np

from ...storage import Shape

Axis: TypeAlias = int | tuple[int, ...] | None


def _one_axis(axis: Any) -> int:
    if isinstance(axis, bool | np.bool_) or not hasattr(axis, "__index__"):
        raise TypeError(f"axis must be None, an integer or a tuple of integers, not {axis!r}")
    return operator.index(axis)


def check_axis(axis: Any) -> Axis:
    """Return an ``axis`` argument in plain integers."""
    if axis is None or type(axis) is int:
        return axis
    return tuple(map(_one_axis, axis)) if isinstance(axis, tuple) else _one_axis(axis)


def reduced(axis: Axis, ndim: int) -> Shape:
    """Return the sorted axes that a valid ``axis`` names. NumPy lets 0 and -1 name none of a 0-d array."""
    if axis is None or not ndim:
        return tuple(range(ndim))
    return (axis % ndim,) if isinstance(axis, int) else tuple(sorted(one % ndim for one in axis))


def result_shape(shape: Shape, axes: Shape, keepdims: bool) -> Shape:
    """Return the shape of a result."""
    return tuple(1 if k in axes else length for k, length in enumerate(shape) if keepdims or k not in axes)


def group_length(shape: Shape, axes: Shape) -> int:
    """Return how many elements go to each element of the result."""
    return math.prod(shape[axis] for axis in axes)

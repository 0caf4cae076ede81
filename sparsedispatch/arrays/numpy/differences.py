"""NumPy's differences between neighbours along an axis, composed of our operators."""

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from ... import ops
from ...core.handle import as_array
from ..array import Array
from .functions import composes
from .pieces import block, cut, joined, on_axis, with_length


def _end(values: Any, x: Array, axis: int) -> list[Array]:
    """Return what is put at one end of an axis. A scalar stands for one item of that value."""
    if values is None:
        return []
    if np.ndim(values):
        return [as_array(values)]
    return [block(values if isinstance(values, Array) else np.asarray(values), with_length(x, axis, 1), x)]


@composes(np.diff)
def diff(a: Any, n: int = 1, axis: int = -1, prepend: Any = None, append: Any = None) -> Any:
    if n == 0:
        return as_array(a)
    if n < 0:
        raise ValueError(f"diff: the order must be non-negative, not {n}")
    x, axis = on_axis(a, axis)
    if prepend is not None or append is not None:
        x = joined([*_end(prepend, x, axis), x, *_end(append, x, axis)], axis, x)
    difference = ops.not_equal if x.dtype == bool else ops.subtract
    for _ in range(n):
        x = difference(cut(x, axis, 1, None), cut(x, axis, None, -1))
    return x


@composes(np.ediff1d)
def ediff1d(ary: Any, to_end: Any = None, to_begin: Any = None) -> Array:
    x, _ = on_axis(ary, None)
    differences = ops.subtract(cut(x, 0, 1, None), cut(x, 0, None, -1))
    if to_begin is None and to_end is None:
        return differences
    front, back = ([] if end is None else [on_axis(end, None)[0]] for end in (to_begin, to_end))
    return joined([*front, differences, *back], 0, x, dtype=x.dtype)


def _steps(spacing: Any, length: int) -> Any:
    """Return the distance between neighbours: one number, or a vector where they differ."""
    points = np.asarray(spacing)
    if not points.ndim:
        return points if isinstance(spacing, Array) else spacing
    if points.shape != (length,):
        raise ValueError(f"gradient: a spacing is a scalar or {length} coordinates, not of {points.shape}")
    steps = np.diff(points.astype(np.float64) if points.dtype.kind in "iu" else points)
    return steps[0] if (steps == steps[0]).all() else steps


def _weighted(f: Array, axis: int, start: int, count: int, weights: tuple[Any, ...]) -> Array:
    """Return the weighted sum of three neighbours, for `count` places from `start` on."""
    a, b, c = (
        ops.multiply(weight, cut(f, axis, start + k, start + k + count)) for k, weight in enumerate(weights)
    )
    return ops.add(ops.add(a, b), c)


def _slope(f: Array, axis: int, start: int, count: int, apart: int, distance: Any) -> Array:
    later = cut(f, axis, start + apart, start + apart + count)
    return ops.divide(ops.subtract(later, cut(f, axis, start, start + count)), distance)


def _end_weights(step: Any) -> tuple[tuple[Any, ...], tuple[Any, ...]]:
    """Return the weights of the first three items and of the last three, in one-sided differences."""
    if not np.ndim(step):
        return (-1.5 / step, 2.0 / step, -0.5 / step), (0.5 / step, -2.0 / step, 1.5 / step)
    h, k = step[:2]
    first = -(2.0 * h + k) / (h * (h + k)), (h + k) / (h * k), -h / (k * (h + k))
    h, k = step[-2:]
    return first, (k / (h * (h + k)), -(k + h) / (h * k), (2.0 * k + h) / (k * (h + k)))


def _derivative(f: Array, axis: int, spacing: Any, edge_order: int) -> Array:
    """Differentiate along one axis. Each formula keeps NumPy's order of operations, and so its bits."""
    length = f.shape[axis]
    if length <= max(edge_order, 1):
        raise ValueError(f"gradient: at least {edge_order + 1} elements are required along axis {axis}")
    step = _steps(spacing, length)
    if np.ndim(step):
        along = step.reshape(-1, *[1] * (f.ndim - 1 - axis))
        h, k = along[:-1], along[1:]
        inner = _weighted(f, axis, 0, length - 2, (-k / (h * (h + k)), (k - h) / (h * k), h / (k * (h + k))))
    else:
        inner = _slope(f, axis, 0, length - 2, 2, 2.0 * step)
    if edge_order == 1:
        first_step, last_step = (step[0], step[-1]) if np.ndim(step) else (step, step)
        first, last = _slope(f, axis, 0, 1, 1, first_step), _slope(f, axis, length - 2, 1, 1, last_step)
    else:
        front, back = _end_weights(step)
        first, last = _weighted(f, axis, 0, 1, front), _weighted(f, axis, length - 3, 1, back)
    return joined([first, inner, last], axis, f, dtype=np.result_type(f.dtype, 1.0), casting="unsafe")


@composes(np.gradient)
def gradient(f: Any, *spacings: Any, axis: Any = None, edge_order: int = 1) -> Any:
    x = as_array(f)
    axes = normalize_axis_tuple(range(x.ndim) if axis is None else axis, x.ndim)
    if len(spacings) < 2 and not any(map(np.ndim, spacings)):
        spacings = (spacings or (1.0,)) * len(axes)
    if len(spacings) != len(axes):
        raise TypeError(f"gradient: {len(spacings)} spacings do not fit {len(axes)} axes")
    if edge_order > 2:
        raise ValueError("gradient: an edge_order greater than 2 is not supported")
    x = x.astype(np.float64) if x.dtype.kind in "iu" else x
    slopes = tuple(_derivative(x, *pair, edge_order) for pair in zip(axes, spacings, strict=True))
    return slopes[0] if len(slopes) == 1 else slopes

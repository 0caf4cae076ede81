"""Medians and quantiles: a `sort`, from which elements are picked by rank."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from ... import ops
from ...core.handle import as_array
from ...ops.reductions.axes import group_length, result_shape
from ...ops.samples import weighted_quantile
from ...storage import NDArray, Shape
from ..array import Array
from .functions import Function, composes
from .moments import broadcast_weights


def _plotting(alpha: float, beta: float) -> Callable[[Any, Any], Any]:
    """Return one of Hyndman and Fan's continuous methods. The order of its terms decides the rounding."""
    return lambda n, q: n * q + (alpha + q * (1 - alpha - beta)) - 1


def _closest_observation(n: Any, q: Any) -> Any:
    place = n * q - 1 - 0.5
    return np.floor(place) + (place % 2 != 1)  # A tie goes to the even observation, counting from one.


# Where among `n` sorted elements each method puts the quantile `q`. Those that interpolate come second.
_RANKS: dict[str, Callable[[Any, Any], Any]] = {
    "inverted_cdf": lambda n, q: np.ceil(n * q - 1),
    "closest_observation": _closest_observation,
    "lower": lambda n, q: np.floor((n - 1) * q),
    "higher": lambda n, q: np.ceil((n - 1) * q),
    "nearest": lambda n, q: np.rint((n - 1) * q),
}
_PLACES: dict[str, Callable[[Any, Any], Any]] = {
    "averaged_inverted_cdf": lambda n, q: n * q - 1,
    "interpolated_inverted_cdf": _plotting(0, 1),
    "hazen": _plotting(0.5, 0.5),
    "weibull": _plotting(0, 0),
    "linear": lambda n, q: (n - 1) * q,
    "median_unbiased": _plotting(1 / 3, 1 / 3),
    "normal_unbiased": _plotting(3 / 8, 3 / 8),
    "midpoint": lambda n, q: 0.5 * (np.floor((n - 1) * q) + np.ceil((n - 1) * q)),
}


class _Sorted:
    """An array with its reduced axes joined and sorted. `count` is the elements that take part in a line."""

    def __init__(self, a: Array, axes: Shape, skip_nan: bool) -> None:
        kept = tuple(axis for axis in range(a.ndim) if axis not in axes)
        lengths, length = [a.shape[axis] for axis in kept], group_length(a.shape, axes)
        if not kept:
            self.axis, self.values = 0, ops.sort(a, None)
        elif len(axes) == 1:
            self.axis, self.values = axes[0], ops.sort(a, axes[0])
        elif 0 in axes:  # The first axis stays first, as that keeps a row_sparse sparse.
            self.axis, self.values = 0, ops.sort(ops.transpose(a, axes + kept).reshape(length, *lengths), 0)
        else:
            self.axis, self.values = -1, ops.sort(ops.transpose(a, kept + axes).reshape(*lengths, length))
        self.count: Any = length
        self.spreads_nan = a.dtype.kind in "fc" and not skip_nan
        if a.dtype.kind in "fc" and skip_nan:
            self.count = length - ops.count_nonzero(ops.isnan(self.values), self.axis, keepdims=True)

    def along(self, numbers: Any) -> NDArray:
        """Lay numbers out along the sorted axis."""
        return np.moveaxis(np.reshape(numbers, (-1,) + (1,) * (self.values.ndim - 1)), 0, self.axis)

    def at(self, ranks: Any) -> Array:
        """Return the elements of these whole ranks. One past either end stands for that end."""
        ranks = np.minimum(np.maximum(ranks.astype(np.intp), 0), self.count - 1)
        return ops.take_along_axis(self.values, ranks, self.axis)

    def finish(self, found: Any, shape: Shape) -> Array:
        """Let a nan reach the results of its line, and put the sorted axis first."""
        if self.spreads_nan:
            last = self.at(self.along(self.count - 1))
            found = ops.where(ops.isnan(last), last, found)
        return ops.reshape(np.moveaxis(found, self.axis, 0), shape)


def _axes(a: Array, axis: Any) -> Shape:
    return tuple(range(a.ndim)) if axis is None else normalize_axis_tuple(axis, a.ndim)


def _median(
    function: Function, a: Any, axis: Any = None, overwrite_input: bool = False, keepdims: bool = False
) -> Any:
    a = as_array(a)
    if not a.size and a.stype != "dense":
        return function(a.tostype("dense"), axis, keepdims=keepdims)
    if not (a.size and (axes := _axes(a, axis))):
        return NotImplemented
    lines = _Sorted(a, axes, function is np.nanmedian)
    middle = lines.at((lines.count - lines.along([1, 0])) // 2)
    found = ops.mean(middle, lines.axis, keepdims=True)
    if a.dtype.kind in "fc":  # The mean of an element and itself could overflow.
        found = ops.where(lines.count % 2, ops.take(middle, [0], lines.axis), found)
    return lines.finish(found, result_shape(a.shape, axes, keepdims))


def _interpolated(lines: _Sorted, places: Any, method: str, dtype: np.dtype[Any], is_weak: bool) -> Array:
    """Go from the nearer of two elements towards the other, as NumPy does to stay monotonic."""
    ranks = np.floor(places)
    share = places - ranks
    if method == "averaged_inverted_cdf":
        share = np.where(share == 0, 0.5, 1).astype(places.dtype)
    low, high = lines.at(ranks), lines.at(ranks + 1)
    step = high - low
    up, down = (part.astype(dtype) if is_weak else part for part in (share, 1 - share))
    return ops.where(share >= 0.5, high - step * down, low + step * up)


def _weighted(function: Function, a: Array, q: Any, axes: Shape, weights: Any) -> Array:
    order = (*(axis for axis in range(a.ndim) if axis not in axes), *axes)
    length = group_length(a.shape, axes)
    lines, shares = (ops.transpose(x, order).reshape(-1, length) for x in (a, weights))
    quantile = functools.partial(function, q=q, method="inverted_cdf")
    return weighted_quantile(lines, shares, quantile=quantile, count=np.size(q))


def _quantile(
    function: Function, a: Any, q: Any, axis: Any = None, overwrite_input: bool = False,
    method: str = "linear", keepdims: bool = False, *, weights: Any = None,
) -> Any:  # fmt: skip
    a, is_weak = as_array(a), type(q) in (int, float)  # A Python number does not widen the result.
    q = q if is_weak else np.asarray(q)
    if not a.size and a.stype != "dense":
        return function(a.tostype("dense"), q, axis, method=method, keepdims=keepdims, weights=weights)
    if not (a.size and np.size(q) and (axes := _axes(a, axis))):
        return NotImplemented
    # On one element, NumPy checks the arguments and tells the dtype.
    one = np.ones(1, a.dtype)
    dtype = function(one, q, method=method, weights=None if weights is None else np.ones(1)).dtype
    shape = np.shape(q) + result_shape(a.shape, axes, keepdims)
    if weights is not None:
        weights = broadcast_weights(a, as_array(weights), None if axis is None else axes)
        return ops.reshape(_weighted(function, a, q, axes, weights), shape)

    lines = _Sorted(a, axes, function in (np.nanquantile, np.nanpercentile))
    q = lines.along(np.true_divide(q, 100) if function in (np.percentile, np.nanpercentile) else q)
    count = lines.count
    if isinstance(count, Array):  # It must not widen `q`, as a Python number would not.
        count = count.astype(q.dtype if q.dtype.kind == "f" else np.intp)
    places = (_RANKS.get(method) or _PLACES[method])(count, q)
    if method in _RANKS or (method == "linear" and q.dtype.kind != "f"):
        found = lines.at(places)
    else:
        found = _interpolated(lines, places, method, dtype, is_weak)
    return lines.finish(found.astype(dtype, copy=False), shape)


_function: Function
for _function in (np.median, np.nanmedian):
    composes(_function)(functools.partial(_median, _function))
for _function in (np.quantile, np.nanquantile, np.percentile, np.nanpercentile):
    composes(_function)(functools.partial(_quantile, _function))

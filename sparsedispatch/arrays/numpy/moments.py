"""Weighted means, integrals, covariances and correlations, composed of our operators."""

import warnings
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from ... import ops
from ...core.handle import as_array
from ...ops.samples import checked_totals
from ...storage import NDArray, Shape
from ..array import Array
from .functions import composes

ZERO_FILLED = ("csr", "row_sparse")  # the storage types whose absent entries are zeros


def _scaled(x: Array, factors: Any) -> Array:
    """Multiply, and keep a sparse operand's storage even against a dense one of its shape."""
    shapes = [y.shape for y in (x, factors) if hasattr(y, "shape")]
    spanning = [y for y in (x, factors) if isinstance(y, Array) and y.shape == np.broadcast_shapes(*shapes)]
    stypes = {y.stype for y in spanning}
    return ops.multiply(x, factors, stype=next((stype for stype in ZERO_FILLED if stype in stypes), None))


def broadcast_weights(a: Array, weights: Array, axes: Shape | None) -> Array:
    """Return weights with the axes of `a`. They have its shape, or that of `axes` in their order."""
    if weights.shape == a.shape:
        return weights
    if axes is None:
        raise TypeError("Axis must be specified when shapes of a and weights differ.")
    if weights.shape != tuple(a.shape[axis] for axis in axes):
        raise ValueError("Shape of weights must be consistent with shape of a along specified axis.")
    shape = [length if axis in axes else 1 for axis, length in enumerate(a.shape)]
    return ops.reshape(ops.transpose(weights, np.argsort(axes).tolist()), shape)


def _weighted_sums(a: Array, weights: Array, axes: Shape | None, keepdims: bool) -> Array:
    """Along one axis of a matrix this is a product. A narrow dtype would lose digits in a long one."""
    is_product = a.ndim == 2 and axes in ((0,), (1,)) and weights.shape[axes == (0,)] == 1
    if not (is_product and weights.stype == "dense" and weights.dtype == np.float64):
        return ops.sum(_scaled(a, weights), axes, keepdims=keepdims)
    vector = ops.reshape(weights, -1)
    sums = ops.matmul(a if axes == (1,) else a.T, vector, stype="dense")
    return ops.expand_dims(sums, axes) if keepdims else sums


@composes(np.average)
def average(
    a: Any, axis: Any = None, weights: Any = None, returned: bool = False, *, keepdims: bool = False
) -> Any:
    a = as_array(a)
    axes = None if axis is None else normalize_axis_tuple(axis, a.ndim, "axis")
    if weights is None:
        means = ops.mean(a, axes, keepdims=keepdims)
        totals = as_array(means.dtype.type(a.size / means.size))
    else:
        weights = broadcast_weights(a, as_array(weights), axes)
        dtype = np.result_type(a.dtype, weights.dtype, *["f8"] * (a.dtype.kind in "biu"))
        totals = checked_totals(ops.sum(weights, axes, dtype, keepdims=keepdims))
        means = _weighted_sums(a, ops.astype(weights, dtype, copy=False), axes, keepdims) / totals
    return (means, ops.broadcast_to(totals, means.shape)) if returned else means


@composes(np.trapezoid)
def trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: int = -1) -> Array:
    y = as_array(y)
    axis = normalize_axis_index(axis, y.ndim) - y.ndim
    after = (slice(None),) * (-1 - axis)
    ends, starts = (..., slice(1, None), *after), (..., slice(-1), *after)
    if x is not None:
        x = as_array(x)
        x = ops.reshape(x, (-1,) + (1,) * len(after)) if x.ndim == 1 else x
        dx = x[ends] - x[starts]
    return ops.sum(_scaled(y[ends] + y[starts], dx if np.isscalar(dx) else as_array(dx)) / 2.0, axis)


def _variables(x: Array, rowvar: bool, dtype: np.dtype[Any]) -> Array:
    """Return a matrix with a row for each variable."""
    x = ops.astype(x, dtype, copy=False)
    return ops.reshape(x, (1, -1)) if x.ndim < 2 else x if rowvar else x.T


def _weighting(count: int, ddof: float, fweights: Any, aweights: Any) -> tuple[NDArray | None, float]:
    """Return the weight of each of `count` observations, if they differ, and the covariance's divisor."""
    if fweights is None and aweights is None:
        return None, count - ddof
    fweights, aweights = (w if w is None else np.asarray(w) for w in (fweights, aweights))
    np.cov(np.zeros(count), ddof=0, fweights=fweights, aweights=aweights)  # raises for invalid weights
    repeats, shares = (np.ones(count) if w is None else np.asarray(w, float) for w in (fweights, aweights))
    weights = repeats * shares
    return weights, weights.sum() - ddof * (weights @ shares) / weights.sum()


def _row_sums(x: Array, weights: NDArray | None) -> Array:
    return ops.sum(x if weights is None else _scaled(x, weights), 1, keepdims=True)


def _scatter_matrix(x: Array, weights: NDArray | None) -> Array:
    """Return the weighted sums of the products of the rows of `x`, each less its mean.

    ``x @ x.T`` less the product of the means would cancel. It loses at most a bit for a row that is zero in
    half of its observations, though, and any other row can be centred in twice its own memory.
    """
    total = x.shape[1] if weights is None else weights.sum()
    means = _row_sums(x, weights) / total
    if x.stype in ZERO_FILLED:
        is_full = (_row_sums(x != 0, weights) > total / 2) & ops.isfinite(means)
        means = ops.where(is_full, means, 0).tostype(x.stype)
    centred = x - means
    weighted = centred if weights is None else _scaled(centred, weights)
    rest = ops.sum(weighted, 1, keepdims=True)
    rest = rest + (rest - rest)  # An infinite mean makes nan of its variable, as inf - inf is in it.
    other, other_rest = (ops.conjugate(y) if x.dtype.kind == "c" else y for y in (centred, rest))
    return ops.matmul(weighted, other.T, stype="dense") - rest * (other_rest.T / total)


@composes(np.cov)
def cov(
    m: Any, y: Any = None, rowvar: bool = True, bias: bool = False, ddof: int | None = None,
    fweights: Any = None, aweights: Any = None, *, dtype: Any = None,
) -> Any:  # fmt: skip
    if ddof is not None and ddof != int(ddof):
        raise ValueError("ddof must be integer")
    parts = [as_array(x) for x in (m, y) if x is not None]
    for name, x in zip("my", parts, strict=False):
        if x.ndim > 2:
            raise ValueError(f"{name} has more than 2 dimensions")
    wide = np.result_type(np.float64, *(x.dtype for x in parts))
    dtype = wide if dtype is None else np.dtype(dtype)
    if dtype.kind != wide.kind or not all(x.size for x in parts):
        return NotImplemented
    # The values are rounded to a narrow `dtype`, as NumPy's are, but their sums are not.
    wide = np.promote_types(wide, dtype)
    rows = [
        _variables(x.astype(dtype, copy=False), rowvar or (k == 1 and x.shape[:1] == (1,)), wide)
        for k, x in enumerate(parts)
    ]
    x = rows[0] if y is None else ops.concatenate(rows)
    weights, divisor = _weighting(x.shape[1], (not bias) if ddof is None else ddof, fweights, aweights)
    if divisor <= 0:
        warnings.warn("Degrees of freedom <= 0 for slice", RuntimeWarning, stacklevel=5)
    found = _scatter_matrix(x, weights) * (1 / divisor if divisor > 0 else np.inf)
    return ops.squeeze(found.astype(dtype if weights is None else wide, copy=False))


@composes(np.corrcoef)
def corrcoef(x: Any, y: Any = None, rowvar: bool = True, *, dtype: Any = None) -> Any:
    found = cov(x, y, rowvar, dtype=dtype)
    if found is NotImplemented:
        return found
    if not found.ndim:
        return found / found
    deviations = ops.sqrt(ops.real(ops.diagonal(found)))
    found = found / deviations[:, None] / deviations
    if found.dtype.kind != "c":
        return ops.clip(found, -1, 1)
    return ops.clip(ops.real(found), -1, 1) + 1j * ops.clip(ops.imag(found), -1, 1)

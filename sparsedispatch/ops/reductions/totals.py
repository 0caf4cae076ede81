"""The operators that reduce axes to numbers, with their gradients."""

from functools import partial
from typing import Any

import numpy as np

from ...algorithms import large
from ...algorithms.reductions import groups, statistics
from ...core.operator import Operator, Unread
from ...storage import NDArray
from ..elementwise.functions import zeros_like
from ..elementwise.ufuncs import exp, isnan, sign
from ..where import where
from .arguments import (
    like_any,
    like_argmax,
    like_count_nonzero,
    like_logsumexp,
    like_max,
    like_mean,
    like_norm,
    like_sum,
    like_var,
)
from .axes import Axis, reduced, result_shape
from .family import reduction
from .frame import Formula, Frame, as_divisor, cast_like, mean_gradient, sum_gradient

_ONE_BLAS_THREAD = 1 << 13  # terms of a dot product, whose bits would else depend on the thread count


def _numpy(name: str, what: str, *recipe: Any, **fields: Any) -> Operator:
    """Declare the reduction that NumPy has under this name."""
    skipped = " and nan skipped" if name.startswith("nan") else ""
    return reduction(name, f"{what} over `axis`, absent zeros included{skipped}.", *recipe, **fields)


def _with_nan_form(
    name: str, what: str, bind: Any, statistic: Any, formula: Formula | None = None, **fields: Any
) -> tuple[Operator, Operator]:
    """Declare a reduction and its twin that skips nan."""
    skipping = fields.pop("nan_formula", formula and partial(formula, skip_nan=True))
    function, unread = fields.pop("plain", None), fields.pop("unread", Unread.NOTHING)
    return (
        _numpy(name, what, bind, statistic, formula, function=function, unread=unread, **fields),
        _numpy(f"nan{name}", what, bind, partial(statistic, skip_nan=True), skipping, **fields),
    )


def _nansum_gradient(frame: Frame, grad: Any, out: Any, initial: Any = None) -> Any:
    return frame.pack(where(isnan(frame.values), 0, frame.read(grad)))


def _nanmean_gradient(frame: Frame, grad: Any, out: Any) -> Any:
    nans = isnan(frame.values)
    count = frame.length - frame.reduce(sum, nans)
    return frame.pack(where(nans, 0, cast_like(frame.read(grad) / count, grad)))


sum, nansum = _with_nan_form(
    "sum",
    "The sum",
    like_sum,
    statistics.total,
    sum_gradient,
    nan_formula=_nansum_gradient,
    plain=large.total,
    unread=Unread.ALL,
    joins=np.add,
)
mean, nanmean = _with_nan_form(
    "mean",
    "The mean",
    like_mean,
    statistics.mean,
    mean_gradient,
    nan_formula=_nanmean_gradient,
    plain=large.mean,
    unread=Unread.ALL,
)


def _prod_gradient(frame: Frame, grad: Any, out: Any, initial: Any = 1, skip_nan: bool = False) -> Any:
    """The product of the other factors, which a division by a zero would lose."""
    values = frame.values
    zeros = values == 0
    factors = where(zeros, 1, values)
    rest = frame.reduce(nanprod if skip_nan else prod, factors, initial=initial)
    others = where(frame.reduce(sum, zeros) > zeros, 0, rest / factors)
    slope = frame.read(grad) * others
    return frame.pack(where(isnan(values), 0, slope) if skip_nan else slope)


prod, nanprod = _with_nan_form(
    "prod", "The product", like_sum, statistics.product, _prod_gradient, joins=np.multiply, ordered=True
)


def _var_gradient(frame: Frame, grad: Any, out: Any, ddof: float, skip_nan: bool = False) -> Any:
    values = frame.values
    distances = values - frame.reduce(nanmean if skip_nan else mean, values)
    nans = isnan(values) if skip_nan else None
    count = frame.length - frame.reduce(sum, nans) if skip_nan else frame.length
    slope = distances * cast_like(frame.read(2 * grad) / (count - ddof), grad)
    return frame.pack(where(nans, 0, slope) if skip_nan else slope)


def _std_gradient(frame: Frame, grad: Any, out: Any, **params: Any) -> Any:
    return _var_gradient(frame, grad / as_divisor(2 * out), out, **params)


var, nanvar = _with_nan_form(
    "var", "The variance", like_var, statistics.variance, _var_gradient, reads_dtype=True
)
std, nanstd = _with_nan_form(
    "std", "The standard deviation", like_var, statistics.deviation, _std_gradient, reads_dtype=True
)


def _position(name: str, what: str, ufunc: np.ufunc) -> tuple[Operator, Operator]:
    statistic = partial(statistics.position, ufunc)
    return _with_nan_form(name, what, like_argmax, statistic, has_identity=False, ordered=True)


argmax, nanargmax = _position("argmax", "The first position of the maximum", np.maximum)
argmin, nanargmin = _position("argmin", "The first position of the minimum", np.minimum)


def _shares(frame: Frame, values: Any, best: Any) -> Any:
    """Split one evenly among the elements that equal `best`, absent ones too. A nan equals a nan."""
    chosen = (values == best) | (isnan(values) & isnan(best))
    ties = frame.reduce(sum, chosen)
    if frame.mask is not None:
        ties = where(best == 0, frame.length - frame.reduce(count_nonzero, values), ties)
    return where(chosen, cast_like(1 / ties, best), 0)


def _extreme_gradient(frame: Frame, grad: Any, out: Any, initial: Any = None) -> Any:
    values = frame.values
    if values.stype != "dense":  # The one dense copy, as absent elements may be the ones chosen.
        values = values + zeros_like(out)
    return frame.pack(frame.read(grad) * _shares(frame, values, frame.read(out)))


def _extreme(name: str, what: str, ufunc: np.ufunc, *aliases: str) -> Operator:
    statistic = partial(
        statistics.extreme_of_numbers if name.startswith("nan") else statistics.extreme, ufunc
    )
    fields = {"joins": ufunc, "has_identity": False, "aliases": aliases}
    return _numpy(name, what, like_max, statistic, _extreme_gradient, **fields)


max = amax = _extreme("max", "The maximum", np.maximum, "amax")
min = amin = _extreme("min", "The minimum", np.minimum, "amin")
nanmax = _extreme("nanmax", "The maximum", np.fmax)
nanmin = _extreme("nanmin", "The minimum", np.fmin)

any = _numpy("any", "Whether any element is true", like_any, statistics.any_true)
all = _numpy("all", "Whether every element is true", like_any, statistics.all_true)

count_nonzero = reduction(
    "count_nonzero",
    "The number of non-zeros over `axis`. A stored zero is not one.",
    like_count_nonzero,
    statistics.count_nonzero,
)


def _square_sum(x: NDArray, dtype: Any = None, **params: Any) -> Any:
    return np.sum(np.square(x if dtype is None else x.astype(dtype)), dtype=dtype, **params)


square_sum = reduction(
    "square_sum",
    "`sum(square(x))` over `axis`. With a `dtype`, the squares are computed in it too.",
    like_mean,
    statistics.square_sum,
    lambda frame, grad, out: frame.pack(frame.values * frame.read(2 * grad)),
    function=_square_sum,
    reads_dtype=True,
)


def _short_norm(x: NDArray, axis: Axis, keepdims: bool, ord: float) -> Any:
    """Return the norm that a solver's loop asks for, as NumPy computes it. None for any other."""
    if ord == 2 and axis is None and not keepdims and x.dtype.char == "d" and x.size <= _ONE_BLAS_THREAD:
        return np.sqrt(np.vdot(x, x))
    return None


@np.errstate(all="ignore")
def _norm(x: NDArray, axis: Axis, keepdims: bool, ord: float) -> Any:
    if (found := _short_norm(x, axis, keepdims, ord)) is not None:
        return found
    axes, dtype = reduced(axis, x.ndim), np.finfo(statistics.inexact_type(x.dtype)).dtype
    whole = groups.Block(x, axes, x.shape)
    if ord == -np.inf and not whole.length:
        raise ValueError("zero-size array to reduction operation minimum which has no identity")
    norms = np.asarray(statistics.norm(whole, dtype, ord), dtype)
    return norms.reshape(result_shape(x.shape, axes, keepdims))


def norm_slope(frame: Frame, values: Any, norms: Any, ord: float) -> Any:
    """Return the derivative of a norm by each of its values. It is zero at a zero."""
    if ord == 2:
        return values / as_divisor(norms)
    if ord == 1:
        return sign(values)
    if abs(ord) == np.inf:
        return sign(values) * _shares(frame, abs(values), norms)
    return sign(values) * where(values == 0, 1, abs(values) / norms) ** (ord - 1)


def _norm_gradient(frame: Frame, grad: Any, out: Any, ord: float) -> Any:
    if ord == 0:
        return None
    own = frame if ord in (1, 2) else frame.stored()  # Those two only scale `x`, so it stays sparse as it is.
    slope = norm_slope(own, own.values, own.read(out), ord)
    return frame.pack((slope if own is frame else own.pack(slope)) * frame.read(grad))


norm = reduction(
    "norm",
    "The entry-wise norm `sum(abs(x) ** ord) ** (1 / ord)` over `axis`, as `numpy.linalg.vector_norm`.",
    like_norm,
    statistics.norm,
    _norm_gradient,
    function=_norm,
    direct=_short_norm,
)


@np.errstate(all="ignore")
def _logsumexp(x: NDArray, axis: Axis, keepdims: bool) -> NDArray:
    if x.dtype.kind == "c":
        raise TypeError(f"values must be real, not {x.dtype}")
    axes, dtype = reduced(axis, x.ndim), statistics.inexact_type(x.dtype)
    found = np.asarray(statistics.logsumexp(groups.Block(x, axes, x.shape), dtype), dtype)
    return found.reshape(result_shape(x.shape, axes, keepdims))


logsumexp = reduction(
    "logsumexp",
    "`log(sum(exp(x)))` over `axis`, without overflow. Each absent zero adds 1 to the sum.",
    like_logsumexp,
    statistics.logsumexp,
    lambda frame, grad, out: frame.pack(exp(frame.values - frame.read(out)) * frame.read(grad)),
    function=_logsumexp,
)

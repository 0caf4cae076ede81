"""The operators that reduce axes to numbers."""

from functools import partial
from typing import Any

import numpy as np

from ...algorithms.reductions import statistics
from ...core.operator import Operator
from ...storage import NDArray
from . import arguments, gradients
from .axes import Axis, group_length, reduced
from .family import reduction


def _numpy(name: str, what: str, bind: Any, statistic: Any, formula: Any = None, **fields: Any) -> Operator:
    """Declare the reduction that NumPy has under this name."""
    summary = f"{what} over `axis`, absent zeros included{' and nan skipped' * name.startswith('nan')}."
    return reduction(name, summary, bind, formula, function=getattr(np, name), statistic=statistic, **fields)


def _skipping(function: Any) -> Any:
    return partial(function, skip_nan=True)


_summed = partial(_numpy, what="The sum", bind=arguments.accumulated, joins=np.add)
sum = _summed("sum", statistic=statistics.total, formula=gradients.total)
nansum = _summed("nansum", statistic=_skipping(statistics.total), formula=gradients.nan_total)

mean = _numpy("mean", "The mean", arguments.typed, statistics.mean, gradients.mean)
nanmean = _numpy("nanmean", "The mean", arguments.typed, _skipping(statistics.mean), gradients.nan_mean)


def _with_nan_form(
    name: str, what: str, bind: Any, statistic: Any, formula: Any = None, **fields: Any
) -> tuple[Operator, Operator]:
    return (
        _numpy(name, what, bind, statistic, formula, **fields),
        _numpy(f"nan{name}", what, bind, _skipping(statistic), formula and _skipping(formula), **fields),
    )


prod, nanprod = _with_nan_form(
    "prod",
    "The product",
    arguments.accumulated,
    statistics.product,
    gradients.product,
    joins=np.multiply,
    ordered=True,
)
_dispersion = partial(_with_nan_form, bind=arguments.dispersed, reads_dtype=True)
var, nanvar = _dispersion("var", "The variance", statistic=statistics.variance, formula=gradients.variance)
std, nanstd = _dispersion(
    "std", "The standard deviation", statistic=statistics.deviation, formula=gradients.deviation
)

_position = partial(_with_nan_form, bind=arguments.located, has_identity=False, ordered=True)
argmax, nanargmax = _position(
    "argmax", "The first position of the maximum", statistic=partial(statistics.position, np.maximum)
)
argmin, nanargmin = _position(
    "argmin", "The first position of the minimum", statistic=partial(statistics.position, np.minimum)
)


def _extreme(name: str, what: str, ufunc: np.ufunc, *aliases: str) -> Operator:
    statistic = partial(statistics.extreme, ufunc)
    fields = {"joins": ufunc, "has_identity": False, "aliases": aliases}
    return _numpy(name, what, arguments.compared, statistic, gradients.extreme, **fields)


max = amax = _extreme("max", "The maximum", np.maximum, "amax")
min = amin = _extreme("min", "The minimum", np.minimum, "amin")
nanmax = _extreme("nanmax", "The maximum", np.fmax)
nanmin = _extreme("nanmin", "The minimum", np.fmin)

_truth = partial(_numpy, bind=arguments.logical)
any = _truth("any", "Whether any element is true", statistic=partial(statistics.extreme, np.maximum))
all = _truth("all", "Whether every element is true", statistic=partial(statistics.extreme, np.minimum))

count_nonzero = reduction(
    "count_nonzero",
    "The number of non-zeros over `axis`. A stored zero is not one.",
    arguments.counted,
    function=np.count_nonzero,
    statistic=statistics.count_nonzero,
)


def _square_sum(x: NDArray, dtype: Any = None, **params: Any) -> Any:
    return np.sum(np.square(x if dtype is None else x.astype(dtype)), dtype=dtype, **params)


square_sum = reduction(
    "square_sum",
    "`sum(square(x))` over `axis`. With a `dtype`, the squares are computed in it too.",
    arguments.typed,
    gradients.square_sum,
    function=_square_sum,
    statistic=statistics.square_sum,
    reads_dtype=True,
)


def _norm_type(x: Any, axis: Axis, ord: float) -> np.dtype[Any]:
    if ord == -np.inf and not group_length(x.shape, reduced(axis, x.ndim)):
        raise ValueError("zero-size array to reduction operation minimum which has no identity")
    return np.finfo(x.dtype).dtype if x.dtype.kind in "fc" else np.dtype(np.float64)


norm = reduction(
    "norm",
    "The entry-wise norm `sum(abs(x) ** ord) ** (1 / ord)` over `axis`, as `numpy.linalg.vector_norm`.",
    arguments.normed,
    gradients.norm,
    result_type=_norm_type,
    statistic=statistics.norm,
)

"""The signatures of the reductions, which are NumPy's. Each is named for a function that has it."""

import math
import numbers
from typing import Any

import numpy as np

from ...core.handle import PYTHON_SCALARS
from ...core.operator import Bound
from ...storage import check_dtype
from ..masks import as_mask
from .axes import check_axis


def _bound(
    a: Any, axis: Any, out: Any, keepdims: Any, dtype: Any = None, initial: Any = None, where: Any = True,
    mean: Any = None,
) -> Bound:  # fmt: skip
    """`where` and `mean` become operands after `a`, and the parameter ``others`` has their names."""
    if out is not None:
        raise TypeError("out must be passed by keyword")
    params: dict[str, Any] = {"axis": check_axis(axis), "keepdims": bool(keepdims)}
    if dtype is not None:
        params["dtype"] = check_dtype(dtype)
    if initial is not None:
        if np.ndim(initial):
            raise ValueError(f"initial must be a scalar, not of shape {np.shape(initial)}")
        params["initial"] = initial if np.isscalar(initial) else np.asarray(initial)[()]
    if where is True and mean is None:
        return (a,), params
    others = {}
    if where is not True:
        others["where"] = as_mask(where)
    if type(mean) in PYTHON_SCALARS and hasattr(a, "dtype"):  # As an array, it would widen the result.
        mean = np.array(mean, np.result_type(a.dtype, mean))
    if mean is not None:
        others["mean"] = mean
    return (a, *others.values()), {**params, "others": tuple(others)}


def like_sum(
    a: Any, axis: Any = None, dtype: Any = None, out: None = None, keepdims: bool = False,
    initial: Any = None, where: Any = True,
) -> Bound:  # fmt: skip
    return _bound(a, axis, out, keepdims, dtype, initial, where)


def like_mean(
    a: Any, axis: Any = None, dtype: Any = None, out: None = None, keepdims: bool = False, *,
    where: Any = True,
) -> Bound:  # fmt: skip
    return _bound(a, axis, out, keepdims, dtype, where=where)


def like_max(
    a: Any, axis: Any = None, out: None = None, keepdims: bool = False, initial: Any = None, where: Any = True
) -> Bound:
    return _bound(a, axis, out, keepdims, initial=initial, where=where)


def like_any(
    a: Any, axis: Any = None, out: None = None, keepdims: bool = False, *, where: Any = True
) -> Bound:
    return _bound(a, axis, out, keepdims, where=where)


def like_argmax(a: Any, axis: Any = None, out: None = None, keepdims: bool = False) -> Bound:
    return _bound(a, axis, out, keepdims)


def like_count_nonzero(a: Any, axis: Any = None, *, keepdims: bool = False) -> Bound:
    return _bound(a, axis, None, keepdims)


def like_logsumexp(x: Any, axis: Any = None, keepdims: bool = False) -> Bound:
    return _bound(x, axis, None, keepdims)


def _real(value: Any, name: str) -> float:
    is_array = getattr(value, "shape", None) == () and value.dtype.kind in "biuf"
    if not (is_array or isinstance(value, numbers.Real)):
        raise TypeError(f"{name} must be a real number, not {value!r}")
    return float(value)


def like_var(
    a: Any, axis: Any = None, dtype: Any = None, out: None = None, ddof: float = 0, keepdims: bool = False,
    *, where: Any = True, mean: Any = None, correction: float | None = None,
) -> Bound:  # fmt: skip
    if correction is not None and ddof != 0:
        raise ValueError("ddof and correction can't be provided simultaneously.")
    operands, params = _bound(a, axis, out, keepdims, dtype, where=where, mean=mean)
    params["ddof"] = _real(ddof, "ddof") if correction is None else _real(correction, "correction")
    return operands, params


def check_ord(ord: Any) -> float:
    """Return the order of an entry-wise norm. None and ``"fro"`` are 2."""
    if ord is None or (isinstance(ord, str) and ord == "fro"):
        return 2.0
    if not isinstance(ord, numbers.Real) or math.isnan(ord):
        raise ValueError(f"ord must be a number, inf or 'fro', as the norm is entry-wise, not {ord!r}")
    return float(ord)


def like_norm(x: Any, ord: Any = 2, axis: Any = None, keepdims: bool = False) -> Bound:
    operands, params = _bound(x, axis, None, keepdims)
    return operands, {**params, "ord": check_ord(ord)}

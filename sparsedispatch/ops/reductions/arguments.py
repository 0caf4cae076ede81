"""The signatures of the reductions, which are NumPy's."""

import math
import numbers
from typing import Any

import numpy as np

from ...core.operator import Bound
from ...storage import check_dtype
from .axes import check_axis


def _bound(a: Any, axis: Any, out: Any, keepdims: Any, dtype: Any = None, initial: Any = None) -> Bound:
    if out is not None:
        raise TypeError("out must be passed by keyword")
    params: dict[str, Any] = {"axis": check_axis(axis), "keepdims": bool(keepdims)}
    if dtype is not None:
        params["dtype"] = check_dtype(dtype)
    if initial is not None:
        if np.ndim(initial):
            raise ValueError(f"initial must be a scalar, not of shape {np.shape(initial)}")
        params["initial"] = initial if np.isscalar(initial) else np.asarray(initial)[()]
    return (a,), params


def accumulated(
    a: Any, axis: Any = None, dtype: Any = None, out: None = None, keepdims: bool = False, initial: Any = None
) -> Bound:
    return _bound(a, axis, out, keepdims, dtype, initial)


def typed(a: Any, axis: Any = None, dtype: Any = None, out: None = None, keepdims: bool = False) -> Bound:
    return _bound(a, axis, out, keepdims, dtype)


def compared(
    a: Any, axis: Any = None, out: None = None, keepdims: bool = False, initial: Any = None
) -> Bound:
    return _bound(a, axis, out, keepdims, initial=initial)


def plain(a: Any, axis: Any = None, out: None = None, keepdims: bool = False) -> Bound:
    return _bound(a, axis, out, keepdims)


def counted(a: Any, axis: Any = None, *, keepdims: bool = False) -> Bound:
    return _bound(a, axis, None, keepdims)


def _real(value: Any, name: str) -> float:
    if not isinstance(value, numbers.Real):
        raise TypeError(f"{name} must be a real number, not {value!r}")
    return float(value)


def dispersed(
    a: Any, axis: Any = None, dtype: Any = None, out: None = None, ddof: float = 0, keepdims: bool = False,
    *, correction: float | None = None,
) -> Bound:  # fmt: skip
    if correction is not None and ddof != 0:
        raise ValueError("ddof and correction can't be provided simultaneously.")
    operands, params = _bound(a, axis, out, keepdims, dtype)
    params["ddof"] = _real(ddof, "ddof") if correction is None else _real(correction, "correction")
    return operands, params


def check_ord(ord: Any) -> float:
    """Return the order of an entry-wise norm. None and ``"fro"`` are 2."""
    if ord is None or (isinstance(ord, str) and ord == "fro"):
        return 2.0
    if not isinstance(ord, numbers.Real) or math.isnan(ord):
        raise ValueError(f"ord must be a number, inf or 'fro', as the norm is entry-wise, not {ord!r}")
    return float(ord)


def normed(x: Any, ord: Any = 2, axis: Any = None, keepdims: bool = False) -> Bound:
    operands, params = _bound(x, axis, None, keepdims)
    return operands, {**params, "ord": check_ord(ord)}

"""Derivatives of the ``scipy.special`` ufuncs that are no registered operators. The others have none."""

import functools
import math
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from .. import ops
from ..core.operator import Gradient, Operator
from ..ops.elementwise.family import from_ufunc

_ERF = 2 / math.sqrt(math.pi)
_LOG_NORMAL = -math.log(2 * math.pi) / 2


@functools.cache
def _operator(name: str) -> Operator:
    import scipy.special

    return from_ufunc(getattr(scipy.special, name), None)


def _f(name: str, *operands: Any) -> Any:
    return _operator(name)(*operands)


def _ratio(x: Any, y: Any) -> Any:
    """Return ``x / y``, or 0 where both are: ``xlogy(0, y)`` is constant."""
    return ops.divide(x, y + (ops.equal(x, 0) & ops.equal(y, 0)))


def _log_beta_slope(a: Any, b: Any) -> Any:
    return _f("psi", a) - _f("psi", a + b)


# For each operand, the partial derivative as a function of the result and the operands.
_SLOPES: dict[str, tuple[Callable[..., Any], ...]] = {
    "beta": (lambda out, a, b: out * _log_beta_slope(a, b), lambda out, a, b: out * _log_beta_slope(b, a)),
    "betaln": (lambda out, a, b: _log_beta_slope(a, b), lambda out, a, b: _log_beta_slope(b, a)),
    "cbrt": (lambda out, x: 1 / (3 * out * out),),
    "cosm1": (lambda out, x: -ops.sin(x),),
    "dawsn": (lambda out, x: 1 - 2 * x * out,),
    "entr": (lambda out, x: -1 - ops.log(x),),
    "erfc": (lambda out, x: -_ERF * ops.exp(-x * x),),
    "erfcinv": (lambda out, x: ops.exp(out * out) / -_ERF,),
    "erfcx": (lambda out, x: 2 * x * out - _ERF,),
    "erfi": (lambda out, x: _ERF * ops.exp(x * x),),
    "exp1": (lambda out, x: -ops.exp(-x) / x,),
    "exp10": (lambda out, x: out * math.log(10),),
    "exp2": (lambda out, x: out * math.log(2),),
    "expi": (lambda out, x: ops.exp(x) / x,),
    "expm1": (lambda out, x: ops.exp(x),),
    "huber": (
        lambda out, delta, r: ops.relu(ops.absolute(r) - delta),
        lambda out, delta, r: ops.sign(r) * ops.minimum(ops.absolute(r), delta),
    ),
    "i0": (lambda out, x: _f("i1", x),),
    "i0e": (lambda out, x: _f("i1e", x) - ops.sign(x) * out,),
    "j0": (lambda out, x: -_f("j1", x),),
    "k0": (lambda out, x: -_f("k1", x),),
    "kl_div": (lambda out, x, y: ops.log(ops.divide(x, y)), lambda out, x, y: 1 - _ratio(x, y)),
    "log1p": (lambda out, x: 1 / (1 + x),),
    "log_expit": (lambda out, x: ops.sigmoid(-x),),
    "log_ndtr": (lambda out, x: ops.exp(_LOG_NORMAL - x * x / 2 - out),),
    "loggamma": (lambda out, x: _f("psi", x),),
    "logit": (lambda out, x: 1 / (x * (1 - x)),),
    "ndtr": (lambda out, x: ops.exp(_LOG_NORMAL - x * x / 2),),
    "ndtri": (lambda out, x: ops.exp(out * out / 2 - _LOG_NORMAL),),
    "rel_entr": (lambda out, x, y: 1 + ops.log(ops.divide(x, y)), lambda out, x, y: -_ratio(x, y)),
    "xlog1py": (lambda out, x, y: ops.log1p(y), lambda out, x, y: _ratio(x, 1 + y)),
    "xlogy": (lambda out, x, y: ops.log(y), lambda out, x, y: _ratio(x, y)),
    "y0": (lambda out, x: -_f("y1", x),),
}


def _chained(slope: Callable[..., Any]) -> Gradient:
    return lambda grad, *values: grad * slope(*values)


def special_gradients(ufunc: np.ufunc) -> tuple[Gradient, ...] | None:
    """Return the gradient formulas of a ufunc of ``scipy.special``, if it is one that has them here."""
    name = ufunc.__name__
    if name not in _SLOPES or getattr(sys.modules.get("scipy.special"), name, None) is not ufunc:
        return None
    return tuple(map(_chained, _SLOPES[name]))

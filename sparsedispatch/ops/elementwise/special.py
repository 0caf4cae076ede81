"""The ufuncs of ``scipy.special`` as operators. A few are registered, and any other runs on Arrays too."""

import functools
import math
import sys
from typing import Any

import numpy as np

from ...core.operator import Operator, Unread, declare
from ...interrupts import import_whole
from .family import from_ufunc, operator, unary_arguments
from .functions import relu
from .ufuncs import absolute, cbrt, divide, equal, exp, exp2, expm1, log, log1p, minimum, sign, sin

_ERF = 2 / math.sqrt(math.pi)  # the slope of erf at 0
_LOG_NORMAL = -math.log(2 * math.pi) / 2  # the logarithm of the normal density at 0
_operators: dict[str, Operator] = {}  # by SciPy's name


@functools.cache
def _ufunc(name: str) -> np.ufunc:
    # It is slow to import, and so waits for the first call.
    ufunc: np.ufunc = getattr(import_whole("scipy.special"), name)
    return ufunc


def _special(name: str) -> Operator:
    if name not in _operators:
        _operators[name] = from_ufunc(_ufunc(name), _GRADIENTS.get(name))
    return _operators[name]


def special_operator(ufunc: np.ufunc) -> Operator | None:
    """Return the operator of an element-wise ufunc, if that is one of ``scipy.special``."""
    name = ufunc.__name__
    return _special(name) if getattr(sys.modules.get("scipy.special"), name, None) is ufunc else None


def _declare(name: str, scipy_name: str, summary: str, **fields: Any) -> Operator:
    def function(x: Any, **params: Any) -> Any:
        return _ufunc(scipy_name)(x, **params)

    op = operator(
        name, function, bind=unary_arguments, grads=_GRADIENTS[scipy_name], summary=summary, **fields
    )
    return declare(_operators.setdefault(scipy_name, op))


def _psi(x: Any) -> Any:
    return _special("psi")(x)


def _ratio(x: Any, y: Any) -> Any:
    """Return ``x / y``, or 0 where both are: ``xlogy(0, y)`` is constant."""
    return divide(x, y + (equal(x, 0) & equal(y, 0)))


# Backward through a function that is not listed is an error.
_GRADIENTS: dict[str, Any] = {
    **{twin.name: twin.grads for twin in (cbrt, exp2, expm1, log1p)},  # SciPy has its own ufuncs for these.
    "beta": (
        lambda grad, out, a, b: grad * out * (_psi(a) - _psi(a + b)),
        lambda grad, out, a, b: grad * out * (_psi(b) - _psi(a + b)),
    ),
    "betaln": (
        lambda grad, out, a, b: grad * (_psi(a) - _psi(a + b)),
        lambda grad, out, a, b: grad * (_psi(b) - _psi(a + b)),
    ),
    "cosm1": (lambda grad, out, x: -grad * sin(x),),
    "dawsn": (lambda grad, out, x: grad * (1 - 2 * x * out),),
    "entr": (lambda grad, out, x: grad * (-1 - log(x)),),
    "erf": (lambda grad, out, x: grad * _ERF * exp(-x * x),),
    "erfc": (lambda grad, out, x: grad * -_ERF * exp(-x * x),),
    "erfcinv": (lambda grad, out, x: grad / -_ERF * exp(out * out),),
    "erfcx": (lambda grad, out, x: grad * (2 * x * out - _ERF),),
    "erfi": (lambda grad, out, x: grad * _ERF * exp(x * x),),
    "erfinv": (lambda grad, out, x: grad / _ERF * exp(out * out),),
    "exp1": (lambda grad, out, x: -grad * exp(-x) / x,),
    "exp10": (lambda grad, out, x: grad * out * math.log(10),),
    "expi": (lambda grad, out, x: grad * exp(x) / x,),
    "expit": (lambda grad, out, x: grad * (out * (1 - out)),),
    "gamma": (lambda grad, out, x: grad * out * _psi(x),),
    "gammaln": (lambda grad, out, x: grad * _psi(x),),
    "huber": (
        lambda grad, out, delta, r: grad * relu(absolute(r) - delta),
        lambda grad, out, delta, r: grad * sign(r) * minimum(absolute(r), delta),
    ),
    "i0": (lambda grad, out, x: grad * _special("i1")(x),),
    "i0e": (lambda grad, out, x: grad * (_special("i1e")(x) - sign(x) * out),),
    "j0": (lambda grad, out, x: -grad * _special("j1")(x),),
    "k0": (lambda grad, out, x: -grad * _special("k1")(x),),
    "kl_div": (
        lambda grad, out, x, y: grad * log(divide(x, y)),
        lambda grad, out, x, y: grad * (1 - _ratio(x, y)),
    ),
    "log_expit": (lambda grad, out, x: grad * sigmoid(-x),),
    "log_ndtr": (lambda grad, out, x: grad * exp(_LOG_NORMAL - x * x / 2 - out),),
    "loggamma": (lambda grad, out, x: grad * _psi(x),),
    "logit": (lambda grad, out, x: grad / (x * (1 - x)),),
    "ndtr": (lambda grad, out, x: grad * exp(_LOG_NORMAL - x * x / 2),),
    "ndtri": (lambda grad, out, x: grad * exp(out * out / 2 - _LOG_NORMAL),),
    "rel_entr": (
        lambda grad, out, x, y: grad * (1 + log(divide(x, y))),
        lambda grad, out, x, y: -grad * _ratio(x, y),
    ),
    "xlog1py": (lambda grad, out, x, y: grad * log1p(y), lambda grad, out, x, y: grad * _ratio(x, 1 + y)),
    "xlogy": (lambda grad, out, x, y: grad * log(y), lambda grad, out, x, y: grad * _ratio(x, y)),
    "y0": (lambda grad, out, x: -grad * _special("y1")(x),),
}

sigmoid: Operator = _declare("sigmoid", "expit", "`1 / (1 + exp(-x))`.", unread=Unread.OPERANDS)
erf = _declare("erf", "erf", "The error function.")
erfinv = _declare("erfinv", "erfinv", "The inverse of the error function.")
gamma = _declare("gamma", "gamma", "The gamma function.")
gammaln = _declare("gammaln", "gammaln", "`log(abs(gamma(x)))`.")

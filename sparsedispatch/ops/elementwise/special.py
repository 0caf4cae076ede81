"""The ufuncs of ``scipy.special`` as operators. A few are registered, and any other runs on Arrays too."""

import functools
import math
import sys
from typing import Any

import numpy as np

from ...core.operator import Gradient, Operator, declare
from .family import from_ufunc, operator, unary_arguments
from .functions import relu
from .ufuncs import absolute, divide, equal, exp, log, log1p, minimum, sign, sin

_ERF = 2 / math.sqrt(math.pi)  # the slope of erf at 0
_LOG_NORMAL = -math.log(2 * math.pi) / 2  # the logarithm of the normal density at 0
_operators: dict[str, Operator] = {}  # by SciPy's name


@functools.cache
def _ufunc(name: str) -> np.ufunc:
    import scipy.special  # It is slow to import, and so waits for the first call.

    ufunc: np.ufunc = getattr(scipy.special, name)
    return ufunc


def _special(name: str) -> Operator:
    if name not in _operators:
        _operators[name] = from_ufunc(_ufunc(name), _GRADIENTS.get(name))
    return _operators[name]


def special_operator(ufunc: np.ufunc) -> Operator | None:
    """Return the operator of an element-wise ufunc, if that is one of ``scipy.special``."""
    name = ufunc.__name__
    return _special(name) if getattr(sys.modules.get("scipy.special"), name, None) is ufunc else None


def _declare(name: str, scipy_name: str, grad: Gradient, summary: str) -> Operator:
    def function(x: Any, **params: Any) -> Any:
        return _ufunc(scipy_name)(x, **params)

    _operators[scipy_name] = operator(name, function, bind=unary_arguments, grads=(grad,), summary=summary)
    return declare(_operators[scipy_name])


def _psi(x: Any) -> Any:
    return _special("psi")(x)


def _ratio(x: Any, y: Any) -> Any:
    """Return ``x / y``, or 0 where both are: ``xlogy(0, y)`` is constant."""
    return divide(x, y + (equal(x, 0) & equal(y, 0)))


sigmoid = _declare("sigmoid", "expit", lambda grad, out, x: grad * (out * (1 - out)), "`1 / (1 + exp(-x))`.")
erf = _declare("erf", "erf", lambda grad, out, x: grad * _ERF * exp(-x * x), "The error function.")
erfinv = _declare(
    "erfinv",
    "erfinv",
    lambda grad, out, x: grad / _ERF * exp(out * out),
    "The inverse of the error function.",
)
gamma = _declare("gamma", "gamma", lambda grad, out, x: grad * out * _psi(x), "The gamma function.")
gammaln = _declare("gammaln", "gammaln", lambda grad, out, x: grad * _psi(x), "`log(abs(gamma(x)))`.")

# Backward through a function that is not listed is an error.
_GRADIENTS: dict[str, tuple[Gradient, ...]] = {
    "beta": (
        lambda grad, out, a, b: grad * out * (_psi(a) - _psi(a + b)),
        lambda grad, out, a, b: grad * out * (_psi(b) - _psi(a + b)),
    ),
    "betaln": (
        lambda grad, out, a, b: grad * (_psi(a) - _psi(a + b)),
        lambda grad, out, a, b: grad * (_psi(b) - _psi(a + b)),
    ),
    "cbrt": (lambda grad, out, x: grad / (3 * out * out),),
    "cosm1": (lambda grad, out, x: -grad * sin(x),),
    "dawsn": (lambda grad, out, x: grad * (1 - 2 * x * out),),
    "entr": (lambda grad, out, x: grad * (-1 - log(x)),),
    "erfc": (lambda grad, out, x: grad * -_ERF * exp(-x * x),),
    "erfcinv": (lambda grad, out, x: grad / -_ERF * exp(out * out),),
    "erfcx": (lambda grad, out, x: grad * (2 * x * out - _ERF),),
    "erfi": (lambda grad, out, x: grad * _ERF * exp(x * x),),
    "exp1": (lambda grad, out, x: -grad * exp(-x) / x,),
    "exp10": (lambda grad, out, x: grad * out * math.log(10),),
    "exp2": (lambda grad, out, x: grad * out * math.log(2),),
    "expi": (lambda grad, out, x: grad * exp(x) / x,),
    "expm1": (lambda grad, out, x: grad * exp(x),),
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
    "log1p": (lambda grad, out, x: grad / (1 + x),),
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

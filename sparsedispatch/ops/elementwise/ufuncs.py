"""NumPy's unary and binary ufuncs, with their derivatives."""

import math
from typing import Any

import numpy as np

from ... import ops
from ...core.operator import Gradient, MultiOperator, Operator, declare
from .family import from_ufunc, pass_through

__all__ = [
    "abs",
    "absolute",
    "acos",
    "acosh",
    "add",
    "arccos",
    "arccosh",
    "arcsin",
    "arcsinh",
    "arctan",
    "arctan2",
    "arctanh",
    "asin",
    "asinh",
    "atan",
    "atan2",
    "atanh",
    "bitwise_and",
    "bitwise_count",
    "bitwise_invert",
    "bitwise_left_shift",
    "bitwise_not",
    "bitwise_or",
    "bitwise_right_shift",
    "bitwise_xor",
    "cbrt",
    "ceil",
    "conj",
    "conjugate",
    "copysign",
    "cos",
    "cosh",
    "deg2rad",
    "degrees",
    "divide",
    "divmod",
    "equal",
    "exp",
    "exp2",
    "expm1",
    "fabs",
    "float_power",
    "floor",
    "floor_divide",
    "fmax",
    "fmin",
    "fmod",
    "frexp",
    "gcd",
    "greater",
    "greater_equal",
    "heaviside",
    "hypot",
    "invert",
    "isfinite",
    "isinf",
    "isnan",
    "lcm",
    "ldexp",
    "left_shift",
    "less",
    "less_equal",
    "log",
    "log1p",
    "log2",
    "log10",
    "logaddexp",
    "logaddexp2",
    "logical_and",
    "logical_not",
    "logical_or",
    "logical_xor",
    "maximum",
    "minimum",
    "mod",
    "modf",
    "multiply",
    "negative",
    "nextafter",
    "not_equal",
    "positive",
    "pow",
    "power",
    "rad2deg",
    "radians",
    "reciprocal",
    "remainder",
    "right_shift",
    "rint",
    "sign",
    "signbit",
    "sin",
    "sinh",
    "spacing",
    "sqrt",
    "square",
    "subtract",
    "tan",
    "tanh",
    "true_divide",
    "trunc",
]


def _ufunc(
    ufunc: np.ufunc, *grads: Gradient | None, aliases: tuple[str, ...] = (), **options: Any
) -> Operator:
    """Declare a ufunc. One without formulas is piecewise constant, so its gradient is zero."""
    return declare(from_ufunc(ufunc, grads or (None,) * ufunc.nin, **options), *aliases)


def _two_results(ufunc: np.ufunc, *grads: Gradient | None) -> MultiOperator:
    op = _ufunc(ufunc, *grads)
    assert isinstance(op, MultiOperator)
    return op


def _negated(grad: Any, *values: Any, **params: Any) -> Any:
    return -grad


def _share(grad: Any, wins: Any, ties: Any) -> Any:
    """Give the gradient to the operand that was chosen, and half of it to each on a tie."""
    return grad * (wins + ties * grad.dtype.type(0.5))


_CHOSEN = (
    lambda grad, out, x, y: _share(grad, (out == x) & (out != y), ops.equal(x, y)),
    lambda grad, out, x, y: _share(grad, (out == y) & (out != x), ops.equal(x, y)),
)


def _power_base(grad: Any, out: Any, x: Any, y: Any) -> Any:
    # x ** 0 is constant, also at 0, where x ** -1 would make the product nan.
    return grad * (y * ops.power(x, y - 1.0 + (y == 0)))


def _power_exponent(grad: Any, out: Any, x: Any, y: Any) -> Any:
    # 0 ** y is constant, where ops.log(0) would make the product nan.
    return grad * (out * ops.log(x + (x == 0)))


def _remainder_divisor(grad: Any, out: Any, x: Any, y: Any) -> Any:
    return -grad * ops.rint((x - out) / y)


# Arithmetic
add = _ufunc(np.add, pass_through, pass_through, linear=True)
subtract = _ufunc(np.subtract, pass_through, _negated, linear=True)
multiply = _ufunc(
    np.multiply, lambda grad, out, x, y: grad * y, lambda grad, out, x, y: grad * x, scaled=(0, 1)
)
divide = true_divide = _ufunc(
    np.divide,
    lambda grad, out, x, y: grad / y,
    lambda grad, out, x, y: -grad * out / y,
    scaled=(0,),
    aliases=("true_divide",),
)
floor_divide = _ufunc(np.floor_divide)
remainder = mod = _ufunc(np.remainder, pass_through, _remainder_divisor, aliases=("mod",))
fmod = _ufunc(np.fmod, pass_through, _remainder_divisor)
divmod = _two_results(
    np.divmod,
    lambda grad, out, x, y, part: grad if part else None,
    lambda grad, out, x, y, part: _remainder_divisor(grad, out, x, y) if part else None,
)
power = pow = _ufunc(np.power, _power_base, _power_exponent, aliases=("pow",))
float_power = _ufunc(np.float_power, _power_base, _power_exponent)
negative = _ufunc(np.negative, _negated, linear=True)
positive = _ufunc(np.positive, pass_through, linear=True)
conjugate = conj = _ufunc(np.conjugate, pass_through, linear=True, aliases=("conj",))
absolute = abs = _ufunc(np.absolute, lambda grad, out, x: grad * ops.sign(x), aliases=("abs",))
fabs = _ufunc(np.fabs, lambda grad, out, x: grad * ops.sign(x))
reciprocal = _ufunc(np.reciprocal, lambda grad, out, x: -grad * ops.square(out))
square: Operator = _ufunc(np.square, lambda grad, out, x: grad * (2 * x))
sqrt = _ufunc(np.sqrt, lambda grad, out, x: grad / (2 * out))
cbrt = _ufunc(np.cbrt, lambda grad, out, x: grad / (3 * ops.square(out)))
hypot = _ufunc(np.hypot, lambda grad, out, x, y: grad * x / out, lambda grad, out, x, y: grad * y / out)
maximum = _ufunc(np.maximum, *_CHOSEN)
minimum = _ufunc(np.minimum, *_CHOSEN)
fmax = _ufunc(np.fmax, *_CHOSEN)
fmin = _ufunc(np.fmin, *_CHOSEN)
gcd = _ufunc(np.gcd)
lcm = _ufunc(np.lcm)

# Exponentials and logarithms
exp = _ufunc(np.exp, lambda grad, out, x: grad * out)
exp2 = _ufunc(np.exp2, lambda grad, out, x: grad * out * math.log(2))
expm1 = _ufunc(np.expm1, lambda grad, out, x: grad * ops.exp(x))
log = _ufunc(np.log, lambda grad, out, x: grad / x)
log2 = _ufunc(np.log2, lambda grad, out, x: grad / (x * math.log(2)))
log10 = _ufunc(np.log10, lambda grad, out, x: grad / (x * math.log(10)))
log1p = _ufunc(np.log1p, lambda grad, out, x: grad / (1 + x))
logaddexp = _ufunc(
    np.logaddexp,
    lambda grad, out, x, y: grad * ops.exp(x - out),
    lambda grad, out, x, y: grad * ops.exp(y - out),
)
logaddexp2 = _ufunc(
    np.logaddexp2,
    lambda grad, out, x, y: grad * ops.exp2(x - out),
    lambda grad, out, x, y: grad * ops.exp2(y - out),
)

# Trigonometry
sin = _ufunc(np.sin, lambda grad, out, x: grad * ops.cos(x))
cos: Operator = _ufunc(np.cos, lambda grad, out, x: -grad * ops.sin(x))
tan = _ufunc(np.tan, lambda grad, out, x: grad * (1 + ops.square(out)))
arcsin = asin = _ufunc(np.arcsin, lambda grad, out, x: grad / ops.sqrt(1 - ops.square(x)), aliases=("asin",))
arccos = acos = _ufunc(np.arccos, lambda grad, out, x: -grad / ops.sqrt(1 - ops.square(x)), aliases=("acos",))
arctan = atan = _ufunc(np.arctan, lambda grad, out, x: grad / (1 + ops.square(x)), aliases=("atan",))
arctan2 = atan2 = _ufunc(
    np.arctan2,
    lambda grad, out, y, x: grad * x / (x * x + y * y),
    lambda grad, out, y, x: -grad * y / (x * x + y * y),
    aliases=("atan2",),
)
sinh = _ufunc(np.sinh, lambda grad, out, x: grad * ops.cosh(x))
cosh: Operator = _ufunc(np.cosh, lambda grad, out, x: grad * ops.sinh(x))
tanh = _ufunc(np.tanh, lambda grad, out, x: grad * (1 - ops.square(out)))
arcsinh = asinh = _ufunc(np.arcsinh, lambda grad, out, x: grad / ops.hypot(x, 1), aliases=("asinh",))
arccosh = acosh = _ufunc(
    np.arccosh, lambda grad, out, x: grad / ops.sqrt(ops.square(x) - 1), aliases=("acosh",)
)
arctanh = atanh = _ufunc(np.arctanh, lambda grad, out, x: grad / (1 - ops.square(x)), aliases=("atanh",))
degrees: Operator = _ufunc(np.degrees, lambda grad, out, x: ops.degrees(grad))
rad2deg = _ufunc(np.rad2deg, lambda grad, out, x: ops.degrees(grad))
radians: Operator = _ufunc(np.radians, lambda grad, out, x: ops.radians(grad))
deg2rad = _ufunc(np.deg2rad, lambda grad, out, x: ops.radians(grad))

# Rounding, signs and the parts of a float
ceil = _ufunc(np.ceil)
floor = _ufunc(np.floor)
rint = _ufunc(np.rint)
trunc = _ufunc(np.trunc)
sign: Operator = _ufunc(np.sign)
signbit = _ufunc(np.signbit)
spacing = _ufunc(np.spacing)
copysign = _ufunc(np.copysign, lambda grad, out, x, y: grad * (ops.sign(x) * ops.sign(out)), None)
heaviside = _ufunc(np.heaviside, None, lambda grad, out, x, y: grad * (x == 0))
nextafter = _ufunc(np.nextafter, pass_through, None, linear=True)
ldexp = _ufunc(np.ldexp, lambda grad, out, x, n: grad * ops.exp2(n * 1.0), None)
frexp: MultiOperator = _two_results(
    np.frexp, lambda grad, out, x, part: None if part else grad / ops.exp2(ops.frexp(x)[1] * 1.0)
)
modf = _two_results(np.modf, lambda grad, out, x, part: None if part else grad)

# Tests, comparisons and logic
isfinite = _ufunc(np.isfinite)
isinf = _ufunc(np.isinf)
isnan = _ufunc(np.isnan)
equal: Operator = _ufunc(np.equal)
not_equal = _ufunc(np.not_equal)
less = _ufunc(np.less)
less_equal = _ufunc(np.less_equal)
greater = _ufunc(np.greater)
greater_equal = _ufunc(np.greater_equal)
logical_and = _ufunc(np.logical_and)
logical_or = _ufunc(np.logical_or)
logical_xor = _ufunc(np.logical_xor)
logical_not = _ufunc(np.logical_not)

# Bits
bitwise_and = _ufunc(np.bitwise_and)
bitwise_or = _ufunc(np.bitwise_or)
bitwise_xor = _ufunc(np.bitwise_xor)
bitwise_count = _ufunc(np.bitwise_count)
invert = bitwise_not = bitwise_invert = _ufunc(np.invert, aliases=("bitwise_not", "bitwise_invert"))
left_shift = bitwise_left_shift = _ufunc(np.left_shift, aliases=("bitwise_left_shift",))
right_shift = bitwise_right_shift = _ufunc(np.right_shift, aliases=("bitwise_right_shift",))

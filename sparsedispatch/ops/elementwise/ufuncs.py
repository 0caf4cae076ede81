"""NumPy's unary and binary ufuncs, with their derivatives."""

import math
from collections.abc import Callable
from typing import Any, cast

import numpy as np

from ...core.operator import Gradient, MultiOperator, Operator, Unread, declare
from ..storage import pass_through
from .family import from_ufunc
from .gradients import of_choice, of_factor


def _ufunc(ufunc: np.ufunc, *grads: Gradient | None, **options: Any) -> Operator:
    """Declare a ufunc under all its names in NumPy. One without formulas has a gradient of zero."""
    aliases = [name for name, value in vars(np).items() if value is ufunc]
    return declare(from_ufunc(ufunc, grads or (None,) * ufunc.nin, **options), *aliases)


_two_results = cast(Callable[..., MultiOperator], _ufunc)


def _negated(grad: Any, *values: Any, **params: Any) -> Any:
    return -grad


def _symmetric(first: Gradient) -> tuple[Gradient, Gradient]:
    """Return both gradients of a function whose operands commute, from that of the first."""
    return first, lambda grad, out, x, y: first(grad, out, y, x)


def _chosen(grad: Any, out: Any, x: Any, y: Any) -> Any:
    """Give the gradient to the operand that was chosen, and half of it to each on a tie."""
    wins = (out == x) & (out != y)
    return grad * (wins + equal(x, y) * grad.dtype.type(0.5))


def _power_base(grad: Any, out: Any, x: Any, y: Any) -> Any:
    # x ** 0 is constant, also at 0, where x ** -1 would make the product nan.
    return grad * (y * power(x, y - 1.0 + (y == 0)))


def _power_exponent(grad: Any, out: Any, x: Any, y: Any) -> Any:
    # 0 ** y is constant, where log(0) would make the product nan.
    return grad * (out * log(x + (x == 0)))


def _remainder_divisor(grad: Any, out: Any, x: Any, y: Any) -> Any:
    return -grad * rint((x - out) / y)


# Arithmetic
add = _ufunc(np.add, pass_through, pass_through, linear=True)
subtract = _ufunc(np.subtract, pass_through, _negated, linear=True)
multiply = _ufunc(
    np.multiply,
    *_symmetric(lambda grad, out, x, y: of_factor(grad, x, y)),
    scaled=(0, 1),
    unread=Unread.RESULT,
)
divide = true_divide = _ufunc(
    np.divide, lambda grad, out, x, y: grad / y, lambda grad, out, x, y: -grad * out / y, scaled=(0,)
)
floor_divide = _ufunc(np.floor_divide)
remainder = mod = _ufunc(np.remainder, pass_through, _remainder_divisor)
fmod = _ufunc(np.fmod, pass_through, _remainder_divisor)
divmod = _two_results(
    np.divmod,
    lambda grad, out, x, y, part: grad if part else None,
    lambda grad, out, x, y, part: _remainder_divisor(grad, out, x, y) if part else None,
)
power = pow = _ufunc(np.power, _power_base, _power_exponent)
float_power = _ufunc(np.float_power, _power_base, _power_exponent)
negative = _ufunc(np.negative, _negated, linear=True)
positive = _ufunc(np.positive, pass_through, linear=True)
conjugate = conj = _ufunc(np.conjugate, pass_through, linear=True)
absolute = abs = _ufunc(np.absolute, lambda grad, out, x: grad * sign(x))
fabs = _ufunc(np.fabs, lambda grad, out, x: grad * sign(x))
reciprocal = _ufunc(np.reciprocal, lambda grad, out, x: -grad * square(out))
square: Operator = _ufunc(np.square, lambda grad, out, x: grad * (2 * x), unread=Unread.RESULT)
sqrt = _ufunc(np.sqrt, lambda grad, out, x: grad / (2 * out))
cbrt = _ufunc(np.cbrt, lambda grad, out, x: grad / (3 * square(out)))
hypot = _ufunc(np.hypot, *_symmetric(lambda grad, out, x, y: grad * x / out))
maximum = _ufunc(np.maximum, *_symmetric(of_choice(_chosen, 0.5)))
minimum = _ufunc(np.minimum, *_symmetric(of_choice(_chosen, 0.5)))
fmax = _ufunc(np.fmax, *_symmetric(of_choice(_chosen, 0.5)))
fmin = _ufunc(np.fmin, *_symmetric(of_choice(_chosen, 0.5)))
gcd = _ufunc(np.gcd)
lcm = _ufunc(np.lcm)

# Exponentials and logarithms
exp = _ufunc(np.exp, lambda grad, out, x: grad * out, unread=Unread.OPERANDS)
exp2 = _ufunc(np.exp2, lambda grad, out, x: grad * out * math.log(2))
expm1 = _ufunc(np.expm1, lambda grad, out, x: grad * exp(x))
log = _ufunc(np.log, lambda grad, out, x: grad / x, unread=Unread.RESULT)
log2 = _ufunc(np.log2, lambda grad, out, x: grad / (x * math.log(2)))
log10 = _ufunc(np.log10, lambda grad, out, x: grad / (x * math.log(10)))
log1p = _ufunc(np.log1p, lambda grad, out, x: grad / (1 + x))
logaddexp = _ufunc(np.logaddexp, *_symmetric(lambda grad, out, x, y: grad * exp(x - out)))
logaddexp2 = _ufunc(np.logaddexp2, *_symmetric(lambda grad, out, x, y: grad * exp2(x - out)))

# Trigonometry
sin = _ufunc(np.sin, lambda grad, out, x: grad * cos(x))
cos: Operator = _ufunc(np.cos, lambda grad, out, x: -grad * sin(x))
tan = _ufunc(np.tan, lambda grad, out, x: grad * (1 + square(out)))
arcsin = asin = _ufunc(np.arcsin, lambda grad, out, x: grad / sqrt(1 - square(x)))
arccos = acos = _ufunc(np.arccos, lambda grad, out, x: -grad / sqrt(1 - square(x)))
arctan = atan = _ufunc(np.arctan, lambda grad, out, x: grad / (1 + square(x)))
arctan2 = atan2 = _ufunc(
    np.arctan2,
    lambda grad, out, y, x: grad * x / (x * x + y * y),
    lambda grad, out, y, x: -grad * y / (x * x + y * y),
)
sinh = _ufunc(np.sinh, lambda grad, out, x: grad * cosh(x))
cosh: Operator = _ufunc(np.cosh, lambda grad, out, x: grad * sinh(x))
tanh = _ufunc(np.tanh, lambda grad, out, x: grad * (1 - square(out)), unread=Unread.OPERANDS)
arcsinh = asinh = _ufunc(np.arcsinh, lambda grad, out, x: grad / hypot(x, 1))
arccosh = acosh = _ufunc(np.arccosh, lambda grad, out, x: grad / sqrt(square(x) - 1))
arctanh = atanh = _ufunc(np.arctanh, lambda grad, out, x: grad / (1 - square(x)))
degrees: Operator = _ufunc(np.degrees, lambda grad, out, x: degrees(grad))
rad2deg = _ufunc(np.rad2deg, lambda grad, out, x: degrees(grad))
radians: Operator = _ufunc(np.radians, lambda grad, out, x: radians(grad))
deg2rad = _ufunc(np.deg2rad, lambda grad, out, x: radians(grad))

# Rounding, signs and the parts of a float
ceil = _ufunc(np.ceil)
floor = _ufunc(np.floor)
rint = _ufunc(np.rint)
trunc = _ufunc(np.trunc)
sign: Operator = _ufunc(np.sign)
signbit = _ufunc(np.signbit)
spacing = _ufunc(np.spacing)
copysign = _ufunc(np.copysign, lambda grad, out, x, y: grad * (sign(x) * sign(out)), None)
heaviside = _ufunc(np.heaviside, None, lambda grad, out, x, y: grad * (x == 0))
nextafter = _ufunc(np.nextafter, pass_through, None, linear=True)
ldexp = _ufunc(np.ldexp, lambda grad, out, x, n: grad * exp2(n * 1.0), None)
frexp: MultiOperator = _two_results(
    np.frexp, lambda grad, out, x, part: None if part else grad / exp2(frexp(x)[1] * 1.0)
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
invert = bitwise_not = bitwise_invert = _ufunc(np.invert)
left_shift = bitwise_left_shift = _ufunc(np.left_shift)
right_shift = bitwise_right_shift = _ufunc(np.right_shift)

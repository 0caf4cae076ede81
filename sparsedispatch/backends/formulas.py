"""The optimizers' formulas, each written once. NumPy runs them on blocks, and Numba on vectors.

A formula maps a weight `w`, two arrays of state, a gradient `g` and the `Constants` to the new weight and
state. One with less state passes the rest through. It may use only what `numba.arithmetic` defines for
vectors. Both back ends round after every operation, and so give the same bits.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np

Values: TypeAlias = Any  # an ndarray, or a vector within a kernel
Updated: TypeAlias = tuple[Values, Values, Values]


class Constants(NamedTuple):
    """The numbers of one step. Each is rounded to the dtype of the values that it meets."""

    lr: float
    weight_decay: float
    rescale_grad: float
    clip_gradient: float = math.inf
    momentum: float = 0.0
    beta1: float = 0.0
    beta2: float = 0.0
    corrected_lr: float = 0.0  # Adam's rate, corrected for moments that started at zero
    eps: float = 0.0
    rho: float = 0.0
    l1: float = 0.0
    beta: float = 0.0


Formula: TypeAlias = Callable[[Values, Values, Values, Values, Constants], Updated]


def sqrt(x: Values) -> Values:
    return np.sqrt(x)


def above_zero(x: Values) -> Values:
    return np.maximum(x, np.finfo(x.dtype).tiny)


def clip(x: Values, limit: float) -> Values:
    return np.minimum(np.maximum(x, -limit), limit)


def rescaled(g: Values, c: Constants) -> Values:
    return clip(c.rescale_grad * g, c.clip_gradient)


def sgd(w: Values, a: Values, b: Values, g: Values, c: Constants) -> Updated:
    return w - c.lr * (rescaled(g, c) + c.weight_decay * w), a, b


def sgd_momentum(w: Values, m: Values, b: Values, g: Values, c: Constants) -> Updated:
    m = c.momentum * m - c.lr * (rescaled(g, c) + c.weight_decay * w)
    return w + m, m, b


def follow_moments(w: Values, m: Values, v: Values, g: Values, c: Constants) -> Updated:
    m = c.beta1 * m + (1 - c.beta1) * g
    v = c.beta2 * v + (1 - c.beta2) * (g * g)
    return w - c.corrected_lr * m / (sqrt(v) + c.eps), m, v


def adam(w: Values, m: Values, v: Values, g: Values, c: Constants) -> Updated:
    return follow_moments(w, m, v, clip(c.rescale_grad * g + c.weight_decay * w, c.clip_gradient), c)


def adamw(w: Values, m: Values, v: Values, g: Values, c: Constants) -> Updated:
    return follow_moments(w - c.lr * c.weight_decay * w, m, v, rescaled(g, c), c)


def group_adagrad(w: Values, h: Values, b: Values, g: Values, c: Constants) -> Updated:
    """Descend by a sum of squares `h` that already includes this gradient."""
    return w - c.lr * (rescaled(g, c) / sqrt(h + c.eps) + c.weight_decay * w), h, b


def adagrad(w: Values, h: Values, b: Values, g: Values, c: Constants) -> Updated:
    scaled = rescaled(g, c)
    return group_adagrad(w, h + scaled * scaled, b, g, c)


def rmsprop(w: Values, v: Values, b: Values, g: Values, c: Constants) -> Updated:
    g = rescaled(g, c)
    v = c.rho * v + (1 - c.rho) * g * g
    return w - c.lr * (g / (sqrt(v) + c.eps) + c.weight_decay * w), v, b


def ftrl(w: Values, z: Values, n: Values, g: Values, c: Constants) -> Updated:
    g = rescaled(g, c)
    squares = n + g * g
    root = sqrt(squares)
    z = z + (g - (root - sqrt(n)) * w / c.lr)
    # The numerator is 0 where abs(z) <= l1. With beta = 0 the divisor may be too, and 0 must come out.
    return (clip(z, c.l1) - z) / above_zero((c.beta + root) / c.lr + c.weight_decay), z, squares


class Method(NamedTuple):
    """A formula, and the numbers that it runs with."""

    formula: Formula
    constants: Constants
    # The state is one number for each row, which gains the row's mean squared gradient before the formula.
    by_row: bool = False


# What kernels call as it stands. The helpers above them have forms of their own, for vectors.
COMPILED = rescaled, follow_moments, sgd, sgd_momentum, adam, adamw, group_adagrad, adagrad, rmsprop, ftrl

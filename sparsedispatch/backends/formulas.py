"""The optimizers' formulas, each written once. NumPy runs them on blocks, and Numba on vectors.

A formula is ``(w, a, b, g, c) -> (w, a, b)``, where `a` and `b` are its state, if it has that much, and `c`
is ``(lr, weight_decay, rescale_grad, clip_gradient, ...)`` in the dtype of the state. Vectors have only
what `compiled.arithmetic` defines, and so no literals. Both round alike, and give the same bits.
"""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

Updated: TypeAlias = tuple[Any, Any, Any]
Formula: TypeAlias = Callable[[Any, Any, Any, Any, Any], Updated]

CONSTANTS = 10  # the length of `c`


def sqrt(x: Any) -> Any:
    return np.sqrt(x)


def at_least(x: Any, floor: Any) -> Any:
    return np.maximum(x, floor)


def clip(x: Any, limit: Any) -> Any:
    return np.minimum(np.maximum(x, -limit), limit)


def rescaled(g: Any, c: Any) -> Any:
    return clip(c[2] * g, c[3])


def sgd(w: Any, a: Any, b: Any, g: Any, c: Any) -> Updated:
    lr, decay = c[:2]
    return w - lr * (rescaled(g, c) + decay * w), a, b


def sgd_momentum(w: Any, m: Any, b: Any, g: Any, c: Any) -> Updated:
    lr, decay, _, _, momentum = c[:5]
    m = momentum * m - lr * (rescaled(g, c) + decay * w)
    return w + m, m, b


def follow_moments(w: Any, m: Any, v: Any, g: Any, c: Any) -> Updated:
    beta1, rest1, beta2, rest2, eps, corrected_lr = c[4:10]
    m = beta1 * m + rest1 * g
    v = beta2 * v + rest2 * (g * g)
    return w - corrected_lr * m / (sqrt(v) + eps), m, v


def adam(w: Any, m: Any, v: Any, g: Any, c: Any) -> Updated:
    _, decay, rescale, limit = c[:4]
    return follow_moments(w, m, v, clip(rescale * g + decay * w, limit), c)


def adamw(w: Any, m: Any, v: Any, g: Any, c: Any) -> Updated:
    lr, decay = c[:2]
    return follow_moments(w - lr * decay * w, m, v, rescaled(g, c), c)


def descend(w: Any, h: Any, g: Any, c: Any) -> Any:
    """Return AdaGrad's new weight, from the new sum of squares and the rescaled gradient."""
    lr, decay, _, _, eps = c[:5]
    return w - lr * (g / sqrt(h + eps) + decay * w)


def adagrad(w: Any, h: Any, b: Any, g: Any, c: Any) -> Updated:
    g = rescaled(g, c)
    h = h + g * g
    return descend(w, h, g, c), h, b


def group_adagrad(w: Any, h: Any, b: Any, g: Any, c: Any) -> Updated:
    """The one formula that needs whole rows, and so has a compiled kernel of its own."""
    g = rescaled(g, c)
    h = h + np.mean(g * g, axis=1, keepdims=True)
    return descend(w, h, g, c), h, b


def rmsprop(w: Any, v: Any, b: Any, g: Any, c: Any) -> Updated:
    lr, decay, _, _, rho, rest, eps = c[:7]
    g = rescaled(g, c)
    v = rho * v + rest * g * g
    return w - lr * (g / (sqrt(v) + eps) + decay * w), v, b


def ftrl(w: Any, z: Any, n: Any, g: Any, c: Any) -> Updated:
    lr, decay, _, _, l1, beta, tiny = c[:7]
    g = rescaled(g, c)
    squares = n + g * g
    root = sqrt(squares)
    z = z + (g - (root - sqrt(n)) * w / lr)
    # The numerator is 0 where abs(z) <= l1. With beta = 0 the divisor may be too, and 0 must come out.
    return (clip(z, l1) - z) / at_least((beta + root) / lr + decay, tiny), z, squares

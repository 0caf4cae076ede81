"""The seven optimizers. In their formulas, ``g = clip(rescale_grad * grad)`` and ``wd = weight_decay``."""

from collections.abc import Mapping
from typing import Any

from ..ops import updates
from .base import Optimizer


class SGD(Optimizer):
    """``m = momentum * m - lr * (g + wd * w); w += m``. Without momentum it keeps no state."""

    _update = updates.sgd_momentum

    def _choose(self, options: Mapping[str, Any]) -> updates.Update:
        return updates.sgd_momentum if options["momentum"] else updates.sgd


class Adam(Optimizer):
    """``w -= lr * sqrt(1 - b2**t) / (1 - b1**t) * m / (sqrt(v) + eps)``, at the parameter's step `t`.

    `m` and `v` are the running means of ``clip(rescale_grad * grad + wd * w)`` and of its square.
    """

    _update = updates.adam


class AdamW(Adam):
    """``w -= lr * wd * w``, and then Adam without decay."""

    _update = updates.adamw


class AdaGrad(Optimizer):
    """``h += g * g; w -= lr * (g / sqrt(h + eps) + wd * w)``."""

    _update = updates.adagrad


class GroupAdaGrad(Optimizer):
    """AdaGrad with one number of state for each row: ``h += mean(g * g)``."""

    _update = updates.group_adagrad


class RMSProp(Optimizer):
    """``v = rho * v + (1 - rho) * g * g; w -= lr * (g / (sqrt(v) + eps) + wd * w)``."""

    _update = updates.rmsprop


class Ftrl(Optimizer):
    """Follow the regularised leader, which sets a weight to exactly 0 while ``abs(z) <= l1``.

    ``z += g - (sqrt(n + g * g) - sqrt(n)) * w / lr; n += g * g``, and then
    ``w = (sign(z) * l1 - z) / ((beta + sqrt(n)) / lr + wd)``.
    """

    _update = updates.ftrl

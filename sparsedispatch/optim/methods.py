"""The seven optimizers. In their formulas, ``g = clip(rescale_grad * grad)`` and ``wd = weight_decay``."""

from collections.abc import Mapping
from typing import Any, TypedDict, Unpack

from ..ops import updates
from .base import Optimizer
from .parameters import Params


class Common(TypedDict, total=False):
    """The options of every optimizer, which `Optimizer` describes."""

    weight_decay: float
    rescale_grad: float
    clip_gradient: float | None
    lazy: bool


class SGD(Optimizer):
    """``m = momentum * m - lr * (g + wd * w); w += m``. Without momentum it keeps no state."""

    def __init__(self, params: Params, lr: float, *, momentum: float = 0, **common: Unpack[Common]) -> None:
        super().__init__(params, lr, {"momentum": momentum}, common)

    def _choose(self, options: Mapping[str, Any]) -> updates.Update:
        return updates.sgd_momentum if options["momentum"] else updates.sgd


class Adam(Optimizer):
    """``w -= lr * sqrt(1 - b2**t) / (1 - b1**t) * m / (sqrt(v) + eps)``, at the parameter's step `t`.

    `m` and `v` are the running means of ``clip(rescale_grad * grad + wd * w)`` and of its square.
    """

    _update = updates.adam

    def __init__(
        self,
        params: Params,
        lr: float,
        *,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        **common: Unpack[Common],
    ) -> None:
        super().__init__(params, lr, {"betas": betas, "eps": eps}, common)


class AdamW(Adam):
    """``w -= lr * wd * w``, and then Adam without decay."""

    _update = updates.adamw


class AdaGrad(Optimizer):
    """``h += g * g; w -= lr * (g / sqrt(h + eps) + wd * w)``."""

    _update = updates.adagrad

    def __init__(self, params: Params, lr: float, *, eps: float = 1e-7, **common: Unpack[Common]) -> None:
        super().__init__(params, lr, {"eps": eps}, common)


class GroupAdaGrad(Optimizer):
    """AdaGrad with one number of state for each row: ``h += mean(g * g)``."""

    _update = updates.group_adagrad

    def __init__(self, params: Params, lr: float, *, eps: float = 1e-5, **common: Unpack[Common]) -> None:
        super().__init__(params, lr, {"eps": eps}, common)


class RMSProp(Optimizer):
    """``v = rho * v + (1 - rho) * g * g; w -= lr * (g / (sqrt(v) + eps) + wd * w)``."""

    _update = updates.rmsprop

    def __init__(
        self, params: Params, lr: float, *, rho: float = 0.9, eps: float = 1e-8, **common: Unpack[Common]
    ) -> None:
        super().__init__(params, lr, {"rho": rho, "eps": eps}, common)


class Ftrl(Optimizer):
    """Follow the regularised leader, which sets a weight to exactly 0 while ``abs(z) <= l1``.

    ``z += g - (sqrt(n + g * g) - sqrt(n)) * w / lr; n += g * g``, and then
    ``w = (sign(z) * l1 - z) / ((beta + sqrt(n)) / lr + wd)``.
    """

    _update = updates.ftrl

    def __init__(
        self, params: Params, lr: float, *, l1: float = 0.01, beta: float = 1, **common: Unpack[Common]
    ) -> None:
        super().__init__(params, lr, {"l1": l1, "beta": beta}, common)

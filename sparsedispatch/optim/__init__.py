"""Optimizers that touch only the rows a batch used."""

from .base import Optimizer
from .clipping import clip_grad_norm
from .methods import SGD, AdaGrad, Adam, AdamW, Ftrl, GroupAdaGrad, RMSProp

__all__ = [
    "SGD",
    "AdaGrad",
    "Adam",
    "AdamW",
    "Ftrl",
    "GroupAdaGrad",
    "Optimizer",
    "RMSProp",
    "clip_grad_norm",
]

"""Reverse-mode gradients: the tape, the backward pass and the functional forms."""

from .backward import backward
from .functional import grad, value_and_grad
from .special import special_gradients
from .tape import Leaf, attach, check_leaving, pause, record

__all__ = [
    "Leaf",
    "attach",
    "backward",
    "check_leaving",
    "grad",
    "pause",
    "record",
    "special_gradients",
    "value_and_grad",
]

"""Reverse-mode gradients: the tape, the backward pass and the functional forms."""

from .backward import backward
from .functional import grad, stop_gradient_outside, value_and_grad
from .tape import Leaf, attach, check_leaving, check_written, pause, record

__all__ = [
    "Leaf",
    "attach",
    "backward",
    "check_leaving",
    "check_written",
    "grad",
    "pause",
    "record",
    "stop_gradient_outside",
    "value_and_grad",
]

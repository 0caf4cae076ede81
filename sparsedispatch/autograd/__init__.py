"""Reverse-mode gradients: the tape, the backward pass and the functional forms."""

from .backward import backward
from .functional import grad, value_and_grad
from .tape import Leaf, attach, pause, record

__all__ = ["Leaf", "attach", "backward", "grad", "pause", "record", "value_and_grad"]

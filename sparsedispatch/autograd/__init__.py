"""Reverse-mode gradients: the tape, the backward pass and the functional forms."""

from .backward import backward as backward
from .functional import grad as grad
from .functional import stop_gradient_outside as stop_gradient_outside
from .functional import value_and_grad as value_and_grad
from .tape import Leaf as Leaf
from .tape import attach as attach
from .tape import check_leaving as check_leaving
from .tape import check_written as check_written
from .tape import pause as pause
from .tape import record as record

"""Reverse-mode gradients: the tape, the backward pass and the functional forms."""

from .backward import backward as backward
from .entries import from_entries as from_entries
from .exits import check_leaving as check_leaving
from .exits import check_written as check_written
from .exits import note_reading as note_reading
from .exits import warn_leaving as warn_leaving
from .functional import grad as grad
from .functional import stop_gradient_outside as stop_gradient_outside
from .functional import value_and_grad as value_and_grad
from .requests import Leaf as Leaf
from .requests import attach as attach
from .requests import inherit as inherit
from .requests import lasting_request as lasting_request
from .requests import request_of as request_of
from .tape import is_recorded as is_recorded
from .tape import pause as pause
from .tape import record as record

"""Makers of Array's methods, each of which calls an operator or goes through NumPy's protocol."""

from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Any, Concatenate, TypeAlias

import numpy as np

from ..core import dispatch
from ..core.operator import Operator
from ..storage import Spec
from .numpy.functions import Function, call_function

if TYPE_CHECKING:
    from ..core.handle import Array

Method: TypeAlias = Callable[Concatenate["Array", ...], "Array"]


def computed(getter: Function, doc: str = "") -> Any:
    """Return a read-only property, whose type the class annotates."""
    return property(getter, doc=doc)


def method(op: Operator, out_at: int | None = None) -> Method:
    """Return an operator as a method.

    With `out_at`, it also takes ``out`` as ndarray's method does: in that position, and as an ndarray.
    """
    defaults = None  # the parameters of a call with no arguments, if the operator takes that
    with suppress(TypeError):
        operands, params = op.bind(Spec((), float))
        defaults = params if len(operands) == 1 else None

    def call(self: "Array", /, *args: Any, **kwargs: Any) -> Any:
        if not (args or kwargs) and defaults is not None:
            return dispatch.apply(op, (self,), defaults)
        if out_at is not None and (args or "out" in kwargs):
            # In that position `sd.take` has its mode, a string.
            is_placed = len(args) > out_at and not isinstance(args[out_at], str) and "stype" not in kwargs
            if is_placed or isinstance(kwargs.get("out"), np.ndarray):
                return call_function(getattr(np, op.name), (self, *args), kwargs)
        return op(self, *args, **kwargs)

    call.__name__, call.__doc__ = op.name, f"Return ``sd.{op.name}(self, ...)``."
    return call


def numpy_method(function: Function) -> Method:
    """Return a NumPy function that is no operator as a method."""

    def call(self: "Array", /, *args: Any, **kwargs: Any) -> Any:
        return call_function(function, (self, *args), kwargs)

    call.__name__, call.__doc__ = function.__name__, f"Return ``numpy.{function.__name__}(self, ...)``."
    return call

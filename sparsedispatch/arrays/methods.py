"""Makers of Array's methods, each of which calls an operator or goes through NumPy's protocol."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Concatenate, TypeAlias

import numpy as np

from .. import ops
from ..core import dispatch
from ..core.handle import PLAIN, Handle
from ..core.operator import Operator
from .numpy.functions import Function, call_function

if TYPE_CHECKING:
    from ..core.handle import Array

Method: TypeAlias = Callable[Concatenate["Array", ...], "Array"]
Binary: TypeAlias = Callable[["Array", Any], "Array"]

_NEVER_ARRAYS = (str, bytes, dict, set, type(None))


def _defers(other: object) -> bool:
    """Tell whether Python should try the other operand's method, as it would with an ndarray here."""
    if type(other) in PLAIN:
        return False
    if getattr(other, "__array_ufunc__", True) is None or isinstance(other, _NEVER_ARRAYS):
        return True
    return hasattr(other, "__dask_graph__")


def forward(op: Operator) -> Binary:
    """Return the method for ``self <op> other``."""

    def call(self: "Array", other: Any) -> Any:
        if isinstance(other, Handle) or not _defers(other):
            return dispatch.apply(op, (self, other), {})
        return NotImplemented

    return call


def arithmetic(op: Operator) -> tuple[Binary, Binary, Binary]:
    """Return the methods for ``self <op> other``, ``other <op> self`` and ``self <op>= other``."""
    return (
        forward(op),
        lambda self, other: NotImplemented if _defers(other) else dispatch.apply(op, (other, self), {}),
        lambda self, other: (
            NotImplemented if _defers(other) else dispatch.apply(op, (self, other), {}, None, (self,))
        ),
    )


def computed(getter: Function, doc: str = "") -> Any:
    """Return a read-only property, whose type the class annotates."""
    return property(getter, doc=doc)


def power_short_cut(dtype: np.dtype[Any], exponent: Any) -> Operator | None:
    """Return what ndarray's ``**`` calls in place of ``power``, where that gives another dtype or nan."""
    if type(exponent) in (int, float) and (dtype.kind in "bc" or dtype in (np.float16, np.longdouble)):
        if type(exponent) is int and exponent == 2:
            return ops.square
        if dtype.kind != "b" and (type(exponent), exponent) in ((int, -1), (float, 0.5)):
            return ops.sqrt if exponent == 0.5 else ops.reciprocal
    return None


def method(op: Operator, out_at: int | None = None) -> Method:
    """Return an operator as a method.

    With `out_at`, it also takes ``out`` as ndarray's method does: in that position, and as an ndarray.
    """

    def call(self: "Array", /, *args: Any, **kwargs: Any) -> Any:
        if out_at is not None:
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

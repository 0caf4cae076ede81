"""The methods of ``numpy.ndarray``, and arguments of them, that no operator has. They run as ``np.f(x)``."""

from collections.abc import Callable
from typing import Any

import numpy as np

from .. import ops
from ..core.handle import Handle
from .arithmetic import Arithmetic, Method
from .numpy_functions import call_function


def _as_function(function: Callable[..., Any]) -> Method:
    def method(self: Handle, /, *args: Any, **kwargs: Any) -> Any:
        return call_function(function, (self, *args), kwargs)

    method.__name__, method.__doc__ = function.__name__, f"Return ``numpy.{function.__name__}(self, ...)``."
    return method


def _with_out(name: str, position: int) -> Method:
    """Let an operator's method take NumPy's ``out``: an ndarray too, and as the argument at `position`."""
    ours, numpys = getattr(Arithmetic, name), _as_function(getattr(np, name))

    def method(self: Handle, /, *args: Any, **kwargs: Any) -> Any:
        # `sd.take` has its mode in that place.
        is_placed = len(args) > position and not isinstance(args[position], str) and "stype" not in kwargs
        if is_placed or isinstance(kwargs.get("out"), np.ndarray):
            return numpys(self, *args, **kwargs)
        return ours(self, *args, **kwargs)

    method.__name__, method.__doc__ = name, ours.__doc__
    return method


class Methods(Arithmetic):
    """What NumPy code expects of an array, beyond the operators."""

    __slots__ = ()

    all = _with_out("all", 1)
    any = _with_out("any", 1)
    argmax = _with_out("argmax", 1)
    argmin = _with_out("argmin", 1)
    clip = _with_out("clip", 2)
    dot = _with_out("dot", 1)
    max = _with_out("max", 1)
    mean = _with_out("mean", 2)
    min = _with_out("min", 1)
    prod = _with_out("prod", 2)
    round = _with_out("round", 1)
    std = _with_out("std", 2)
    sum = _with_out("sum", 2)
    take = _with_out("take", 2)
    var = _with_out("var", 2)

    argpartition = _as_function(np.argpartition)
    argsort = _as_function(np.argsort)
    choose = _as_function(np.choose)
    cumprod = _as_function(np.cumprod)
    cumsum = _as_function(np.cumsum)
    ravel = flatten = _as_function(np.ravel)
    repeat = _as_function(np.repeat)
    searchsorted = _as_function(np.searchsorted)
    swapaxes = _as_function(np.swapaxes)
    trace = _as_function(np.trace)

    def compress(self, condition: Any, axis: int | None = None, out: Any = None) -> Any:
        """Return ``numpy.compress(condition, self, axis)``."""
        return call_function(np.compress, (condition, self, axis, out), {})

    def conjugate(self, **kwargs: Any) -> Any:
        """Return the complex conjugate. Unlike the ufunc, this keeps bool."""
        return (ops.copy if self._storage.dtype.kind == "b" else ops.conjugate)(self, **kwargs)

    conj = conjugate

    def fill(self, value: Any) -> None:
        """Set every element to a scalar."""
        self[...] = np.array(value, self._storage.dtype).reshape(())

    def sort(self, axis: int = -1, *args: Any, **kwargs: Any) -> None:
        """Replace the values by ``numpy.sort(self, axis)``."""
        self[...] = call_function(np.sort, (self, axis, *args), kwargs)

    @property
    def itemsize(self) -> int:
        return self._storage.dtype.itemsize

    @property
    def mT(self) -> Any:
        """The last two axes swapped."""
        return call_function(np.matrix_transpose, (self,), {})

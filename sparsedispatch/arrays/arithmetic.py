"""Python's operators and NumPy's methods on an Array, each a call of a registered operator."""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from .. import ops
from ..core import dispatch
from ..core.handle import Handle
from ..core.operator import Operator, lookup

Method: TypeAlias = Callable[..., Any]

_NEVER_ARRAYS = (str, bytes, dict, set, type(None))


def _defers(other: object) -> bool:
    """Tell whether Python should try the other operand's method, as it would with an ndarray here."""
    if getattr(other, "__array_ufunc__", True) is None or isinstance(other, _NEVER_ARRAYS):
        return True
    return hasattr(other, "__dask_graph__")


def _method(name: str) -> Method:
    def method(self: Handle, /, *args: Any, **kwargs: Any) -> Any:
        return lookup(name)(self, *args, **kwargs)

    method.__name__, method.__doc__ = name, f"Return ``sd.{name}(self, ...)``."
    return method


def _binary(name: str) -> tuple[Method, Method, Method]:
    """Return the plain, reflected and in-place methods of one of Python's operators."""

    def plain(self: Handle, other: Any) -> Any:
        if isinstance(other, Handle) or not _defers(other):
            return dispatch.apply(lookup(name), (self, other), {})
        return NotImplemented

    def reflected(self: Handle, other: Any) -> Any:
        return NotImplemented if _defers(other) else dispatch.apply(lookup(name), (other, self), {})

    def in_place(self: Handle, other: Any) -> Any:
        return NotImplemented if _defers(other) else lookup(name)(self, other, out=self)

    return plain, reflected, in_place


def _sequence(arguments: tuple[Any, ...]) -> Any:
    """Return axes or lengths that were given either one by one or as one sequence."""
    return arguments[0] if len(arguments) == 1 else arguments


class Arithmetic(Handle):
    """The operators and methods that an Array shares with ``numpy.ndarray``."""

    __slots__ = ()
    __array_priority__ = 11.0  # above NumPy and SciPy, for libraries that choose an operand by it
    __hash__ = None  # type: ignore[assignment]

    __add__, __radd__, __iadd__ = _binary("add")
    __sub__, __rsub__, __isub__ = _binary("subtract")
    __mul__, __rmul__, __imul__ = _binary("multiply")
    __truediv__, __rtruediv__, __itruediv__ = _binary("divide")
    __floordiv__, __rfloordiv__, __ifloordiv__ = _binary("floor_divide")
    __mod__, __rmod__, __imod__ = _binary("remainder")
    __matmul__, __rmatmul__, __imatmul__ = _binary("matmul")
    __and__, __rand__, __iand__ = _binary("bitwise_and")
    __or__, __ror__, __ior__ = _binary("bitwise_or")
    __xor__, __rxor__, __ixor__ = _binary("bitwise_xor")
    __lshift__, __rlshift__, __ilshift__ = _binary("left_shift")
    __rshift__, __rrshift__, __irshift__ = _binary("right_shift")
    _power, __rpow__, _power_in_place = _binary("power")
    __eq__ = _binary("equal")[0]
    __ne__ = _binary("not_equal")[0]
    __lt__ = _binary("less")[0]
    __le__ = _binary("less_equal")[0]
    __gt__ = _binary("greater")[0]
    __ge__ = _binary("greater_equal")[0]
    __neg__ = _method("negative")
    __pos__ = _method("positive")
    __abs__ = _method("absolute")
    __invert__ = _method("invert")
    __divmod__ = _method("divmod")
    __getitem__ = _method("getitem")

    def _power_short_cut(self, other: Any) -> Operator | None:
        """ndarray's ** takes these short cuts, which for some dtypes give another type or another nan."""
        dtype = self._storage.dtype
        if type(other) in (int, float) and (dtype.kind in "bc" or dtype in (np.float16, np.longdouble)):
            if type(other) is int and other == 2:
                return ops.square
            if dtype.kind != "b" and (type(other), other) in ((int, -1), (float, 0.5)):
                return ops.sqrt if other == 0.5 else ops.reciprocal
        return None

    def __pow__(self, other: Any) -> Any:
        short_cut = self._power_short_cut(other)
        return short_cut(self) if short_cut else self._power(other)

    def __ipow__(self, other: Any) -> Any:
        short_cut = self._power_short_cut(other)
        return short_cut(self, out=self) if short_cut else self._power_in_place(other)

    def __rdivmod__(self, other: Any) -> Any:
        return ops.divmod(other, self)

    def __setitem__(self, key: Any, value: Any) -> None:
        lookup("setitem")(self, key, value, out=self)

    all = _method("all")
    any = _method("any")
    argmax = _method("argmax")
    argmin = _method("argmin")
    astype = _method("astype")
    copy = _method("copy")
    diagonal = _method("diagonal")
    dot = _method("dot")
    max = _method("max")
    mean = _method("mean")
    min = _method("min")
    nonzero = _method("nonzero")
    prod = _method("prod")
    round = _method("round")
    squeeze = _method("squeeze")
    std = _method("std")
    sum = _method("sum")
    take = _method("take")
    var = _method("var")
    with_data = _method("with_data")

    def clip(self, min: Any = None, max: Any = None, **kwargs: Any) -> Any:
        """Return ``sd.clip(self, min, max)``."""
        return lookup("clip")(self, min, max, **kwargs)

    def reshape(self, *shape: Any, **kwargs: Any) -> Any:
        """Return ``sd.reshape(self, shape)``."""
        return lookup("reshape")(self, _sequence(shape), **kwargs)

    def transpose(self, *axes: Any, **kwargs: Any) -> Any:
        """Return ``sd.transpose(self, axes)``."""
        return lookup("transpose")(self, _sequence(axes) if axes else None, **kwargs)

    @property
    def T(self) -> Any:
        """The axes reversed. That of a csr is lazy: nothing is built until a call needs it."""
        return self.transpose()

    @property
    def real(self) -> Any:
        return lookup("real")(self)

    @property
    def imag(self) -> Any:
        return lookup("imag")(self)

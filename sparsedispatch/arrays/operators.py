"""Makers of Python's binary operators, which yield to another library's array where NumPy's would."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from .. import ops
from ..core import dispatch
from ..core.handle import PLAIN, Handle
from ..core.operator import Operator
from ..storage import foreign
from .numpy.ufuncs import has_own_ufuncs

if TYPE_CHECKING:
    from ..core.handle import Array

Binary: TypeAlias = Callable[["Array", Any], "Array"]

_NEVER_ARRAYS = (str, bytes, dict, set, type(None))
_REFUSING_LIBRARIES = ("polars", "torch")
_ARRAY_LIKE = ("__array__", "__array_interface__", "__array_struct__", "__len__")
_OURS = object()  # in place of another library's answer


def _is_data(op: Operator, x: "Array", other: Any, in_place: bool) -> bool:
    """Tell an operand that has rules of its own, but whose library would refuse `x` or make it dense."""
    libraries = {kind.__module__.partition(".")[0] for kind in type(other).__mro__}
    if "pandas" in libraries:  # It labels a result of its own shape, and takes no matrix but an ndarray.
        return in_place or op is ops.matmul or x.ndim > 1
    is_sparse = isinstance(other, foreign.RowSparse) or foreign.is_scipy(other)
    return is_sparse or not libraries.isdisjoint(_REFUSING_LIBRARIES)


def _theirs(op: Operator, x: "Array", other: Any, *, mirror: str = "", in_place: bool = False) -> Any:
    """Return what comes of an operator if `other` has a say in it, as it has beside an ndarray, or `_OURS`.

    `mirror` is the method of `other` that Python tries next. Without one, `other` is the left operand.
    """
    inputs = (x, other) if mirror else (other, x)
    if _is_data(op, x, other, in_place):
        return _OURS
    if isinstance(other, _NEVER_ARRAYS) or hasattr(other, "__dask_graph__"):
        return NotImplemented
    if getattr(type(other), "__array_ufunc__", True) is None and not in_place:
        return NotImplemented
    if has_own_ufuncs(other):
        return getattr(np, op.name)(*inputs, **({"out": x} if in_place else {}))
    if isinstance(other, np.matrix):
        is_product = op is ops.multiply and not in_place
        return _matrix_product(*inputs) if is_product else _OURS
    method = getattr(type(other), mirror, None)
    # A subclass of ndarray gets no turn after an ndarray's operator in place.
    is_subclass = isinstance(other, np.ndarray)
    if method is None or (is_subclass and (in_place or method is getattr(np.ndarray, mirror))):
        return _OURS
    # NumPy would apply the mirror to each element of a stranger's type. No Array holds such objects.
    is_stranger = not any(hasattr(other, name) for name in _ARRAY_LIKE) and not np.isscalar(other)
    return (
        NotImplemented if is_subclass or is_stranger or getattr(other, "__array_priority__", 0) > 0 else _OURS
    )


def _matrix_product(left: Any, right: Any) -> "Array":
    """Return what ``*`` is beside an ``np.matrix``, to which a vector is a row."""
    return ops.dot(*(ops.reshape(x, (1, -1)) if x.ndim == 1 else x for x in (left, right)))


def forward(op: Operator, mirror: str) -> Binary:
    """Return the method for ``self <op> other``, after which Python tries `mirror` of `other`."""

    def call(self: "Array", other: Any) -> Any:
        is_plain = isinstance(other, Handle) or type(other) in PLAIN
        if is_plain or (result := _theirs(op, self, other, mirror=mirror)) is _OURS:
            return dispatch.apply(op, (self, other), {})
        return result

    return call


def arithmetic(op: Operator, name: str) -> tuple[Binary, Binary, Binary]:
    """Return the methods for ``self <op> other``, ``other <op> self`` and ``self <op>= other``."""
    mirror = f"__r{name}__"

    def reflected(self: "Array", other: Any) -> Any:
        if type(other) in PLAIN or (result := _theirs(op, self, other)) is _OURS:
            return dispatch.apply(op, (other, self), {})
        return result

    def in_place(self: "Array", other: Any) -> Any:
        is_plain = isinstance(other, Handle) or type(other) in PLAIN
        if is_plain or (result := _theirs(op, self, other, mirror=mirror, in_place=True)) is _OURS:
            return dispatch.apply(op, (self, other), {}, None, (self,))
        return result

    return forward(op, mirror), reflected, in_place


def divide_with_remainder(x: "Array", other: Any, *, is_reflected: bool) -> "tuple[Array, ...]":
    """Return ``divmod(x, other)``, or ``divmod(other, x)``."""
    mirror = "" if is_reflected else "__rdivmod__"
    if (result := _theirs(ops.divmod, x, other, mirror=mirror)) is _OURS:
        return ops.divmod(other, x) if is_reflected else ops.divmod(x, other)
    return result  # type: ignore[no-any-return]


def power_short_cut(dtype: np.dtype[Any], exponent: Any) -> Operator | None:
    """Return what ndarray's ``**`` calls in place of ``power``, where that gives another dtype or nan."""
    if type(exponent) in (int, float) and dtype.char in "?egFDG":
        if type(exponent) is int and exponent == 2:
            return ops.square
        if dtype.kind != "b" and (type(exponent), exponent) in ((int, -1), (float, 0.5)):
            return ops.sqrt if exponent == 0.5 else ops.reciprocal
    return None

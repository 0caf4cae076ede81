"""NumPy's element-wise functions that are no ufuncs, and its comparisons of whole arrays."""

import functools
from collections.abc import Callable
from typing import Any

import attrs
import numpy as np

from ... import ops
from ...autograd import is_recorded
from ...core.decision import is_sparse, stype_of
from ...core.handle import PYTHON_SCALARS, as_array
from ...core.operator import Operator
from ...ops.elementwise.family import operator
from ...ops.samples import condense
from ...storage import broadcast_shapes
from ..array import Array
from .functions import Function, composes
from .moments import ZERO_FILLED


@attrs.define
class _Lookup:
    """A function that holds a table. It has no hash, so that the cache of decisions keeps no table alive."""

    function: Function


@functools.cache
def _looking_up(name: str) -> Operator:
    def bind(x: Any, function: Function) -> Any:
        return (x,), {"lookup": _Lookup(function)}

    return operator(name, lambda x, lookup: lookup.function(x), None, bind=bind)


def _look_up(name: str, x: Any, function: Function, *tables: Any) -> Any:
    """Return ``function(x, *tables)`` for each element of a sparse `x`. A dense one is left to NumPy."""
    if not is_sparse(x):
        return NotImplemented
    arrays = [np.asarray(table) if isinstance(table, Array) else table for table in tables]
    return _looking_up(name)(x, lambda values: function(values, *arrays))


@composes(np.isin)
def isin(
    element: Any, test_elements: Any, assume_unique: bool = False, invert: bool = False, *, kind: Any = None
) -> Any:
    if is_sparse(test_elements):
        [values] = condense("isin", False)(test_elements)
        return np.isin(element, values, invert=invert, kind=kind)
    return _look_up("isin", element, functools.partial(np.isin, invert=invert, kind=kind), test_elements)


@composes(np.digitize)
def digitize(x: Any, bins: Any, right: bool = False) -> Any:
    return _look_up("digitize", x, lambda x, edges: np.digitize(x, edges, right), bins)


@composes(np.searchsorted)
def searchsorted(a: Any, v: Any, side: Any = "left", sorter: Any = None) -> Any:
    return _look_up(
        "searchsorted", v, lambda x, table, order: np.searchsorted(table, x, side, order), a, sorter
    )


@composes(np.interp)
def interp(x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None, period: Any = None) -> Any:
    return _look_up("interp", x, np.interp, xp, fp, left, right, period)


@composes(np.polyval)
def polyval(p: Any, x: Any) -> Any:
    return _look_up("polyval", x, lambda x, coefficients: np.polyval(coefficients, x), p)


@composes(np.full_like)
def full_like(a: Any, fill_value: Any, dtype: Any = None) -> Any:
    if is_recorded(a):  # Only its description is used.
        return np.full_like(ops.stop_gradient(a), fill_value, dtype)
    if np.ndim(fill_value):
        return NotImplemented
    return _look_up("full_like", a, lambda x, value: np.full_like(x, value, dtype), fill_value)


def _plain(function: Function, grad: Callable[..., Any] | None = None) -> Operator:
    """Build the operator of a function of one array. Without a formula it is piecewise constant."""
    return operator(function.__name__, function, (grad,))


def _sinc_gradient(grad: Any, out: Any, x: Any) -> Any:
    return grad * (ops.cos(np.pi * x) - out) / (x + (x == 0))


for _function in (np.iscomplex, np.isneginf, np.isposinf, np.isreal):
    composes(_function)(_plain(_function))
composes(np.sinc)(_plain(np.sinc, _sinc_gradient))
composes(np.i0)(operator("i0", np.i0, None))
composes(np.angle)(operator("angle", np.angle, (None,), bind=lambda z, deg=False: ((z,), {"deg": deg})))


@composes(np.real_if_close)
def real_if_close(a: Array, tol: float = 100) -> Array:
    if a.dtype.kind != "c":
        return a
    limit = np.finfo(a.dtype).eps * tol if tol > 1 else tol
    return ops.real(a) if not a.size or ops.max(abs(ops.imag(a))) < limit else a


def _operand(value: Any) -> Any:
    """Return an Array, but keep a Python number, which does not widen a result."""
    return value if type(value) in PYTHON_SCALARS else as_array(value)


def _cast(x: Any, dtype: np.dtype[Any]) -> Any:
    return x.astype(dtype, copy=False) if isinstance(x, Array) else np.array(x).astype(dtype)[()]


@composes(np.select)
def select(condlist: Any, choicelist: Any, default: Any = 0) -> Any:
    if len(condlist) != len(choicelist):
        raise ValueError("list of cases must be same length as list of conditions")
    try:
        conditions, choices = list(map(as_array, condlist)), list(map(_operand, (*choicelist, default)))
    except TypeError:  # Choices may be strings.
        return NotImplemented
    if not conditions or any(condition.dtype != bool for condition in conditions):
        return NotImplemented  # for NumPy's error
    dtype = np.result_type(*choices)
    *choices, found = (_cast(x, dtype) for x in choices)
    for condition, choice in zip(conditions[::-1], choices[::-1], strict=True):
        # Asked for the condition's storage, `where` reads a dense choice only where it is chosen.
        spans = condition.shape == broadcast_shapes(condition.shape, np.shape(choice), np.shape(found))
        is_mostly_zero = stype_of(found) in ZERO_FILLED or (np.isscalar(found) and found == 0)
        stays = spans and is_mostly_zero and condition.stype in ZERO_FILLED
        found = ops.where(condition, choice, found, stype=condition.stype if stays else None)
    return found


def _tolerances(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> Any:
    return (a, b, rtol, atol), {"equal_nan": bool(equal_nan)}


_is_close = operator("isclose", np.isclose, (None,) * 4, bind=_tolerances)
# These are false between two absent zeros, so their results are sparse.
_is_far = operator("allclose", lambda *x, **params: ~np.isclose(*x, **params), (None,) * 4, bind=_tolerances)
_differs = operator(
    "array_equal", lambda a, b: (a != b) & ((a == a) | (b == b)), (None,) * 2, bind=lambda a, b: ((a, b), {})
)
composes(np.isclose)(_is_close)


def _nowhere(test: Callable[..., Array], a: Any, b: Any) -> bool:
    """Tell that a test of two arrays is false for every pair of elements."""
    shape = broadcast_shapes(np.shape(a), np.shape(b))
    if stype_of(a) in ZERO_FILLED and a.shape == shape and not is_sparse(b):
        return _nowhere_against_dense(test, a, b)
    if stype_of(b) in ZERO_FILLED and b.shape == shape and not is_sparse(a):
        return _nowhere_against_dense(lambda x, other: test(other, x), b, a)
    return not ops.any(test(a, b))


def _nowhere_against_dense(test: Callable[..., Array], x: Array, other: Any) -> bool:
    """Test the stored entries, and count whether they cover all that fails against a zero."""
    if not np.ndim(other):
        return not ops.any(test(*condense("allclose", False)(x), other))
    against_zero = as_array(test(np.zeros((), x.dtype), other))
    covered = ops.count_nonzero(ops.sparse_mask(against_zero, x))
    if int(covered) < int(ops.count_nonzero(against_zero)) * (x.size // max(against_zero.size, 1)):
        return False
    return not ops.any(test(ops.stored_values(x), ops.stored_values(ops.sparse_mask(other, x))))


@composes(np.allclose)
def allclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> Any:
    test = functools.partial(_is_far, rtol=rtol, atol=atol, equal_nan=equal_nan)
    if not (np.isscalar(rtol) and np.isscalar(atol)):
        return not ops.any(test(a, b))
    return _nowhere(test, _operand(a), _operand(b))


@composes(np.array_equiv)
def array_equiv(a1: Any, a2: Any) -> Any:
    try:
        a1, a2 = as_array(a1), as_array(a2)
    except (TypeError, ValueError):  # NumPy also compares with text, and with what is no array at all.
        return NotImplemented
    try:
        broadcast_shapes(a1.shape, a2.shape)
    except ValueError:
        return False
    return _nowhere(ops.not_equal, a1, a2)


@composes(np.array_equal)
def array_equal(a1: Any, a2: Any, equal_nan: bool = False) -> Any:
    try:
        a1, a2 = as_array(a1), as_array(a2)
    except (TypeError, ValueError):
        return NotImplemented
    return a1.shape == a2.shape and _nowhere(_differs if equal_nan else ops.not_equal, a1, a2)

"""``x[i]``, ``x[i, j]`` and ``x[i:j]`` of a dense array, under one decision wherever they point.

A loop over an array therefore resolves one call. The bounds are checked here, as a plan never sees the index.
"""

from typing import Any

import numpy as np

from ...algorithms import finite
from ...core.decision import Layout
from ...core.dispatch import apply
from ...core.handle import PYTHON_SCALARS
from ...core.operator import Operator, PerOperand
from ...core.rules import dense_result
from ...core.sharing import MAY_VIEW
from ...storage import NDArray, Shape, Spec, Storage
from .getters import getitem
from .setters import setitem
from .subscripts import split


def _gradients_of(general: Operator) -> PerOperand:
    """Return the gradients of the operator that takes any key."""
    grads = general.grads
    assert isinstance(grads, PerOperand)
    return PerOperand(lambda *values, index, **params: grads.formula(*values, key=split(index).key))


def _describe(x: Spec, axes: int = 1, length: int | None = None) -> Layout:
    return Layout(x.shape[axes:] if length is None else (length, *x.shape[1:]), x.dtype)


_get = Operator(
    name=getitem.name,
    opaque=("index",),
    describe=_describe,
    rule=dense_result(),
    shares=MAY_VIEW,
    dense=lambda x, index, axes=1, length=None: x[index],
    grads=_gradients_of(getitem),
)


def _replaced(x: NDArray, value: NDArray, index: Any) -> NDArray:
    result = x.copy()
    result[index] = value
    return result


def _update(guard: object, x: Storage, value: Storage, index: Any) -> bool:
    x.begin_write()[index] = value.data
    x.wrote(finite.scan(value.data))
    return True


_set = Operator(
    name=setitem.name,
    opaque=("index",),
    describe=lambda x, value: Layout(x.shape, x.dtype),
    rule=dense_result(),
    dense=_replaced,
    update=_update,
    grads=_gradients_of(setitem),
)


def _is_place(key: Any, shape: Shape) -> bool:
    """Tell whether a key is plain integers that are within their axes."""
    places = key if type(key) is tuple else (key,)
    if len(places) > len(shape):
        return False
    for place, length in zip(places, shape, strict=False):
        if type(place) is not int or not -length <= place < length:
            return False
    return True


def get(x: Any, key: Any) -> Any:
    """Return ``x[key]``."""
    storage, kind = x._storage, type(key)
    if storage.stype == "dense" and (shape := storage.shape):
        if kind is int and -shape[0] <= key < shape[0]:
            return apply(_get, (x,), {"index": key})
        if kind is tuple and _is_place(key, shape):
            return apply(_get, (x,), {"index": key, "axes": len(key)})
        if kind is slice and key.step is None and {type(key.start), type(key.stop)} <= {int, type(None)}:
            return apply(_get, (x,), {"index": key, "length": len(range(shape[0])[key])})
    return getitem(x, key)


def put(x: Any, key: Any, value: Any) -> None:
    """Do ``x[key] = value``."""
    storage = x._storage
    if storage.stype == "dense" and type(value) in PYTHON_SCALARS and _is_place(key, storage.shape):
        try:
            held = np.array(value, storage.dtype)
        except (OverflowError, TypeError, ValueError):  # The general call raises that with its name.
            pass
        else:
            apply(_set, (x, held), {"index": key}, None, (x,))
            return
    setitem(x, key, value, out=x)

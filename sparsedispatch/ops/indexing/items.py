"""``x[i]``, ``x[i, j]`` and ``x[i:j]``, under one decision wherever they point.

A loop over an array therefore resolves one call. The bounds are checked here, as a plan never sees the index.
"""

from collections.abc import Callable, Iterator
from typing import Any

import attrs
import numpy as np

from ...algorithms import gather, take
from ...algorithms.guard import Guard
from ...algorithms.indexing import points
from ...core.decision import Choice, Layout
from ...core.dispatch import apply
from ...core.handle import PYTHON_SCALARS
from ...core.interpreter import current
from ...core.operator import Commit, Operator, PerOperand
from ...core.rules import dense_result
from ...core.sharing import MAY_VIEW
from ...storage import Csc, Csr, Dense, NDArray, Shape, Spec, Storage
from .getters import getitem, read_by_key
from .keys import Key, Subscript
from .setters import in_place_of, setitem
from .subscripts import split


def _gradients_of(general: Operator) -> PerOperand:
    """Return the gradients of the operator that takes any key."""
    grads = general.grads
    assert isinstance(grads, PerOperand)
    return PerOperand(lambda *values, index, **params: grads.formula(*values, key=split(index).key))


def _describe(x: Spec, axes: int = 1, length: int | None = None) -> Layout:
    return Layout(x.shape[axes:] if length is None else (length, *x.shape[1:]), x.dtype)


def _item(x: NDArray, index: Any, axes: int = 1, length: int | None = None) -> Any:
    return x[index]


_get = Operator(
    name=getitem.name,
    opaque=("index",),
    describe=_describe,
    rule=dense_result(),
    shares=MAY_VIEW,
    dense=_item,
    direct=_item,
    grads=_gradients_of(getitem),
)


# What a sparse call is decided by: a key of its own form, that points at the start of each axis.
_ROW, _ELEMENT, _COLUMN = (split(key).key for key in (0, (0, 0), (slice(None), 0)))
_ALL = slice(None)


def _choose_kernel(out: Spec, x: Spec, key: Key) -> Callable[..., Storage]:
    if x.stype == "csr" and key == _ELEMENT:
        return lambda call, x, key, index: Dense(gather.element(x, *index))
    if x.stype == "csr" and not x.transposed and key == _ROW:
        return lambda call, x, key, index: take.row(x, index)
    if x.transposed and key == _COLUMN:
        return lambda call, x, key, index: take.row(x.T, index[1])
    if x.stype == "csr" and not x.transposed and out.ndim == 2:
        return lambda call, x, key, index: take.slice_rows(x, index.start, index.stop)
    return lambda call, x, key, index: read_by_key(call, x, key=split(index).key, stype=out.stype)


_get_sparse = attrs.evolve(
    getitem,
    opaque=("index",),
    dense=lambda x, key, index: x[index],
    kernel=Choice(_choose_kernel),
    grads=_gradients_of(getitem),
    direct=None,
    masked_grads=(),
)


def _replaced(x: NDArray, value: NDArray, index: Any) -> NDArray:
    result = x.copy()
    result[index] = value
    return result


def _update(guard: object, x: Storage, value: Storage, index: Any) -> bool:
    x.begin_write()[index] = value.data
    x.wrote(bool(np.isfinite(value.data)))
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


def _write_element(guard: Guard, x: Csr, value: Storage, key: Key, index: tuple[int, int]) -> Storage:
    return points.set_element(x, *index, value.data, False)


def _update_element(guard: Guard, x: Csr, value: Storage, key: Key, index: tuple[int, int]) -> bool | Commit:
    return in_place_of(x, points.set_element(x, *index, value.data, True))


_set_in_csr = attrs.evolve(
    setitem,
    opaque=("index",),
    dense=lambda x, value, key, index: _replaced(x, value, index),
    kernel=_write_element,
    update=_update_element,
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


def _sparse_params(key: Any, shape: Shape) -> dict[str, Any] | None:
    """Return the parameters of `_get_sparse`, if it takes this key."""
    if type(key) is int and -shape[0] <= key < shape[0]:
        return {"key": _ROW, "index": key % shape[0]}
    if type(key) is slice and key.step is None and {type(key.start), type(key.stop)} <= {int, type(None)}:
        rows = range(shape[0])[key]
        if 0 < len(rows) < shape[0]:
            return {"key": Subscript(((0, len(rows), None),)), "index": slice(rows.start, rows.stop)}
    elif type(key) is tuple and len(key) == len(shape) == 2:
        row, column = key
        if _is_place(key, shape):
            return {"key": _ELEMENT, "index": (row % shape[0], column % shape[1])}
        if type(row) is slice and row == _ALL and _is_place(column, shape[1:]) and type(column) is int:
            return {"key": _COLUMN, "index": (row, column % shape[1])}
    return None


def get(x: Any, key: Any) -> Any:
    """Return ``x[key]``."""
    if isinstance(key, np.integer):
        key = int(key)
    storage, kind = x._storage, type(key)
    if storage.stype == "dense" and (shape := storage.shape):
        if kind is int and -shape[0] <= key < shape[0]:
            return apply(_get, (x,), {"index": key})
        if kind is tuple and _is_place(key, shape):
            return apply(_get, (x,), {"index": key, "axes": len(key)})
        if kind is slice and key.step is None and {type(key.start), type(key.stop)} <= {int, type(None)}:
            return apply(_get, (x,), {"index": key, "length": len(range(shape[0])[key])})
    elif storage.stype in ("csr", "row_sparse") and (params := _sparse_params(key, storage.shape)):
        return apply(_get_sparse, (x,), params)
    return getitem(x, key)


def iterate(x: Any) -> Iterator[Any]:
    """Return an iterator over the rows of an Array."""
    return _built_rows(x) if type(x._storage) is Csc else map(x.__getitem__, range(len(x)))


def _built_rows(x: Any) -> Iterator[Any]:
    """Yield the rows of a lazy transpose. One costs a pass over all entries, and so does a whole block."""
    height, block, made_for = max(x.nnz, x.shape[1], 1), x, None
    for row in range(len(x)):
        start = row - row % height
        # A block serves only while a call on `x` would see the same values, in the same way.
        if made_for != (state := (start, x._version, x._node, current())):
            block, made_for = x[start : start + height] if len(x) > height else x.tostype("csr"), state
        yield block[row - start]


def put(x: Any, key: Any, value: Any) -> None:
    """Do ``x[key] = value``."""
    storage = x._storage
    is_element = type(storage) is Csr and type(key) is tuple and len(key) == 2 and x._node is None
    if is_element:
        key = tuple([int(place) if isinstance(place, np.integer) else place for place in key])
        value = float(value) if type(value) is np.float64 and storage.dtype.kind == "f" else value
    if (
        (is_element or storage.stype == "dense")
        and type(value) in PYTHON_SCALARS
        and _is_place(key, storage.shape)
    ):
        try:
            held = np.array(value, storage.dtype)
        except (OverflowError, TypeError, ValueError):  # The general call raises that with its name.
            pass
        else:
            if is_element:
                index = key[0] % storage.shape[0], key[1] % storage.shape[1]
                apply(_set_in_csr, (x, held), {"key": _ELEMENT, "index": index}, None, (x,))
            else:
                apply(_set, (x, held), {"index": key}, None, (x,))
            return
    setitem(x, key, value, out=x)

"""Splitting what stands between brackets into a hashable key and its array operands."""

import operator
from typing import Any, NamedTuple

import numpy as np

from ...core.handle import Handle
from ...storage import Spec, foreign
from .keys import ARRAY, Key, Subscript

_NOT_AN_INDEX = (
    "only integers, slices (`:`), ellipsis (`...`), numpy.newaxis (`None`) and integer or boolean arrays are "
    "valid indices"
)
_ONE_ARRAY = Subscript((ARRAY,))


class Split(NamedTuple):
    """A key with its index operands. Gradients pass one in place of a subscript."""

    key: Key
    indices: tuple[Any, ...]
    last: bool = False  # read zeros where an id comes again later


def _bound(value: Any) -> int | None:
    try:
        return None if value is None else operator.index(value)
    except TypeError:
        raise TypeError("slice indices must be integers or None or have an __index__ method") from None


def _as_integer(item: Any) -> int | None:
    """Return an item that NumPy takes for an integer. A tensor of several ids refuses to be one."""
    if not hasattr(item, "__index__") or isinstance(item, bool | np.bool_ | np.ndarray | Handle):
        return None
    try:
        return operator.index(item)
    except TypeError:
        return None


def _as_array(item: Any) -> Any:
    array = np.asarray(item)
    if not array.size and not isinstance(item, np.ndarray):
        return array.astype(np.intp)
    if array.dtype.kind not in "biu" and not (isinstance(item, np.ndarray) and array.dtype.kind in "fc"):
        raise IndexError(_NOT_AN_INDEX)
    return array


def split(subscript: Any) -> Split:
    """Return the key of a subscript, and its arrays."""
    if type(subscript) is Split:
        return subscript
    if type(subscript) is np.ndarray and subscript.ndim and subscript.dtype.kind in "biu":
        return Split(_ONE_ARRAY, (subscript,))
    items: list[Any] = []
    arrays = []
    for item in subscript if isinstance(subscript, tuple) else (subscript,):
        if type(item) is int or item is None or item is ...:
            items.append(item)
        elif type(item) is slice:
            items.append((_bound(item.start), _bound(item.stop), _bound(item.step)))
        elif (integer := _as_integer(item)) is not None:
            items.append(integer)
        else:
            is_operand = isinstance(item, Handle | Spec | foreign.RowSparse) or foreign.is_scipy(item)
            arrays.append(item if is_operand else _as_array(item))
            items.append(ARRAY)
    return Split(Subscript(tuple(items)), tuple(arrays))

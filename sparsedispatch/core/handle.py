"""The part of an Array that the lower layers know, and the conversion of operands to storage."""

from typing import TYPE_CHECKING, Any, ClassVar, cast

import numpy as np

from ..algorithms import build, convert
from ..algorithms.guard import EXPLICIT
from ..storage import Csr, Dense, Spec, Storage, as_values, check_dtype, foreign
from .decision import Scalar

if TYPE_CHECKING:
    from ..arrays.array import Array as Array

PYTHON_SCALARS = frozenset((bool, int, float, complex))


class Handle:
    """A storage that calls may replace, a count of writes to it, and its place on the tape."""

    __slots__ = ("__weakref__", "_built", "_node", "_storage", "_version")
    _array_type: ClassVar[type["Array"]]

    _storage: Storage
    _version: int
    _node: Any  # the tape's record of this value, or None
    _built: Csr | None  # a lazy transpose in row order, kept from one read of its indices to the next

    def __init_subclass__(cls, *, is_array: bool = False) -> None:
        """The subclass that is declared with ``is_array=True`` is the one that operators return."""
        if is_array:
            Handle._array_type = cast("type[Array]", cls)

    @classmethod
    def _wrap(cls, storage: Storage) -> "Array":
        return wrap(storage)

    def _count_write(self) -> None:
        """Note that the values have changed. Only a leaf keeps its place on the tape through that."""
        self._version += 1
        self._built = None
        if self._node is not None and not self._node.is_leaf:
            self._node = None


def wrap(storage: Storage) -> "Array":
    """Return an Array on a storage that no other Array holds."""
    array = object.__new__(Handle._array_type)
    array._storage = storage
    array._version = 0
    array._node = array._built = None
    return array


def as_array(value: Any) -> "Array":
    """Return an Array as it is, and anything else that stands for an array as one."""
    return value if isinstance(value, Handle._array_type) else wrap(to_storage(value))


def to_storage(value: Any) -> Storage:
    """Return the storage of an Array, or validate anything else that stands for an array."""
    if isinstance(value, Handle):
        return value._storage
    if isinstance(value, foreign.RowSparse):
        return build.rows_from_buffers(value.data, value.indices, value.shape)
    if foreign.is_scipy(value):
        storage = build.from_scipy(value)
        return convert.to_csr(storage, EXPLICIT) if storage.transposed else storage
    if isinstance(value, Spec):
        raise TypeError("a Spec has no data: give it to sd.infer or sd.plan")
    dense = Dense(as_values(value))
    is_fresh = type(value) in PYTHON_SCALARS or isinstance(value, list | tuple | range | np.generic)
    return dense if is_fresh else dense.borrow()


def to_operand(value: Any) -> Storage | Scalar:
    """Like `to_storage`, but a scalar stays one, so that NumPy's promotion rules can tell it apart."""
    if type(value) in PYTHON_SCALARS:
        scalar: Scalar = value
        return scalar
    if isinstance(value, np.generic):
        check_dtype(value.dtype)
        return value
    return to_storage(value)

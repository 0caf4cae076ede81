"""The part of an Array that the lower layers know, and the conversion of operands to storage."""

from typing import TYPE_CHECKING, Any, ClassVar, cast

import numpy as np

from ..algorithms import build, convert
from ..algorithms.guard import EXPLICIT
from ..storage import Dense, NDArray, Spec, Storage, as_values, check_dtype, foreign
from ..storage.formats import Memory
from .decision import Scalar

if TYPE_CHECKING:
    from ..arrays.array import Array as Array

PYTHON_SCALARS = frozenset((bool, int, float, complex))
PLAIN = PYTHON_SCALARS | {np.ndarray, np.float32, np.float64}  # operands that have no rules of their own
_new = object.__new__


class Handle:
    """A storage that calls may replace, a count of writes to it, and its place on the tape."""

    __slots__ = ("__weakref__", "_buffers", "_node", "_storage", "_version")
    _array_type: ClassVar[type["Array"]]

    _storage: Storage
    _version: int
    _node: Any  # the tape's record of this value, or None
    _buffers: dict[str, Any] | None  # the views that the Array has handed out since its last write

    def __init_subclass__(cls, *, is_array: bool = False) -> None:
        """The subclass that is declared with ``is_array=True`` is the one that operators return."""
        if is_array:
            Handle._array_type = cast("type[Array]", cls)

    @classmethod
    def _wrap(cls, storage: Storage) -> "Array":
        return wrap(storage)

    def _set_storage(self, storage: Storage) -> None:
        """Take the result of a write. Only a leaf keeps its place on the tape through that."""
        node = self._node if self._node is not None and self._node.is_leaf else None
        # Python handles Ctrl-C at calls and loops, so all of this line happens, or none.
        self._storage, self._version, self._buffers, self._node = storage, self._version + 1, None, node


def wrap(storage: Storage) -> "Array":
    """Return an Array on a storage that no other Array holds."""
    array = _new(Handle._array_type)
    array._storage = storage
    array._version = 0
    array._node = array._buffers = None
    return array


def wrap_dense(values: NDArray) -> "Array":
    """Return ``wrap(Dense(values))``, without the three calls that are a tenth of a small dense call."""
    storage, array = _new(Dense), _new(Handle._array_type)
    storage.data, storage.shape, storage.memory = values, values.shape, _new(Memory)
    storage.memory.values = values
    array._storage, array._version = storage, 0
    array._node = array._buffers = None
    return array


def as_array(value: Any) -> "Array":
    """Return an Array as it is, and anything else that stands for an array as one."""
    return value if isinstance(value, Handle._array_type) else wrap(to_storage(value))


def to_storage(value: Any) -> Storage:
    """Return the storage of an Array, or validate anything else that stands for an array."""
    if isinstance(value, Handle):
        return value._storage
    if type(value) is np.ndarray:
        return Dense(as_values(value)).borrow()
    if isinstance(value, foreign.RowSparse):
        return build.rows_from_buffers(value.data, value.indices, value.shape)
    if foreign.is_scipy(value):
        storage = build.from_scipy(value)
        return convert.to_csr(storage, EXPLICIT) if storage.transposed else storage
    if columns := foreign.sparse_columns(value):
        stored = build.from_pandas(columns, value.shape)
        return stored if foreign.fills_with_zeros(columns) else wrap(stored)._filled_by_pandas(value)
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

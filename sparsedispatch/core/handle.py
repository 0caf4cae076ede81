"""The part of an Array that the lower layers know, and the conversion of operands to storage."""

from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from ..algorithms import convert
from ..algorithms.guard import EXPLICIT
from ..storage import Csr, Dense, Spec, Storage, build, check_dtype, foreign
from .decision import Scalar

if TYPE_CHECKING:
    from ..arrays.array import Array as Array

PYTHON_SCALARS = frozenset((bool, int, float, complex))


class Handle:
    """A storage that calls may replace, a count of writes to it, and its place on the tape."""

    __slots__ = ("__weakref__", "_built", "_node", "_storage", "_version")
    _result_type: ClassVar[Any]  # Array, which operators return; it is defined above them

    _storage: Storage
    _version: int
    _node: Any  # the tape's record of this value, or None
    _built: Csr | None  # what reading the indices of a lazy transpose has built, until the next write

    @classmethod
    def _wrap(cls, storage: Storage) -> Self:
        """Return a handle on a storage that no other handle holds."""
        handle = object.__new__(cls)
        handle._storage = storage
        handle._version = 0
        handle._node = handle._built = None
        return handle


def wrap(storage: Storage) -> Any:
    """Return an Array on a storage that no other Array holds."""
    return Handle._result_type._wrap(storage)


def as_array(value: Any) -> "Array":
    """Return an Array as it is, and anything else that stands for an array as one."""
    array: Array = value if isinstance(value, Handle) else wrap(to_storage(value))  # type: ignore[assignment]
    return array


def to_storage(value: Any) -> Storage:
    """Return the storage of an Array, or validate anything else that stands for an array."""
    if isinstance(value, Handle):
        return value._storage
    if isinstance(value, foreign.RowSparse):
        return build.rows_from_buffers(value.data, value.indices, value.shape)
    if foreign.is_scipy(value):
        storage = foreign.from_scipy(value)
        return convert.to_csr(storage, EXPLICIT) if storage.transposed else storage
    if isinstance(value, Spec):
        raise TypeError("a Spec has no data: give it to sd.infer or sd.plan")
    dense = Dense(build.as_values(value))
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

"""Descriptions of arrays: all that a rule or a plan may know about one."""

import math
import operator
from typing import TYPE_CHECKING, Any, Literal, TypeAlias, get_args

import attrs
import numpy as np
import numpy.typing as npt

NDArray: TypeAlias = npt.NDArray[Any]
Shape: TypeAlias = tuple[int, ...]
FillKind: TypeAlias = Literal["scalar", "row", "column"]

FILLED = "csr_fill"
PLAIN_STYPES = ("dense", "row_sparse", "csr")  # those that rules and kernels see: absent entries are zeros
STYPES = (*PLAIN_STYPES, FILLED)
MATRIX_STYPES = ("csr", FILLED)
_INT32, _INT64 = np.dtype(np.int32), np.dtype(np.int64)


def index_dtype(*extents: int) -> np.dtype[Any]:
    """Return the index type for axes and stored counts of these sizes."""
    return _INT32 if max(extents) < 2**31 else _INT64


def check_dtype(dtype: npt.DTypeLike) -> np.dtype[Any]:
    """Return a supported dtype in native byte order, or raise TypeError."""
    found = np.dtype(dtype)
    if found.kind not in "biufc":
        raise TypeError(f"dtype {found} is not supported: values must be bool, integer, float or complex")
    return found if found.isnative else found.newbyteorder("=")


def check_shape(shape: Any) -> Shape:
    """Return an integer or a sequence of them as a shape."""
    try:
        axes = tuple(map(operator.index, shape if np.iterable(shape) else (shape,)))
    except TypeError:
        raise TypeError(f"shape must be a sequence of integers, not {shape!r}") from None
    if not all(0 <= axis < 2**63 for axis in axes):
        raise ValueError(f"shape {axes} has an axis that is negative or past 2**63 - 1")
    return axes


def broadcast_shapes(*shapes: Shape) -> Shape:
    """Broadcast as NumPy does. Its own function refuses shapes of more than 2**63 elements."""
    result = [1] * max(map(len, shapes), default=0)
    for shape in shapes:
        for axis, length in enumerate(shape, len(result) - len(shape)):
            if result[axis] == 1:
                result[axis] = length
            elif length not in (1, result[axis]):
                listed = " ".join(map(str, shapes))
                raise ValueError(f"operands could not be broadcast together with shapes {listed}")
    return tuple(result)


def fill_kind(shape: Shape) -> FillKind:
    """Return the kind of a fill that broadcasts like this shape."""
    if math.prod(shape) == 1:
        return "scalar"
    return "row" if len(shape) == 1 or shape[0] == 1 else "column"


def check_stype(stype: object, shape: Shape | None = None) -> str:
    """Return a storage type, after checking that it exists and can hold `shape`."""
    if not isinstance(stype, str) or stype not in STYPES:
        raise ValueError(f"stype must be 'dense', 'row_sparse', 'csr' or 'csr_fill', not {stype!r}")
    if shape is not None and stype in MATRIX_STYPES and len(shape) != 2:
        raise ValueError(f"{stype} storage is 2-D, and cannot hold shape {shape}")
    if shape == () and stype == "row_sparse":
        raise ValueError("row_sparse storage needs at least one axis, and cannot hold shape ()")
    return stype


@attrs.frozen(cache_hash=True)
class Spec:
    """An array without its data. ``nnz`` counts stored elements, and is None when unknown.

    The ``fill_kind`` of a csr_fill is ``"scalar"``, ``"row"`` or ``"column"``.
    """

    shape: Shape = attrs.field(converter=check_shape)
    dtype: np.dtype[Any] = attrs.field(converter=check_dtype)
    stype: str = "dense"
    nnz: int | None = attrs.field(default=None, converter=attrs.converters.optional(operator.index))
    device: str = "cpu"
    transposed: bool = attrs.field(default=False, converter=bool)
    fill_kind: FillKind = attrs.field(default="scalar", repr=False)

    if not TYPE_CHECKING:

        def __getattr__(self, name):
            """A pickle of release 0.1 lacks this field."""
            if name != "fill_kind":
                raise AttributeError(f"'Spec' object has no attribute {name!r}")
            return "scalar"

    def __attrs_post_init__(self) -> None:
        check_stype(self.stype, self.shape)
        if self.nnz is not None and not 0 <= self.nnz <= self.size:
            raise ValueError(f"nnz is {self.nnz}, but shape {self.shape} has {self.size} elements")
        if not isinstance(self.device, str):
            raise TypeError(f'device must be a name such as "cpu", not {self.device!r}')
        if self.transposed and self.stype not in MATRIX_STYPES:
            raise ValueError(f"only csr storage can be transposed lazily, not {self.stype}")
        if self.fill_kind != "scalar":
            if self.fill_kind not in get_args(FillKind):
                raise ValueError(f"fill_kind must be one of {get_args(FillKind)}, not {self.fill_kind!r}")
            object.__setattr__(self, "fill_kind", fill_kind(self.fill_shape))

    @property
    def fill_shape(self) -> Shape:
        """The shape of what absent entries equal: ``()``, ``(1, n)`` or ``(m, 1)``."""
        if self.stype != FILLED or self.fill_kind == "scalar":
            return ()
        return (1, self.shape[1]) if self.fill_kind == "row" else (self.shape[0], 1)

    @property
    def fill_nbytes(self) -> int:
        """The bytes of the fill of a csr_fill, and else 0."""
        return math.prod(self.fill_shape) * self.dtype.itemsize if self.stype == FILLED else 0

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def stored(self) -> int:
        """The stored elements: ``nnz``, or every element when that is unknown."""
        return self.size if self.nnz is None or self.stype == "dense" else self.nnz

    @property
    def stored_rows(self) -> int:
        """The most rows that store anything."""
        width = 1 if self.stype in MATRIX_STYPES else math.prod(self.shape[1:])
        return min(-(-self.stored // max(width, 1)), self.shape[0])

    @property
    def dense_nbytes(self) -> int:
        """The bytes of a dense copy."""
        return self.size * self.dtype.itemsize

    @property
    def nbytes(self) -> int:
        """The bytes of the values and their indices."""
        values = self.stored * self.dtype.itemsize
        if self.stype in MATRIX_STYPES:
            values += self.fill_nbytes
            offsets = self.shape[1 if self.transposed else 0] + 1
            return values + (self.stored + offsets) * index_dtype(*self.shape, self.stored).itemsize
        if self.stype == "row_sparse":
            return values + self.stored_rows * index_dtype(self.shape[0]).itemsize
        return values

    def __str__(self) -> str:
        device = "" if self.device == "cpu" else f" on {self.device}"
        kind = f"({self.fill_kind})" if self.stype == FILLED else ""
        return f"{self.stype}{kind}{'.T' if self.transposed else ''} {self.dtype}{list(self.shape)}{device}"

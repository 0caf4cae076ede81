"""The buffers behind an Array. These constructors trust their input: `build` checks what users give.

Indices are sorted, unique and in range, have the type that `index_dtype` gives, and are never written,
so results share them freely. Sparse values are C-contiguous. Buffers stay writable inside, as Numba
compiles again for read-only arrays; `read_only` guards what is handed out.
"""

import math
from typing import Any, ClassVar, Self, TypeAlias
from weakref import ref

import numpy as np

from .spec import NDArray, Shape, Spec, index_dtype


def read_only(values: NDArray) -> NDArray:
    """Return a view that refuses writes."""
    view = values.view()
    view.flags.writeable = False
    return view


def allocate(shape: Shape, dtype: np.dtype[Any], *, zeroed: bool = False) -> NDArray:
    """Return an array that starts on a cache line, so that its rows straddle as few as they can."""
    nbytes = math.prod(shape) * dtype.itemsize
    make = np.zeros if zeroed else np.empty
    if nbytes < 1 << 16:
        return make(shape, dtype)
    raw = make(nbytes + 64, np.uint8)
    return np.ndarray(shape, dtype, raw, -raw.ctypes.data % 64)


def aligned_copy(values: NDArray) -> NDArray:
    """Return a C-contiguous copy from `allocate`."""
    copy = allocate(values.shape, values.dtype)
    copy[...] = values
    return copy


class Memory:
    """What is known about one allocation of values, which several storages may view."""

    __slots__ = ("borrowed", "finite", "holders", "values")

    def __init__(self, values: NDArray) -> None:
        self.values = values
        self.borrowed = False  # someone else may write to it, so nothing can be remembered
        self.finite: bool | None = None  # None until it has been scanned
        # Who views it, once it is shared. A plain set, as each change to it is one step for other threads.
        self.holders: set[ref[Storage]] = set()


class Storage:
    """Stored values in ``data``, and the shape of the array that they belong to."""

    __slots__ = ("__weakref__", "data", "memory", "shape")
    stype: ClassVar[str]
    transposed: ClassVar[bool] = False

    data: NDArray
    memory: Memory
    shape: Shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.data.dtype

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nnz(self) -> int:
        return self.data.size

    @property
    def nbytes(self) -> int:
        return self.data.nbytes

    @property
    def spec(self) -> Spec:
        return Spec(self.shape, self.dtype, self.stype, self.nnz, transposed=self.transposed)

    def with_data(self, data: NDArray) -> Self:
        """Return this pattern over other values, of the shape of ``self.data``."""
        raise NotImplementedError

    def borrow(self) -> Self:
        """Mark the values as someone else's."""
        self.memory.borrowed = True
        return self

    def share(self, source: "Storage") -> Self:
        """Record that the values are a view of those of `source`, so that a write to either copies."""
        self.memory = source.memory
        holders = self.memory.holders
        holders.update((ref(source, holders.discard), ref(self, holders.discard)))
        return self

    def cut_from(self, source: "Storage") -> Self:
        """Return this view of the values of `source`, such that a write to either spares the other.

        A small part of owned values is copied now. Were it shared, it would keep a large table alive,
        and cost the next write a copy of all of it.
        """
        memory = source.memory
        if memory.borrowed or 2 * self.data.nbytes >= memory.values.nbytes:
            return self.with_data(self.data).share(source)
        part = self.with_data(aligned_copy(self.data))
        part.memory.finite = memory.finite or None
        return part

    def view(self) -> Self:
        """Return an equal storage that a later write to this one does not reach."""
        return self.with_data(self.data).share(self)

    def alias(self) -> Self:
        """Return an equal storage that costs this memory's writer no copy, and so sees the write."""
        alias = self.with_data(self.data)
        alias.memory = self.memory
        return alias

    def make_writable(self) -> NDArray:
        """Return ``data``, C-contiguous and seen by no other storage. Call `wrote` after writing."""
        old, data = self.memory, self.data
        if (
            old.borrowed
            or data is not old.values
            or not (data.flags.c_contiguous and data.flags.writeable)
            or old.holders - {ref(self)}
        ):
            # The writer is the one to leave, as another thread may be reading through any other holder.
            self.data = aligned_copy(data)
            self.memory = Memory(self.data)
            self.memory.finite = old.finite or None
            old.holders.discard(ref(self))
        return self.data

    def wrote(self, finite: bool | None) -> None:
        """Keep the memory of finiteness true after a write, given that of the values written."""
        if finite is False:
            self.memory.finite = False
        elif not (finite and self.memory.finite):
            self.memory.finite = None


class Dense(Storage):
    """Every element, with any strides."""

    __slots__ = ()
    stype = "dense"

    def __init__(self, data: NDArray) -> None:
        self.data = data
        self.shape = data.shape
        self.memory = Memory(data)

    def with_data(self, data: NDArray) -> "Dense":
        return Dense(data)


class Rows(Storage):
    """row_sparse: ``data[i]`` is row ``indices[i]``."""

    __slots__ = ("indices",)
    stype = "row_sparse"

    def __init__(self, data: NDArray, indices: NDArray, shape: Shape) -> None:
        self.data = data
        self.indices = indices
        self.shape = shape
        self.memory = Memory(data)

    @classmethod
    def of(cls, data: NDArray, indices: NDArray, shape: Shape) -> "Rows":
        """Build from sorted, unique ids of any integer type, and values of any layout."""
        return cls(np.ascontiguousarray(data), np.ascontiguousarray(indices, index_dtype(shape[0])), shape)

    @classmethod
    def empty(cls, shape: Shape, dtype: np.dtype[Any]) -> "Rows":
        return cls.of(np.empty((0, *shape[1:]), dtype), np.empty(0, np.int32), shape)

    @property
    def nbytes(self) -> int:
        return self.data.nbytes + self.indices.nbytes

    def with_data(self, data: NDArray) -> "Rows":
        return Rows(data, self.indices, self.shape)


class Csr(Storage):
    """csr: row ``i`` has the columns ``indices[indptr[i]:indptr[i + 1]]``. Both have one type."""

    __slots__ = ("indices", "indptr")
    stype = "csr"

    def __init__(self, data: NDArray, indices: NDArray, indptr: NDArray, shape: Shape) -> None:
        self.data = data
        self.indices = indices
        self.indptr = indptr
        self.shape = shape
        self.memory = Memory(data)

    @classmethod
    def of(cls, data: NDArray, indices: NDArray, indptr: NDArray, shape: Shape) -> "Csr":
        """Build from a canonical pattern of any integer types, and values of any layout."""
        index = index_dtype(*shape, len(data))
        return cls(
            np.ascontiguousarray(data),
            np.ascontiguousarray(indices, index),
            np.ascontiguousarray(indptr, index),
            shape,
        )

    @classmethod
    def from_sorted(cls, data: NDArray, rows: NDArray, columns: NDArray, shape: Shape) -> "Csr":
        """Build from unique coordinates in row-major order."""
        indptr = np.zeros(shape[0] + 1, index_dtype(*shape, len(data)))
        if len(rows):
            np.cumsum(np.bincount(rows, minlength=shape[0]), out=indptr[1:])
        return cls.of(data, columns, indptr, shape)

    @classmethod
    def empty(cls, shape: Shape, dtype: np.dtype[Any]) -> "Csr":
        nowhere = np.empty(0, np.int32)
        return cls.from_sorted(np.empty(0, dtype), nowhere, nowhere, shape)

    @property
    def nbytes(self) -> int:
        return self.data.nbytes + self.indices.nbytes + self.indptr.nbytes

    @property
    def T(self) -> "Csc":
        flipped = Csc(self.data, self.indices, self.indptr, self.shape[::-1])
        flipped.memory = self.memory
        return flipped

    def row_ids(self) -> NDArray:
        """Return the row of each stored entry."""
        indptr = self.indptr
        return np.arange(self.shape[0], dtype=indptr.dtype).repeat(indptr[1:] - indptr[:-1])

    def with_data(self, data: NDArray) -> "Csr":
        return Csr(data, self.indices, self.indptr, self.shape)


class Csc(Storage):
    """A lazily transposed csr. Its buffers have other names, so that no csr kernel can misread them."""

    __slots__ = ("column_offsets", "row_indices")
    stype = "csr"
    transposed = True

    def __init__(self, data: NDArray, row_indices: NDArray, column_offsets: NDArray, shape: Shape) -> None:
        self.data = data
        self.row_indices = row_indices
        self.column_offsets = column_offsets
        self.shape = shape
        self.memory = Memory(data)

    @property
    def nbytes(self) -> int:
        return self.data.nbytes + self.row_indices.nbytes + self.column_offsets.nbytes

    @property
    def T(self) -> Csr:
        flipped = Csr(self.data, self.row_indices, self.column_offsets, self.shape[::-1])
        flipped.memory = self.memory
        return flipped

    def with_data(self, data: NDArray) -> "Csc":
        return Csc(data, self.row_indices, self.column_offsets, self.shape)


Sparse: TypeAlias = Csr | Csc | Rows

"""The buffers behind an Array. These constructors trust their input: `build` checks what users give.

Indices are sorted, unique and in range, have the type that `index_dtype` gives, and are never written,
so results share them freely. Sparse values are C-contiguous. Buffers stay writable inside, as Numba
compiles again for read-only arrays; `read_only` guards what is handed out.
"""

import math
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, Self, TypeAlias
from weakref import ref

import numpy as np

from .coo import Coo
from .spec import NDArray, Shape, Spec, index_dtype

_ALIGNED_BYTES = 1 << 16  # from which an array starts on a cache line


def read_only(values: NDArray) -> NDArray:
    """Return a view that refuses writes."""
    view = values.view()
    view.flags.writeable = False
    return view


# Once it has freed a block this large, glibc keeps up to twice as much freed memory for reuse. Results of
# some megabytes would otherwise spend most of their time faulting in fresh pages. Larger ones get huge
# pages, which are cheap. The block is never touched, so it takes no memory.
np.empty(31 << 20, np.uint8)


def allocate(shape: Shape, dtype: np.dtype[Any], *, zeroed: bool = False) -> NDArray:
    """Return an array that starts on a cache line, so that its rows straddle as few as they can.

    A vector has no rows, and owns its memory: SciPy would copy a view of a longer buffer.
    """
    nbytes = math.prod(shape) * dtype.itemsize
    make = np.zeros if zeroed else np.empty
    if nbytes < _ALIGNED_BYTES or len(shape) == 1:
        return make(shape, dtype)
    raw = make(nbytes + 64, np.uint8)
    return np.ndarray(shape, dtype, raw, -raw.ctypes.data % 64)


def aligned_copy(values: NDArray) -> NDArray:
    """Return a C-contiguous copy from `allocate`."""
    if values.nbytes < _ALIGNED_BYTES:
        return values.copy()
    copy = allocate(values.shape, values.dtype)
    copy[...] = values
    return copy


class Memory:
    """What is known about one allocation of values, which several storages may view."""

    # Every result has one, so what most leave as it is stays with the class.
    borrowed = False  # someone else may write to it, so nothing can be remembered
    finite: bool | None = None  # None until it has been scanned
    was_finite: bool | None = None  # before the write that is under way
    prepared: dict[str, Any] | None = None  # what kernels keep of these values, until a write
    lender: object = None  # a weak reference to the owner, with which NumPy refuses to resize it
    # Who views it, once it is shared. A plain set, as each change to it is one step for other threads.
    holders: "set[ref[Storage]] | None" = None

    def __init__(self, values: NDArray) -> None:
        self.values = values


class Storage:
    """Stored values in ``data``, and the shape of the array that they belong to.

    A storage type is a subclass. It names its buffers, in the order of its constructor's arguments, and
    lists its entries in `to_coo`. One whose absent entries are not zeros overrides `fill` and `entries`.
    """

    __slots__ = ("__weakref__", "data", "memory", "shape")
    stype: ClassVar[str]
    transposed: ClassVar[bool] = False
    has_values: ClassVar[bool] = True  # False for a description that only stands in for an array
    # The name of each buffer in files and pickles, and the attribute that holds it.
    layout: ClassVar[dict[str, str]] = {"data": "data"}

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
        return sum(buffer.nbytes for buffer in self.buffers().values())

    @property
    def device(self) -> str:
        return self.data.device

    @property
    def spec(self) -> Spec:
        return Spec(self.shape, self.dtype, self.stype, self.nnz, self.device, self.transposed)

    @property
    def key(self) -> tuple[Any, ...]:
        """What decisions are cached by. It is quick to make, and tells apart all in `spec` but ``nnz``."""
        return type(self), self.shape, self.data.dtype

    @property
    def fill(self) -> NDArray | None:
        """What absent entries equal, as an array that broadcasts to the shape. None stands for zero."""
        return None

    @property
    def entries(self) -> "Storage":
        """The stored entries alone, in a storage whose `fill` is None."""
        return self

    def buffers(self) -> dict[str, NDArray]:
        """Return every buffer by its name. Those of a lazy transpose are the CSC ones."""
        return {name: getattr(self, attribute) for name, attribute in self.layout.items()}

    @classmethod
    def from_buffers(cls, buffers: Mapping[str, NDArray], shape: Shape) -> Self:
        """Undo `buffers`, without a check. `algorithms.build.from_buffers` takes those from outside."""
        storage = object.__new__(cls)
        for name, attribute in cls.layout.items():
            setattr(storage, attribute, buffers[name])
        storage.shape, storage.memory = shape, Memory(storage.data)
        return storage

    def to_coo(self) -> Coo:
        """Return every stored element, zeros included, in the order of ``data``."""
        if not self.nnz:
            return Coo([np.empty(0, np.intp)] * self.ndim, self.data.reshape(-1), self.shape)
        coords = np.indices(self.data.shape).reshape(self.ndim, self.nnz)
        return Coo(list(coords), self.data.reshape(-1), self.shape)

    def with_data(self, data: NDArray) -> Self:
        """Return this pattern over other values, of the shape of ``self.data``."""
        return self.from_buffers({**self.buffers(), "data": data}, self.shape)

    def astype(self, dtype: np.dtype[Any]) -> Self:
        """Return this pattern over values of `dtype`: this storage itself, if it has them."""
        return self if self.data.dtype == dtype else self.with_data(self.data.astype(dtype))

    def copy(self) -> Self:
        """Return this pattern over a copy of the values."""
        return self.with_data(aligned_copy(self.data))

    @property
    def borrowed(self) -> bool:
        """Whether the values are someone else's, who may write to them at any time."""
        return self.memory.borrowed

    def borrow(self) -> Self:
        """Mark the values as someone else's. They get a view, as the owner may reshape its own object."""
        self.data = data = self.data.view()
        self.memory.borrowed, self.memory.lender = True, ref(data.base)
        return self

    def owned(self) -> Self:
        """Return this storage, or a copy if its values are borrowed."""
        return self.copy() if self.memory.borrowed else self

    def frozen(self) -> Self:
        """Take over values that nobody can write to. Neither can we, so the first write copies them."""
        self.memory = Memory(self.data.view())
        return self

    def same_memory(self, other: "Storage") -> bool:
        """Tell whether both view one allocation."""
        return self.memory is other.memory

    def aliasing(self, source: "Storage") -> Self:
        """Record that the values are those of `source`, without copy-on-write: a write to it shows here.

        This suits a rearrangement that lives for one call. What is known of the values carries over.
        """
        self.memory = source.memory
        return self

    def share(self, source: "Storage") -> Self:
        """Record that the values are a view of those of `source`, so that a write to either copies."""
        self.memory = source.memory
        holders = self.memory.holders or vars(self.memory).setdefault("holders", set())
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
        part = self.copy()
        part.memory.finite = memory.finite or None
        return part

    def view(self) -> Self:
        """Return an equal storage that a later write to this one does not reach."""
        return self.with_data(self.data).share(self)

    def alias(self) -> Self:
        """Return an equal storage `aliasing` this one."""
        return self.with_data(self.data).aliasing(self)

    @property
    def known_finite(self) -> bool | None:
        """Whether the memory is free of nan and inf, or None if that is not known."""
        return self.memory.finite

    @property
    def prepared(self) -> dict[str, Any] | None:
        """Where kernels may keep a layout of the values until they are written. None if they are borrowed."""
        memory = self.memory
        if memory.prepared is None:
            memory.prepared = {}
        return None if memory.borrowed else memory.prepared

    def mark_finite(self) -> Self:
        """Record that these new values are free of nan and inf."""
        self.memory.finite = True
        return self

    def is_finite(self, scan: Callable[[NDArray], bool]) -> bool:
        """Tell whether the values are free of nan and inf. Owned memory is given to `scan` only once."""
        memory = self.memory
        if memory.finite:
            return True
        if memory.borrowed or self.data.size != memory.values.size:
            return scan(self.data)
        if memory.finite is None:
            memory.finite = scan(memory.values)
        return memory.finite

    def make_writable(self) -> NDArray:
        """Return ``data``, C-contiguous and seen by no other storage: the copy of copy-on-write."""
        old, data = self.memory, self.data
        if (
            old.borrowed
            or data is not old.values
            or not (data.flags.c_contiguous and data.flags.writeable)
            or (old.holders and old.holders - {ref(self)})
        ):
            # The writer is the one to leave, as another thread may be reading through any other holder.
            copy = aligned_copy(data)
            self.data, self.memory = copy, Memory(copy)
            self.memory.finite = old.finite or None
            if old.holders:
                old.holders.discard(ref(self))
        self.memory.was_finite = self.memory.prepared = None
        return self.data

    def begin_write(self) -> NDArray:
        """`make_writable`, and forget finiteness until `wrote`: a write that fails leaves nothing stale."""
        data, memory = self.make_writable(), self.memory
        memory.was_finite, memory.finite = memory.finite, None
        return data

    def wrote(self, finite: bool | None) -> None:
        """End a write, given whether the values written are finite."""
        memory = self.memory
        memory.finite = None if finite and not (memory.finite or memory.was_finite) else finite
        memory.was_finite = None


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
    layout: ClassVar = {"data": "data", "indices": "indices"}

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

    def to_coo(self) -> Coo:
        (slots, *within), values, shape = super().to_coo()
        return Coo([self.indices[slots], *within], values, shape)

    def shares_pattern(self, other: "Rows") -> bool:
        """Tell, at no cost, that two storages of one shape have the same index buffer."""
        return self.indices is other.indices

    def marks(self) -> "Rows":
        """Return the pattern alone: a 1-D array that is true in each stored row."""
        return Rows(np.ones(len(self.indices), bool), self.indices, self.shape[:1])

    def as_row(self) -> "Csr":
        """Return a 1-D array as a csr of one row, `aliasing` it."""
        return Csr.of(self.data, self.indices, np.array([0, self.nnz]), (1, *self.shape)).aliasing(self)

    def with_data(self, data: NDArray) -> "Rows":
        return Rows(data, self.indices, self.shape)


class Csr(Storage):
    """csr: row ``i`` has the columns ``indices[indptr[i]:indptr[i + 1]]``. Both have one type."""

    __slots__ = ("indices", "indptr")
    stype = "csr"
    layout: ClassVar = {"data": "data", "indices": "indices", "indptr": "indptr"}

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
        bounds = np.empty(len(rows) + 2, np.intp)
        bounds[0], bounds[1:-1], bounds[-1] = -1, rows, shape[0]
        slots = np.arange(len(rows) + 1, dtype=index_dtype(*shape, len(data)))
        # A slot starts each row since that of the entry before it. Only the indptr is as long as the rows.
        return cls.of(data, columns, slots.repeat(bounds[1:] - bounds[:-1]), shape)

    @classmethod
    def empty(cls, shape: Shape, dtype: np.dtype[Any]) -> "Csr":
        index = index_dtype(*shape)
        return cls(np.empty(0, dtype), np.empty(0, index), np.zeros(shape[0] + 1, index), shape)

    @classmethod
    def unwritten(
        cls, dtype: np.dtype[Any], indptr: NDArray, shape: Shape, count: int | None = None
    ) -> "Csr":
        """Return room for `count` entries, or for those that `indptr` counts, which a kernel is to write."""
        room = (int(indptr[-1]) if count is None else count,)
        return cls(allocate(room, dtype), allocate(room, indptr.dtype), indptr, shape)

    @property
    def T(self) -> "Csc":
        return Csc(self.data, self.indices, self.indptr, self.shape[::-1]).aliasing(self)

    def row_ids(self) -> NDArray:
        """Return the row of each stored entry."""
        indptr, stored = self.indptr, len(self.indices)
        if self.shape[0] > 8 * stored:  # A search takes no memory for the empty rows.
            slots = np.arange(stored, dtype=indptr.dtype)
            return indptr[1:].searchsorted(slots, "right").astype(indptr.dtype)
        return np.arange(self.shape[0], dtype=indptr.dtype).repeat(indptr[1:] - indptr[:-1])

    def to_coo(self) -> Coo:
        return Coo((self.row_ids(), self.indices), self.data, self.shape)

    def shares_pattern(self, other: "Csr") -> bool:
        """Tell, at no cost, that two storages of one shape have the same index buffers."""
        return self.indices is other.indices and self.indptr is other.indptr

    def marks(self) -> "Csr":
        """Return the pattern alone: true at each stored entry."""
        return self.with_data(np.ones(self.nnz, bool))

    def with_data(self, data: NDArray) -> "Csr":
        return Csr(data, self.indices, self.indptr, self.shape)


class Csc(Storage):
    """A lazily transposed csr. Its buffers have other names, so that no csr kernel can misread them."""

    __slots__ = ("column_offsets", "row_indices")
    stype = "csr"
    transposed = True
    layout: ClassVar = {"data": "data", "indices": "row_indices", "indptr": "column_offsets"}

    def __init__(self, data: NDArray, row_indices: NDArray, column_offsets: NDArray, shape: Shape) -> None:
        self.data = data
        self.row_indices = row_indices
        self.column_offsets = column_offsets
        self.shape = shape
        self.memory = Memory(data)

    @property
    def T(self) -> Csr:
        return Csr(self.data, self.row_indices, self.column_offsets, self.shape[::-1]).aliasing(self)

    def to_coo(self) -> Coo:
        return Coo((self.row_indices, self.T.row_ids()), self.data, self.shape)

    def with_data(self, data: NDArray) -> "Csc":
        return Csc(data, self.row_indices, self.column_offsets, self.shape)


Sparse: TypeAlias = Csr | Csc | Rows

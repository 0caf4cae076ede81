"""`Array`, the one user-facing type."""

import operator
from collections.abc import Iterator
from typing import Any, SupportsIndex

import numpy as np

from .. import autograd, ops
from ..algorithms import convert
from ..algorithms.guard import EXPLICIT
from ..core import hooks
from ..core.handle import Handle, to_storage
from ..core.hooks import Planned
from ..errors import format_bytes
from ..storage import Csc, NDArray, Shape, Spec, Storage, foreign, read_only
from . import pickling, picture, tensors
from .protocols import Protocols

_SHOWN_ELEMENTS = 64  # up to this size, a repr also shows the values


class Array(Protocols):
    """A dense, row_sparse or csr array. Storage changes what a call costs, never its values.

    Build one with ``sd.array``, ``sd.asarray``, ``sd.csr`` or ``sd.row_sparse``.
    """

    __slots__ = ()

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        raise TypeError("build an Array with sd.array, sd.asarray, sd.csr or sd.row_sparse")

    @property
    def stype(self) -> str:
        """``"dense"``, ``"row_sparse"`` or ``"csr"``."""
        return self._storage.stype

    @property
    def shape(self) -> Shape:
        return self._storage.shape

    @property
    def ndim(self) -> int:
        return self._storage.ndim

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._storage.dtype

    @property
    def size(self) -> int:
        return self._storage.size

    @property
    def nnz(self) -> int:
        """The stored elements, zeros included: ``size`` if dense."""
        return self._storage.nnz

    @property
    def nbytes(self) -> int:
        """The bytes of the stored values and their indices."""
        return self._storage.nbytes

    @property
    def transposed(self) -> bool:
        """Whether this is a csr whose transposition has not been built."""
        return self._storage.transposed

    @property
    def spec(self) -> Spec:
        """This array's description."""
        return self._storage.spec

    def _upright(self) -> Storage:
        """Return the storage in row order. A lazy transpose is built once for all three buffers."""
        storage = self._storage
        if not isinstance(storage, Csc):
            return storage
        if self._built is None or storage.memory.borrowed:
            self._built = convert.to_csr(storage, EXPLICIT)
        return self._built

    def _buffer(self, name: str) -> NDArray:
        storage = self._upright()
        if storage.stype == "dense" or not hasattr(storage, name):
            hint = "; use .to_numpy()" if name == "data" else ""
            raise AttributeError(f"a {storage.stype} Array has no {name}{hint}")
        return read_only(getattr(storage, name))

    @property
    def data(self) -> NDArray:
        """The stored values, read-only: one for each csr entry, or the block of stored rows."""
        return self._buffer("data")

    @property
    def indices(self) -> NDArray:
        """The column of each csr entry, or the id of each stored row. Read-only."""
        return self._buffer("indices")

    @property
    def indptr(self) -> NDArray:
        """Where each csr row starts in ``data`` and ``indices``. Read-only."""
        return self._buffer("indptr")

    def tostype(self, stype: str) -> "Array":
        """Return this array in another storage type. It is explicit, so it is no fallback."""
        result: Array = ops.cast_storage(self, stype)
        return result

    def to_numpy(self, copy: bool = False) -> NDArray:
        """Return every element: for dense storage a read-only view, unless `copy` asks for a copy."""
        storage = self._storage
        values = storage.data
        if storage.stype == "dense":
            return values.copy() if copy else read_only(values)
        values = convert.to_stype(storage, "dense", EXPLICIT).data
        return values if copy else read_only(values)

    def to_scipy(self) -> Any:
        """Return a 2-D array as a ``scipy.sparse.csr_array``, over read-only views where it is csr.

        SciPy has no float16, so those values are copied to float32.
        """
        if self.ndim != 2:
            raise ValueError(f"to_scipy needs a 2-D array, not one of shape {self.shape}")
        storage = self._upright()
        _ = storage.data  # A planned array refuses here, and names the line.
        return foreign.to_scipy(convert.to_csr(storage, EXPLICIT))

    def to_torch(self) -> Any:
        """Return a strided, row-wise COO or CSR tensor. Borrowed values are shared, and owned ones copied.

        A tensor cannot be read-only, and a write to it must not undo what an owner knows of its values.
        """
        hooks.need_values(self._storage)
        return tensors.as_tensor(self._storage, share=self._storage.memory.borrowed)

    def tolist(self) -> Any:
        """Return every element, in nested lists."""
        return self.to_numpy().tolist()

    def item(self, *index: Any) -> Any:
        """Return the only element, or the one at a flat or full index, as a Python number."""
        if index:
            place = index[0] if len(index) == 1 else index
            return (self[place] if isinstance(place, tuple) else self.take(place)).item()
        if self.size != 1:
            raise ValueError(f"only an array of size 1 converts to a Python scalar, not one of {self.shape}")
        return self.to_numpy().item()

    def _scalar(self) -> Any:
        if self.size != 1:
            raise TypeError(f"only an array of size 1 converts to a Python scalar, not one of {self.shape}")
        return self.item()

    def __bool__(self) -> bool:
        if self.size != 1:
            raise ValueError(
                f"the truth value of an array of shape {self.shape} is ambiguous: use any or all"
            )
        return bool(self.item())

    def __float__(self) -> float:
        return float(self._scalar())

    def __int__(self) -> int:
        return int(self._scalar())

    def __complex__(self) -> complex:
        return complex(self._scalar())

    def __round__(self, ndigits: int | None = None) -> Any:
        return round(self._scalar(), ndigits)

    def __index__(self) -> int:
        if self.ndim or self.dtype.kind not in "iu":
            raise TypeError(f"only a 0-d integer array can be an index, not {self.spec}")
        return operator.index(self.item())

    def __len__(self) -> int:
        if not self.ndim:
            raise TypeError("len() of a 0-d array")
        return self.shape[0]

    def __iter__(self) -> Iterator["Array"]:
        return (self[row] for row in range(len(self)))

    def __contains__(self, value: Any) -> bool:
        if not np.isscalar(value):
            return bool((self == value).any())
        return bool((self._storage.data == value).any() or (value == 0 and self.nnz < self.size))

    def __repr__(self) -> str:
        header = f"<Array {self.spec}, {self.nnz} stored, {format_bytes(self.nbytes)}"
        if isinstance(self._storage, Planned):
            return f"{header} at most, planned>"
        if not self.ndim:
            return f"{header}: {self.to_numpy()}>"
        is_shown = self.size and (self.stype == "dense" or self.size <= _SHOWN_ELEMENTS)
        return f"{header}>\n{self.to_numpy()}" if is_shown else f"{header}>"

    def __str__(self) -> str:
        """A 0-d array stands where NumPy has a scalar, so it prints as one."""
        return repr(self) if self.ndim or isinstance(self._storage, Planned) else str(self.to_numpy())

    def _repr_html_(self) -> str:
        return picture.as_html(self._storage, repr(self))

    def __format__(self, format_spec: str) -> str:
        return format(self._scalar(), format_spec) if format_spec else str(self)

    def __sizeof__(self) -> int:
        """Count the buffers too, as Dask decides from this what to spill."""
        return object.__sizeof__(self) + self.nbytes

    def __copy__(self) -> "Array":
        result: Array = ops.copy(self)
        return result

    def __deepcopy__(self, memo: dict[int, Any]) -> "Array":
        return self.__copy__()

    def __reduce_ex__(self, protocol: SupportsIndex) -> tuple[Any, ...]:
        return pickling.reduce(self._storage)

    def attach_grad(self, req: str = "write", stype: str | None = None, stored_only: bool = False) -> None:
        """Ask for this array's gradient.

        Args:
            req: ``"write"`` replaces ``grad`` at each backward, ``"add"`` accumulates, ``"null"`` gets none.
            stype: the gradient's storage type. By default it is inferred.
            stored_only: compute the gradient at the stored positions alone.
        """
        autograd.attach(self, req, stype, stored_only)

    def backward(self, head: Any = None) -> None:
        """Compute the gradients of the arrays that this one was recorded from. The default head is ones."""
        autograd.backward(self, head)

    @property
    def grad(self) -> "Array | None":
        """The gradient: None before the first backward. It can be assigned."""
        found: Array | None = self._node.grad if isinstance(self._node, autograd.Leaf) else None
        return found

    @grad.setter
    def grad(self, value: Any) -> None:
        if value is not None:
            given = value if isinstance(value, Array) else Array._wrap(to_storage(value))
            if given.shape != self.shape:
                raise ValueError(f"grad has shape {given.shape}, but the array has {self.shape}")
            if given.dtype.kind == "c":
                raise TypeError(f"grad must be real, not {given.dtype}")
            if not isinstance(self._node, autograd.Leaf):
                self.attach_grad()
            with autograd.pause():
                value = given.astype(self.dtype, copy=given._storage.memory.borrowed)
        if isinstance(self._node, autograd.Leaf):
            self._node.set(value)


Handle._result_type = Array

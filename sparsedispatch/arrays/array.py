"""`Array`, the one user-facing type."""

import operator
import sys
from collections.abc import Callable, Iterator
from copy import deepcopy
from typing import Any, ClassVar, SupportsIndex, cast

import numpy as np

from .. import autograd, ops
from ..algorithms import convert
from ..algorithms.guard import EXPLICIT
from ..core import interpreter
from ..core.boundary import on_dense_copies
from ..core.decision import is_sparse
from ..core.fills import is_filled, refusal
from ..core.handle import Handle, as_array
from ..errors import format_bytes
from ..ops.fill.storage import fill_value
from ..ops.indexing import items
from ..storage import Csc, Dense, NDArray, Shape, Spec, Storage, as_values, foreign, read_only
from . import pickling, picture, spellings, tensors
from .methods import Method, computed, method, numpy_method
from .numpy.functions import array_function
from .numpy.ufuncs import array_ufunc
from .operators import Binary, arithmetic, divide_with_remainder, forward, power_short_cut

_SHOWN_ELEMENTS = 64  # up to this size, a repr also shows the values


def _solver_factor(x: Any) -> tuple[Any, str | None]:
    """Return `x` and the storage type to ask of its product: none for a sparse matrix, to report the copy."""
    if isinstance(x, np.ndarray) or np.ndim(x) != 2:
        return x, "dense"
    matrix = as_array(x)
    return matrix, None if is_sparse(matrix) else "dense"


def _described(name: str, doc: str = "") -> Any:
    """Return a read-only property that is this attribute of the storage."""
    return computed(operator.attrgetter(f"_storage.{name}"), doc)


class Array(Handle, is_array=True):
    """A dense, row_sparse, csr or csr_fill array. Storage changes what a call costs, never its values.

    Build one with ``sd.array``, ``sd.asarray``, ``sd.csr`` or ``sd.row_sparse``.
    """

    __slots__ = ()
    __array_priority__ = 11.0  # above NumPy and SciPy, for libraries that choose an operand by it
    __hash__ = None  # type: ignore[assignment]

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        raise TypeError("build an Array with sd.array, sd.asarray, sd.csr or sd.row_sparse")

    stype: str = _described("stype", '``"dense"``, ``"row_sparse"``, ``"csr"`` or ``"csr_fill"``.')
    shape: Shape = _described("shape")
    ndim: int = _described("ndim")
    size: int = _described("size")
    dtype: np.dtype[Any] = _described("dtype")
    itemsize: int = _described("dtype.itemsize")
    nnz: int = _described("nnz", "The stored elements, zeros included: ``size`` if dense.")
    nbytes: int = _described("nbytes", "The bytes of the stored values and their indices.")
    transposed: bool = _described("transposed", "Whether this is a csr whose transposition is not built.")
    spec: Spec = _described("spec", "This array's description.")

    def _upright(self) -> Storage:
        """Return the storage in row order. A lazy transpose is built once for all three buffers."""
        storage = self._storage.entries
        if not isinstance(storage, Csc):
            return storage
        if storage.borrowed:
            return convert.to_csr(storage, EXPLICIT)
        return self._kept("upright", lambda: convert.to_csr(storage, EXPLICIT))  # type: ignore[no-any-return]

    def _kept(self, name: str, make: Callable[[], Any]) -> Any:
        """Return what `make` gave for this name since the last write."""
        if self._buffers is None:
            self._buffers = {}
        if name not in self._buffers:
            self._buffers[name] = make()
        return self._buffers[name]

    def _buffer(self, name: str) -> NDArray:
        storage = self._upright()
        if storage.stype == "dense" or not hasattr(storage, name):
            hint = "; use .to_numpy()" if name == "data" else ""
            raise AttributeError(f"a {storage.stype} Array has no {name}{hint}")
        view = read_only(getattr(storage, name))
        is_stale_soon = self.transposed and self._storage.borrowed  # a copy of what its owner may change
        return view if is_stale_soon else self._kept(name, lambda: view)

    # Loops over rows read these three again and again, so each looks for its view first.

    @property
    def data(self) -> NDArray:
        """The stored values, read-only: one for each csr entry, or the block of stored rows."""
        kept = self._buffers
        values = kept["data"] if kept and "data" in kept else self._buffer("data")
        autograd.warn_leaving(self, ".data", "sd.stored_values(x)")
        return values

    @property
    def indices(self) -> NDArray:
        """The column of each csr entry, or the id of each stored row. Read-only."""
        kept = self._buffers
        return kept["indices"] if kept and "indices" in kept else self._buffer("indices")

    @property
    def indptr(self) -> NDArray:
        """Where each csr row starts in ``data`` and ``indices``. Read-only."""
        kept = self._buffers
        return kept["indptr"] if kept and "indptr" in kept else self._buffer("indptr")

    @property
    def fill_value(self) -> "Array":
        """What absent entries equal: of shape ``()``, ``(1, n)`` or ``(m, 1)``, and 0 unless csr_fill."""
        autograd.check_leaving(self, ".fill_value")
        return fill_value(self) if is_filled(self) else as_array(np.zeros((), self.dtype)[()])

    def tostype(self, stype: str) -> "Array":
        """Return this array in another storage type. It is explicit, so it is no fallback."""
        return ops.cast_storage(self, stype)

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
        if is_filled(self):
            raise refusal("to_scipy")
        autograd.warn_leaving(self, "to_scipy")
        storage = self._upright()
        _ = storage.data  # A planned array refuses here, and names the line.
        return foreign.to_scipy(convert.to_csr(storage, EXPLICIT))

    def to_torch(self) -> Any:
        """Return a strided, row-wise COO or CSR tensor. Borrowed values are shared, and owned ones copied.

        A tensor cannot be read-only, and a write to it must not undo what an owner knows of its values.
        """
        interpreter.current().need_values(self._storage)
        autograd.warn_leaving(self, "to_torch")
        return tensors.as_tensor(self._storage, share=self._storage.borrowed)

    def tolist(self) -> Any:
        """Return every element, in nested lists."""
        autograd.note_reading(self)
        return self.to_numpy().tolist()

    def item(self, *index: Any) -> Any:
        """Return the only element, or the one at a flat or full index, as a Python number."""
        if index:
            place = index[0] if len(index) == 1 else index
            return (self[place] if isinstance(place, tuple) else self.take(place)).item()
        autograd.note_reading(self)
        return self._scalar(ValueError)

    def _scalar(self, error: type[Exception] = TypeError) -> Any:
        storage = self._storage
        if type(storage) is Dense and storage.data.size == 1:
            return storage.data.item()
        if self.size != 1:
            raise error(f"only an array of size 1 converts to a Python scalar, not one of {self.shape}")
        return self.to_numpy().item()

    def __bool__(self) -> bool:
        if self.size != 1:
            raise ValueError(
                f"the truth value of an array of shape {self.shape} is ambiguous: use any or all"
            )
        return bool(self._scalar())

    def __float__(self) -> float:
        autograd.note_reading(self)
        return float(self._scalar())

    def __int__(self) -> int:
        return int(self._scalar())

    def __complex__(self) -> complex:
        autograd.note_reading(self)
        return complex(self._scalar())

    def __round__(self, ndigits: int | None = None) -> Any:
        if ndigits is not None:
            autograd.note_reading(self)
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
        return items.iterate(self)

    def __contains__(self, value: Any) -> bool:
        if not np.isscalar(value) or is_filled(self):
            return bool((self == value).any())
        return bool((self._storage.data == value).any() or (value == 0 and self.nnz < self.size))

    def __repr__(self) -> str:
        header = f"<Array {self.spec}, {self.nnz} stored, {format_bytes(self.nbytes)}"
        if not self._storage.has_values:
            return f"{header} at most, planned>"
        if not self.ndim:
            return f"{header}: {self.to_numpy()}>"
        is_shown = self.size and (self.stype == "dense" or self.size <= _SHOWN_ELEMENTS)
        return f"{header}>\n{self.to_numpy()}" if is_shown else f"{header}>"

    def __str__(self) -> str:
        """A 0-d array stands where NumPy has a scalar, so it prints as one."""
        return repr(self) if self.ndim or not self._storage.has_values else str(self.to_numpy())

    def _repr_html_(self) -> str:
        return picture.as_html(self._storage, repr(self))

    def __format__(self, format_spec: str) -> str:
        return format(self._scalar(), format_spec) if format_spec else str(self)

    def __sizeof__(self) -> int:
        """Count the buffers too, as Dask decides from this what to spill."""
        return object.__sizeof__(self) + self.nbytes

    def __copy__(self) -> "Array":
        return self.__deepcopy__({})

    def __deepcopy__(self, memo: dict[int, Any]) -> "Array":
        """The copy of a parameter asks for a gradient too, and so does one that was pickled."""
        twin = ops.copy(self)
        if request := autograd.lasting_request(self):
            autograd.inherit(twin, deepcopy(request, memo))
        return twin

    def __reduce_ex__(self, protocol: SupportsIndex) -> tuple[Any, ...]:
        autograd.warn_leaving(self, "pickling")
        return (*pickling.reduce(self._storage, int(protocol)), autograd.lasting_request(self))

    def __setstate__(self, request: autograd.Leaf) -> None:
        autograd.inherit(self, request)

    # Python's operators. Those that gradients use are annotated, as a type checker reads ops/ before this.

    __add__: ClassVar[Binary]
    __radd__: ClassVar[Binary]
    __sub__: ClassVar[Binary]
    __rsub__: ClassVar[Binary]
    __mul__: ClassVar[Binary]
    __rmul__: ClassVar[Binary]
    __add__, __radd__, __iadd__ = arithmetic(ops.add, "add")
    __sub__, __rsub__, __isub__ = arithmetic(ops.subtract, "sub")
    __mul__, __rmul__, __imul__ = arithmetic(ops.multiply, "mul")
    __truediv__, __rtruediv__, __itruediv__ = arithmetic(ops.divide, "truediv")
    __floordiv__, __rfloordiv__, __ifloordiv__ = arithmetic(ops.floor_divide, "floordiv")
    __mod__, __rmod__, __imod__ = arithmetic(ops.remainder, "mod")
    __matmul__, __rmatmul__, __imatmul__ = arithmetic(ops.matmul, "matmul")
    __and__, __rand__, __iand__ = arithmetic(ops.bitwise_and, "and")
    __or__, __ror__, __ior__ = arithmetic(ops.bitwise_or, "or")
    __xor__, __rxor__, __ixor__ = arithmetic(ops.bitwise_xor, "xor")
    __lshift__, __rlshift__, __ilshift__ = arithmetic(ops.left_shift, "lshift")
    __rshift__, __rrshift__, __irshift__ = arithmetic(ops.right_shift, "rshift")
    _power, __rpow__, _power_in_place = arithmetic(ops.power, "pow")
    __eq__: ClassVar[Binary] = forward(ops.equal, "__eq__")  # type: ignore[assignment]
    __ne__: ClassVar[Binary] = forward(ops.not_equal, "__ne__")  # type: ignore[assignment]
    __lt__: ClassVar[Binary] = forward(ops.less, "__gt__")
    __le__: ClassVar[Binary] = forward(ops.less_equal, "__ge__")
    __gt__: ClassVar[Binary] = forward(ops.greater, "__lt__")
    __ge__: ClassVar[Binary] = forward(ops.greater_equal, "__le__")
    __neg__: ClassVar[Method] = method(ops.negative)
    __pos__: ClassVar[Method] = method(ops.positive)
    __abs__: ClassVar[Method] = method(ops.absolute)
    __invert__: ClassVar[Method] = method(ops.invert)

    def __pow__(self, other: Any) -> "Array":
        short_cut = power_short_cut(self.dtype, other)
        return short_cut(self) if short_cut else self._power(other)

    def __ipow__(self, other: Any) -> "Array":
        short_cut = power_short_cut(self.dtype, other)
        return short_cut(self, out=self) if short_cut else self._power_in_place(other)

    def __divmod__(self, other: Any) -> "tuple[Array, ...]":
        return divide_with_remainder(self, other, is_reflected=False)

    def __rdivmod__(self, other: Any) -> "tuple[Array, ...]":
        return divide_with_remainder(self, other, is_reflected=True)

    __getitem__: ClassVar[Binary] = items.get
    __setitem__: ClassVar[Callable[["Array", Any, Any], None]] = items.put

    # The methods of ndarray.

    all: ClassVar[Method] = method(ops.all, out_at=1)
    any: ClassVar[Method] = method(ops.any, out_at=1)
    argmax: ClassVar[Method] = method(ops.argmax, out_at=1)
    argmin: ClassVar[Method] = method(ops.argmin, out_at=1)
    astype: ClassVar[Method] = method(ops.astype)
    copy: ClassVar[Method] = method(ops.copy)
    dot: ClassVar[Method] = method(ops.dot, out_at=1)
    max: ClassVar[Method] = method(ops.max, out_at=1)
    mean: ClassVar[Method] = method(ops.mean, out_at=2)
    min: ClassVar[Method] = method(ops.min, out_at=1)
    prod: ClassVar[Method] = method(ops.prod, out_at=2)
    round: ClassVar[Method] = method(ops.round, out_at=1)
    squeeze: ClassVar[Method] = method(ops.squeeze)
    std: ClassVar[Method] = method(ops.std, out_at=2)
    sum: ClassVar[Method] = method(ops.sum, out_at=2)
    take: ClassVar[Method] = method(ops.take, out_at=2)
    var: ClassVar[Method] = method(ops.var, out_at=2)
    with_data: ClassVar[Method] = method(ops.with_data)
    _clip: ClassVar[Method] = method(ops.clip, out_at=2)

    argpartition: ClassVar[Method] = numpy_method(np.argpartition)
    argsort: ClassVar[Method] = numpy_method(np.argsort)
    choose: ClassVar[Method] = numpy_method(np.choose)
    cumprod: ClassVar[Method] = numpy_method(np.cumprod)
    cumsum: ClassVar[Method] = numpy_method(np.cumsum)
    flatten: ClassVar[Method] = numpy_method(np.ravel)
    ravel: ClassVar[Method] = numpy_method(np.ravel)
    repeat: ClassVar[Method] = numpy_method(np.repeat)
    searchsorted: ClassVar[Method] = numpy_method(np.searchsorted)
    swapaxes: ClassVar[Method] = numpy_method(np.swapaxes)
    trace: ClassVar[Method] = numpy_method(np.trace)

    def clip(self, min: Any = None, max: Any = None, *args: Any, **kwargs: Any) -> "Array":
        """Return ``sd.clip(self, min, max)``."""
        return self._clip(min, max, *args, **kwargs)

    def compress(self, condition: Any, axis: int | None = None, out: Any = None) -> "Array":
        """Return ``numpy.compress(condition, self, axis)``."""
        return cast(Array, np.compress(condition, self, axis, out))

    def conjugate(self, *, copy: bool = True, **kwargs: Any) -> "Array":
        """Return the complex conjugate, always as a new Array. Unlike the ufunc, this keeps bool."""
        return (ops.copy if self.dtype.kind == "b" else ops.conjugate)(self, **kwargs)

    conj = conjugate

    def fill(self, value: Any) -> None:
        """Set every element to a scalar."""
        self[...] = np.array(value, self.dtype).reshape(())

    def nonzero(self, **kwargs: Any) -> "tuple[Array, ...]":
        """Return the positions of the elements that are not zero, as one Array for each axis."""
        return ops.nonzero(self, **kwargs)

    def reshape(self, *shape: Any, **kwargs: Any) -> "Array":
        """Return ``sd.reshape(self, shape)``. The lengths come one by one, or as a sequence."""
        return ops.reshape(self, shape[0] if len(shape) == 1 else shape, **kwargs)

    def sort(self, axis: int = -1, *args: Any, **kwargs: Any) -> None:
        """Replace the values by ``numpy.sort(self, axis)``."""
        self[...] = np.sort(self, axis, *args, **kwargs)

    def transpose(self, *order: Any, axes: Any = None, copy: bool = False, **kwargs: Any) -> "Array":
        """Return ``sd.transpose(self, axes)``. The axes come one by one, or as a sequence."""
        if order and axes is not None:
            raise TypeError("transpose: give the axes by position or by name, not both")
        result = ops.transpose(self, order[0] if len(order) == 1 else order or axes, **kwargs)
        return ops.copy(result) if copy else result

    T: "Array" = computed(
        method(ops.transpose), "The axes reversed. That of a csr is lazy: nothing is built yet."
    )
    mT: "Array" = computed(np.matrix_transpose, "The last two axes swapped.")
    real: "Array" = computed(ops.real)
    imag: "Array" = computed(ops.imag)

    # The methods of SciPy's sparse arrays.

    format: str = _described("stype", "SciPy's name for `stype`.")
    diagonal = spellings.diagonal
    eliminate_zeros = spellings.eliminate_zeros
    multiply = spellings.multiply
    power = spellings.power
    setdiag = spellings.setdiag
    toarray = spellings.toarray
    tocoo = spellings.tocoo
    tocsc = spellings.tocsc
    tocsr = spellings.tocsr
    todense = spellings.todense

    arcsin: ClassVar[Method] = method(ops.arcsin)
    arcsinh: ClassVar[Method] = method(ops.arcsinh)
    arctan: ClassVar[Method] = method(ops.arctan)
    arctanh: ClassVar[Method] = method(ops.arctanh)
    ceil: ClassVar[Method] = method(ops.ceil)
    count_nonzero: ClassVar[Method] = method(ops.count_nonzero)
    deg2rad: ClassVar[Method] = method(ops.deg2rad)
    expm1: ClassVar[Method] = method(ops.expm1)
    floor: ClassVar[Method] = method(ops.floor)
    log1p: ClassVar[Method] = method(ops.log1p)
    maximum: ClassVar[Method] = method(ops.maximum)
    minimum: ClassVar[Method] = method(ops.minimum)
    rad2deg: ClassVar[Method] = method(ops.rad2deg)
    rint: ClassVar[Method] = method(ops.rint)
    sign: ClassVar[Method] = method(ops.sign)
    sin: ClassVar[Method] = method(ops.sin)
    sinh: ClassVar[Method] = method(ops.sinh)
    sqrt: ClassVar[Method] = method(ops.sqrt)
    tan: ClassVar[Method] = method(ops.tan)
    tanh: ClassVar[Method] = method(ops.tanh)
    trunc: ClassVar[Method] = method(ops.trunc)

    def __dir__(self) -> list[str]:
        return [name for name in super().__dir__() if name not in spellings.EQUIVALENTS]

    # The protocols of NumPy, of DLPack, and of SciPy's linear operators.

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray:
        autograd.check_leaving(self, "np.asarray")
        storage = self._storage
        if storage.stype == "dense":
            return np.array(read_only(storage.data), dtype, copy=copy)
        if copy is False:
            raise ValueError(f"a {storage.stype} Array cannot be a NumPy array without a copy")
        reason = "NumPy asked for the dense array"
        return on_dense_copies("asarray", reason, [self], lambda arrays: np.asarray(arrays[0], dtype))

    def _filled_by_pandas(self, frame: Any) -> Storage:
        """Return all the elements of a pandas object, of which this Array has those that are stored."""
        interpreter.current().adopt(self._storage)
        reason = "the pandas object's fill_value is not zero"
        return Dense(on_dense_copies("asarray", reason, [self], lambda _: as_values(frame).copy()))

    __array_ufunc__ = array_ufunc
    __array_function__ = array_function

    @property
    def flags(self) -> Any:
        """NumPy's flags, which say that it is read-only. Only dense storage can be contiguous."""
        return (self.to_numpy() if self.stype == "dense" else np.broadcast_to(0, 2)).flags

    def __dlpack__(self, *, max_version: Any = None, copy: bool | None = None, **options: Any) -> Any:
        """Export a dense array read-only, or as a copy where the consumer could not take it so."""
        if self.stype != "dense":
            raise BufferError(f'DLPack has no {self.stype} storage: call .tostype("dense"), or .to_torch()')
        autograd.warn_leaving(self, "DLPack")
        values = self.to_numpy()
        # PyTorch asks for the version that has a read-only flag, and then ignores the flag.
        is_torch = str(sys._getframe(1).f_globals.get("__name__")).partition(".")[0] == "torch"
        knows_read_only = max_version is not None and max_version[0] >= 1 and not is_torch
        # Negative strides are legal, but not every consumer survives them.
        if copy is None and (not knows_read_only or min(values.strides, default=0) < 0):
            values = values.copy()
        elif copy:
            values, copy = values.copy(), None
        return values.__dlpack__(max_version=max_version, copy=copy, **options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return np.empty(0).__dlpack_device__()

    def _handed_over(self) -> "NDArray | Array":
        """Return the elements of a fresh result, writable, as SciPy's solvers update them in place."""
        if autograd.is_recorded(self):  # An ndarray has no gradient.
            return self
        return np.array(self) if is_sparse(self) else self._storage.data

    def matvec(self, x: Any) -> "NDArray | Array":
        """Return ``self @ x`` as a NumPy array, or as an Array if it is recorded.

        With `rmatvec`, it makes this a SciPy linear operator.
        """
        x, stype = _solver_factor(x)
        return ops.matmul(self, x, stype=stype)._handed_over()

    def rmatvec(self, x: Any) -> "NDArray | Array":
        """Return the conjugate transpose of this array times `x`, in the form that `matvec` does."""
        is_complex = self.dtype.kind == "c"
        x = np.conjugate(x) if is_complex else x  # The vector is the smaller thing to conjugate.
        x, stype = _solver_factor(x)
        product = ops.matmul(*((x, self) if np.ndim(x) == 1 else (self.T, x)), stype=stype)
        return product._handed_over().conj() if is_complex else product._handed_over()

    rmatmat = rmatvec

    # Gradients.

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
        request = autograd.request_of(self)
        return request.grad if request else None

    @grad.setter
    def grad(self, value: Any) -> None:
        if value is not None:
            given = as_array(value)
            if given.shape != self.shape:
                raise ValueError(f"grad has shape {given.shape}, but the array has {self.shape}")
            if given.dtype.kind == "c":
                raise TypeError(f"grad must be real, not {given.dtype}")
            if not autograd.request_of(self):
                self.attach_grad()
            with autograd.pause():
                value = given.astype(self.dtype, copy=given._storage.borrowed)
        if request := autograd.request_of(self):
            request.set(value)


for _name in spellings.EQUIVALENTS:
    setattr(Array, _name, spellings.LeftOut(_name))

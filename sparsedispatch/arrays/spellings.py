"""SciPy's names for the methods of an Array, with our semantics, and what to write for the others."""

import operator
import sys
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

import numpy as np

from .. import autograd, ops
from ..algorithms import convert
from ..algorithms.guard import EXPLICIT
from ..backends.sort import expand_indptr
from ..core.fills import is_filled, refusal
from ..core.handle import as_array, to_operand
from ..storage import Csc, NDArray, Storage

if TYPE_CHECKING:
    from ..core.handle import Array

Order: TypeAlias = Literal["C", "F"] | None

# A `toarray` from one of these is a copy that the user did not ask for.
_LIBRARIES = ("scipy.", "sklearn.")
_SPARSE = ("csr", "row_sparse")  # which a product with a dense array leaves sparse


def _dense(x: "Array", name: str, order: Order, out: NDArray | None) -> NDArray:
    if out is not None and order is not None:
        raise ValueError(f"{name}: order cannot be specified if out is not None")
    if out is not None and (out.shape, out.dtype) != (x.shape, x.dtype):
        raise ValueError(f"{name}: out array must be same dtype and shape as {x.spec}")
    if str(sys._getframe(2).f_globals.get("__name__")).startswith(_LIBRARIES):
        values = np.array(x)
    else:
        autograd.warn_leaving(x, name)
        values = x.to_numpy(copy=True)
    if out is None:
        return np.asarray(values, order=order)
    out[...] = values
    return out


def toarray(self: "Array", order: Order = None, out: NDArray | None = None) -> NDArray:
    """Return every element in a new, writable NumPy array. It is explicit, so it is no fallback."""
    return _dense(self, "toarray", order, out)


def todense(self: "Array", order: Order = None, out: NDArray | None = None) -> NDArray:
    """The same as `toarray`."""
    return _dense(self, "todense", order, out)


def _matrix_as_scipy(x: "Array", format: str) -> Any:
    import scipy.sparse

    if is_filled(x):
        raise refusal(f"to{format}")
    autograd.warn_leaving(x, f"to{format}")
    storage = x._storage
    stored = storage.data  # A planned array refuses here, and names the line.
    if format == "csc":
        storage = storage.T if isinstance(storage, Csc) else convert.to_csr(storage, EXPLICIT).T
    rows = convert.to_csr(storage, EXPLICIT)
    is_shared = not stored.size or np.may_share_memory(rows.data, stored)
    data = rows.data.astype(np.float32 if x.dtype == np.float16 else x.dtype, copy=is_shared)
    indices, indptr = (np.array(ids, copy=is_shared or None) for ids in (rows.indices, rows.indptr))
    pattern = [(expand_indptr(indptr, indices.dtype), indices)] if format == "coo" else [indices, indptr]
    result = getattr(scipy.sparse, f"{format}_array")((data, *pattern), shape=x.shape)
    result.has_canonical_format = True
    return result


def _as_scipy(x: "Array", format: str) -> Any:
    if x.ndim == 2:
        return _matrix_as_scipy(x, format)
    if not x.ndim or format == "csc" or (format == "csr" and x.ndim > 2):
        raise ValueError(f"to{format}: SciPy has no {format} array of shape {x.shape}")
    row = ops.reshape(x, (1, x.size), stype="csr").to_scipy()
    return row.tocoo(copy=True).reshape(x.shape).asformat(format)


def tocsr(self: "Array", copy: bool = False) -> Any:
    """Return a ``scipy.sparse.csr_array``. It is always a copy, which can be written to."""
    return _as_scipy(self, "csr")


def tocsc(self: "Array", copy: bool = False) -> Any:
    """Return a ``scipy.sparse.csc_array``. It is always a copy, which can be written to."""
    return _as_scipy(self, "csc")


def tocoo(self: "Array", copy: bool = False) -> Any:
    """Return a ``scipy.sparse.coo_array``. It is always a copy, which can be written to."""
    return _as_scipy(self, "coo")


def multiply(self: "Array", other: Any) -> "Array":
    """Return ``self * other``. With a dense array, the result keeps this one's sparse storage if it can."""
    operand = to_operand(other)
    is_dense = isinstance(operand, Storage) and operand.stype == "dense" and operand.ndim <= self.ndim
    return ops.multiply(self, other, stype=self.stype if is_dense and self.stype in _SPARSE else None)


def power(self: "Array", n: Any, dtype: Any = None) -> "Array":
    """Return ``self ** n``, after a cast to `dtype` if there is one."""
    result: Array = (self if dtype is None else self.astype(dtype, copy=False)) ** n
    return result


def diagonal(self: "Array", *args: Any, k: int | None = None, **kwargs: Any) -> "Array":
    """Return ``sd.diagonal(self, offset, axis1, axis2)``. SciPy's name for `offset` is `k`."""
    if k is not None and (args or "offset" in kwargs):
        raise TypeError("diagonal: k is another name for offset, so give only one of them")
    return ops.diagonal(self, *args, **kwargs) if k is None else ops.diagonal(self, k, **kwargs)


def setdiag(self: "Array", values: Any, k: int = 0) -> None:
    """Set the `k`-th diagonal of a matrix to a scalar, or as much of it as `values` is long."""
    if self.ndim != 2:
        raise ValueError(f"setdiag needs a 2-D array, not one of shape {self.shape}")
    (rows, columns), k, values = self.shape, operator.index(k), as_array(values)
    if k and not -rows < k < columns:
        raise ValueError(f"setdiag: k exceeds array dimensions: {k} for shape {self.shape}")
    if values.ndim > 1:
        raise ValueError(f"setdiag: values must be a scalar or 1-D, not of shape {values.shape}")
    steps = np.arange(min(rows + min(k, 0), columns - max(k, 0), *values.shape))
    self[steps + max(-k, 0), steps + max(k, 0)] = values[: len(steps)] if values.ndim else values


def eliminate_zeros(self: "Array") -> None:
    """Drop the stored zeros, in place. ``sd.eliminate_zeros`` returns a new Array."""
    if self.transposed:
        ops.transpose(ops.eliminate_zeros(self.T), out=self)
    else:
        ops.eliminate_zeros(self, out=self)


_IN_ORDER = "leave it out, as an Array is always checked, sorted and free of repeats"
EQUIVALENTS = {
    "A": "use x.toarray()",
    "A1": "use x.toarray().ravel()",  # of the ``np.matrix`` that SciPy's reductions give
    "H": "use x.conj().T",
    "asformat": "use x.tostype(stype), or x.to_scipy().asformat(format)",
    "asfptype": "use x.astype(np.result_type(x.dtype, np.float32))",
    "col": "use x.tocoo().col",
    "coords": "use x.tocoo().coords",
    "getH": "use x.conj().T",
    "get_shape": "use x.shape",
    "getcol": "use x[:, [j]]",
    "getformat": "use x.format",
    "getnnz": "use x.nnz, or x.count_nonzero(axis)",
    "getrow": "use x[[i]]",
    "nanmax": "use sd.nanmax(x)",
    "nanmin": "use sd.nanmin(x)",
    "resize": "use a slice to shrink it, or sd.vstack or sd.hstack with sd.zeros to grow it",
    "row": "use x.tocoo().row",
    "set_shape": "use x.reshape(shape)",
    "sorted_indices": "use x.copy(), as an Array is always sorted",
    "tensordot": "use np.tensordot(x, other)",
    **dict.fromkeys(("getmaxprint", "maxprint"), "use np.get_printoptions()"),
    **{f"to{format}": f"use x.to_scipy().to{format}()" for format in ("bsr", "dia", "dok", "lil")},
    **dict.fromkeys(("check_format", "prune", "sort_indices", "sum_duplicates"), _IN_ORDER),
    **dict.fromkeys(("has_canonical_format", "has_sorted_indices"), _IN_ORDER),
}


class LeftOut:
    """Stands for a name of SciPy's that an Array lacks. A ``__getattr__`` would slow every other name."""

    def __init__(self, name: str) -> None:
        self.message = f"'Array' object has no attribute {name!r}: {EQUIVALENTS[name]}"

    def __get__(self, x: object, owner: type) -> "LeftOut":
        if x is None:
            return self
        raise AttributeError(self.message)

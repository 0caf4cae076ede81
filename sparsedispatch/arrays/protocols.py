"""The protocols by which NumPy and SciPy take an Array."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from .. import autograd, ops
from ..core.handle import Handle
from ..core.outside import on_dense_copies
from ..storage import NDArray, read_only
from .numpy_functions import call_function
from .numpy_methods import Methods
from .numpy_ufuncs import call_ufunc


def _has_own_ufuncs(value: Any) -> bool:
    """Tell another library's array, which may know an Array while we do not know it."""
    theirs = getattr(type(value), "__array_ufunc__", np.ndarray.__array_ufunc__)
    return theirs is not np.ndarray.__array_ufunc__ and not isinstance(value, Handle)


def _writable(product: Any) -> NDArray:
    """Return a fresh product's elements. SciPy's solvers update them in place."""
    values: NDArray = product._storage.data if product.stype == "dense" else product.to_numpy(copy=True)
    return values


class Protocols(Methods):
    """What lets NumPy's functions and SciPy's solvers take an Array."""

    __slots__ = ()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray:
        autograd.check_leaving(self, "np.asarray")
        storage = self._storage
        if storage.stype == "dense":
            return np.array(read_only(storage.data), dtype, copy=copy)
        if copy is False:
            raise ValueError(f"a {storage.stype} Array cannot be a NumPy array without a copy")
        reason = "NumPy asked for the dense array"
        return on_dense_copies("asarray", reason, [storage], lambda arrays: np.asarray(arrays[0], dtype))

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
        if any(map(_has_own_ufuncs, (*inputs, *kwargs.get("out", ()), kwargs.get("where")))):
            return NotImplemented
        return call_ufunc(ufunc, method, inputs, kwargs)

    def __array_function__(
        self,
        function: Callable[..., Any],
        types: Iterable[type],
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
    ) -> Any:
        ndarrays = np.ndarray.__array_function__
        if any(not issubclass(kind, Handle) and kind.__array_function__ is not ndarrays for kind in types):  # type: ignore[attr-defined]
            return NotImplemented
        return call_function(function, args, kwargs)

    def matvec(self, x: Any) -> NDArray:
        """Return ``self @ x`` as a NumPy array. With `rmatvec`, it makes this a SciPy linear operator."""
        return _writable(ops.matmul(self, x))

    def rmatvec(self, x: Any) -> NDArray:
        """Return the conjugate transpose of this array times `x`, as a NumPy array."""
        if self._storage.dtype.kind == "c":  # The vector is the smaller thing to conjugate.
            return self._transposed_times(np.conjugate(x)).conj()
        return self._transposed_times(x)

    rmatmat = rmatvec

    def _transposed_times(self, x: Any) -> NDArray:
        if np.ndim(x) == 1:
            return _writable(ops.matmul(x, self))
        return _writable(ops.matmul(self.T, x))

"""NumPy's protocols."""

from typing import Any

from ..core.operator import lookup
from ..core.outside import on_dense_copies
from ..storage import NDArray, read_only
from .arithmetic import Arithmetic


class Protocols(Arithmetic):
    """What lets NumPy's own functions take an Array."""

    __slots__ = ()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray:
        import numpy as np

        storage = self._storage
        if storage.stype == "dense":
            return np.array(read_only(storage.data), dtype, copy=copy)
        if copy is False:
            raise ValueError(f"a {storage.stype} Array cannot be a NumPy array without a copy")
        reason = "NumPy asked for the dense array"
        return on_dense_copies("asarray", reason, [storage], lambda arrays: np.asarray(arrays[0], dtype))

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **kwargs: Any) -> Any:
        if method != "__call__" or kwargs:
            return NotImplemented
        return lookup(ufunc.__name__)(*inputs)

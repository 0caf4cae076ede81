"""NumPy functions that are a call or two of our operators.

Each has NumPy's argument names, and returns NotImplemented for a call that should fall back.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from .. import ops
from ..core.decision import can_hold
from ..core.handle import Handle, to_storage, wrap
from ..storage import check_shape


def _as_array(x: Any) -> Any:
    return x if isinstance(x, Handle) else wrap(to_storage(x))


def _where(condition: Any, *branches: Any) -> Any:
    if len(branches) == 1:
        raise ValueError("where: either both or neither of x and y should be given")
    return ops.where(condition, *branches) if branches else ops.nonzero(condition)


def _ravel(a: Any, order: str = "C") -> Any:
    if order in ("K", "k"):  # Sparse storage has no memory order, and counts as C.
        return NotImplemented if a.stype == "dense" else ops.reshape(a, -1)
    return ops.reshape(a, -1, order)


def _copy(a: Any, order: str = "K", subok: bool = False) -> Any:
    return ops.copy(a) if order in ("K", "C") or a.stype != "dense" else NotImplemented


def _zeros_like(a: Any, dtype: Any = None, *, shape: Any = None) -> Any:
    if shape is None:
        return ops.zeros_like(a, dtype)
    from .creation import zeros  # It imports Array, which imports this module.

    shape = check_shape(shape)
    return zeros(shape, a.dtype if dtype is None else dtype, a.stype if can_hold(a.stype, shape) else "dense")


def _swapaxes(a: Any, axis1: int, axis2: int) -> Any:
    order = list(range(a.ndim))
    order[normalize_axis_index(axis1, a.ndim)] = normalize_axis_index(axis2, a.ndim)
    order[axis2] = axis1 % a.ndim
    return ops.transpose(a, order)


def _matrix_transpose(x: Any) -> Any:
    if x.ndim < 2:
        raise ValueError(f"matrix_transpose: the array must have at least two axes, not shape {x.shape}")
    return _swapaxes(x, -1, -2)


def _moveaxis(a: Any, source: Any, destination: Any) -> Any:
    source = normalize_axis_tuple(source, a.ndim, "source")
    destination = normalize_axis_tuple(destination, a.ndim, "destination")
    if len(source) != len(destination):
        raise ValueError("moveaxis: source and destination must have the same number of elements")
    moved = dict(zip(destination, source, strict=True))
    others = (axis for axis in range(a.ndim) if axis not in source)
    return ops.transpose(a, [moved[axis] if axis in moved else next(others) for axis in range(a.ndim)])


def _stack(arrays: Any, axis: int = 0, *, dtype: Any = None, casting: str = "same_kind") -> Any:
    parts = [_as_array(x) for x in arrays]
    storages = [part._storage for part in parts]
    if len({x.shape for x in storages}) != 1:
        raise ValueError("stack: all input arrays must have the same shape")
    axis = normalize_axis_index(axis, storages[0].ndim + 1)
    # A row_sparse result would hold whole operands, or whole rows of a csr, as dense blocks.
    if any(x.stype == "csr" or (x.stype == "row_sparse" and not axis) for x in storages):
        return NotImplemented
    return ops.concatenate([ops.expand_dims(x, axis) for x in parts], axis, dtype=dtype, casting=casting)


def _append(arr: Any, values: Any, axis: int | None = None) -> Any:
    return ops.concatenate((_as_array(arr), _as_array(values)), axis)


def _argwhere(a: Any) -> Any:
    return _stack(ops.nonzero(a), 1) if a.ndim else NotImplemented


def _array_equal(a1: Any, a2: Any) -> Any:
    if not all(isinstance(x, Handle) and x._storage.stype != "dense" for x in (a1, a2)):
        return NotImplemented
    return a1.shape == a2.shape and not ops.any(ops.not_equal(a1, a2))


def _ptp(a: Any, axis: Any = None, keepdims: bool = False) -> Any:
    return ops.subtract(ops.max(a, axis, keepdims=keepdims), ops.min(a, axis, keepdims=keepdims))


def _trace(a: Any, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: Any = None) -> Any:
    return ops.sum(ops.diagonal(a, offset, axis1, axis2), -1, dtype)


def _diag(v: Any, k: int = 0) -> Any:
    return ops.diagonal(v, k) if v.ndim == 2 else NotImplemented


def _norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    """Ours is entry-wise, which is NumPy's for vectors and for the Frobenius norm."""
    count = x.ndim if axis is None else len(axis) if isinstance(axis, tuple) else 1
    is_vector = count == 1 and not isinstance(ord, str)
    if (ord is None and (axis is None or count in (1, 2))) or (count == 2 and ord in ("fro", "f")):
        ord = 2
    elif count == 2 and ord in (1, np.inf) and x.size:  # the largest sum of a column, or of a row
        axes = normalize_axis_tuple(axis or (0, 1), x.ndim)
        return ops.max(ops.norm(x, 1, axes[ord != 1], keepdims=True), axes, keepdims=keepdims)
    elif not is_vector:
        return NotImplemented
    return _vector_norm(x, axis=axis, keepdims=keepdims, ord=ord)


def _vector_norm(x: Any, *, axis: Any = None, keepdims: bool = False, ord: Any = 2) -> Any:
    return ops.norm(x, ord, axis, keepdims)


def _with_axes(shapes: Callable[[tuple[int, ...]], tuple[int, ...]]) -> Callable[..., Any]:
    def at_least(*arrays: Any) -> Any:
        if len(arrays) != 1:
            return NotImplemented
        shape = shapes(arrays[0].shape)
        return arrays[0] if shape == arrays[0].shape else ops.reshape(arrays[0], shape)

    return at_least


COMPOSED: dict[Callable[..., Any], Callable[..., Any]] = {
    np.append: _append,
    np.argwhere: _argwhere,
    np.array_equal: _array_equal,
    np.atleast_1d: _with_axes(lambda shape: shape or (1,)),
    np.atleast_2d: _with_axes(lambda shape: (1,) * (2 - len(shape)) + shape),
    np.copy: _copy,
    np.diag: _diag,
    np.empty_like: lambda prototype, dtype=None: ops.zeros_like(prototype, dtype),
    np.flatnonzero: lambda a: ops.nonzero(ops.reshape(a, -1))[0],
    np.linalg.diagonal: lambda x, offset=0: ops.diagonal(x, offset, -2, -1),
    np.linalg.matmul: lambda x1, x2: ops.matmul(x1, x2),
    np.linalg.matrix_norm: lambda x, keepdims=False, ord="fro": _norm(x, ord, (-2, -1), keepdims),
    np.linalg.matrix_transpose: _matrix_transpose,
    np.linalg.norm: _norm,
    np.linalg.trace: lambda x, offset=0, dtype=None: _trace(x, offset, -2, -1, dtype),
    np.linalg.vector_norm: _vector_norm,
    np.matrix_transpose: _matrix_transpose,
    np.moveaxis: _moveaxis,
    np.ptp: _ptp,
    np.ravel: _ravel,
    np.stack: _stack,
    np.swapaxes: _swapaxes,
    np.trace: _trace,
    np.where: _where,
    np.zeros_like: _zeros_like,
}

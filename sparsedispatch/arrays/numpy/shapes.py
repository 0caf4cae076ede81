"""NumPy functions that describe, build, rearrange, join and search arrays, composed of our operators."""

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from ... import ops
from ...core.decision import can_hold
from ...core.handle import as_array
from ...core.nests import map_leaves
from ...storage import check_shape
from ..array import Array
from ..creation import zeros
from .functions import Function, as_written, composes

as_written(np.shape, np.ndim, np.size, np.common_type, np.iscomplexobj, np.isrealobj)
as_written(np.diag_indices_from, np.tril_indices_from, np.triu_indices_from, np.moveaxis, np.flatnonzero)
composes(np.empty_like)(lambda prototype, dtype=None: ops.zeros_like(prototype, dtype))


def _run_on(attribute: str, function: Function) -> None:
    """Answer a function that looks only at this attribute of each Array's storage."""

    def stand_in(value: Any) -> Any:
        return getattr(value._storage, attribute) if isinstance(value, Array) else value

    @composes(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        args, kwargs = map_leaves(stand_in, (args, kwargs))
        return function(*args, **kwargs)


_run_on("dtype", np.can_cast)
_run_on("dtype", np.result_type)
_run_on("data", np.may_share_memory)
_run_on("data", np.shares_memory)


@composes(np.where)
def where(condition: Any, *branches: Any) -> Any:
    if len(branches) == 1:
        raise ValueError("where: either both or neither of x and y should be given")
    return ops.where(condition, *branches) if branches else ops.nonzero(condition)


@composes(np.ravel)
def ravel(a: Array, order: str = "C") -> Any:
    if order in ("K", "k"):  # Sparse storage has no memory order, and counts as C.
        return NotImplemented if a.stype == "dense" else ops.reshape(a, -1)
    return ops.reshape(a, -1, order)


@composes(np.copy)
def copy(a: Array, order: str = "K", subok: bool = False) -> Any:
    return ops.copy(a) if order in ("K", "C") or a.stype != "dense" else NotImplemented


@composes(np.zeros_like)
def zeros_like(a: Array, dtype: Any = None, *, shape: Any = None) -> Array:
    if shape is None:
        return ops.zeros_like(a, dtype)
    shape = check_shape(shape)
    return zeros(shape, a.dtype if dtype is None else dtype, a.stype if can_hold(a.stype, shape) else "dense")


@composes(np.swapaxes)
def swapaxes(a: Array, axis1: int, axis2: int) -> Array:
    first, second = normalize_axis_index(axis1, a.ndim), normalize_axis_index(axis2, a.ndim)
    order = list(range(a.ndim))
    order[first], order[second] = second, first
    return ops.transpose(a, order)


@composes(np.matrix_transpose, np.linalg.matrix_transpose)
def matrix_transpose(x: Array) -> Array:
    if x.ndim < 2:
        raise ValueError(f"matrix_transpose: the array must have at least two axes, not shape {x.shape}")
    return swapaxes(x, -1, -2)


@composes(np.atleast_1d)
def atleast_1d(*arrays: Array, least: int = 1) -> Any:
    """Give a lone array leading axes of length 1, until it has `least` axes."""
    if len(arrays) != 1:
        return NotImplemented
    [a] = arrays
    return a if a.ndim >= least else ops.reshape(a, (1,) * (least - a.ndim) + a.shape)


composes(np.atleast_2d)(lambda *arrays: atleast_1d(*arrays, least=2))


@composes(np.stack)
def stack(arrays: Any, axis: int = 0, *, dtype: Any = None, casting: str = "same_kind") -> Any:
    parts = [as_array(x) for x in arrays]
    if len({x.shape for x in parts}) != 1:
        raise ValueError("stack: all input arrays must have the same shape")
    axis = normalize_axis_index(axis, parts[0].ndim + 1)
    if parts[0].ndim == 1 and not axis:
        return ops.vstack(parts, dtype=dtype, casting=casting)
    # A row_sparse result would hold whole operands, or whole rows of a csr, as dense blocks.
    if any(x.stype == "csr" or (x.stype == "row_sparse" and not axis) for x in parts):
        return NotImplemented
    return ops.concatenate([ops.expand_dims(x, axis) for x in parts], axis, dtype=dtype, casting=casting)


@composes(np.argwhere)
def argwhere(a: Array) -> Any:
    return stack(ops.nonzero(a), 1) if a.ndim else NotImplemented

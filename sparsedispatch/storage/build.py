"""Turn users' buffers into canonical storage: validate, sort and sum duplicates.

The caller's buffers are never written. Indices are always copied, and checked after the copy, so that
nothing the caller does later can reach a kernel. Values are used in place when they need no reordering:
the result is then marked as borrowed.
"""

import math
from collections.abc import Sequence
from typing import Any, TypeVar

import numpy as np
import numpy.typing as npt

from .. import machine
from .formats import Csr, Rows, Storage, aligned_copy
from .spec import NDArray, Shape, check_dtype, check_shape, check_stype, index_dtype

S = TypeVar("S", bound=Storage)


def as_values(values: Any, dtype: npt.DTypeLike | None = None) -> NDArray:
    """Return an aligned array of a supported dtype, without a copy where `values` is one."""
    if type(values) is not np.ndarray and getattr(values, "_mask", None) is not None:
        raise TypeError("masked arrays are not supported: call .filled(value) to say what the mask hides")
    found = np.asarray(values, None if dtype is None else check_dtype(dtype))
    native = check_dtype(found.dtype)
    return found if native is found.dtype and found.flags.aligned else found.astype(native)


def owned(storage: S) -> S:
    """Return `storage`, or a copy of it when its values are borrowed."""
    return storage.with_data(aligned_copy(storage.data)) if storage.memory.borrowed else storage


def _mark_borrowed(storage: S, values: NDArray) -> S:
    return storage.borrow() if np.may_share_memory(storage.data, values) else storage


def _index_array(name: str, values: Any, bound: int | None) -> NDArray:
    """Return a checked copy of a 1-D array of integers in ``[0, bound)``."""
    found = np.array(values)
    if found.ndim != 1:
        raise ValueError(f"{name} must be 1-D, not of shape {found.shape}")
    if not found.size:
        return np.empty(0, np.int32)
    if found.dtype.kind == "f":
        whole = np.isfinite(found) & (found == np.floor(found))
        if not whole.all():
            at = int(whole.argmin())
            raise ValueError(f"{name}[{at}] is {found[at]}, which is not an integer")
    elif found.dtype.kind not in "iu":
        raise ValueError(f"{name} must hold integers, not {found.dtype}")
    bound = 2**63 - 1 if bound is None else bound
    if int(found.min()) < 0 or int(found.max()) >= bound:
        at = next(at for at, value in enumerate(found.tolist()) if not 0 <= value < bound)
        expected = "is negative" if found[at] < 0 else f"is not below {bound}"
        raise ValueError(f"{name}[{at}] is {found[at]}, which is out of range: it {expected}")
    return found if found.dtype == np.int32 else found.astype(np.int64, copy=False)


def _extent(indices: NDArray) -> int:
    return int(indices.max()) + 1 if len(indices) else 0


def _csr_shape(shape: Any) -> Shape | None:
    if shape is None:
        return None
    axes = check_shape(shape)
    check_stype("csr", axes)
    return axes


def _entries(data: Any, dtype: npt.DTypeLike | None, **coordinates: NDArray) -> NDArray:
    values = as_values(data, dtype)
    if values.ndim != 1:
        raise ValueError(f"data must be 1-D, not of shape {values.shape}")
    for name, indices in coordinates.items():
        if len(indices) != len(values):
            raise ValueError(f"{name} has {len(indices)} entries, but data has {len(values)}")
    return values


def _sum_runs(values: NDArray, is_first: NDArray) -> NDArray:
    with np.errstate(all="ignore"):
        return np.add.reduceat(values, np.flatnonzero(is_first), axis=0, dtype=values.dtype)


def sum_coordinates(data: NDArray, rows: NDArray, columns: NDArray, shape: Shape) -> Csr:
    """Build a csr from trusted coordinates in any order. Repeats add up."""
    if shape[0] * shape[1] < 2**63:
        order = np.argsort(rows.astype(np.int64) * shape[1] + columns, kind="stable")
    else:
        order = np.lexsort((columns, rows))
    data, rows, columns = data[order], rows[order], columns[order]
    is_first = np.ones(len(data), bool)
    is_first[1:] = (rows[1:] != rows[:-1]) | (columns[1:] != columns[:-1])
    if not is_first.all():
        data, rows, columns = _sum_runs(data, is_first), rows[is_first], columns[is_first]
    return Csr.from_sorted(data, rows, columns, shape)


def sum_rows(data: NDArray, ids: NDArray, shape: Shape) -> Rows:
    """Build a row_sparse from trusted row ids in any order. Repeats add up."""
    if not (ids[1:] > ids[:-1]).all():
        order = np.argsort(ids, kind="stable")
        data, ids = data[order], ids[order]
        is_first = np.concatenate([[True], ids[1:] != ids[:-1]])
        if not is_first.all():
            data, ids = _sum_runs(data, is_first), ids[is_first]
    return Rows.of(data, ids, shape)


def csr_from_coordinates(
    data: Any, rows: Any, columns: Any, shape: Any = None, dtype: npt.DTypeLike | None = None
) -> Csr:
    """Build a csr from the row and column of each value."""
    axes = _csr_shape(shape)
    rows = _index_array("row indices", rows, axes[0] if axes else None)
    columns = _index_array("column indices", columns, axes[1] if axes else None)
    values = _entries(data, dtype, **{"row indices": rows, "column indices": columns})
    axes = axes or (_extent(rows), _extent(columns))
    machine.check_fits((axes[0] + 1) * index_dtype(*axes).itemsize, f"an indptr for {axes[0]} rows")
    return sum_coordinates(values, rows, columns, axes)


def rows_from_coordinates(data: Any, coordinates: Sequence[Any], shape: Shape) -> Rows:
    """Build a row_sparse from the position of each value along every axis."""
    along = {
        f"indices of axis {axis}": _index_array(f"indices of axis {axis}", indices, shape[axis])
        for axis, indices in enumerate(coordinates)
    }
    values = _entries(data, None, **along)
    rows, *within = along.values()
    ids, slots = np.unique(rows, return_inverse=True)
    machine.check_fits(len(ids) * math.prod(shape[1:]) * values.itemsize, f"{len(ids)} dense rows")
    block = np.zeros((len(ids), *shape[1:]), values.dtype)
    with np.errstate(all="ignore"):
        np.add.at(block, (slots, *within), values)
    return Rows.of(block, ids, shape)


def _check_offsets(indptr: NDArray, rows: int, stored: int) -> None:
    if len(indptr) != rows + 1:
        raise ValueError(f"indptr has {len(indptr)} entries, but {rows} rows need {rows + 1}")
    if indptr[0] != 0:
        raise ValueError(f"indptr[0] is {indptr[0]}, but must be 0")
    falls = indptr[1:] < indptr[:-1]
    if falls.any():
        at = int(falls.argmax()) + 1
        raise ValueError(f"indptr[{at}] is {indptr[at]}, which is below indptr[{at - 1}], {indptr[at - 1]}")
    if indptr[-1] != stored:
        raise ValueError(f"indptr[{rows}] is {indptr[-1]}, but indices has {stored} entries")


def csr_from_buffers(
    data: Any, indices: Any, indptr: Any, shape: Any = None, dtype: npt.DTypeLike | None = None
) -> Csr:
    """Build a csr from its three arrays."""
    axes = _csr_shape(shape)
    indices = _index_array("indices", indices, axes[1] if axes else None)
    indptr = _index_array("indptr", indptr, None)
    values = _entries(data, dtype, indices=indices)
    axes = axes or (max(len(indptr) - 1, 0), _extent(indices))
    _check_offsets(indptr, axes[0], len(indices))
    matrix = Csr.of(values, indices, indptr, axes)
    in_order = np.ones(len(indices) + 1, bool)
    np.greater(indices[1:], indices[:-1], out=in_order[1:-1])
    in_order[indptr] = True  # a row may start anywhere
    if in_order.all():
        return _mark_borrowed(matrix, values)
    return sum_coordinates(values, matrix.row_ids(), indices, axes)


def rows_from_buffers(data: Any, indices: Any, shape: Any = None, dtype: npt.DTypeLike | None = None) -> Rows:
    """Build a row_sparse from a block of rows and their ids."""
    axes = None if shape is None else check_shape(shape)
    check_stype("row_sparse", axes)
    ids = _index_array("indices", indices, axes[0] if axes else None)
    values = as_values(data, dtype)
    axes = axes or (_extent(ids), *values.shape[1:])
    block = (len(ids), *axes[1:])
    if values.shape == (0,) and not len(ids):
        values = values.reshape(block)
    if values.shape != block:
        raise ValueError(f"data has shape {values.shape}, but {len(ids)} indices into {axes} need {block}")
    return _mark_borrowed(sum_rows(values, ids, axes), values)

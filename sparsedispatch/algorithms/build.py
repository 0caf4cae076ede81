"""Building canonical storage: from trusted coordinates, and from users' buffers after a check.

A caller's buffers are never written. Indices are always copied, and checked after the copy, so that
nothing the caller does later can reach a kernel. Values are used in place when they need no reordering:
the result is then marked as borrowed.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np
import numpy.typing as npt

from ..backends.columns import renumber_columns
from ..backends.gather import add_rows, sum_gathered
from ..backends.sort import add_repeats, group_by_row, is_canonical, is_sound, sort_rows
from ..storage import (
    FILLED,
    MATRIX_STYPES,
    Coo,
    Csr,
    Dense,
    Filled,
    NDArray,
    Rows,
    Shape,
    Sparse,
    Storage,
    as_values,
    check_stype,
    checks,
    coo,
    index_dtype,
)
from .convert import non_zeros, reserve_dense, reserve_indptr, reserve_rows, to_stype
from .guard import EXPLICIT, Guard

S = TypeVar("S", bound=Storage)
_MANY_IDS = 512  # from which a radix sort repays its overhead


def zeros(shape: Shape, dtype: np.dtype[np.generic], stype: str, guard: Guard = EXPLICIT) -> Storage:
    """Return zeros in a storage type that can hold the shape."""
    if stype == "row_sparse":
        return Rows.empty(shape, dtype)
    if stype in MATRIX_STYPES:
        reserve_indptr(shape[0], guard)
        return to_stype(Csr.empty(shape, dtype), stype, guard)
    reserve_dense(shape, dtype.itemsize, guard)
    return Dense(np.zeros(shape, dtype))


def sum_repeats(entries: Coo) -> Coo:
    """Return entries in row-major order, with repeats added up in the order given. Data may be rows."""
    order, is_first = coo.runs(*entries.coords)
    leaders = order[is_first]
    sums = sum_gathered(entries.data, order, is_first)
    return Coo([axis[leaders] for axis in entries.coords], sums, entries.shape)


def canonical_rows(x: Csr, in_place: bool = False) -> Csr:
    """Return a csr with its rows sorted, and repeats added up in order: `x` itself, if it is canonical."""
    return x if is_canonical(x) else add_repeats(sort_rows(x, in_place))


def csr_from_coo(entries: Coo, guard: Guard = EXPLICIT, *, canonical: bool = False) -> Csr:
    """Build a csr. Repeats add up in the order given; `canonical` entries are row-major and have none.

    Values and columns that need no reordering are used in place.
    """
    reserve_indptr(entries.shape[0], guard)
    rows = group_by_row(entries)
    if canonical:
        return rows
    is_lent = any(map(np.may_share_memory, (rows.data, rows.indices), (entries.data, entries.coords[1])))
    return canonical_rows(rows, in_place=not is_lent)


def rows_from_coo(entries: Coo, guard: Guard = EXPLICIT, *, canonical: bool = False) -> Rows:
    """Like `csr_from_coo`, for a row_sparse. It stores each row that has an entry."""
    (rows, *within), values, shape = entries if canonical else sum_repeats(entries)
    if not within:
        return Rows.of(values, rows, shape)
    is_first = coo.run_starts(rows)
    ids = rows[is_first]
    if values.size == len(ids) * math.prod(shape[1:]):  # The entries fill their rows.
        return Rows.of(values.reshape(len(ids), *shape[1:]), ids, shape)
    reserve_rows(len(ids), shape, values.itemsize, guard)
    block = np.zeros((len(ids), *shape[1:]), values.dtype)
    block[(is_first.cumsum() - 1, *within)] = values
    return Rows.of(block, ids, shape)


def from_coo(entries: Coo, stype: str, guard: Guard = EXPLICIT, *, canonical: bool = False) -> Storage:
    """Like `csr_from_coo`, in any storage type."""
    if not entries.data.size:
        return zeros(entries.shape, entries.data.dtype, stype, guard)
    if stype != "dense":
        return (csr_from_coo if stype == "csr" else rows_from_coo)(entries, guard, canonical=canonical)
    coords, values, shape = entries if canonical else sum_repeats(entries)
    result = zeros(shape, values.dtype, stype, guard)
    result.data[tuple(coords) or None] = values
    return result


def sum_rows(values: NDArray, ids: NDArray, shape: Shape) -> Rows:
    """Return the row_sparse that adds up ``values[k]`` in row ``ids[k]``, in the order given."""
    count = len(ids)
    if count < _MANY_IDS:
        (ids,), sums, _ = sum_repeats(Coo([ids], values, shape))
        return Rows.of(sums, ids, shape)
    places = Csr.of(np.arange(count), ids, np.array([0, count]), (1, shape[0]))
    if count <= shape[0] or values.dtype.char not in "fd":
        ordered = sort_rows(places, False)
        is_first = coo.run_starts(ordered.indices)
        return Rows.of(sum_gathered(values, ordered.data, is_first), ordered.indices[is_first], shape)
    # There are fewer sums than terms, so the terms are read as they lie, and the sums stay in the cache.
    used, ranked = renumber_columns(places)
    sums = np.full((len(used), *shape[1:]), -0.0, values.dtype)  # which a first term replaces exactly
    with np.errstate(all="ignore"):
        add_rows(sums, ranked.indices.astype(np.intp), np.ascontiguousarray(values))
    return Rows.of(sums, used, shape)


def _mark_borrowed(storage: S, values: NDArray) -> S:
    return storage.borrow() if np.may_share_memory(storage.data, values) else storage


def _checked_coo(data: Any, named: dict[str, Any], shape: Shape | None, dtype: npt.DTypeLike | None) -> Coo:
    bounds = shape or [None] * len(named)
    named = {name: checks.check_indices(name, named[name], n) for name, n in zip(named, bounds, strict=True)}
    coords = list(named.values())
    return Coo(coords, checks.check_entries(data, dtype, named), shape or tuple(map(checks.extent, coords)))


def csr_from_coordinates(
    data: Any, rows: Any, columns: Any, shape: Any = None, dtype: npt.DTypeLike | None = None
) -> Csr:
    """Check the row and column of each value, and build a csr."""
    named = {"row indices": rows, "column indices": columns}
    entries = _checked_coo(data, named, checks.check_axes("csr", shape), dtype)
    return _mark_borrowed(csr_from_coo(entries), entries.data).owned()


def rows_from_coordinates(data: Any, coordinates: Sequence[Any], shape: Shape) -> Rows:
    """Check the position of each value along every axis, and build a row_sparse."""
    named = {f"indices of axis {axis}": indices for axis, indices in enumerate(coordinates)}
    return rows_from_coo(_checked_coo(data, named, shape, None))


def _as_given(data: Any, indices: Any, indptr: Any, shape: Shape) -> Csr | None:
    """Return the csr of buffers that need no change, after one pass. None leaves it open what is amiss."""
    if not (isinstance(data, np.ndarray) and data.ndim == 1 and len(data)):
        return None
    index = index_dtype(*shape, len(data))
    indices, indptr = checks.own_indices(indices, index), checks.own_indices(indptr, index)
    if indices is None or indptr is None or (len(indices), len(indptr)) != (len(data), shape[0] + 1):
        return None
    x = Csr(np.ascontiguousarray(as_values(data)), indices, indptr, shape)
    return _mark_borrowed(x, data) if is_sound(x) else None


def csr_from_buffers(
    data: Any, indices: Any, indptr: Any, shape: Any = None, dtype: npt.DTypeLike | None = None
) -> Csr:
    """Check the three arrays of a csr, whose rows may be unsorted and have repeats, and build it."""
    axes = checks.check_axes("csr", shape)
    if axes and dtype is None and (sound := _as_given(data, indices, indptr, axes)) is not None:
        return sound
    indices = checks.check_indices("indices", indices, axes[1] if axes else None)
    indptr = checks.check_indices("indptr", indptr, None)
    values = checks.check_entries(data, dtype, {"indices": indices})
    axes = axes or (max(len(indptr) - 1, 0), checks.extent(indices))
    checks.check_offsets(indptr, axes[0], len(indices))
    return _mark_borrowed(canonical_rows(Csr.of(values, indices, indptr, axes)), values)


def rows_from_buffers(data: Any, indices: Any, shape: Any = None, dtype: npt.DTypeLike | None = None) -> Rows:
    """Check a block of rows and their ids, which may be unsorted and repeat, and build a row_sparse."""
    values, ids, axes = checks.check_rows(data, indices, shape, dtype)
    if (ids[1:] > ids[:-1]).all():
        return _mark_borrowed(Rows.of(values, ids, axes), values)
    return sum_rows(values, ids, axes)


def _dense_from_buffers(data: Any, shape: Shape) -> Dense:
    values = as_values(data)
    if values.shape != shape:
        raise ValueError(f"data has shape {values.shape}, but the array has {shape}")
    return Dense(values).borrow()


def _filled_from_buffers(fill: Any, **buffers: Any) -> Filled:
    entries, fill = csr_from_buffers(**buffers), as_values(fill)
    height, width = entries.shape
    if fill.shape not in ((), (1, width), (height, 1)):
        raise ValueError(f"the fill has shape {fill.shape}, which is no row or column of {entries.shape}")
    if fill.dtype != entries.dtype:
        raise ValueError(f"the fill is {fill.dtype}, but the values are {entries.dtype}")
    return Filled(entries, fill)


# For each storage type, its class and what checks its buffers, which come by name.
FORMATS: dict[str, tuple[type[Storage], Callable[..., Storage]]] = {
    "dense": (Dense, _dense_from_buffers),
    "row_sparse": (Rows, rows_from_buffers),
    "csr": (Csr, csr_from_buffers),
    FILLED: (Filled, _filled_from_buffers),
}


def buffer_names(stype: str) -> list[str]:
    """Return the keys of `Storage.buffers` for a storage type, in their order."""
    return list(FORMATS[check_stype(stype)][0].layout)


def from_buffers(stype: str, buffers: Mapping[str, Any], shape: Shape, transposed: bool = False) -> Storage:
    """Undo `Storage.buffers`, with every check. `shape` is the array's own, also if it is `transposed`."""
    if transposed and stype not in MATRIX_STYPES:
        raise ValueError(f"only csr storage can be transposed lazily, not {stype}")
    found: Any = FORMATS[check_stype(stype)][1](**buffers, shape=tuple(shape[::-1] if transposed else shape))
    return found.T if transposed else found  # type: ignore[no-any-return]


def from_scipy(matrix: Any, as_rows: bool = False) -> Sparse:
    """Validate any SciPy sparse value. csc stays transposed, and all but 2-D becomes row_sparse.

    With `as_rows` so does a matrix without offsets, which may have more rows than an indptr could hold.
    """
    if matrix.ndim == 2 and matrix.format in ("csr", "csc"):
        buffers = matrix.data, matrix.indices, matrix.indptr
        if matrix.format == "csr":
            return csr_from_buffers(*buffers, matrix.shape)
        return csr_from_buffers(*buffers, matrix.shape[::-1]).T
    if matrix.ndim == 2 and matrix.format in ("dia", "lil") and not as_rows:  # Their tocoo goes this way.
        return from_scipy(matrix.tocsr())
    entries = matrix.tocoo()
    if matrix.ndim == 2 and not as_rows:
        return csr_from_coordinates(entries.data, entries.row, entries.col, matrix.shape)
    return rows_from_coordinates(entries.data, entries.coords, matrix.shape)


def from_pandas(columns: Sequence[Any], shape: Shape) -> Sparse:
    """Return what `foreign.sparse_columns` store, a dense one its non-zeros: a csr, or a 1-D row_sparse."""
    rows, values = [], []
    for column in columns:
        if hasattr(column, "sp_index"):
            ids, stored = column.sp_index.to_int_index().indices, as_values(column.sp_values)
        else:
            (ids,), stored, _ = non_zeros(Dense(as_values(column)))
        rows.append(ids)
        values.append(stored)
    data, ids = np.concatenate(values), np.concatenate(rows)
    if len(shape) == 1:
        return rows_from_buffers(data, ids, shape).owned()
    return csr_from_coordinates(data, ids, np.arange(len(rows)).repeat(list(map(len, rows))), shape)

"""Constructors."""

import math
import numbers
import operator
from functools import partial
from typing import Any, cast

import numpy as np
import numpy.typing as npt

from .. import ops
from ..algorithms import build, convert
from ..algorithms.guard import EXPLICIT
from ..autograd import from_entries
from ..backends.gather import find_slots
from ..backends.sort import expand_indptr
from ..core import boundary
from ..core.boundary import adopt, constructor
from ..core.handle import Handle, to_storage
from ..core.naming import named
from ..storage import (
    Coo,
    Csr,
    Dense,
    NDArray,
    Rows,
    Shape,
    Spec,
    Storage,
    allocate,
    as_values,
    check_dtype,
    check_shape,
    check_stype,
    coo,
    foreign,
    index_dtype,
)
from .array import Array


def _take_in(obj: Any, stype: str | None, lazy: bool) -> Storage:
    """Return the storage of outside data. With `lazy`, a csc stays one."""
    if foreign.is_scipy(obj) and (lazy or stype == "row_sparse"):
        return build.from_scipy(obj, as_rows=stype == "row_sparse")
    if stype == "dense" and not foreign.fills_with_zeros(foreign.sparse_columns(obj)):
        return Dense(as_values(obj)).borrow()  # It was asked for by name, so it is no fallback.
    return to_storage(obj)


def _convert(obj: Any, dtype: npt.DTypeLike | None, stype: str | None, lazy: bool = False) -> Array:
    if isinstance(obj, Array):
        result = obj if dtype is None or check_dtype(dtype) == obj.dtype else ops.astype(obj, dtype)
        return result if stype in (None, obj.stype) else ops.cast_storage(result, stype)
    if dtype is not None and isinstance(obj, list | tuple | numbers.Number):
        obj = as_values(obj, dtype)  # directly, as large integers do not survive a detour by float
    storage = _take_in(obj, stype, lazy)
    if dtype is not None and check_dtype(dtype) != storage.dtype:
        values = allocate(storage.data.shape, check_dtype(dtype))
        np.copyto(values, storage.data, casting="unsafe")
        storage = storage.with_data(values)
    if stype is not None:
        cast = convert.to_stype(storage, check_stype(stype, storage.shape), EXPLICIT)
        is_view = storage.borrowed and np.may_share_memory(cast.data, storage.data)
        storage = cast.borrow() if is_view else cast
    return adopt(storage)


@named("asarray")
def asarray(obj: Any, dtype: npt.DTypeLike | None = None, stype: str | None = None) -> Array:
    """Return `obj` as an Array, borrowing its values where they need no change. Indices are copied.

    A SciPy csc becomes a lazy transpose, unless `stype` asks for it to be built.
    """
    return _convert(obj, dtype, stype, lazy=True)


@named("array")
def array(obj: Any, dtype: npt.DTypeLike | None = None, stype: str | None = None) -> Array:
    """Return a copy of `obj` that owns its memory. By default it keeps the storage type of `obj`."""
    result = _convert(obj, dtype, stype)
    if isinstance(obj, Handle):
        return ops.copy(result) if result._storage.same_memory(obj._storage) else result
    return adopt(result._storage.owned())


@named("csr")
def csr(buffers: tuple[Any, ...], shape: Any = None, dtype: npt.DTypeLike | None = None) -> Array:
    """Build a csr from ``(data, indices, indptr)`` or ``(data, (rows, cols))``, which are copied.

    Entries may come in any order, and repeats add up. By default the shape is the least that holds them.
    A gradient flows back to `data`.
    """
    match buffers:
        case (data, columns, indptr):
            make = partial(build.csr_from_buffers, indices=columns, indptr=indptr, shape=shape)
        case (data, coordinates) if hasattr(coordinates, "__len__") and len(coordinates) == 2:
            (rows, columns), indptr = coordinates, None
            make = partial(build.csr_from_coordinates, rows=rows, columns=columns, shape=shape)
        case _:
            raise TypeError(
                "expected (data, indices, indptr) or (data, (rows, cols)); "
                'to convert, use sd.array(x, stype="csr")'
            )

    def slots(pattern: Csr) -> NDArray:
        ids = rows if indptr is None else expand_indptr(np.array(indptr, np.intp), np.dtype(np.intp))
        return find_slots(pattern, np.asarray(ids, np.intp), np.asarray(columns, np.intp))

    return cast(Array, from_entries(make, data, dtype, slots))


@named("row_sparse")
def row_sparse(buffers: tuple[Any, Any], shape: Any = None, dtype: npt.DTypeLike | None = None) -> Array:
    """Build a row_sparse from ``(data, indices)``, which are copied. Repeated rows add up."""
    if not isinstance(buffers, tuple | list) or len(buffers) != 2:
        raise TypeError('expected (data, indices); to convert, use sd.array(x, stype="row_sparse")')
    data, ids = buffers
    make = partial(build.rows_from_buffers, indices=ids, shape=shape)
    return cast(
        Array, from_entries(make, data, dtype, lambda x: x.indices.searchsorted(np.asarray(ids, np.intp)))
    )


def _spec(shape: Any, dtype: npt.DTypeLike | None, stype: str, stored: int) -> Spec:
    return Spec(shape, np.float64 if dtype is None else dtype, stype, stored)


@named("zeros")
def zeros(shape: Any, dtype: npt.DTypeLike | None = None, stype: str = "dense") -> Array:
    """Return zeros, float64 by default. A sparse result stores nothing."""
    return boundary.zeros(_spec(shape, dtype, stype, 0))


@constructor
def _eye(spec: Spec, rows: range, k: int) -> Storage:
    EXPLICIT.reserve(spec.nbytes, "the result")
    if spec.stype == "csr" and rows:
        index = index_dtype(*spec.shape)
        indptr = np.arange(-rows.start, spec.shape[0] + 1 - rows.start, dtype=index)
        indptr[: rows.start], indptr[rows.stop :] = 0, len(rows)
        columns = np.arange(rows.start + k, rows.stop + k, dtype=index)
        return Csr(np.ones(len(rows), spec.dtype), columns, indptr, spec.shape)
    ids = np.arange(rows.start, rows.stop)
    ones = Coo((ids, ids + k), np.ones(len(ids), spec.dtype), spec.shape)
    return build.from_coo(ones, spec.stype, canonical=True)


@named("eye")
def eye(
    N: int, M: int | None = None, k: int = 0, dtype: npt.DTypeLike | None = None, stype: str = "csr"
) -> Array:
    """Return an N x M matrix with ones on diagonal `k`."""
    shape, k = check_shape((N, N if M is None else M)), operator.index(k)
    rows = range(max(0, -k), min(shape[0], shape[1] - k))
    stored = len(rows) * shape[1] if stype == "row_sparse" else len(rows)
    return _eye(_spec(shape, dtype, stype, stored), rows=rows, k=k)


def _random_values(rng: "np.random.Generator", shape: tuple[int, ...], dtype: np.dtype[Any]) -> NDArray:
    if dtype.kind in "biu":
        return rng.integers(1, 2 if dtype.kind == "b" else 100, shape).astype(dtype)
    values = 1 - rng.random(shape)
    if dtype.kind == "c":
        return (values + 1j * rng.random(shape)).astype(dtype)
    return np.asarray(np.maximum(values.astype(dtype), np.finfo(dtype).tiny))


@constructor
def _random(spec: Spec, places: int, drawn: Shape, seed: "int | np.random.Generator | None") -> Storage:
    """Put values of shape `drawn` at some of the `places`, which are elements or, for row_sparse, rows."""
    shape = spec.shape
    if places >= 2**63:
        raise ValueError(f"shape {shape} has 2**63 elements or more, too many to draw positions from")
    EXPLICIT.reserve(spec.nbytes, "the result")
    rng = np.random.default_rng(seed)
    chosen = np.sort(rng.choice(places, drawn[0], replace=False, shuffle=False))
    values = _random_values(rng, drawn, spec.dtype)
    if spec.stype == "row_sparse":
        return Rows.of(values, chosen, shape)
    coords = coo.unravel(chosen, shape)
    if spec.stype == "csr":  # Beside the drawing, no kernel could save what it costs to import Numba.
        return Csr.from_sorted(values, coords[0], coords[1], shape)
    return build.from_coo(Coo(coords, values, shape), spec.stype, canonical=True)


@named("random")
def random(
    shape: Any,
    density: float = 0.01,
    stype: str = "csr",
    seed: "int | np.random.Generator | None" = None,
    dtype: npt.DTypeLike | None = None,
) -> Array:
    """Return an array in which a `density` share of the elements (of the rows, if row_sparse) is not zero.

    Floats are uniform in (0, 1], and integers in 1 to 99.
    """
    if not isinstance(density, numbers.Real) or not 0 <= float(density) <= 1:
        raise ValueError(f"density must be a number between 0 and 1, not {density!r}")
    shape = check_shape(shape)
    check_stype(stype, shape)
    places, unit = (shape[0], shape[1:]) if stype == "row_sparse" else (math.prod(shape), ())
    count = min(round(density * places), places)
    spec = _spec(shape, dtype, stype, count * math.prod(unit))
    return _random(spec, places=places, drawn=(count, *unit), seed=seed)

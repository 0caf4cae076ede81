"""Any element-wise function over any mix of storage, reasoned by region.

Where no sparse operand stores anything, the result is the *background*: the function of zeros and the
dense operands. Everywhere else it is the function of the operands' values, read at a merged pattern.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from ..storage import Csc, Csr, Dense, NDArray, Rows, Shape, Sparse, Storage, index_dtype
from . import broadcast, convert, gather, merge, scale
from .finite import all_finite, unbroadcast
from .guard import Guard

Function: TypeAlias = Callable[..., Any]
Operand: TypeAlias = Any  # a Storage or a scalar
Pattern: TypeAlias = Any  # a Csr or a Rows, the same throughout one call


def on_stored(function: Function, operands: Sequence[Operand], x: Sparse) -> Sparse:
    """Apply a function that maps zero to zero to the values of `x`, its only array operand."""
    values = scale.mapped(function, *[x.data if operand is x else operand for operand in operands])
    return x.with_data(np.ascontiguousarray(values))


def _background(function: Function, operands: Sequence[Operand]) -> NDArray:
    """Return the result where nothing is stored, in the least shape that broadcasts to the result's."""
    values = [
        np.zeros((), x.dtype) if isinstance(x, Sparse) else unbroadcast(x.data) if isinstance(x, Dense) else x
        for x in operands
    ]
    with np.errstate(all="ignore"):
        return np.asarray(scale.mapped(function, *values))


def _lift(operand: Operand, stype: str, ndim: int, guard: Guard) -> Operand:
    """Give an array operand `ndim` axes, and a sparse one the storage type `stype`."""
    if not isinstance(operand, Sparse):
        return broadcast.lift_dense(operand, ndim) if isinstance(operand, Dense) else operand
    return broadcast.lift_csr(operand, guard) if stype == "csr" else broadcast.lift_rows(operand, ndim, guard)


def _spans(x: Pattern, shape: Shape) -> bool:
    """Tell whether the pattern of `x` needs no broadcasting to be one of `shape`."""
    return bool(x.shape == shape if isinstance(x, Csr) else x.shape[0] == shape[0])


def _marks(x: Pattern) -> Pattern:
    """Return the pattern of `x` over one true value for each entry or row."""
    marks = np.ones(len(x.indices), bool)
    return x.with_data(marks) if isinstance(x, Csr) else Rows(marks, x.indices, x.shape[:1])


def _spread(x: Pattern, shape: Shape, guard: Guard) -> Pattern:
    """Return the pattern of `x`, broadcast to `shape`."""
    if isinstance(x, Csr):
        return broadcast.broadcast_csr(_marks(x), shape, guard)
    return _marks(broadcast.broadcast_row_ids(_marks(x), shape, guard))


def _union(a: Pattern, b: Pattern) -> Pattern:
    return merge.align(a, b, union=True)[0]


def _read(x: Storage, pattern: Pattern) -> NDArray:
    if isinstance(pattern, Csr):
        return gather.at_entries(x, pattern)
    assert isinstance(x, Dense | Rows)
    return gather.at_rows(x, pattern.indices)


def _is_marked(marks: Pattern, pattern: Pattern) -> NDArray:
    return np.broadcast_to(_read(marks, pattern), len(pattern.indices))


def _evaluate(
    function: Function,
    operands: Sequence[Operand],
    pattern: Pattern,
    shape: Shape,
    itemsize: int,
    guard: Guard,
) -> Csr | Rows:
    """Return the function's values at a pattern of `shape`."""
    if isinstance(pattern, Rows):
        convert.reserve_rows(len(pattern.indices), shape, itemsize, guard)
    values = scale.mapped(function, *[_read(x, pattern) if isinstance(x, Storage) else x for x in operands])
    if isinstance(pattern, Csr):
        return pattern.with_data(np.ascontiguousarray(values))
    block = (len(pattern.indices), *shape[1:])
    values = values if values.shape == block else np.broadcast_to(values, block).copy()
    return Rows(np.ascontiguousarray(values), pattern.indices, shape)


def on_union(
    function: Function, operands: Sequence[Operand], stype: str, shape: Shape, itemsize: int, guard: Guard
) -> Csr | Rows:
    """Return the function wherever a sparse operand stores anything: all of it, if the background is 0."""
    lifted = [_lift(operand, stype, len(shape), guard) for operand in operands]
    sparse: list[Pattern] = [x for x in lifted if isinstance(x, Sparse)]
    if len(lifted) == len(sparse) == 2 and sparse[0].shape == sparse[1].shape == shape:
        return _merged(function, *sparse, union=True)
    pattern = functools.reduce(_union, (_spread(x, shape, guard) for x in sparse))
    return _evaluate(function, lifted, pattern, shape, itemsize, guard)


def _merged(function: Function, a: Pattern, b: Pattern, *, union: bool) -> Csr | Rows:
    result: Csr | Rows | None = merge.fused(function, a, b)
    if result is None:
        a, b = merge.align(a, b, union=union)
        result = a.with_data(scale.mapped(function, a.data, b.data))
    return result


def _breaks_zero(
    function: Function, operands: Sequence[Operand], position: int, stype: str, guard: Guard
) -> Pattern:
    """Return where one of two operands turns the other's zero into something else, or None if nowhere."""
    x, other = operands[position], operands[1 - position]
    alone = [np.zeros((), other.dtype)] * 2
    alone[position] = unbroadcast(x.data) if isinstance(x, Dense) else x.data
    with np.errstate(all="ignore"):
        breaks = scale.mapped(function, *alone) != 0
    if not breaks.any():
        return None
    if stype == "row_sparse":
        breaks = breaks.any(axis=tuple(range(1, breaks.ndim)))
    if isinstance(x, Dense):
        return convert.to_stype(Dense(breaks), stype, guard)
    return merge.select(_marks(x), breaks)


def on_intersection(
    function: Function, operands: Sequence[Storage], stype: str, shape: Shape, itemsize: int, guard: Guard
) -> Csr | Rows:
    """Multiply or divide: the result is zero where a sparse operand is, unless the other makes it nan."""
    lifted = [_lift(operand, stype, len(shape), guard) for operand in operands]
    positions = [k for k, x in enumerate(lifted) if isinstance(x, Sparse)]
    suspects = [1 - k for k in positions if function is not np.multiply or not all_finite(operands[1 - k])]
    found = ((k, _breaks_zero(function, lifted, k, stype, guard)) for k in suspects)
    nans = {k: marks for k, marks in found if marks is not None}

    sparse = sorted((lifted[k] for k in positions), key=lambda x: not _spans(x, shape))
    lead = sparse[0]
    if not nans and len(sparse) == 2 and lead.shape == sparse[1].shape == shape:
        return _merged(function, *lifted, union=False)
    if not nans and len(sparse) == 1 and isinstance(lead, Csr) and lead.shape == shape:
        values = scale.scaled(function, lead, lifted[1 - positions[0]].data)
        if values is not None:
            return lead.with_data(values)

    pattern = lead if _spans(lead, shape) else _spread(lead, shape, guard)
    if len(sparse) == 2:
        pattern = merge.select(_marks(pattern), _is_marked(_marks(sparse[1]), pattern))
    guard.fill_in(sum(_growth(pattern, marks, shape, itemsize) for marks in nans.values()))
    for marks in nans.values():
        pattern = _union(_marks(pattern), _spread(marks, shape, guard))
    return _evaluate(function, lifted, pattern, shape, itemsize, guard)


def _growth(pattern: Pattern, marks: Pattern, shape: Shape, itemsize: int) -> int:
    """Return the bytes that `marks`, broadcast, would add to a result with this pattern."""
    added = len(marks.indices) * broadcast.repeats(marks.shape, shape[: marks.ndim])
    added -= int(np.count_nonzero(_is_marked(marks, pattern)))
    if isinstance(pattern, Csr):
        return added * (itemsize + index_dtype(*shape, pattern.nnz + added).itemsize)
    return added * (math.prod(shape[1:]) * itemsize + index_dtype(shape[0]).itemsize)


def _places(x: Sparse, shape: Shape) -> tuple[tuple[Any, ...], NDArray]:
    """Return an index of an array of `shape` that selects what `x` stores once broadcast, and its values."""
    everything = slice(None)
    if isinstance(x, Rows):
        if x.shape[0] != shape[-x.ndim]:
            return (...,), x.data
        return (..., x.indices, *[everything] * (x.ndim - 1)), x.data
    rows, columns = convert.coordinates(x)
    match x.shape[0] == shape[-2], x.shape[1] == shape[-1]:
        case True, True:
            return (..., rows, columns), x.data
        case True, False:
            return (..., rows, everything), x.data[:, None]
        case False, True:
            return (..., columns), x.data
    return (...,), x.data


def into_dense(function: Function, operands: Sequence[Operand], shape: Shape, guard: Guard) -> Dense:
    """Return a dense result: the background, patched where a sparse operand stores something.

    Of several sparse operands, none is csr unless the result is 2-D.
    """
    sparse = [x for x in operands if isinstance(x, Sparse)]
    x = sparse[0]
    if len(operands) == 2 and isinstance(x, Csr):
        other = operands[x is operands[0]]
        if isinstance(other, Dense) and x.shape == other.shape:
            fused = scale.with_dense(function, x, other.data, sparse_first=x is operands[0])
            if fused is not None:
                return Dense(fused)
    out = _background(function, operands)
    if out.shape != shape:
        out = np.broadcast_to(out, shape).copy()
    if len(sparse) > 1:
        stype = "csr" if any(isinstance(x, Csr | Csc) for x in sparse) else "row_sparse"
        convert.scatter(out, on_union(function, operands, stype, shape, out.itemsize, guard))
    elif x.nnz:
        index, values = _places(x, shape)
        at_places = (
            values if y is x else np.broadcast_to(y.data, shape)[index] if isinstance(y, Dense) else y
            for y in operands
        )
        out[index] = function(*at_places)
    return Dense(out)

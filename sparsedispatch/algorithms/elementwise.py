"""Any element-wise function over any mix of storage, reasoned by region.

Where no sparse operand stores anything, the result is the *background*: the function of zeros and the
dense operands. Everywhere else it is the function of the operands' values, read at a merged pattern.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias, cast

import attrs
import numpy as np

from ..backends.elementwise import added_to_dense, filled, mapped, raising_modes, scaled
from ..backends.views import unbroadcast
from ..storage import Csc, Csr, Dense, NDArray, Rows, Shape, Sparse, Spec, Storage, index_dtype
from . import broadcast, convert, gather, merge
from .finite import all_finite, scan
from .guard import Guard

Function: TypeAlias = Callable[..., Any]
Operand: TypeAlias = Any  # a Storage or a scalar
Pattern: TypeAlias = Any  # a Csr or a Rows, the same throughout one call
# An algorithm takes the function, its operands and the description of the result.
Algorithm: TypeAlias = Callable[[Function, Sequence[Operand], Spec, Guard], Storage]


@attrs.frozen
class Folded:
    """A binary ufunc, applied to any number of operands from the left."""

    ufunc: np.ufunc

    def __call__(self, *values: Any) -> Any:
        return functools.reduce(self.ufunc, values)


def on_stored(function: Function, operands: Sequence[Operand], out: Spec, guard: Guard) -> Storage:
    """Apply a function that maps zero to zero to the values of its only array operand."""
    [x] = [operand for operand in operands if isinstance(operand, Storage)]
    values = mapped(function, *[x.data if operand is x else operand for operand in operands])
    return x.with_data(np.ascontiguousarray(values))


def _flipped(x: Operand) -> Operand:
    if isinstance(x, Dense):
        return Dense(broadcast.lift_dense(x, 2).data.T).aliasing(x)
    return x.T if isinstance(x, Csc) else x


def transposed(
    algorithm: Algorithm, function: Function, operands: Sequence[Operand], flipped: Spec, guard: Guard
) -> Csc:
    """Run an algorithm on the transposes of operands whose sparse ones are all lazy transposes."""
    return cast(Csr, algorithm(function, [_flipped(x) for x in operands], flipped, guard)).T


def _absent(x: Operand) -> Any:
    """Return what a function sees of an operand where nothing is stored."""
    if isinstance(x, Dense):
        return unbroadcast(x.data)
    return np.zeros((), x.data.dtype) if isinstance(x, Storage) else x


def _background(function: Function, operands: Sequence[Operand]) -> NDArray:
    """Return the result where nothing is stored, in the least shape that broadcasts to the result's."""
    with np.errstate(all="ignore"):
        return np.asarray(mapped(function, *map(_absent, operands)))


def _spans(x: Pattern, shape: Shape) -> bool:
    """Tell whether the pattern of `x` needs no broadcasting to be one of `shape`."""
    return bool(x.shape == shape if isinstance(x, Csr) else x.shape[0] == shape[0])


def _spread(x: Pattern, shape: Shape, guard: Guard) -> Pattern:
    """Return the pattern of `x`, broadcast to `shape`."""
    if isinstance(x, Csr):
        return broadcast.broadcast_csr(x.marks(), shape, guard)
    return broadcast.broadcast_row_ids(x.marks(), shape, guard).marks()


def _read(x: Storage, pattern: Pattern) -> NDArray:
    if isinstance(pattern, Csr):
        return gather.at_entries(x, pattern)
    assert isinstance(x, Dense | Rows)
    return gather.at_rows(x, pattern.indices)


def _is_marked(marks: Pattern, pattern: Pattern) -> NDArray:
    return np.broadcast_to(_read(marks, pattern), len(pattern.indices))


def _evaluate(
    function: Function, operands: Sequence[Operand], pattern: Pattern, out: Spec, guard: Guard
) -> Csr | Rows:
    """Return the function's values at a pattern of the result's shape."""
    shape = out.shape
    if isinstance(pattern, Rows):
        convert.reserve_rows(len(pattern.indices), shape, out.dtype.itemsize, guard)
    values = mapped(function, *[_read(x, pattern) if isinstance(x, Storage) else x for x in operands])
    if isinstance(pattern, Csr):
        return pattern.with_data(np.ascontiguousarray(values))
    block = (len(pattern.indices), *shape[1:])
    values = values if values.shape == block else np.broadcast_to(values, block).copy()
    return Rows(np.ascontiguousarray(values), pattern.indices, shape)


def on_union(function: Function, operands: Sequence[Operand], out: Spec, guard: Guard) -> Csr | Rows:
    """Return the function wherever a sparse operand stores anything: all of it, if the background is 0."""
    lifted = [broadcast.lift(operand, out.stype, out.ndim, guard) for operand in operands]
    if isinstance(function, Folded) and all(isinstance(x, Sparse) and x.shape == out.shape for x in lifted):
        return cast(
            Csr | Rows, functools.reduce(functools.partial(merge.combine, function.ufunc, union=True), lifted)
        )
    patterns = (_spread(x, out.shape, guard) for x in lifted if isinstance(x, Sparse))
    return _evaluate(function, lifted, functools.reduce(merge.widen, patterns), out, guard)


def _lift_pair(operands: Sequence[Any], stype: str, out: Spec, guard: Guard) -> Sequence[Any]:
    a, b = operands
    if type(a) is type(b) is Csr and stype == "csr":
        return operands
    return broadcast.lift(a, stype, out.ndim, guard), broadcast.lift(b, stype, out.ndim, guard)


def pair_on_union(function: Function, operands: Sequence[Operand], out: Spec, guard: Guard) -> Storage:
    """`on_union`, for two sparse operands of the result's shape."""
    a, b = _lift_pair(operands, out.stype, out, guard)
    return merge.combine(function, a, b, union=True)


def pair_with_scalars(function: Function, operands: Sequence[Operand], out: Spec, guard: Guard) -> Storage:
    """`pair_on_union`, where the function has scalar operands too."""

    def of_pair(*values: NDArray) -> Any:
        arrays = iter(values)
        return function(*[next(arrays) if isinstance(x, Storage) else x for x in operands])

    return pair_on_union(of_pair, [x for x in operands if isinstance(x, Storage)], out, guard)


def _meeting_stype(factors: Sequence[Storage], out: Spec) -> str:
    """Return csr also for a row_sparse result, if dense rows of a csr factor would outgrow an indptr."""
    if out.stype == "csr" or out.ndim != 2 or not all(isinstance(x, Sparse) for x in factors):
        return out.stype
    outgrows = any(x.stype == "csr" and x.nnz * x.shape[1] > out.shape[0] for x in factors)
    return "csr" if outgrows else out.stype


def pair_on_intersection(function: Function, operands: Sequence[Storage], out: Spec, guard: Guard) -> Storage:
    """`on_intersection`, for the product of two sparse operands of the result's shape."""
    if not (all_finite(operands[0]) and all_finite(operands[1])):
        return on_intersection(function, operands, out, guard)
    stype = _meeting_stype(operands, out)
    a, b = _lift_pair(operands, stype, out, guard)
    return merge.combine(function, a, b, union=False)


def scale_entries(function: Function, operands: Sequence[Storage], out: Spec, guard: Guard) -> Storage:
    """`on_intersection`, for a real csr result, a sparse operand of its shape and a dense one."""
    x, dense = operands[::-1] if isinstance(operands[0], Dense) else operands
    divide = function is np.divide
    keeps_zeros = (scan(dense.data) and unbroadcast(dense.data).all()) if divide else all_finite(dense)
    if not keeps_zeros:
        return on_intersection(function, operands, out, guard)
    x = convert.to_csr(x, guard)
    return x.with_data(scaled(x, dense.data if dense.ndim == 2 else dense.data.reshape(1, -1), divide))


def _breaks_zero(
    function: Function, operands: Sequence[Operand], position: int, stype: str, guard: Guard
) -> Pattern:
    """Return where one of two operands turns the other's zero into something else, or None if nowhere."""
    x, other = operands[position], operands[1 - position]
    alone = [np.zeros((), other.dtype)] * 2
    alone[position] = unbroadcast(x.data) if isinstance(x, Dense) else x.data
    with np.errstate(all="ignore"):
        breaks = mapped(function, *alone) != 0
    if not breaks.any():
        return None
    if stype == "row_sparse":
        breaks = breaks.any(axis=tuple(range(1, breaks.ndim)))
    if isinstance(x, Dense):
        return convert.to_stype(Dense(breaks), stype, guard)
    return merge.select(x.marks(), breaks)


def on_intersection(function: Function, operands: Sequence[Storage], out: Spec, guard: Guard) -> Csr | Rows:
    """Multiply or divide: the result is zero where a sparse operand is, unless the other makes it nan."""
    shape, stype = out.shape, _meeting_stype(operands, out)
    lifted = [broadcast.lift(operand, stype, out.ndim, guard) for operand in operands]
    positions = [k for k, x in enumerate(lifted) if isinstance(x, Sparse)]
    suspects = [1 - k for k in positions if function is not np.multiply or not all_finite(operands[1 - k])]
    found = (_breaks_zero(function, lifted, k, stype, guard) for k in suspects)
    nans = [marks for marks in found if marks is not None]

    lead, *others = sorted((lifted[k] for k in positions), key=lambda x: not _spans(x, shape))
    pattern = lead if _spans(lead, shape) else _spread(lead, shape, guard)
    if others:
        pattern = merge.select(pattern.marks(), _is_marked(others[0].marks(), pattern))
    guard.fill_in(sum(growth(pattern, marks, shape, out.dtype.itemsize) for marks in nans))
    for marks in nans:
        pattern = merge.widen(pattern.marks(), _spread(marks, shape, guard))
    return _evaluate(function, lifted, pattern, out, guard)


def growth(pattern: Pattern, marks: Pattern, shape: Shape, itemsize: int) -> int:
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
    rows, columns = x.to_coo().coords
    match x.shape[0] == shape[-2], x.shape[1] == shape[-1]:
        case True, True:
            return (..., rows, columns), x.data
        case True, False:
            return (..., rows, everything), x.data[:, None]
        case False, True:
            return (..., columns), x.data
    return (...,), x.data


def sum_with_dense(function: Function, operands: Sequence[Storage], out: Spec, guard: Guard) -> Dense:
    """`into_dense`, for the sum or difference of a dense array and a built matrix of the result's shape."""
    sparse_first = not isinstance(operands[0], Dense)
    x, dense = operands if sparse_first else operands[::-1]
    assert isinstance(function, np.ufunc) and isinstance(x, Csr | Rows)
    matrix = dense.data if len(dense.shape) == 2 else dense.data.reshape(1, -1)
    return Dense(added_to_dense(function, x, matrix, sparse_first))


def _patch(result: NDArray, function: Function, operands: Sequence[Operand], x: Sparse) -> None:
    """Write the function's values at what `x` stores: the only sparse operand, of the result's shape."""
    if isinstance(x, Csc):
        flipped = [_flipped(y) for y in operands]
        return _patch(result.T, function, flipped, next(y for y in flipped if isinstance(y, Csr)))
    values = (
        x.data if y is x else _read(broadcast.lift_dense(y, x.ndim), x) if isinstance(y, Dense) else y
        for y in operands
    )
    convert.scatter(result, x.with_data(mapped(function, *values)))


def filling_in(function: Function, operands: Sequence[Operand], out: Spec, guard: Guard) -> Dense:
    """Return what NumPy does for a dense copy of the only sparse operand, which has the result's shape.

    The copy itself is made only if there is an error to report, as the background may show nowhere.
    """
    [x] = [x for x in operands if isinstance(x, Sparse)]
    try:
        with np.errstate(**raising_modes()):
            result = np.asarray(mapped(function, *map(_absent, operands)))
            result = result if result.shape == out.shape else filled(result, out.shape, result.dtype)
            _patch(result, function, operands, x)
    except (FloatingPointError, ValueError):
        result = function(*(convert.to_dense(x) if isinstance(x, Storage) else x for x in operands))
    return Dense(result)


def into_dense(function: Function, operands: Sequence[Operand], out: Spec, guard: Guard) -> Dense:
    """Return a dense result: the background, patched where a sparse operand stores something.

    Of several sparse operands, none is csr unless the result is 2-D.
    """
    shape, result = out.shape, _background(function, operands)
    if result.shape != shape:
        result = filled(result, shape, result.dtype)
    x, *others = [x for x in operands if isinstance(x, Sparse)]
    if others:
        stype = "csr" if any(isinstance(y, Csr | Csc) for y in (x, *others)) else "row_sparse"
        convert.scatter(result, on_union(function, operands, Spec(shape, out.dtype, stype), guard))
    elif x.nnz and x.shape == shape:
        _patch(result, function, operands, x)
    elif x.nnz:
        index, values = _places(x, shape)
        at_places = (
            values if y is x else np.broadcast_to(y.data, shape)[index] if isinstance(y, Dense) else y
            for y in operands
        )
        result[index] = function(*at_places)
    return Dense(result)

"""Element-wise functions of csr_fill matrices: once on the stored entries, and once on the fills."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ...backends.elementwise import mapped
from ...storage import Csc, Csr, Dense, Filled, NDArray, Shape, Storage
from .. import broadcast, convert, gather, merge
from ..guard import Guard


def as_filled(x: Storage, guard: Guard) -> Filled:
    """Return a matrix as a csr_fill. Unless it is one, its fill is 0."""
    if isinstance(x, Filled):
        return x
    return Filled(x if isinstance(x, Csc) else convert.to_csr(x, guard), 0)


def built(x: Filled, guard: Guard) -> tuple[Csr, NDArray]:
    """Return the entries in row order, and the fill."""
    return convert.to_csr(x.entries, guard), x.fill


def each(function: Callable[[NDArray], NDArray], x: Filled) -> Filled:
    """Return an element-wise function of one array."""
    return Filled(x.entries.with_data(function(x.data)), function(x.fill))


def line_at(line: NDArray, pattern: Csr) -> NDArray:
    """Return a row or a column at each entry of a pattern. One number stays as it is."""
    return line.reshape(()) if line.size == 1 else gather.at_entries(Dense(line), pattern)


def values_at(entries: Csr, fill: NDArray, pattern: Csr) -> NDArray:
    """Return the elements of a csr_fill at each entry of a pattern of its shape."""
    stored = gather.at_entries(entries, pattern)
    if entries.shares_pattern(pattern) or not fill.any():
        return stored
    return np.where(gather.at_entries(entries.marks(), pattern), stored, line_at(fill, pattern))


def _as_line(x: Storage, guard: Guard) -> NDArray:
    """Return an operand that is broadcast along an axis, as a dense row or column."""
    if x.stype != "dense":
        convert.reserve_dense(x.shape, x.dtype.itemsize, guard)
    return np.atleast_2d(convert.to_dense(x))


def combine(function: Callable[..., Any], operands: Sequence[Any], shape: Shape, guard: Guard) -> Filled:
    """Return a function of sparse matrices of this shape, and of rows, columns or scalars.

    The fills, rows and columns must broadcast to a row or a column. The result stores what any matrix does,
    and is a lazy transpose if they all are.
    """
    parts: list[Any] = []  # a Filled, a 2-D ndarray or a scalar for each operand
    for x in operands:
        if isinstance(x, Storage):
            is_matrix = x.stype != "dense" and x.shape == shape
            x = as_filled(x, guard) if is_matrix else _as_line(x, guard)
        parts.append(x)
    if all(x.transposed for x in parts if isinstance(x, Filled)):
        return _combine(function, [getattr(x, "T", x) for x in parts], guard).T
    return _combine(function, parts, guard)


def _combine(function: Callable[..., Any], parts: Sequence[Any], guard: Guard) -> Filled:
    matrices = {position: built(x, guard) for position, x in enumerate(parts) if isinstance(x, Filled)}
    pattern = functools.reduce(merge.widen, [entries for entries, _ in matrices.values()])
    values = [line_at(x, pattern) if isinstance(x, np.ndarray) else x for x in parts]
    fills = list(parts)
    for position, (entries, fill) in matrices.items():
        values[position], fills[position] = values_at(entries, fill, pattern), fill
    data = np.ascontiguousarray(mapped(function, *values))
    with np.errstate(all="ignore"):  # A fill may stand for no element at all.
        return Filled(pattern.with_data(data), function(*fills))


def storing(x: Filled, marks: NDArray, guard: Guard) -> Filled:
    """Return `x` with all of the rows or columns stored that a boolean column or row marks."""
    if not marks.any():
        return x
    lines = broadcast.broadcast_csr(convert.to_csr(Dense(np.atleast_2d(marks)), guard), x.shape, guard)
    return combine(lambda values, _: values, (x, lines), x.shape, guard)


def to_stype(x: Filled, stype: str, guard: Guard) -> Storage:
    """Return `x` in any storage type. A sparse one stores the absent entries that are not zero."""
    if stype == x.stype:
        return x
    if stype == "dense":
        return convert.to_stype(x, stype, guard)
    return convert.to_stype(storing(x, x.fill != 0, guard).entries, stype, guard)

"""Conversions among coo, csr and csc, and putting a matrix in order."""

import functools
from typing import NamedTuple

import numpy as np

from ... import ops
from ...algorithms import build
from ...arrays import Array
from ...backends import sort
from ...backends.join import copied
from ...core.decision import Decision, Layout, Mode
from ...core.dispatch import apply
from ...core.operator import Operator, also_dense
from ...core.rules import same_storage
from ...interrupts import uninterrupted
from ...storage import Coo, Dense, NDArray, index_dtype
from .buffers import (
    check,
    csr_of,
    flipped,
    hand_over,
    is_canonical,
    is_matrix,
    lend_buffer,
    major,
    major_shape,
    own,
    without_warnings,
)
from .table import CLASSES, COMPRESSED, MANY, SOME, Matrix, Measure, only_if, takes

# A coo may have far more rows than an indptr could hold. Beyond this, SciPy's sort is the cheaper.
_ROWS_PER_ENTRY = 16

# No Array is in coordinate form or out of order, so these steps are operators here alone.
_from_coo = Operator(
    name="from_coo",
    describe=lambda data, rows, columns, shape: Layout(shape, data.dtype, explicit=True),
    rule=also_dense(lambda *operands, shape: Decision(Mode.FCompute, "csr", "the entries are sorted by row")),
    dense=lambda data, rows, columns, shape: build.csr_from_coo(Coo((rows, columns), data, shape)),
)
_group_rows = Operator(
    name="group_rows",
    describe=_from_coo.describe,
    rule=_from_coo.rule,
    dense=lambda data, rows, columns, shape: sort.group_by_row(Coo((rows, columns), data, shape)),
)
_row_ids = Operator(
    name="row_ids",
    describe=lambda x, count: Layout((count,), np.dtype(np.intp), upper_bound=True),
    rule=lambda x, count: Decision(Mode.FComputeEx, "dense", "each stored entry gets the id of its row"),
    kernel=lambda call, x, count: Dense(sort.expand_indptr(x.indptr, x.indptr.dtype)),
    dense=lambda x, count: np.indices(x.shape)[0].ravel(),
)
_sort_rows = Operator(
    name="sort_indices",
    describe=lambda x, add: Layout(x.shape, x.dtype),
    rule=same_storage("the entries of each row are sorted"),
    kernel=lambda call, x, add: build.canonical_rows(x) if add else sort.sort_rows(x, False),
    dense=lambda x, add: x,
)


def _entries(m: Matrix, format: str) -> tuple[NDArray, ...]:
    """Return the values, rows and columns of a coo, as the major form of `format` has them."""
    check(m)
    data, *coords = map(lend_buffer, (m.data, *m.coords))
    only_if(all(len(ids) == len(data) and ids.dtype.kind == "i" for ids in coords))
    return data, *(coords if format == "csr" else coords[::-1])


def in_rows(m: Matrix) -> Array:
    """Return the entries of a coo as csr rows, in the order that they have and with their repeats."""
    return apply(_group_rows, _entries(m, "csr"), {"shape": m.shape})


def converted(m: Matrix, format: str) -> Array:
    """Return the major form of ``m.asformat(format)``."""
    check(m)
    if m.format == "coo":
        return apply(_from_coo, _entries(m, format), {"shape": major_shape(m.shape, format)})
    if m.format == "dia":
        return major(m.asformat(format))
    return major(m) if m.format == format else ops.cast_storage(flipped(major(m)), "csr")


def _convert(format: str, m: Matrix, copy: bool = False) -> Matrix:
    result = hand_over(converted(m, format), format, m)
    if m.format != "coo":
        result.has_sorted_indices = True
    elif m.has_canonical_format:  # SciPy trusts that, and would add up no repeats.
        only_if(len(result.data) == len(m.data))
    else:
        result.has_canonical_format = True
    return result


for _format, _other in (COMPRESSED, COMPRESSED[::-1]):
    takes(f"to{_format}", ("coo",))(functools.partial(_convert, _format))
    takes(f"to{_format}", (_other,), least=SOME)(functools.partial(_convert, _format))


class _Habits(NamedTuple):
    """What ``tocoo`` does, where that differs between formats and between releases of SciPy."""

    copies: bool  # by default
    keeps_flag: bool  # ``has_canonical_format``


@functools.cache
def _habits(format: str, of_matrix: bool) -> _Habits:
    sample = CLASSES[format, of_matrix](np.ones((1, 1)))
    found = sample.tocoo()
    return _Habits(not np.shares_memory(found.data, sample.data), found.has_canonical_format)


def coo_pattern(m: Matrix, *, copy: bool) -> Matrix:
    """Return a csr or csc in coordinate form, over its own values. `copy` is for its indices."""
    x = major(m)
    indices = csr_of(x).indices
    only_if(indices.view(f"u{indices.itemsize}").max() < x.shape[1])  # Else SciPy raises.
    index = index_dtype(*m.shape) if is_matrix(m) else indices.dtype
    across = copied(m.indices, index) if copy else m.indices.astype(index, copy=False)
    coords = _row_of_each(x).astype(index, copy=False), across
    # The constructor would scan the coordinates four more times.
    result = CLASSES["coo", is_matrix(m)](m.shape, dtype=m.dtype)
    result.data, result.coords = m.data, coords if m.format == "csr" else coords[::-1]
    result.has_canonical_format = _habits(m.format, is_matrix(m)).keeps_flag and m.has_canonical_format
    return result


@takes("tocoo", least=MANY)
def tocoo(m: Matrix, copy: bool | None = None) -> Matrix:
    copy = _habits(m.format, is_matrix(m)).copies if copy is None else bool(copy)
    result = coo_pattern(m, copy=copy)
    result.data = copied(m.data) if copy else m.data
    return result


def _row_of_each(x: Array) -> NDArray:
    return apply(_row_ids, (x,), {"count": x.nnz})._storage.data


def canonical(x: Array) -> Array:
    """Return a major form with sorted rows, in which repeats are added up."""
    return x if is_canonical(x) else apply(_sort_rows, (x,), {"add": True})


def _reorder(m: Matrix, *, add: bool) -> None:
    """Put a csr or csc in order within its own buffers, which its transpose may share."""
    only_if(all(buffer.flags.writeable for buffer in (m.data, m.indices, m.indptr)))
    x = csr_of(apply(_sort_rows, (major(m),), {"add": add}))
    with uninterrupted():
        m.data[: x.nnz], m.indices[: x.nnz], m.indptr[:] = x.data, x.indices, x.indptr
        m.prune()


def _unless(flag: str) -> Measure:
    """Return the measure of a call that does nothing when a flag of SciPy's is set."""
    return lambda m, args, kwargs: -1 if getattr(m, flag) else m.data.size


@takes("sum_duplicates", size=_unless("has_canonical_format"))
def sum_duplicates(m: Matrix) -> None:
    """The calls that start with this in SciPy do so here too, as their caller can see it."""
    if not m.has_canonical_format:
        _reorder(m, add=True)
        m.has_canonical_format = True


@takes("sort_indices", size=_unless("has_sorted_indices"))
def sort_indices(m: Matrix) -> None:
    _reorder(m, add=False)
    m.has_sorted_indices = True


@takes("sum_duplicates", ("coo",), size=_unless("has_canonical_format"))
def sum_coo_duplicates(m: Matrix) -> None:
    only_if(m.ndim == 2 and m.shape[0] <= _ROWS_PER_ENTRY * m.data.size)
    x = without_warnings(converted(m, "csr"))
    found = _row_of_each(x), csr_of(x).indices
    coords = tuple(own(ids, (m,), old.dtype) for ids, old in zip(found, m.coords, strict=True))
    with uninterrupted():
        m.data, m.coords, m.has_canonical_format = own(csr_of(x).data, (m,)), coords, True

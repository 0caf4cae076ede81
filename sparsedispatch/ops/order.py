"""Operators that order the elements along an axis: `sort` and `keep_top`."""

import functools
import operator
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from ..algorithms import convert, order
from ..algorithms.guard import EXPLICIT, Guard
from ..backends.order import sort_values
from ..backends.top import keep_top_rows
from ..core.decision import Decision, Layout, Mode
from ..core.fills import about_pattern
from ..core.operator import Bound, Operator, also_dense, declare
from ..core.rules import same_storage
from ..storage import Dense, NDArray, Rows, Sparse, Spec, Storage
from .shapes.rearrange import reshape
from .storage import always, as_many, sparse_mask

_MOST_LINES = 1 << 24  # that get an indptr of their own, however little is stored


def _is_by_columns(x: Spec, axis: int) -> bool:
    """Tell whether a result is a lazy transpose. It is compressed by its lines, unless they are too many."""
    is_turned = x.transposed == bool(axis)
    return x.transposed if is_turned and x.shape[1 - axis] > _MOST_LINES else not axis


def _sort_arguments(
    a: Any, axis: int | None = -1, kind: str | None = None, order: None = None, *, stable: bool | None = None
) -> Bound:
    options = {"kind": kind, "order": order, "stable": stable}
    given = {name: value for name, value in options.items() if value is not None}
    return (a,), {"axis": None if axis is None else operator.index(axis), **given}


def _describe_sort(x: Spec, axis: int | None, **options: Any) -> Layout:
    np.sort(np.zeros((1,) * x.ndim), axis, **options)  # raises what NumPy does for bad arguments
    if axis is None:
        return Layout((x.size,), x.dtype)
    return Layout(x.shape, x.dtype, x.stype == "csr" and _is_by_columns(x, axis % 2))


def _sort_rule(x: Spec, axis: int | None, **options: Any) -> Decision:
    return Decision(Mode.FComputeEx, "row_sparse" if axis is None else x.stype, "zeros sort to one stretch")


def _sort(guard: Guard, x: Sparse, axis: int | None, **options: Any) -> Storage:
    if axis is None:  # The order of the values does not matter, and so neither do their positions.
        x = Rows.of(x.data.reshape(-1), np.arange(x.nnz), (x.size,))
    axis = (axis or 0) % x.ndim
    if isinstance(x, Rows):
        return order.sort_row_sparse(x, axis)
    return order.along(sort_values, x, axis, _is_by_columns(x.spec, axis), guard)


def _sorted_bound(out: Spec, x: Spec, axis: int | None, **options: Any) -> int:
    """The stored rows of a row_sparse may part, for both its ends."""
    if axis is None:
        return x.stored
    return as_many(out, x) * (2 if x.stype == "row_sparse" and x.ndim > 1 and not axis % x.ndim else 1)


def _unsorted(guard: Guard, x: Storage, head: Storage, axis: int) -> Storage:
    x = convert.to_csr(x, guard) if x.transposed else x
    return x.with_data(order.unsort(x, head, axis))


_unsort = Operator(
    name="unsort",
    bind=lambda x, head, axis: ((x, head), {"axis": axis}),
    dense=lambda x, head, axis: order.unsort(Dense(x), Dense(head), axis),
    describe=lambda x, head, axis: Layout(x.shape, head.dtype),
    rule=same_storage("the head is read where the stored values are sorted to"),
    kernel=_unsorted,
    nnz_bound=as_many,
)


def _sort_gradient(stored: bool, grad: Any, out: Any, x: Any, axis: int | None, **options: Any) -> Any:
    """At a tie, the mean of the slopes to both sides."""
    if not stored and x.stype != "dense":  # The one dense copy, as absent elements have a place too.
        x = x + np.zeros((), x.dtype)
    if axis is None:
        return reshape(_unsort(reshape(x, -1), grad, 0), x.shape, stype=x.stype)
    return _unsort(x, grad, axis % x.ndim)


sort = declare(
    Operator(
        name="sort",
        summary="`a`, sorted along `axis`, with nan last. Absent zeros take their places, and stay absent.",
        bind=_sort_arguments,
        dense=np.sort,
        describe=_describe_sort,
        rule=_sort_rule,
        kernel=_sort,
        nnz_bound=_sorted_bound,
        grads=(functools.partial(_sort_gradient, False),),
        masked_grads=(functools.partial(_sort_gradient, True),),
    )
)


def _top_arguments(x: Any, k: int, axis: int = -1) -> Bound:
    if isinstance(k, bool) or not hasattr(k, "__index__"):
        raise TypeError(f"k must be an integer, not {k!r}")
    if k < 0:
        raise ValueError(f"k must not be negative, and is {k}")
    return (x,), {"k": operator.index(k), "axis": normalize_axis_index(axis, 2)}


def _describe_top(x: Spec, k: int, axis: int) -> Layout:
    if x.ndim != 2:
        raise ValueError(f"x must be a matrix, not of shape {x.shape}")
    if x.dtype.kind == "c":
        raise TypeError(f"values must be real, not {x.dtype}")
    return Layout(x.shape, x.dtype, _is_by_columns(x, axis))


def _top(guard: Guard, x: Storage, k: int, axis: int) -> Storage:
    return order.along(lambda rows: keep_top_rows(rows, k), x, axis, _is_by_columns(x.spec, axis), guard)


def _top_of_dense(x: NDArray, k: int, axis: int) -> Storage:
    """A dense array stores every element, zeros too."""
    lines = np.ascontiguousarray(x if axis else x.T)
    found = keep_top_rows(convert.to_csr(Rows.of(lines, np.arange(len(lines)), lines.shape), EXPLICIT), k)
    return found if axis else found.T


keep_top = declare(
    Operator(
        name="keep_top",
        summary="The `k` largest stored entries along `axis`, as a csr. nan is largest; lower ids win ties.",
        bind=_top_arguments,
        dense=_top_of_dense,
        describe=_describe_top,
        rule=also_dense(lambda x, k, axis: Decision(Mode.FComputeEx, "csr", "only stored entries take part")),
        kernel=_top,
        on_fill=about_pattern(),
        nnz_bound=lambda out, x, k, axis: min(x.stored, k * x.shape[1 - axis]),
        grads=(lambda grad, out, x, k, axis: sparse_mask(grad, out),),
        pattern_suffices=always,
        example=lambda x: ((x, 2), {}),
    )
)

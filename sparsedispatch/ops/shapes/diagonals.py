"""Operators on the diagonals of a matrix, or of a stack of them."""

import math
import operator
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from ...algorithms.shapes import diagonals
from ...core.decision import Choice, Decision, Layout, Mode
from ...core.detours import ByKernel
from ...core.operator import Bound, Operator, also_dense, declare
from ...core.rules import dense_result
from ...core.sharing import MAY_VIEW
from ...storage import Dense, NDArray, Shape, Spec, Storage
from ..elementwise.rule import sparse_outcome
from ..storage import as_many, sparse_mask

Line: TypeAlias = tuple[int, int, int]  # a diagonal's offset, and its two axes


def _diagonal_arguments(a: Any, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Bound:
    return (a,), {"line": (operator.index(offset), operator.index(axis1), operator.index(axis2))}


def _checked(shape: Shape, line: Line) -> Line:
    """Return a diagonal's offset, no further out than the corners, and its axes, counted from the front."""
    if len(shape) < 2:
        raise ValueError("diag requires an array of at least two dimensions")
    axis1, axis2 = (normalize_axis_index(axis, len(shape)) for axis in line[1:])
    if axis1 == axis2:
        raise ValueError("axis1 and axis2 cannot be the same")
    return min(max(line[0], -shape[axis1]), shape[axis2]), axis1, axis2


def _diagonal_shape(shape: Shape, line: Line) -> Shape:
    offset, axis1, axis2 = _checked(shape, line)
    length = max(min(shape[axis1] + min(offset, 0), shape[axis2] - max(offset, 0)), 0)
    return (*(side for axis, side in enumerate(shape) if axis not in (axis1, axis2)), length)


def _choose_kernel(out: Spec, a: Spec, line: Line) -> Callable[..., Storage]:
    arguments = *_checked(a.shape, line), out.shape
    return lambda call, a, line: Dense(diagonals.diagonal(a, *arguments))


def _diagonal_gradient(grad: Any, out: Any, a: Any, line: Line) -> Any:
    offset, axis1, axis2 = _checked(a.shape, line)
    if a.transposed:  # It may have more rows than an indptr could hold.
        return _from_diagonal(grad, shape=a.shape[::-1], line=(offset, 1 - axis1, 1 - axis2), storage="csr").T
    storage = "row_sparse" if a.stype == "dense" and grad.stype != "dense" else a.stype
    if a.stype == "row_sparse" and a.ndim == 2 and a.shape[0] < out.size * a.shape[1]:
        storage = "csr"  # An indptr is then smaller than the rows that the diagonal crosses.
    return _from_diagonal(grad, shape=a.shape, line=(offset, axis1, axis2), storage=storage)


diagonal = declare(
    Operator(
        name="diagonal",
        summary="The elements `a[i, i + offset]`, along a new last axis.",
        bind=_diagonal_arguments,
        dense=lambda a, line: a.diagonal(*_checked(a.shape, line)),
        describe=lambda a, line: Layout(_diagonal_shape(a.shape, line), a.dtype),
        rule=dense_result("the diagonal is looked up among the stored entries"),
        kernel=Choice(_choose_kernel),
        shares=MAY_VIEW,
        grads=(_diagonal_gradient,),
    )
)


def _stored_from_diagonal(out: Spec, values: Spec, **params: Any) -> int:
    return values.stored * (1 if out.stype == "csr" else math.prod(out.shape[1:]))


# The adjoint of `diagonal`. Only backward calls it, so it is not registered.
_from_diagonal = Operator(
    name="diagonal_gradient",
    bind=lambda values, **params: ((values,), params),
    dense=ByKernel(diagonals.on_diagonal),
    describe=lambda values, shape, **params: Layout(shape, values.dtype),
    rule=also_dense(
        lambda values, storage, **params: Decision(Mode.FComputeEx, storage, "only the diagonal is written")
    ),
    kernel=diagonals.on_diagonal,
    nnz_bound=_stored_from_diagonal,
)


def _describe_triangle(m: Spec, k: int) -> Layout:
    if not m.ndim:
        raise TypeError("a 0-d array has no triangles")
    return Layout(m.shape * 2 if m.ndim == 1 else m.shape, m.dtype)


def _triangle_rule(m: Spec, k: int, stype: str | None = None) -> Decision:
    if m.ndim == 1:
        return Decision(Mode.Fallback, "dense", "a 1-D array is repeated in every row of a square matrix")
    return sparse_outcome(m.stype, stype, m.shape, "entries outside the triangle are dropped")


def _triangle(function: Callable[..., NDArray], summary: str) -> Operator:
    def dense(m: NDArray, k: int) -> NDArray:
        reach = max(m.shape[-2:])  # NumPy's mask overflows for a k that is far outside.
        return function(m, min(max(k, -reach), reach))

    def stored_gradient(grad: Any, out: Any, m: Any, k: int) -> Any:
        return op(sparse_mask(grad, m) if m.ndim > 1 else grad, k)

    op = Operator(
        name=function.__name__,
        summary=summary,
        bind=lambda m, k=0: ((m,), {"k": operator.index(k)}),
        dense=dense,
        describe=_describe_triangle,
        rule=_triangle_rule,
        kernel=lambda call, m, k: diagonals.triangle(m, k, function is np.tril, call),
        nnz_bound=as_many,
        grads=(lambda grad, out, m, k: op(grad, k),),
        masked_grads=(stored_gradient,),
        pattern_suffices=lambda flags, out, m, k: bool(flags[0] and m.ndim > 1),
    )
    return declare(op)


tril = _triangle(np.tril, "`m` with zeros above its `k`-th diagonal.")
triu = _triangle(np.triu, "`m` with zeros below its `k`-th diagonal.")

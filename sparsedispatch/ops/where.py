"""`where`: a choice between two arrays, element by element or row by row."""

import operator
from collections.abc import Sequence
from functools import partial
from typing import Any

import attrs
import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from ..algorithms import convert, large
from ..algorithms import where as kernels
from ..core.call import Call
from ..core.decision import Decision, Description, Layout, is_sparse, shape_of
from ..core.fills import Route
from ..core.operator import Bound, Operator, declare
from ..storage import Dense, Rows, Shape, Spec, Storage, broadcast_shapes, check_dtype
from .elementwise.rule import dense_outcome, sparse_outcome, stored_when_broadcast
from .fill.elementwise import route
from .storage import sparse_mask


def _arguments(cond: Any, x: Any, y: Any, axis: int | None = None) -> Bound:
    return (cond, x, y), {} if axis is None else {"axis": operator.index(axis)}


def _condition_shape(cond: Any, x: Any, y: Any, axis: int | None) -> Shape:
    """Return the shape in which the condition broadcasts against the branches."""
    shape = shape_of(cond)
    if axis is None:
        return shape
    if len(shape) != 1:
        raise ValueError(f"with axis={axis} the condition must be 1-D, not of shape {shape}")
    ndim = max(len(shape_of(x)), len(shape_of(y)), 1)
    return shape + (1,) * (ndim - 1 - normalize_axis_index(axis, ndim))


def _shape(cond: Description, x: Description, y: Description, axis: int | None) -> Shape:
    branches, own = broadcast_shapes(shape_of(x), shape_of(y)), _condition_shape(cond, x, y, axis)
    try:
        return broadcast_shapes(own, shape_of(x), shape_of(y))
    except ValueError as error:
        if axis is not None:
            raise ValueError(
                f"the condition has {own[0]} elements, but axis {axis} of the branches has {branches[axis]}"
            ) from None
        if own == branches[:1]:
            raise ValueError(f"{error}. Pass axis=0 for a condition that picks whole rows") from None
        raise


def _describe(cond: Description, x: Description, y: Description, axis: int | None = None) -> Layout:
    with np.errstate(all="ignore"):
        sample = np.where(True, *(np.zeros(1, b.dtype) if isinstance(b, Spec) else b for b in (x, y)))
    return Layout(_shape(cond, x, y, axis), check_dtype(sample.dtype))


def _is_zero(operand: Any) -> bool:
    return not hasattr(operand, "stype") and operand == 0


def _is_mostly_zero(branch: Any) -> bool:
    return is_sparse(branch) or _is_zero(branch)


def _has_pattern(cond: Any, x: Any, y: Any) -> bool:
    """Tell whether there are sparse operands, and the result is zero wherever none stores anything."""
    if is_sparse(cond):
        return _is_mostly_zero(y)
    return _is_mostly_zero(x) and _is_mostly_zero(y) and (is_sparse(x) or is_sparse(y))


def _rule(
    cond: Description, x: Description, y: Description, axis: int | None = None, stype: str | None = None
) -> Decision:
    specs = [operand for operand in (cond, x, y) if isinstance(operand, Spec)]
    kinds = {spec.stype for spec in specs}
    shape = _shape(cond, x, y, axis)
    if stype != "dense" and _has_pattern(cond, x, y):
        natural = stype or ("csr" if "csr" in kinds else "row_sparse")
        if _is_mostly_zero(x):
            return sparse_outcome(natural, stype, shape, "each branch is sparse or 0")
        if stype is not None:
            return sparse_outcome(natural, stype, shape, "x is read only where the condition is true")
    return dense_outcome(specs, stype, shape)


def _dense(cond: Any, x: Any, y: Any, axis: int | None = None) -> Any:
    return large.where(cond if axis is None else cond.reshape(_condition_shape(cond, x, y, axis)), x, y)


def _direct(cond: Any, x: Any, y: Any) -> Any:
    found = np.where(cond, x, y)
    return None if found.dtype.hasobject else found  # as from an integer past 64 bits


def _kernel(call: Call, cond: Any, x: Any, y: Any, axis: int | None = None) -> Storage:
    out = call.out
    if axis is not None:
        shape = _condition_shape(cond, x, y, axis)
        values = cond.data.reshape(len(cond.data), *shape[1:])
        cond = Rows(values, cond.indices, shape) if is_sparse(cond) else Dense(values)
    elif not isinstance(cond, Storage):
        cond = Dense(np.array(bool(cond)))
    # NumPy's own where converts a scalar, so that one out of range comes out the same.
    first, second = (
        branch if isinstance(branch, Storage) else Dense(np.where(True, branch, np.zeros((), out.dtype)))
        for branch in (x, y)
    )
    if out.stype == "dense":
        return kernels.into_dense(cond, first, second, out.shape, out.dtype, call)
    branches = (None if _is_zero(x) else first, None if _is_zero(y) else second)
    return kernels.into_sparse(cond, *branches, out, call)


def _stored(out: Spec, cond: Description, x: Description, y: Description, axis: int | None = None) -> int:
    def count(operand: Description) -> int:
        if isinstance(operand, Spec) and operand.stype != "dense":
            return stored_when_broadcast(operand, out)
        return 0 if _is_zero(operand) else out.size

    if isinstance(cond, Spec):
        cond = attrs.evolve(cond, shape=_condition_shape(cond, x, y, axis))
    return min(count(x), count(cond) if is_sparse(cond) else out.size) + count(y)


def _gradient(when: bool, grad: Any, out: Any, cond: Any, x: Any, y: Any, axis: int | None = None) -> Any:
    """The head where a branch was chosen. It is selected, as a product with the mask would pass a nan on."""
    stype = None
    if is_sparse(grad):
        stype = grad.stype
    elif when and is_sparse(cond) and is_sparse(x):  # A dense gradient could outgrow every operand.
        stype = "csr" if out.ndim == 2 and "csr" in (cond.stype, x.stype) else "row_sparse"
    return where(cond, *((grad, 0) if when else (0, grad)), axis, stype=stype)


def _masked_gradient(when: bool, grad: Any, out: Any, cond: Any, x: Any, y: Any, **params: Any) -> Any:
    branch = x if when else y
    if branch.shape == out.shape:
        grad = sparse_mask(grad, branch)
    return _gradient(when, grad, out, cond, x, y, **params)


def _pattern_suffices(
    flags: Sequence[bool | None], out: Any, cond: Any, x: Any, y: Any, **params: Any
) -> bool:
    """The result stores all that a branch stores where it is chosen, and a dense branch stores everything."""
    wants_more = (flag is False and is_sparse(b) for flag, b in zip(flags[1:], (x, y), strict=True))
    return _has_pattern(cond, x, y) and not any(wants_more)


def _on_fill(op: Operator, out: Layout, *inputs: Description, axis: int | None = None) -> Route | None:
    cond, x, y = inputs
    if axis is None:
        return route(np.where, op.grads, op, out, *inputs)
    shape = _condition_shape(cond, x, y, axis)
    assert isinstance(cond, Spec)
    lined = Spec(shape, cond.dtype)
    found = route(np.where, op.grads, op, out, lined, x, y)
    if found is None:
        return None

    def kernel(call: Call, cond: Storage, x: Any, y: Any, axis: int) -> Any:
        return found.kernel(call, Dense(convert.to_dense(cond).reshape(shape)), x, y)

    return attrs.evolve(found, kernel=kernel)


where = declare(
    Operator(
        name="where",
        summary="`x` where `cond` is not zero, and `y` elsewhere. With `axis=0`, a 1-D `cond` picks rows.",
        bind=_arguments,
        dense=_dense,
        direct=_direct,
        describe=_describe,
        rule=_rule,
        kernel=_kernel,
        on_fill=_on_fill,
        nnz_bound=_stored,
        grads=(None, partial(_gradient, True), partial(_gradient, False)),
        masked_grads=(None, partial(_masked_gradient, True), partial(_masked_gradient, False)),
        pattern_suffices=_pattern_suffices,
        scalars=True,
    )
)

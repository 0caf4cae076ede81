"""Operators on storage itself: casts, copies, and the values behind a pattern."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..algorithms import broadcast, convert, gather, merge
from ..algorithms.guard import EXPLICIT
from ..algorithms.indexing import read
from ..core.call import Call
from ..core.decision import Decision, Layout, Mode
from ..core.fills import about_pattern
from ..core.operator import Bound, Operator, also_dense, declare
from ..core.rules import dense_result, same_storage
from ..core.sharing import MAY_VIEW, Sharing, view_if_alike
from ..storage import (
    Csc,
    Dense,
    Rows,
    Spec,
    Storage,
    aligned_copy,
    broadcast_shapes,
    check_dtype,
    check_stype,
)
from .elementwise.rule import stored_when_broadcast
from .fill import storage as on_fill

__all__ = [
    "astype",
    "cast_storage",
    "copy",
    "eliminate_zeros",
    "sparse_mask",
    "stop_gradient",
    "stored_values",
    "with_data",
]


def pass_through(grad: Any, *values: Any, **params: Any) -> Any:
    """The gradient of an operator that changes no value."""
    return grad


def unchanged(x: Spec, **params: Any) -> Layout:
    """Describe a result that is like its operand, lazy transposition included."""
    return Layout(x.shape, x.dtype, x.transposed)


def as_many(out: Spec, x: Spec, *others: Any, **params: Any) -> int:
    """Bound a result that stores what its first operand does."""
    return stored_when_broadcast(x, out)


def inherited(flags: Sequence[bool | None], *values: Any, **params: Any) -> bool:
    """A result wants its gradient at stored positions alone if its first operand does."""
    return bool(flags[0])


def always(*values: Any, **params: Any) -> bool:
    """A result that is zero off its pattern, whatever the operands hold, wants its gradient there alone."""
    return True


def _cast_arguments(x: Any, stype: str | None = None) -> Bound:
    """As a keyword, `stype` goes straight to the dispatcher, so the rule checks that there is one."""
    return (x,), {"stype": stype}


def _cast_rule(x: Spec, stype: str) -> Decision:
    return Decision(Mode.FComputeEx, check_stype(stype), "the conversion was asked for by name")


cast_storage = declare(
    Operator(
        name="cast_storage",
        summary="`x` in another storage type. It is explicit, so it is no fallback and has no limit.",
        bind=_cast_arguments,
        dense=np.asarray,
        describe=lambda x: Layout(x.shape, x.dtype, explicit=True),
        rule=also_dense(_cast_rule),
        kernel=lambda call, x: convert.to_stype(x, call.out.stype, EXPLICIT),
        on_fill=on_fill.cast,
        shares=view_if_alike,
        nnz_bound=as_many,
        grads=(pass_through,),
        pattern_suffices=inherited,
        example=lambda x: ((x, "csr"), {}),
    )
)


def _check_order(order: str | None) -> None:
    """An Array does not show its memory order, so any that NumPy knows is as good as another."""
    if order not in (None, *"CFAKcfak"):
        raise ValueError(f"order must be 'C', 'F', 'A' or 'K', not {order!r}")


def _copy_arguments(a: Any, order: str | None = "K") -> Bound:
    _check_order(order)
    return (a,), {}


def _astype_arguments(
    x: Any, dtype: Any, order: str | None = "K", casting: str = "unsafe", subok: bool = True,
    copy: bool = True,
) -> Bound:  # fmt: skip
    _check_order(order)
    return (x,), {"dtype": check_dtype(dtype), "casting": casting, "copy": copy}


def _describe_astype(x: Spec, **params: Any) -> Layout:
    if not np.can_cast(x.dtype, params["dtype"], params["casting"]):
        raise TypeError(f"cannot cast from {x.dtype} to {params['dtype']} by the rule {params['casting']!r}")
    return Layout(x.shape, params["dtype"], x.transposed)


astype = declare(
    Operator(
        name="astype",
        summary="`x` with another dtype.",
        bind=_astype_arguments,
        dense=np.ndarray.astype,
        direct=np.ndarray.astype,
        describe=_describe_astype,
        rule=same_storage("zero is zero in every dtype"),
        kernel=lambda call, x, **params: x.with_data(x.data.astype(**params)),
        on_fill=on_fill.alike,
        shares=Sharing(pattern=0, may_view=0),
        nnz_bound=as_many,
        grads=(pass_through,),
        pattern_suffices=inherited,
        example=lambda x: ((x, "float32"), {}),
    )
)

copy = declare(
    Operator(
        name="copy",
        summary="A snapshot of `a` that owns its values.",
        bind=_copy_arguments,
        dense=aligned_copy,
        direct=aligned_copy,
        describe=unchanged,
        rule=same_storage(),
        kernel=lambda call, x: x.copy(),
        on_fill=on_fill.alike,
        shares=Sharing(pattern=0),
        nnz_bound=as_many,
        grads=(pass_through,),
        pattern_suffices=inherited,
    )
)

stop_gradient = declare(
    Operator(
        name="stop_gradient",
        summary="`x`, as a constant for backward.",
        dense=np.asarray,
        describe=unchanged,
        rule=same_storage(),
        kernel=lambda call, x: x,
        on_fill=on_fill.alike,
        shares=view_if_alike,
        nnz_bound=as_many,
        grads=(None,),
    )
)


def _eliminate_zeros(call: Call, x: Storage) -> Storage:
    if isinstance(x, Rows):
        return merge.select(x, np.asarray(x.data.any(axis=tuple(range(1, x.ndim)))))
    if isinstance(x, Csc):
        return merge.select(x.T, x.data != 0).T
    return merge.select(convert.to_csr(x, call), x.data != 0)


eliminate_zeros = declare(
    Operator(
        name="eliminate_zeros",
        summary="`x` without its stored zeros (csr) or its stored rows of zeros (row_sparse).",
        dense=np.asarray,
        describe=lambda x: Layout(x.shape, x.dtype),
        rule=same_storage(),
        kernel=_eliminate_zeros,
        on_fill=about_pattern(),
        pattern_suffices=inherited,
        shares=MAY_VIEW,
        nnz_bound=as_many,
        grads=(pass_through,),
    )
)


def values_shape(x: Any) -> tuple[int, ...]:
    """Return the shape of the stored values of a Spec: an upper bound, if its ``nnz`` is one or unknown."""
    if x.stype == "row_sparse":
        return (x.stored_rows if x.size else x.shape[0], *x.shape[1:])
    shape: tuple[int, ...] = (x.stored,) if x.stype == "csr" else x.shape
    return shape


stored_values = declare(
    Operator(
        name="stored_values",
        summary="The values that `x` stores, as a dense Array: `x.data`, but differentiable.",
        dense=np.asarray,
        describe=lambda x: Layout(values_shape(x), x.dtype, upper_bound=x.stype != "dense"),
        rule=dense_result("the stored values are read as they are"),
        kernel=lambda call, x: Dense(convert.to_stype(x, x.stype, call).data),
        on_fill=about_pattern(),
        shares=lambda out, x: Sharing(values=0) if out.stype == "dense" and not x.transposed else MAY_VIEW,
        grads=(lambda grad, out, x: with_data(x, grad.tostype("dense")),),
    )
)


def _describe_with_data(x: Spec, values: Spec) -> Layout:
    expected = values_shape(x)
    first = int(x.stype != "dense")  # The length of that axis is checked against the data.
    if values.ndim != len(expected) or values.shape[first:] != expected[first:]:
        shown = ", ".join(["stored"] * first + [str(length) for length in expected[first:]])
        raise ValueError(f"values has shape {values.shape}, but must have ({shown})")
    if values.stype != "dense" and x.stype != "dense":
        raise TypeError(f"values must be dense, not {values.stype}")
    return Layout(x.shape, values.dtype)


def _with_data(call: Call, x: Storage, values: Storage) -> Storage:
    if isinstance(x, Dense):
        return values
    if values.shape != x.data.shape:
        raise ValueError(f"values has shape {values.shape}, but the stored values have {x.data.shape}")
    data = values.data.copy() if values.borrowed else np.ascontiguousarray(values.data)
    return convert.to_stype(x, x.stype, call).with_data(data)


def _values_gradient(grad: Any, out: Any, x: Any, values: Any) -> Any:
    # In a plan the result has the exact count of entries, where `x` may have only a bound.
    return (
        grad if x.stype == "dense" else stored_values(sparse_mask(grad, out if out.stype == x.stype else x))
    )


with_data: Operator = declare(
    Operator(
        name="with_data",
        summary="The pattern of `x` over other stored values.",
        bind=lambda x, values: ((x, values), {}),
        dense=lambda x, values: values.copy(),
        describe=_describe_with_data,
        rule=same_storage("the pattern is kept"),
        kernel=_with_data,
        on_fill=about_pattern(),
        shares=Sharing(pattern=0, may_view=1),
        nnz_bound=lambda out, x, values: as_many(out, x) if x.stype == "dense" else values.size,
        grads=(None, _values_gradient),
        pattern_suffices=always,
        example=lambda x: ((x, Spec(values_shape(x), x.dtype)), {}),
    )
)


def _describe_mask(x: Spec, mask: Spec) -> Layout:
    if broadcast_shapes(x.shape, mask.shape) != mask.shape:
        raise ValueError(f"x has shape {x.shape}, which does not broadcast to the mask's, {mask.shape}")
    return Layout(mask.shape, x.dtype)


def _mask_rule(x: Spec, mask: Spec) -> Decision:
    if mask.stype == "dense":
        return Decision(Mode.Fallback, "dense", "a dense mask stores every position")
    return Decision(Mode.FComputeEx, mask.stype, "x is read where the mask stores something")


def _mask(call: Call, x: Storage, mask: Storage) -> Storage:
    if isinstance(mask, Rows):
        convert.reserve_rows(len(mask.indices), mask.shape, x.dtype.itemsize, call)
        if x.stype == "csr" and x.shape == mask.shape:  # Its other rows are never made whole.
            x = read.retain(x, mask.indices, call)
        rows = broadcast.lift_dense(x, mask.ndim) if isinstance(x, Dense) else None
        values = gather.at_rows(rows or broadcast.lift_rows(x, mask.ndim, call), mask.indices)
        if values.shape != mask.data.shape:
            values = np.broadcast_to(values, mask.data.shape).copy()
        return mask.with_data(np.ascontiguousarray(values))
    pattern = convert.to_csr(mask, call)
    if x.ndim < 2:
        x = broadcast.lift_dense(x, 2) if isinstance(x, Dense) else broadcast.lift_csr(x, call)
    return pattern.with_data(np.ascontiguousarray(gather.at_entries(x, pattern)))


sparse_mask: Operator = declare(
    Operator(
        name="sparse_mask",
        summary="`x` at the positions that `mask` stores, and zero elsewhere.",
        bind=lambda x, mask: ((x, mask), {}),
        dense=lambda x, mask: np.broadcast_to(x, mask.shape).copy(),
        describe=_describe_mask,
        rule=_mask_rule,
        kernel=_mask,
        on_fill=on_fill.mask,
        shares=Sharing(pattern=1),
        nnz_bound=lambda out, x, mask: as_many(out, mask),
        grads=(lambda grad, out, x, mask: grad if mask.stype == "dense" else sparse_mask(grad, mask), None),
        pattern_suffices=always,
    )
)

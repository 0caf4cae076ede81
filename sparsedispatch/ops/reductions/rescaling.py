"""The operators that rescale an array by a reduction of it, and so keep its shape."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from ...algorithms.guard import EXPLICIT, Guard
from ...algorithms.reductions import rescale
from ...algorithms.reductions.statistics import inexact_type
from ...core.decision import Decision, Layout, Mode
from ...core.fills import is_filled
from ...core.operator import Bound, Operator, Unread, declare
from ...core.rules import same_storage
from ...storage import Dense, NDArray, Spec, Storage
from ..elementwise.ufuncs import exp
from ..fill.reductions import rescaling
from ..graph.declarations import edge_softmax_gradient
from ..storage import as_many, inherited
from .arguments import check_ord
from .axes import Axis, check_axis, reduced
from .frame import Frame, as_dense, as_divisor, frame_for
from .totals import norm, norm_slope, sum

__all__ = ["log_softmax", "normalize", "softmax"]

_KEEPS_PATTERN = same_storage("only stored entries are rescaled")


def _describe(x: Spec, axis: Axis, **params: Any) -> Layout:
    np.zeros((1,) * x.ndim).sum(axis)  # raises what NumPy does for a bad axis
    if "stored_only" in params and x.dtype.kind == "c":
        raise TypeError(f"values must be real, not {x.dtype}")
    return Layout(x.shape, inexact_type(x.dtype))


def _rescaling(algorithm: Callable[..., Storage], **fields: Any) -> Operator:
    """Declare an operator from ``algorithm(x, axes, dtype, guard, **params)``, which takes any storage."""

    @np.errstate(all="ignore")
    def kernel(guard: Guard, x: Storage, axis: Axis, stored_only: bool = False, **params: Any) -> Storage:
        if not x.nnz:
            return x.with_data(x.data.astype(inexact_type(x.dtype)))
        return algorithm(x, reduced(axis, x.ndim), inexact_type(x.dtype), guard, **params)

    def dense(x: NDArray, **params: Any) -> NDArray:
        return kernel(EXPLICIT, Dense(x), **params).data

    return declare(Operator(dense=dense, kernel=kernel, on_fill=rescaling, describe=_describe, **fields))


def _normalize_arguments(x: Any, ord: Any = 2, axis: Any = -1) -> Bound:
    if (order := check_ord(ord)) <= 0:
        raise ValueError(f"ord must be positive, not {ord!r}")
    return (x,), {"ord": order, "axis": check_axis(axis)}


def _normalize_gradient(stored: bool, grad: Any, out: Any, x: Any, ord: float, axis: Axis) -> Any:
    """``(grad - slope * sum(grad * out)) / norm``, and zero in a group of zeros."""
    axes = reduced(axis, x.ndim)
    has_whole_groups = x.stype == "row_sparse" and 0 not in axes  # Then absent rows are groups of zeros.
    frame = frame_for(x, axes, grad, out, stored or has_whole_groups)
    values, head = frame.values, frame.read(grad)
    norms = frame.reduce(norm, values, ord=ord)
    divisors = as_divisor(norms)
    direct = head / divisors
    own = frame if ord in (1, 2) else frame.stored()
    if own is frame:
        slope = norm_slope(frame, values, norms, ord)
    else:
        slope = own.pack(norm_slope(own, own.values, own.read(norms), ord))
    return frame.pack(direct - slope * (frame.reduce(sum, direct * values) / divisors))


normalize = _rescaling(
    rescale.normalize,
    name="normalize",
    summary="`x` over its entry-wise norm along `axis`. An all-zero row stays zero.",
    bind=_normalize_arguments,
    rule=_KEEPS_PATTERN,
    nnz_bound=as_many,
    grads=(partial(_normalize_gradient, False),),
    masked_grads=(partial(_normalize_gradient, True),),
    pattern_suffices=inherited,
)


def _softmax_arguments(x: Any, axis: Any = -1, stored_only: bool = False) -> Bound:
    return (x,), {"axis": check_axis(axis), "stored_only": bool(stored_only)}


def _softmax_rule(x: Spec, axis: Axis, stored_only: bool) -> Decision:
    if stored_only:
        return _KEEPS_PATTERN(x)
    return Decision(Mode.Fallback, "dense", "exp(0) is 1, so absent entries get a share too")


def _softmax_gradient(log: bool, grad: Any, out: Any, x: Any, axis: Axis, stored_only: bool) -> Any:
    axes = reduced(axis, x.ndim)
    if stored_only and x.stype != "dense":
        frame = Frame(x, axes, x)
    else:  # The forward call made a dense array of this size already.
        out = out if is_filled(out) else as_dense(out)
        frame = frame_for(out, axes, grad, out, stored=False)
    head, result = frame.read(grad), frame.read(out)
    if log:
        return frame.pack(head - exp(result) * frame.reduce(sum, head))
    if stored_only and x.stype == "csr" and axes == (1,):
        return frame.pack(edge_softmax_gradient(frame.x, result, head))
    weighted = head * result
    return frame.pack(weighted - result * frame.reduce(sum, weighted))


def _declare_softmax(name: str, what: str, log: bool) -> Operator:
    return _rescaling(
        partial(rescale.softmax, log=log),
        name=name,
        summary=f"{what} along `axis`. With `stored_only`, absent entries take no part and stay absent.",
        bind=_softmax_arguments,
        rule=_softmax_rule,
        nnz_bound=lambda out, x, axis, stored_only: as_many(out, x) if stored_only else out.size,
        grads=(partial(_softmax_gradient, log),),
        unread=Unread.OPERANDS,
        pattern_suffices=lambda flags, out, x, axis, stored_only: stored_only and x.stype != "dense",
    )


softmax = _declare_softmax("softmax", "`exp(x) / sum(exp(x))`", log=False)
log_softmax = _declare_softmax("log_softmax", "`x - log(sum(exp(x)))`", log=True)

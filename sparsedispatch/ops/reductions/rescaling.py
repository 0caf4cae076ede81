"""The operators that rescale an array by a reduction of it, and so keep its shape."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from ...algorithms.reductions import groups, rescale
from ...core.call import Call
from ...core.decision import Decision, Layout, Mode
from ...core.operator import Bound, Operator, declare
from ...core.rules import same_storage
from ...storage import NDArray, Sparse, Spec
from ..elementwise.ufuncs import exp
from ..storage import as_many, inherited
from .arguments import check_ord
from .axes import Axis, check_axis, reduced
from .frame import Frame, as_dense, as_divisor, frame_for
from .totals import norm, norm_slope, sum

_KEEPS_PATTERN = same_storage("only stored entries are rescaled")


def _result_type(dtype: np.dtype[Any]) -> np.dtype[Any]:
    return dtype if dtype.kind in "fc" else np.dtype(np.float64)


def _describe(x: Spec, axis: Axis, **params: Any) -> Layout:
    np.zeros((1,) * x.ndim).sum(axis)  # raises what NumPy does for a bad axis
    return Layout(x.shape, _result_type(x.dtype))


def _whole(x: NDArray, axis: Axis) -> groups.Block:
    return groups.Block(x, reduced(axis, x.ndim), x.shape)


def _normalize_arguments(x: Any, ord: Any = 2, axis: Any = -1) -> Bound:
    if (order := check_ord(ord)) <= 0:
        raise ValueError(f"ord must be positive, not {ord!r}")
    return (x,), {"ord": order, "axis": check_axis(axis)}


@np.errstate(all="ignore")
def _normalize_dense(x: NDArray, ord: float, axis: Axis) -> NDArray:
    return rescale.normalize(_whole(x, axis), _result_type(x.dtype), ord)[0]


@np.errstate(all="ignore")
def _normalize(call: Call, x: Sparse, ord: float, axis: Axis) -> Sparse:
    if not x.nnz:
        return x.with_data(x.data.astype(call.out.dtype))
    return rescale.normalize_sparse(x, reduced(axis, x.ndim), call.out.dtype, ord, call)


def _normalize_gradient(stored: bool, grad: Any, out: Any, x: Any, ord: float, axis: Axis) -> Any:
    """``(grad - slope * sum(grad * out)) / norm``, and zero in a group of zeros."""
    axes = reduced(axis, x.ndim)
    has_whole_groups = x.stype == "row_sparse" and 0 not in axes  # Then absent rows are groups of zeros.
    frame = frame_for(x, axes, grad, stored or has_whole_groups)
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


normalize = declare(
    Operator(
        name="normalize",
        summary="`x` over its entry-wise norm along `axis`. An all-zero row stays zero.",
        bind=_normalize_arguments,
        dense=_normalize_dense,
        describe=_describe,
        rule=_KEEPS_PATTERN,
        kernel=_normalize,
        nnz_bound=as_many,
        grads=(partial(_normalize_gradient, False),),
        masked_grads=(partial(_normalize_gradient, True),),
        pattern_suffices=inherited,
    )
)


def _softmax_arguments(x: Any, axis: Any = -1, stored_only: bool = False) -> Bound:
    return (x,), {"axis": check_axis(axis), "stored_only": bool(stored_only)}


def _describe_softmax(x: Spec, axis: Axis, stored_only: bool) -> Layout:
    if x.dtype.kind == "c":
        raise TypeError(f"values must be real, not {x.dtype}")
    return _describe(x, axis)


def _softmax_rule(x: Spec, axis: Axis, stored_only: bool) -> Decision:
    if stored_only:
        return _KEEPS_PATTERN(x)
    reason = "exp(0) is 1, so absent entries get a share too"
    return Decision(Mode.Fallback, "dense", reason)


@np.errstate(all="ignore")
def _softmax_dense(log: bool, x: NDArray, axis: Axis, stored_only: bool) -> NDArray:
    return rescale.softmax(_whole(x, axis), _result_type(x.dtype), log)


@np.errstate(all="ignore")
def _softmax(log: bool, call: Call, x: Sparse, axis: Axis, stored_only: bool) -> Sparse:
    if not x.nnz:
        return x.with_data(x.data.astype(call.out.dtype))
    return x.with_data(rescale.softmax(groups.of_sparse(x, reduced(axis, x.ndim), call), call.out.dtype, log))


def _softmax_gradient(log: bool, grad: Any, out: Any, x: Any, axis: Axis, stored_only: bool) -> Any:
    axes = reduced(axis, x.ndim)
    if stored_only and x.stype != "dense":
        frame = Frame(x, axes, x)
    else:  # The forward call made a dense array of this size already.
        out = as_dense(out)
        frame = frame_for(out, axes, grad, stored=False)
    head, result = frame.read(grad), frame.read(out)
    if log:
        return frame.pack(head - exp(result) * frame.reduce(sum, head))
    weighted = head * result
    return frame.pack(weighted - result * frame.reduce(sum, weighted))


def _keeps_to_pattern(flags: Sequence[bool | None], out: Any, x: Any, axis: Axis, stored_only: bool) -> bool:
    return stored_only and x.stype != "dense"


def _declare_softmax(name: str, what: str, log: bool) -> Operator:
    return declare(
        Operator(
            name=name,
            summary=f"{what} along `axis`. With `stored_only`, absent entries take no part and stay absent.",
            bind=_softmax_arguments,
            dense=partial(_softmax_dense, log),
            describe=_describe_softmax,
            rule=_softmax_rule,
            kernel=partial(_softmax, log),
            nnz_bound=lambda out, x, axis, stored_only: as_many(out, x) if stored_only else out.size,
            grads=(partial(_softmax_gradient, log),),
            pattern_suffices=_keeps_to_pattern,
        )
    )


softmax = _declare_softmax("softmax", "`exp(x) / sum(exp(x))`", log=False)
log_softmax = _declare_softmax("log_softmax", "`x - log(sum(exp(x)))`", log=True)

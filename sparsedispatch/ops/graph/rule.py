"""What descriptions say of a graph operator: its checks, its result and its decision.

The count of edge values is checked when a call runs, as a description does not hold it.
"""

import math
from typing import Any

import numpy as np

from ...core.decision import Decision, Layout, Mode, is_sparse
from ...storage import Spec, index_dtype

REDUCTIONS = ("sum", "mean", "max", "min")


def check_reduce(reduce: object) -> str:
    """Return the name of a reduction, or raise ValueError."""
    if not isinstance(reduce, str) or reduce not in REDUCTIONS:
        raise ValueError(f"reduce must be 'sum', 'mean', 'max' or 'min', not {reduce!r}")
    return reduce


def _check_matrix(x: Spec) -> None:
    if x.ndim != 2:
        raise ValueError(f"x must be a matrix, not of shape {x.shape}")


def _check_nodes(name: str, values: Spec, x: Spec, axis: int) -> None:
    if values.shape[:1] != (x.shape[axis],):
        raise ValueError(
            f"{name} has shape {values.shape}, but must have a row for each of the {x.shape[axis]} "
            f"{('rows', 'columns')[axis]} of x"
        )


def _check_edges(name: str, values: Spec) -> None:
    if not values.ndim:
        raise ValueError(f"{name} has shape (), but must have a row for each stored entry of x")


def _check_real(**operands: Spec) -> None:
    for name, operand in operands.items():
        if operand.dtype.kind == "c":
            raise TypeError(f"{name} must be real, not {operand.dtype}")


def _inexact(dtype: np.dtype[Any]) -> np.dtype[Any]:
    return dtype if dtype.kind in "fc" else np.dtype(np.float64)


def _sum_type(left: Spec, right: Spec) -> np.dtype[Any]:
    """Return the dtype of a sum of products: that of ``matmul``, except that booleans are counted."""
    dtype = np.promote_types(left.dtype, right.dtype)
    return np.dtype(np.int64) if dtype.kind == "b" else dtype


def describe_aggregate(x: Spec, h: Spec, *given: Spec, reduce: str) -> Layout:
    _check_matrix(x)
    _check_nodes("h", h, x, 1)
    weights = given[0] if given else x
    if given:
        _check_edges("weights", weights)
        if weights.shape[1:] != h.shape[1 : weights.ndim]:
            raise ValueError(
                f"weights has shape {weights.shape}, whose heads {weights.shape[1:]} must also follow the "
                f"first axis of h, of shape {h.shape}"
            )
    dtype = _sum_type(weights, h)
    if reduce in ("max", "min"):
        _check_real(h=h, **{"weights" if given else "x": weights})
        dtype = np.promote_types(weights.dtype, h.dtype)
    return Layout((x.shape[0], *h.shape[1:]), _inexact(dtype) if reduce == "mean" else dtype)


def describe_winners(x: Spec, h: Spec, weights: Spec, reduce: str) -> Layout:
    return Layout((x.shape[0], *h.shape[1:]), index_dtype(x.shape[1]))


def describe_transposed(x: Spec, grad: Spec, weights: Spec, *winners: Spec, reduce: str) -> Layout:
    return Layout((x.shape[1], *grad.shape[1:]), _sum_type(weights, grad))


def describe_edges(x: Spec, a: Spec, b: Spec, *winners: Spec, reduce: str, head_axes: int) -> Layout:
    return Layout((x.stored, *a.shape[1 : 1 + head_axes]), _sum_type(a, b), upper_bound=is_sparse(x))


def describe_edge_dot(x: Spec, a: Spec, b: Spec) -> Layout:
    _check_matrix(x)
    _check_nodes("a", a, x, 0)
    _check_nodes("b", b, x, 1)
    if a.ndim < 2:
        raise ValueError(f"a has shape {a.shape}, but must have a last axis of features, as in a[:, None]")
    if a.shape[1:] != b.shape[1:]:
        raise ValueError(f"a has shape {a.shape} and b has {b.shape}, but only their first axes may differ")
    return describe_edges(x, a, b, reduce="sum", head_axes=a.ndim - 2)


def describe_softmax(x: Spec, scores: Spec, *grad: Spec) -> Layout:
    _check_matrix(x)
    _check_edges("scores", scores)
    _check_real(scores=scores)
    return Layout(scores.shape, _inexact(np.result_type(scores.dtype, *(spec.dtype for spec in grad))))


def decide(x: Spec, *values: Spec, **params: Any) -> Decision:
    if any(map(is_sparse, values)):
        return Decision(Mode.Fallback, "dense", "node and edge values are read as dense arrays")
    return Decision(Mode.FComputeEx, "dense", "only the stored entries take part")


def decide_transposed(x: Spec, *values: Spec, reduce: str, stype: str | None) -> Decision:
    decision = decide(x, *values)
    if decision.mode is Mode.Fallback or stype == "dense":
        return decision
    return Decision(Mode.FComputeEx, "row_sparse", "only the rows that the stored entries name are computed")


def stored_in_transposed(out: Spec, x: Spec, *values: Spec, reduce: str) -> int:
    return min(x.stored, x.shape[1]) * math.prod(out.shape[1:])

"""Unregistered operators under NumPy's statistics, which treat an array as a sample of numbers."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from ..algorithms import order
from ..core.call import Call
from ..core.decision import Decision, Layout, Mode
from ..core.operator import MultiOperator, Operator
from ..core.rules import dense_result
from ..core.sharing import MAY_VIEW
from ..storage import Dense, NDArray, Sparse, Spec, coo
from .storage import pass_through, unchanged


def _condense(call: Call, x: Sparse, ordered: bool, part: int) -> tuple[Dense, ...]:
    values, zero = x.data.reshape(-1), np.zeros(min(x.size - x.nnz, 1), x.dtype)
    if not ordered:
        return (Dense(np.concatenate((values, zero))),)
    positions = coo.ravel(x.to_coo().coords, x.shape).astype(np.intp, copy=False)
    if x.transposed:
        ascending = positions.argsort()
        values, positions = values[ascending], positions[ascending]
    gap = np.count_nonzero(positions == np.arange(len(positions)))
    places = [gap] * len(zero)
    return Dense(np.insert(values, places, 0)), Dense(np.insert(positions, places, gap))


def _describe_condensed(x: Spec, ordered: bool, part: int) -> Layout:
    if ordered and x.size >= 2**63:
        raise ValueError(f"a position among {x.size} elements does not fit 64 bits")
    length = min(x.stored + 1, x.size, 2**63 - 1)
    return Layout((length,), np.dtype(np.intp) if part else x.dtype, upper_bound=True)


@functools.cache
def condense(name: str, ordered: bool) -> MultiOperator:
    """Return the operator that flattens an array for the function `name`, with one zero for all absent ones.

    If `ordered`, the values are in row-major order, and a second result has their positions.
    """
    return MultiOperator(
        name=name,
        bind=lambda x: ((x,), {"ordered": ordered}),
        dense=lambda x, ordered, part: np.arange(x.size) if part else x.ravel(),
        describe=_describe_condensed,
        rule=dense_result("one zero stands for all absent elements"),
        kernel=_condense,
        shares=MAY_VIEW,
        parts=lambda x: 1 + ordered,
    )


def _weighted_rule(x: Spec, weights: Spec, count: int) -> Decision:
    if weights.stype != "dense":
        return Decision(Mode.Fallback, "dense", "no sparse kernel takes sparse weights")
    return Decision(Mode.FComputeEx, "dense", "one zero has the weight of all absent elements")


def _weighted_dense(x: NDArray, weights: NDArray, quantile: Callable[..., NDArray], count: int) -> NDArray:
    return quantile(x, weights=np.broadcast_to(weights, x.shape), axis=-1).reshape(count, -1)


def _weighted(call: Call, x: Sparse, weights: Dense, quantile: Callable[..., NDArray], count: int) -> Dense:
    if (weights.data < 0).any():
        raise ValueError("Weights must be non-negative.")
    return Dense(order.weighted_quantiles(quantile, x, weights.data, call).reshape(count, -1))


weighted_quantile = Operator(
    name="quantile",
    summary="The `count` results of NumPy's `quantile` for each row of a matrix, with weights.",
    bind=lambda x, weights, **params: ((x, weights), params),
    opaque=("quantile",),
    dense=_weighted_dense,
    describe=lambda x, weights, count: Layout((count, x.shape[0]), x.dtype),
    rule=_weighted_rule,
    kernel=_weighted,
)


def _checked_totals(totals: NDArray) -> Any:
    if not totals.all():
        raise ZeroDivisionError("Weights sum to zero, can't be normalized")
    return totals.copy()


# An operator, and no test in the caller, so that a plan gets past it without values.
checked_totals = Operator(
    name="average",
    summary="Dense sums of weights, none of which may be zero.",
    dense=_checked_totals,
    describe=unchanged,
    rule=dense_result(),
    grads=(pass_through,),
)

"""The graph operators, and the unregistered ones that their gradients call."""

from collections.abc import Callable
from typing import Any

from ...algorithms.guard import EXPLICIT
from ...backends import triton
from ...core.decision import Choice
from ...core.handle import as_array
from ...core.naming import with_context
from ...core.operator import Bound, Operator, declare
from ...storage import Dense, NDArray, Spec, Storage
from ..storage import stored_values, with_data
from . import kernels, rule


def _as_given(*operands: Any, **params: Any) -> Bound:
    return operands, params


def _named(**operands: Any) -> tuple[Any, ...]:
    """Return operands as Arrays or Specs. The error for one that is neither gives its name."""
    arrays = []
    for name, x in operands.items():
        try:
            arrays.append(x if isinstance(x, Spec) else as_array(x))
        except Exception as error:
            raise with_context(error, f"operand {name}") from None
    return tuple(arrays)


def _operator(name: str, compute: Callable[..., Storage], **fields: Any) -> Operator:
    """Return an operator whose first operand is a pattern. If that is dense, every element is an entry."""

    def choose_dense(out: Spec, *operands: Spec, **params: Any) -> Callable[..., Storage]:
        def dense(*arrays: NDArray, **params: Any) -> Storage:
            return kernels.run(compute, out, EXPLICIT, *map(Dense, arrays), **params)

        return dense

    kernel = kernels.as_kernel(compute)
    return Operator(
        name=name,
        dense=Choice(choose_dense),
        kernel=kernel,
        on_device=lambda x, values, *others: kernel if triton.takes(x, values) and not x.transposed else None,
        keeps_pattern=True,
        **{"bind": _as_given, "rule": rule.decide, **fields},
    )


# (x, h, weights, reduce=): which entry each element of a max or a min comes from.
aggregate_winners = _operator("aggregate_winners", kernels.winners, describe=rule.describe_winners)
# (x, grad, weights[, winners], reduce=): the gradient of h.
aggregate_transposed = _operator(
    "aggregate_transposed",
    kernels.transposed,
    describe=rule.describe_transposed,
    rule=rule.decide_transposed,
    nnz_bound=rule.stored_in_transposed,
)
# (x, grad, h[, winners], reduce=, head_axes=): the gradient of the weights.
aggregate_edges = _operator("aggregate_edges", kernels.edges, describe=rule.describe_edges)
# (x, shares, grad): the gradient of the scores.
edge_softmax_gradient = _operator(
    "edge_softmax_gradient", kernels.softmax_gradient, describe=rule.describe_softmax
)


def _dense(values: Any) -> Any:
    """Return a gradient or an operand in the storage in which the forward call held an array of its size."""
    return values if values.stype == "dense" else values.tostype("dense")


def _terms(x: Any, h: Any, given: tuple[Any, ...], reduce: str) -> tuple[Any, list[Any]]:
    """Return the weights of an `aggregate`, and a list of its winners if it has any."""
    weights = _dense(given[0]) if given else stored_values(x).reshape(-1)
    if reduce in ("max", "min"):
        return weights, [aggregate_winners(x, _dense(h), weights, reduce=reduce)]
    return weights, []


def _gradient_of_h(grad: Any, out: Any, x: Any, h: Any, *given: Any, reduce: str) -> Any:
    weights, winners = _terms(x, h, given, reduce)
    return aggregate_transposed(x, _dense(grad), weights, *winners, reduce=reduce)


def _gradient_of_weights(grad: Any, out: Any, x: Any, h: Any, *given: Any, reduce: str) -> Any:
    weights, winners = _terms(x, h, given, reduce)
    return aggregate_edges(x, _dense(grad), _dense(h), *winners, reduce=reduce, head_axes=weights.ndim - 1)


def _gradient_of_x(grad: Any, out: Any, x: Any, h: Any, *given: Any, reduce: str) -> Any:
    if given:
        return None
    values = _gradient_of_weights(grad, out, x, h, reduce=reduce)
    return with_data(x, values if x.stype == "csr" else values.reshape(stored_values(x).shape))


def _aggregate_arguments(x: Any, h: Any, reduce: str = "sum", weights: Any = None) -> Bound:
    given = {} if weights is None else {"weights": weights}
    return _named(x=x, h=h, **given), {"reduce": rule.check_reduce(reduce)}


aggregate = declare(
    _operator(
        "aggregate",
        kernels.aggregate,
        summary="The sum, mean, max or min of `weights[e] * h[column[e]]` over each row's stored entries.",
        bind=_aggregate_arguments,
        describe=rule.describe_aggregate,
        grads=(_gradient_of_x, _gradient_of_h, _gradient_of_weights),
    )
)


def _edge_dot_arguments(x: Any, a: Any, b: Any) -> Bound:
    return _named(x=x, a=a, b=b), {}


edge_dot = declare(
    _operator(
        "edge_dot",
        kernels.edges,
        summary="`(a[row[e]] * b[column[e]]).sum(-1)` for each stored entry of `x`.",
        bind=_edge_dot_arguments,
        describe=rule.describe_edge_dot,
        grads=(
            None,
            lambda grad, out, x, a, b: aggregate(x, _dense(b), weights=_dense(grad)),
            lambda grad, out, x, a, b: aggregate_transposed(x, _dense(a), _dense(grad), reduce="sum"),
        ),
        example=lambda x: ((x, Spec(x.shape, x.dtype), Spec(x.shape, x.dtype)), {}),
    )
)


def _edge_softmax_arguments(x: Any, scores: Any) -> Bound:
    return _named(x=x, scores=scores), {}


edge_softmax = declare(
    _operator(
        "edge_softmax",
        kernels.softmax,
        summary="The softmax of the edge values `scores` within each row of `x`.",
        bind=_edge_softmax_arguments,
        describe=rule.describe_softmax,
        grads=(None, lambda grad, out, x, scores: edge_softmax_gradient(x, _dense(out), _dense(grad))),
        example=lambda x: ((x, Spec((x.stored,), x.dtype)), {}),
    )
)

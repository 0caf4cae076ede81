"""The operators in ``torch.ops.sparsedispatch``, and their derivatives.

`aggregate`, `aggregate_transposed` and `edge_dot` are the three derivatives of one form that is linear in
row values, in column values and in edge values. So they are each other's gradients, to any order. A max or
min is such a form once its ``winners`` are fixed.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

from torch import Tensor

from . import kernels, tables
from .library import Derivatives, Registered, Saved
from .patterns import Pattern, sum_dtype

_BILINEAR = "Tensor first, Tensor second, Tensor? winners, str reduce, int head_axes"


def _for_rows(pattern: Pattern, values: Tensor, *others: Any) -> Tensor:
    return values.new_empty((pattern[0].shape[0] - 1, *values.shape[1:]), dtype=sum_dtype(values))


def _for_columns(pattern: Pattern, values: Tensor, *others: Any) -> Tensor:
    return values.new_empty((pattern[2], *values.shape[1:]), dtype=sum_dtype(values))


def _for_edges(pattern: Pattern, a: Tensor, b: Tensor, winners: Any, reduce: str, head_axes: int) -> Tensor:
    return a.new_empty((pattern[1].shape[0], *a.shape[1 : 1 + head_axes]), dtype=sum_dtype(a))


def _like_scores(pattern: Pattern, scores: Tensor, *others: Any) -> Tensor:
    return scores.new_empty(scores.shape, dtype=sum_dtype(scores))


def _for_product(pattern: Pattern, dense: Tensor, values: Tensor, transposed: bool, check: bool) -> Tensor:
    return (_for_columns if transposed else _for_rows)(pattern, dense)


def _matmul_gradients(saved: Saved, head: Tensor, *, may_be_sparse: bool = False) -> tuple[Any, ...]:
    _, values, transposed, check_finite = saved.arguments
    call = saved.pattern, head, values, not transposed, check_finite
    return (tables.gradient(saved, matmul, kernels.matmul_rows, call) if may_be_sparse else matmul(*call),)


matmul: Registered = Registered(
    "matmul",
    "Tensor dense, Tensor values, bool transposed, bool check_finite",
    kernels.matmul,
    _for_product,
    Derivatives(
        _matmul_gradients,
        lambda saved, tangent, *others: matmul(saved.pattern, tangent, *saved.arguments[1:]),
        lambda wanted, out, dense, *others: (None, None, *others),
    ),
    partial(_matmul_gradients, may_be_sparse=True),
)

aggregate_winners = Registered(
    "aggregate_winners",
    "Tensor h, Tensor weights, str reduce",
    kernels.aggregate_winners,
    lambda pattern, h, *others: _for_rows(pattern, h).to(pattern[1].dtype),
)


def _lacks_winners(winners: Tensor | None, reduce: str) -> bool:
    return winners is None and reduce in ("max", "min")


def _keep_factors(wanted: tuple[bool, ...], out: Tensor, first: Tensor, second: Tensor, *rest: Any) -> Any:
    """Each factor is in the gradient of the other. Both are needed to find the winners."""
    both = _lacks_winners(*rest[:2])
    return None, first if both or wanted[1] else None, second if both or wanted[0] else None, *rest


def _factors(saved: Saved) -> tuple[Tensor, Tensor, tuple[Any, ...]]:
    """Return the two factors of a call, and the further arguments with which it is linear in each."""
    first, second, winners, reduce, head_axes = saved.arguments
    if _lacks_winners(winners, reduce):
        winners = aggregate_winners(saved.pattern, first.detach(), second.detach(), reduce)
    return first, second, (winners, reduce, head_axes)


def _aggregate_gradients(saved: Saved, head: Tensor, *, may_be_sparse: bool = False) -> tuple[Any, ...]:
    (h, weights, form), of_h = _factors(saved), None
    call = saved.pattern, head, weights, *form
    if saved.wanted[0] and may_be_sparse:
        of_h = tables.gradient(saved, aggregate_transposed, kernels.aggregate_rows, call)
    elif saved.wanted[0]:
        of_h = aggregate_transposed(*call)
    return of_h, edge_dot(saved.pattern, head, h, *form) if saved.wanted[1] else None


def _transposed_gradients(saved: Saved, head: Tensor) -> tuple[Any, ...]:
    grad, weights, form = _factors(saved)
    return (
        aggregate(saved.pattern, head, weights, *form) if saved.wanted[0] else None,
        edge_dot(saved.pattern, grad, head, *form) if saved.wanted[1] else None,
    )


def _edge_dot_gradients(saved: Saved, head: Tensor) -> tuple[Any, ...]:
    a, b, form = _factors(saved)
    return (
        aggregate(saved.pattern, b, head, *form) if saved.wanted[0] else None,
        aggregate_transposed(saved.pattern, a, head, *form) if saved.wanted[1] else None,
    )


def _bilinear(
    name: str,
    kernel: Callable[..., Tensor],
    empty: Callable[..., Tensor],
    gradients: Any,
    of_table: Any = None,
) -> Registered:
    def tangent(saved: Saved, of_first: Tensor, of_second: Tensor, *others: Any) -> Tensor:
        first, second, form = _factors(saved)
        return op(saved.pattern, of_first, second, *form) + op(saved.pattern, first, of_second, *form)

    op = Registered(name, _BILINEAR, kernel, empty, Derivatives(gradients, tangent, _keep_factors), of_table)
    return op


aggregate = _bilinear(
    "aggregate",
    kernels.aggregate,
    _for_rows,
    _aggregate_gradients,
    partial(_aggregate_gradients, may_be_sparse=True),
)
aggregate_transposed = _bilinear(
    "aggregate_transposed", kernels.aggregate_transposed, _for_columns, _transposed_gradients
)
edge_dot = _bilinear("edge_dot", kernels.edge_dot, _for_edges, _edge_dot_gradients)


def _row_totals(pattern: Pattern, values: Tensor) -> Tensor:
    """Return, for each edge value, the sum over its row."""
    ones = values.new_ones(()).expand(pattern[2], *values.shape[1:])
    form = None, "sum", values.ndim - 1
    return edge_dot(pattern, aggregate(pattern, ones, values, *form), ones, *form)


def _second_gradients(saved: Saved, head: Tensor) -> tuple[Any, ...]:
    """Differentiate ``shares * (grad - totals(shares * grad))``."""
    (shares, grad), totals = saved.arguments, partial(_row_totals, saved.pattern)
    of_shares = head * (grad - totals(shares * grad)) - grad * totals(shares * head)
    return of_shares, edge_softmax_gradient(saved.pattern, shares, head)


def _second_tangent(saved: Saved, of_shares: Tensor, of_grad: Tensor) -> Tensor:
    (shares, grad), totals = saved.arguments, partial(_row_totals, saved.pattern)
    through_shares = of_shares * (grad - totals(shares * grad)) - shares * totals(of_shares * grad)
    return through_shares + edge_softmax_gradient(saved.pattern, shares, of_grad)


edge_softmax_gradient: Registered = Registered(
    "edge_softmax_gradient",
    "Tensor shares, Tensor grad",
    kernels.edge_softmax_gradient,
    _like_scores,
    Derivatives(_second_gradients, _second_tangent, lambda wanted, out, *arguments: (None, *arguments)),
)

edge_softmax = Registered(
    "edge_softmax",
    "Tensor scores",
    kernels.edge_softmax,
    _like_scores,
    Derivatives(  # Its Jacobian is symmetric.
        lambda saved, head: (edge_softmax_gradient(saved.pattern, saved.out, head),),
        lambda saved, tangent: edge_softmax_gradient(saved.pattern, saved.out, tangent),
        lambda wanted, out, scores: (out, None),
    ),
)

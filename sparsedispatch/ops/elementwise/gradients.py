"""Evaluating an element-wise gradient formula on sparse arrays.

Written out on the arrays themselves a formula is exact, but ``grad * cos(x)`` would make a dense copy of a
sparse `x`. So it is evaluated on stored values, wherever that gives the same result.
"""

import contextvars
from collections.abc import Sequence
from typing import Any

import numpy as np

from ...algorithms import large
from ...backends.strided import routed, summed_products
from ...core.decision import Layout, is_sparse
from ...core.fills import is_filled
from ...core.handle import Handle, as_array
from ...core.operator import Gradient, Operator
from ...core.rules import dense_result
from ...storage import Shape, Spec
from ..storage import eliminate_zeros, sparse_mask, stored_values, with_data

_WORTH_ROUTING = 1 << 15  # elements


def masked_like(grad: Any, x: Any) -> Any:
    """Return `grad` on the pattern of `x`. A lazy transpose is not built, as its indptr may be huge."""
    if not x.transposed:
        return sparse_mask(grad, x)
    flipped = grad.T if grad.ndim == 2 else grad.reshape(-1, 1)
    return sparse_mask(flipped, x.T).T


def _on_pattern(formula: Gradient, grad: Any, values: Sequence[Any], params: dict[str, Any]) -> Any:
    """Evaluate a formula where a sparse `grad` stores something."""
    if grad.transposed:
        flipped = [masked_like(x, grad).T if isinstance(x, Handle) else x for x in values]
        result = _on_pattern(formula, grad.T, flipped, params)
        return None if result is None else result.T
    entries = (stored_values(sparse_mask(x, grad)) if isinstance(x, Handle) else x for x in values)
    result = formula(stored_values(grad), *entries, **params)
    return None if result is None else with_data(grad, result)


def _keeps_zeros(formula: Gradient, values: Sequence[Any], params: dict[str, Any]) -> bool:
    """Tell whether a formula gives 0 where every array is 0. That of ``sqrt`` gives ``0 / 0``."""

    def on_zeros() -> bool:
        zeros = (as_array(np.zeros((), x._storage.dtype)) if isinstance(x, Handle) else x for x in values)
        with np.errstate(all="ignore"):
            return not formula(*zeros, **params)

    return contextvars.Context().run(on_zeros)  # which no plan or trace takes part in


def everywhere(formula: Gradient, scaled: bool = False) -> Gradient:
    """Return the gradient of an operand at all its positions. A `scaled` one keeps sparse arrays sparse."""

    def gradient(grad: Any, *values: Any, **params: Any) -> Any:
        params.pop("dtype", None)
        if scaled or not is_sparse(grad) or is_filled(grad) or not any(map(is_sparse, values)):
            return formula(grad, *values, **params)
        arrays: list[Any] = [x for x in values if isinstance(x, Handle)]
        if not all(map(is_sparse, arrays)):  # Then the call itself made a dense array of the full size.
            return formula(grad, *(x.tostype("dense") if is_sparse(x) else x for x in values), **params)
        if not _keeps_zeros(formula, (grad, *values), params):
            return formula(grad, *values, **params)
        # Where the head is absent the result is too, unless the slope there is nan or inf.
        result = _on_pattern(formula, sparse_mask(grad, sum(arrays, grad)), values, params)
        return None if result is None else sparse_mask(result, grad + eliminate_zeros(result))

    return gradient


def at_stored(position: int, formula: Gradient, scaled: bool = False) -> Gradient:
    """Return the gradient of the operand at `position`, where that stores something."""

    def gradient(grad: Any, out: Any, *inputs: Any, **params: Any) -> Any:
        params.pop("dtype", None)
        x = inputs[position]
        if x.shape != out.shape:
            return everywhere(formula, scaled)(grad, out, *inputs, **params)
        return _on_pattern(formula, masked_like(grad, x), (out, *inputs), params)

    return gradient


def _describe_summed(a: Spec, b: Spec, axes: Shape, shape: Shape) -> Layout:
    return Layout(shape, np.promote_types(a.dtype, b.dtype))


_sum_products = Operator(
    name="sum_products",
    bind=lambda a, b, **params: ((a, b), params),
    dense=lambda a, b, axes, shape: summed_products(a, b, axes).reshape(shape),
    describe=_describe_summed,
    rule=dense_result(),
)


_route = Operator(
    name="route_gradient",
    bind=lambda *operands, tie: (operands, {"tie": tie}),
    dense=routed,
    describe=lambda grad, *others, tie: Layout(grad.shape, grad.dtype),
    rule=dense_result(),
)


def of_choice(formula: Gradient, tie: float) -> Gradient:
    """Return the gradient of a maximum or minimum, which on large dense arrays takes one pass.

    `tie` is the share of each operand where they are equal. A single operand is compared with 0.
    """

    def gradient(grad: Any, out: Any, *inputs: Any) -> Any:
        arrays = (z for z in (grad, out, *inputs) if isinstance(z, Handle))
        if grad.size < _WORTH_ROUTING or any(is_sparse(z) or z._storage.dtype != grad.dtype for z in arrays):
            return formula(grad, out, *inputs)
        pair = inputs if len(inputs) == 2 else (out, 0)
        return _route(grad, out, *(z if isinstance(z, Handle) else grad.dtype.type(z) for z in pair), tie=tie)

    return gradient


def of_factor(grad: Any, x: Any, other: Any) -> Any:
    """Return the gradient of `x` in ``x * other``. A large one that is broadcast skips the full product."""
    is_dense = grad.size >= large.SIZE and all(getattr(y, "stype", None) == "dense" for y in (grad, x, other))
    if not is_dense or x.size == grad.size:
        return grad * other
    extra = grad.ndim - x.ndim
    axes = tuple(axis for axis in range(grad.ndim) if axis < extra or x.shape[axis - extra] == 1)
    return _sum_products(grad, other, axes=axes, shape=x.shape)

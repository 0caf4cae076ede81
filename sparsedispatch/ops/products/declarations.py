"""The product operators."""

from functools import partial
from typing import Any

import numpy as np

from ...algorithms.elementwise import on_intersection, on_stored
from ...algorithms.finite import all_finite
from ...algorithms.guard import Guard
from ...algorithms.products import device, sampled, stacks
from ...algorithms.products.matrices import Product, choose_product
from ...algorithms.products.requested import choose_requested
from ...core.decision import Choice
from ...core.operator import Bound, Gradient, Operator, Unread, declare
from ...core.sharing import Sharing
from ...storage import Spec, Storage
from ..fill import products as on_fill
from ..storage import as_many
from . import gradients, rule


def _gradients(left: Gradient, right: Gradient, *others: None) -> dict[str, Any]:
    return {
        "grads": (left, right, *others),
        "masked_grads": (partial(left, stored=True), partial(right, stored=True), *others),
    }


def two_factors(x1: Any, x2: Any, /) -> Bound:
    return (x1, x2), {}


def _is_dense(out: Spec, a: Spec, b: Spec) -> bool:
    """Tell whether a product is computed densely: it is asked for so, or is cast to another type after."""
    return "dense" in (out.stype, rule.decide_matmul(a, b).stype)


def _choose_matmul(out: Spec, a: Spec, b: Spec) -> Product:
    if a.ndim != 2 or b.ndim > 2:
        dense = _is_dense(out, a, b)
        return lambda call, a, b: stacks.matmul(a, b, call, dense=dense)
    return choose_requested(a, b, out.stype) or choose_product(a, b, dense=out.stype == "dense")


matmul = declare(
    Operator(
        name="matmul",
        summary="The matrix product `x1 @ x2`, of vectors, matrices or stacks of them.",
        bind=two_factors,
        dense=np.matmul,
        describe=rule.describe_matmul,
        rule=rule.decide_matmul,
        kernel=Choice(_choose_matmul),
        on_fill=on_fill.matmul,
        on_device=device.choose_product,
        nnz_bound=rule.stored_in_matmul,
        unread=Unread.RESULT,
        pattern_suffices=rule.pattern_suffices,
        **_gradients(gradients.of_left, gradients.of_right),
    )
)


def _choose_dot(out: Spec, a: Spec, b: Spec) -> Product:
    if a.ndim and b.ndim in (1, 2):
        return _choose_matmul(out, a, b)
    if a.ndim and b.ndim:
        dense = _is_dense(out, a, b)
        return lambda call, a, b: stacks.dot(a, b, call, dense=dense)
    product = Spec(out.shape, out.dtype, (a if a.ndim else b).stype)

    def scale(guard: Guard, a: Storage, b: Storage) -> Storage:
        if all_finite(b if a.ndim else a):
            return on_stored(np.multiply, [x if x.ndim else x.data[()] for x in (a, b)], product, guard)
        return on_intersection(np.multiply, (a, b), product, guard)

    return scale


dot = declare(
    Operator(
        name="dot",
        summary="`numpy.dot`: sums over the last axis of `a` and the second to last of `b`.",
        bind=lambda a, b: ((a, b), {}),
        dense=np.dot,
        direct=np.dot,
        describe=rule.describe_dot,
        rule=rule.decide_dot,
        kernel=Choice(_choose_dot),
        on_fill=on_fill.matmul,
        nnz_bound=rule.stored_in_dot,
        pattern_suffices=rule.pattern_suffices,
        **_gradients(gradients.of_dot_left, gradients.of_dot_right),
    )
)


sampled_matmul = declare(
    Operator(
        name="sampled_matmul",
        summary="`a @ b` at the positions that `mask` stores, and zero elsewhere.",
        bind=lambda a, b, mask: ((a, b, mask), {}),
        dense=lambda a, b, mask: np.matmul(a, b),
        describe=rule.describe_sampled,
        rule=rule.decide_sampled,
        kernel=lambda call, a, b, mask: sampled.sampled_matmul(a, b, mask, call),
        on_fill=on_fill.sampled_matmul,
        nnz_bound=lambda out, a, b, mask: as_many(out, mask),
        shares=Sharing(pattern=2),
        pattern_suffices=lambda flags, out, a, b, mask: bool(mask.stype != "dense"),
        **_gradients(gradients.of_sampled_left, gradients.of_sampled_right, None),
    )
)

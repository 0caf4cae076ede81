"""The product operators."""

from functools import partial
from typing import Any

import numpy as np

from ...algorithms import products
from ...algorithms.elementwise import on_intersection
from ...core.call import Call
from ...core.operator import Bound, Gradient, Operator, declare
from ...core.sharing import Sharing
from ...storage import Storage
from ..storage import as_many
from . import gradients, rule


def _gradients(left: Gradient, right: Gradient, *others: None) -> dict[str, Any]:
    return {
        "grads": (left, right, *others),
        "masked_grads": (partial(left, stored=True), partial(right, stored=True), *others),
    }


def two_factors(x1: Any, x2: Any, /) -> Bound:
    return (x1, x2), {}


def _matmul(call: Call, a: Storage, b: Storage) -> Storage:
    return products.matmul_as(a, b, call.out.stype, call)


matmul = declare(
    Operator(
        name="matmul",
        summary="The matrix product `x1 @ x2`, of vectors, matrices or stacks of them.",
        bind=two_factors,
        dense=np.matmul,
        describe=rule.describe_matmul,
        rule=rule.decide_matmul,
        kernel=_matmul,
        nnz_bound=rule.stored_in_matmul,
        **_gradients(gradients.of_left, gradients.of_right),
    )
)


def _dot_arguments(a: Any, b: Any) -> Bound:
    return (a, b), {}


def _dot(call: Call, a: Storage, b: Storage) -> Storage:
    out = call.out
    if a.ndim and b.ndim in (1, 2):
        return _matmul(call, a, b)
    if a.ndim and b.ndim:
        return products.dot(a, b, call, dense=out.stype == "dense")
    stype = (a if a.ndim else b).stype
    return on_intersection(np.multiply, (a, b), stype, out.shape, out.dtype.itemsize, call)


dot = declare(
    Operator(
        name="dot",
        summary="`numpy.dot`: sums over the last axis of `a` and the second to last of `b`.",
        bind=_dot_arguments,
        dense=np.dot,
        describe=rule.describe_dot,
        rule=rule.decide_dot,
        kernel=_dot,
        nnz_bound=rule.stored_in_dot,
        **_gradients(gradients.of_dot_left, gradients.of_dot_right),
    )
)


def _sampled_arguments(a: Any, b: Any, mask: Any) -> Bound:
    return (a, b, mask), {}


sampled_matmul = declare(
    Operator(
        name="sampled_matmul",
        summary="`a @ b` at the positions that `mask` stores, and zero elsewhere.",
        bind=_sampled_arguments,
        dense=lambda a, b, mask: np.matmul(a, b),
        describe=rule.describe_sampled,
        rule=rule.decide_sampled,
        kernel=lambda call, a, b, mask: products.sampled_matmul(a, b, mask, call),
        nnz_bound=lambda out, a, b, mask: as_many(out, mask),
        shares=Sharing(pattern=2),
        pattern_suffices=lambda flags, out, a, b, mask: bool(mask.stype != "dense"),
        **_gradients(gradients.of_sampled_left, gradients.of_sampled_right, None),
    )
)

"""The largest entries of a product, which is never built."""

from functools import partial
from typing import Any

from ...algorithms.guard import EXPLICIT
from ...algorithms.products import top
from ...core.decision import Decision, Layout, Mode
from ...core.fills import about_pattern
from ...core.operator import Bound, Gradient, Operator, also_dense, declare
from ...storage import Dense, Spec
from ..order import keep_top
from ..storage import always, sparse_mask
from . import gradients, rule


def _arguments(a: Any, b: Any, k: int) -> Bound:
    return (a, b), {"k": keep_top.bind(a, k)[1]["k"]}


def _describe(a: Spec, b: Spec, k: int) -> Layout:
    layout = rule.describe_matrices(a, b)
    if layout.dtype.kind == "c":
        raise TypeError(f"values must be real, not {layout.dtype}")
    return layout


def _stored(out: Spec, a: Spec, b: Spec, k: int) -> int:
    product = Spec(out.shape, out.dtype, rule.decide_matmul(a, b).stype)
    entries = out.size if product.stype == "dense" else rule.stored_in_matmul(product, a, b)
    return rule.stored_as(out, min(entries, k * out.shape[0]))


def _gradient(formula: Gradient, stored: bool, grad: Any, out: Any, a: Any, b: Any, k: int) -> Any:
    kept = out if out.stype == "csr" else matmul_top(a, b, k)  # A cast has lost the pattern.
    return formula(sparse_mask(grad, kept), out, a, b, stored)


_FORMULAS = gradients.of_left, gradients.of_right

matmul_top: Operator = declare(
    Operator(
        name="matmul_top",
        summary="`keep_top(a @ b, k)`, without the memory of `a @ b`.",
        bind=_arguments,
        dense=lambda a, b, k: top.matmul_top(Dense(a), Dense(b), k, EXPLICIT),
        describe=_describe,
        rule=also_dense(
            lambda a, b, k: Decision(Mode.FComputeEx, "csr", "each row is cut as it is computed")
        ),
        kernel=lambda call, a, b, k: top.matmul_top(a, b, k, call),
        on_fill=about_pattern(),
        nnz_bound=_stored,
        grads=tuple(partial(_gradient, formula, False) for formula in _FORMULAS),
        masked_grads=tuple(partial(_gradient, formula, True) for formula in _FORMULAS),
        pattern_suffices=always,
        example=lambda a, b: ((a, b, 2), {}),
    )
)

"""NumPy's generalized ufuncs over vectors, which run on the kernels of ``matmul``."""

from functools import partial
from typing import Any

import numpy as np

from ...algorithms.products import stacks
from ...algorithms.products.shapes import product_shape
from ...core.decision import Decision, Layout, Mode
from ...core.declaration import Kernel
from ...core.operator import Gradient, Operator, declare
from ...storage import Spec, broadcast_shapes
from ..fill import products as on_fill
from ..shapes.rearrange import expand_dims, squeeze, transpose
from . import gradients
from .declarations import two_factors
from .rule import SUMMED_DENSE


def _describe(a: Spec, b: Spec, left_axes: int, right_axes: int) -> Layout:
    """Describe a product whose factors are stacks of vectors (one axis) or of matrices (two)."""
    for side, x, axes in (("left", a, left_axes), ("right", b, right_axes)):
        if x.ndim < axes:
            raise ValueError(f"the {side} operand has shape {x.shape}, but needs {axes} or more axes")
    core = product_shape(a.shape[-left_axes:], b.shape[-right_axes:])
    stack = broadcast_shapes(a.shape[:-left_axes], b.shape[:-right_axes])
    return Layout(stack + core, np.promote_types(a.dtype, b.dtype))


def _declare(kernel: Kernel, summary: str, axes: tuple[int, int], *grads: Gradient) -> Operator:
    def rule(a: Spec, b: Spec) -> Decision:
        by_rows = axes == (1, 1) and a.ndim == 2 and a.shape == b.shape
        if a.ndim == axes[0] or b.ndim == axes[1] or by_rows:
            return SUMMED_DENSE
        return Decision(Mode.Fallback, "dense", "no kernel pairs two stacks in this way")

    return declare(
        Operator(
            name=kernel.__name__,
            summary=summary,
            bind=two_factors,
            dense=getattr(np, kernel.__name__),
            describe=lambda a, b: _describe(a, b, *axes),
            rule=rule,
            kernel=kernel,
            on_fill=partial(on_fill.of_vectors, axes),
            grads=grads,
            masked_grads=[partial(formula, stored=True) for formula in grads],
        )
    )


def _as_matmul(formula: Gradient, vector: int) -> Gradient:
    """Return a gradient of matvec (the `vector` is operand 1) or vecmat (operand 0), from one of matmul."""

    def gradient(grad: Any, out: Any, *factors: Any, stored: bool = False) -> Any:
        vectors, matrices = factors[vector], factors[1 - vector]
        if vectors.ndim == 1:
            return formula(grad, out, *factors, stored)
        of_vectors = (formula is gradients.of_right) == bool(vector)
        if matrices.ndim == 2:  # The vectors are the rows of a left factor.
            right = transpose(matrices) if vector else matrices
            of_factor = gradients.of_left if of_vectors else gradients.of_right
            part = of_factor(grad, out, vectors, right, stored)
            return transpose(part) if vector and not of_vectors else part
        axis = -1 if vector else -2
        lifted = expand_dims(vectors, axis)
        part = formula(expand_dims(grad, axis), out, *((matrices, lifted) if vector else (lifted, matrices)))
        return squeeze(part, axis) if of_vectors else part

    return gradient


matvec = _declare(
    stacks.matvec,
    "`numpy.matvec`: matrices times the vectors along the last axis of `x2`.",
    (2, 1),
    *(_as_matmul(formula, 1) for formula in (gradients.of_left, gradients.of_right)),
)
vecmat = _declare(
    stacks.vecmat,
    "`numpy.vecmat`: the conjugated vectors along the last axis of `x1` times matrices.",
    (1, 2),
    *(_as_matmul(formula, 0) for formula in (gradients.of_left, gradients.of_right)),
)
vecdot = _declare(
    stacks.vecdot,
    "`numpy.vecdot`: dot products along the last axis, with `x1` conjugated.",
    (1, 1),
    lambda grad, out, a, b, stored=False: gradients.scaled(expand_dims(grad, -1), b, a, stored),
    lambda grad, out, a, b, stored=False: gradients.scaled(expand_dims(grad, -1), a, b, stored),
)

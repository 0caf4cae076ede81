"""The Kronecker product."""

from functools import partial
from typing import Any

import numpy as np

from ...algorithms.guard import EXPLICIT
from ...algorithms.products import kronecker
from ...core.decision import Decision, Layout, Mode
from ...core.operator import Operator, also_dense, declare
from ...storage import Dense, NDArray, Shape, Spec, Storage, check_shape
from ..shapes.rearrange import reshape, reshape_gradient, transpose
from ..storage import sparse_mask
from .rule import all_stored_only, stored_as


def matrix_shape(x: Any) -> Shape:
    """Return the shape of an operand of at most two axes, in which a vector or a number is a row."""
    if x.ndim > 2:
        raise ValueError(f"expected a matrix, a vector or a number, but got shape {x.shape}")
    return (*[1] * (2 - x.ndim), *x.shape)


def _describe(a: Any, b: Any) -> Layout:
    (m, n), (p, q) = matrix_shape(a), matrix_shape(b)
    return Layout(check_shape((m * p, n * q)), np.promote_types(a.dtype, b.dtype))


def _of_dense(a: NDArray, b: NDArray) -> Storage:
    return kronecker.kron(Dense(a), Dense(b), Spec(*_describe(a, b)[:2]), EXPLICIT)


# Only backward calls it, with a sparse head, so it is not registered.
_contract = Operator(
    name="kron_gradient",
    bind=lambda head, other, **params: ((head, other), params),
    dense=lambda head, other, **params: kronecker.contract(
        Dense(head), Dense(other), **params, guard=EXPLICIT
    ),
    describe=lambda head, other, shape, is_left: Layout(shape, np.promote_types(head.dtype, other.dtype)),
    rule=lambda *operands, **params: Decision(
        Mode.FComputeEx, "csr", "the head's entries are summed by place"
    ),
    kernel=lambda call, head, other, **params: kronecker.contract(head, other, **params, guard=call),
    nnz_bound=lambda out, head, other, **params: head.stored,
)


def _gradient(is_left: bool, grad: Any, out: Any, a: Any, b: Any) -> Any:
    own, other = (a, b) if is_left else (b, a)
    if grad.stype != "dense":
        matrix = other if other.ndim == 2 else reshape(other, matrix_shape(other))
        return reshape_gradient(_contract(grad, matrix, shape=matrix_shape(own), is_left=is_left), own)
    (m, n), (p, q) = matrix_shape(a), matrix_shape(b)
    pairs = reshape(transpose(reshape(grad, (m, p, n, q)), (0, 2, 1, 3)), (m * n, p * q))
    factors = reshape(other, other.size)
    return reshape(pairs @ factors if is_left else factors @ pairs, own.shape)


def _stored_gradient(is_left: bool, grad: Any, out: Any, a: Any, b: Any) -> Any:
    return _gradient(is_left, sparse_mask(grad, out) if out.stype == "csr" else grad, out, a, b)


kron = declare(
    Operator(
        name="kron",
        summary="The Kronecker product, as a csr. A vector is a row.",
        bind=lambda a, b: ((a, b), {}),
        dense=_of_dense,
        describe=_describe,
        rule=also_dense(
            lambda a, b: Decision(Mode.FComputeEx, "csr", "stored entries are multiplied in pairs")
        ),
        kernel=lambda call, a, b: kronecker.kron(a, b, call.out, call),
        nnz_bound=lambda out, a, b: stored_as(out, a.stored * b.stored),
        grads=(partial(_gradient, True), partial(_gradient, False)),
        masked_grads=(partial(_stored_gradient, True), partial(_stored_gradient, False)),
        pattern_suffices=all_stored_only,
    )
)

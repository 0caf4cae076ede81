"""The gradients of products, over public operators.

Both follow from ``grad @ b.T`` and ``a.T @ grad``. The second is what makes the gradient of ``w`` in
``csr @ w`` row_sparse: the transpose is lazy, and only the rows that it stores are computed.
"""

import math
from typing import Any

from ...core.operator import lookup
from ...storage import broadcast_shapes
from ..elementwise.gradients import masked_like
from ..elementwise.ufuncs import multiply
from ..shapes.rearrange import expand_dims, reshape, transpose
from ..storage import cast_storage, sparse_mask


def _swapped(x: Any) -> Any:
    """Transpose each matrix of a stack."""
    if x.ndim == 2:
        return transpose(x)
    return transpose(x, (*range(x.ndim - 2), x.ndim - 1, x.ndim - 2))


def as_rows(x: Any) -> Any:
    """Return the rows of every matrix of a stack as one matrix."""
    return x if x.ndim == 2 else reshape(x, (math.prod(x.shape[:-1]), x.shape[-1]))


def _as_matrices(grad: Any, a: Any, b: Any) -> tuple[Any, Any, Any]:
    """Make a row of a vector on the left and a column of one on the right, as matmul does."""
    shape = grad.shape
    if b.ndim == 1:
        b, shape = reshape(b, (*b.shape, 1)), (*shape, 1)
    if a.ndim == 1:
        a, shape = reshape(a, (1, *a.shape)), (*shape[:-1], 1, shape[-1])
    return grad if shape == grad.shape else reshape(grad, shape), a, b


def _product(left: Any, right: Any, operand: Any, stored: bool) -> Any:
    """Return ``left @ right`` as the gradient of `operand`, at its stored positions alone if `stored`."""
    if stored and operand.ndim == left.ndim == right.ndim == 2:
        return lookup("sampled_matmul")(left, right, operand)
    if left.shape[-1] == 1 and left.stype == right.stype == "dense":  # BLAS is slow at an outer product.
        return multiply(left, right)
    return left @ right


def scaled(grad: Any, other: Any, operand: Any, stored: bool) -> Any:
    """Return ``grad * other`` as the gradient of `operand`, at its stored positions alone if `stored`."""
    if stored and broadcast_shapes(grad.shape, other.shape) == operand.shape:
        return multiply(masked_like(grad, operand), masked_like(other, operand))
    return multiply(grad, other)


def of_left(grad: Any, out: Any, a: Any, b: Any, stored: bool = False) -> Any:
    if a.ndim == b.ndim == 1:
        return multiply(grad, b)
    if a.ndim == 1 and b.ndim == 2:
        return b @ grad
    is_matrix = a.ndim <= 2
    grad, _, b = _as_matrices(grad, a, b)
    if is_matrix and b.ndim > 2:  # One product sums over the stack, which spares a gradient for each matrix.
        return _summed(_product(transpose(as_rows(_swapped(grad))), as_rows(_swapped(b)), a, stored), a)
    return _product(grad, _swapped(b), a, stored)


def of_right(grad: Any, out: Any, a: Any, b: Any, stored: bool = False) -> Any:
    if a.ndim == b.ndim == 1:
        return multiply(grad, a)
    if b.ndim == 1 and a.ndim == 2:
        return a.T @ grad
    if a.ndim == 1 and b.ndim == 2:  # As a column, a row_sparse vector gives a row_sparse gradient.
        return _product(expand_dims(a, 1), expand_dims(grad, 0), b, stored)
    grad, a, _ = _as_matrices(grad, a, b)
    if b.ndim <= 2:
        return _summed(_product(transpose(as_rows(a)), as_rows(grad), b, stored), b)
    if b.shape[-2] > b.shape[-1] and grad.stype == a.stype == "dense":  # BLAS is quicker at long rows.
        return _swapped(_product(_swapped(grad), a, b, False))
    return _product(_swapped(a), grad, b, False)


def _summed(part: Any, operand: Any) -> Any:
    """Undo `_as_matrices` on the gradient of a vector."""
    return part if operand.ndim == 2 else reshape(part, operand.shape)


def _as_matmul(grad: Any, a: Any, b: Any) -> tuple[Any, Any]:
    """Return the head and the left factor of the matmul that equals a dot with a stack."""
    rows = as_rows(a)
    grad = reshape(cast_storage(grad, "dense"), (rows.shape[0], *b.shape[:-2], b.shape[-1]))
    return transpose(grad, (*range(1, b.ndim - 1), 0, b.ndim - 1)), rows


def of_dot_left(grad: Any, out: Any, a: Any, b: Any, stored: bool = False) -> Any:
    if not (a.ndim and b.ndim):
        return scaled(grad, b, a, stored)
    if a.ndim == 1 or b.ndim <= 2:
        return of_left(grad, out, a, b, stored)
    grad, rows = _as_matmul(grad, a, b)
    part = of_left(grad, out, rows, b, stored and a.ndim == 2)
    return part if a.ndim == 2 else reshape(part, a.shape)


def of_dot_right(grad: Any, out: Any, a: Any, b: Any, stored: bool = False) -> Any:
    if not (a.ndim and b.ndim):
        return scaled(grad, a, b, stored)
    if a.ndim > 1 and b.ndim > 2:
        grad, a = _as_matmul(grad, a, b)
    return of_right(grad, out, a, b, stored)


def _sampled(grad: Any, out: Any, mask: Any) -> Any:
    """Backward has kept the head to the result's pattern, which is the mask's unless it was cast."""
    return grad if mask.stype in ("dense", out.stype) else sparse_mask(grad, mask)


def of_sampled_left(grad: Any, out: Any, a: Any, b: Any, mask: Any, stored: bool = False) -> Any:
    return of_left(_sampled(grad, out, mask), out, a, b, stored)


def of_sampled_right(grad: Any, out: Any, a: Any, b: Any, mask: Any, stored: bool = False) -> Any:
    return of_right(_sampled(grad, out, mask), out, a, b, stored)

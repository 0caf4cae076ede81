"""The routes of products."""

from functools import partial
from typing import Any

import numpy as np

from ...algorithms import convert
from ...algorithms.fill import products, projection
from ...algorithms.fill.elementwise import each
from ...core.call import Call
from ...core.decision import Layout
from ...core.declaration import Declaration
from ...core.fills import Route, is_filled, refusal
from ...core.sharing import Sharing
from ...storage import Dense, Filled, Spec, Storage
from .gradients import projector

_REASON = "the fill is multiplied once, as a column times a row"

_project_product = projector(
    "project_product", lambda call, like, left, right: projection.of_product(left, right, like, call)
)


def _projected_gradient(position: int, grad: Any, out: Any, a: Any, b: Any) -> Any:
    """Return the projection of ``grad @ b.T`` or of ``a.T @ grad``."""
    if position:
        return _project_product(b, *((a.T, grad) if a.ndim == 2 else (a[:, None], grad.reshape(1, -1))))
    return _project_product(a, *((grad, b.T) if b.ndim == 2 else (grad[:, None], b.reshape(1, -1))))


def matmul(op: Declaration, out: Layout, a: Spec, b: Spec) -> Route | None:
    """Multiply matrices and vectors."""
    if not (is_filled(a) or is_filled(b)) or not {a.ndim, b.ndim} <= {1, 2}:
        return None
    masked = [
        partial(_projected_gradient, position)
        if is_filled(x)
        else op.masked_grads and op.masked_grads[position]
        for position, x in enumerate((a, b))
    ]
    return Route(
        "dense",
        _REASON,
        lambda call, a, b: Dense(products.matmul(a, b, call)),
        grads=op.grads,
        masked_grads=[formula or None for formula in masked],
    )


def _conjugated(x: Storage) -> Storage:
    if x.dtype.kind != "c":
        return x
    return each(np.conjugate, x) if isinstance(x, Filled) else x.with_data(x.data.conj())


def of_vectors(axes: tuple[int, int], op: Declaration, out: Layout, a: Spec, b: Spec) -> Route | None:
    """Multiply a matrix and one vector, for a ufunc that takes so many axes of each factor."""
    if not (is_filled(a) or is_filled(b)) or a.ndim + b.ndim != 3:
        return None
    swaps = axes == (1, 1) and a.ndim == 1

    def kernel(call: Call, a: Storage, b: Storage) -> Dense:
        a = _conjugated(a) if axes[0] == 1 else a
        return Dense(products.matmul(b, a, call) if swaps else products.matmul(a, b, call))

    return Route("dense", _REASON, kernel)


def _sampled(call: Call, a: Storage, b: Storage, mask: Storage) -> Storage:
    found = products.sampled(a, b, convert.to_csr(mask, call), call)
    return mask.with_data(found.data.reshape(mask.data.shape)) if mask.stype == "row_sparse" else found


def sampled_matmul(op: Declaration, out: Layout, a: Spec, b: Spec, mask: Spec) -> Route | None:
    """Multiply where a mask stores something."""
    if is_filled(mask):
        raise refusal("the mask")
    if not (is_filled(a) or is_filled(b)) or mask.stype == "dense":
        return None
    masked = [
        (lambda grad, out, a, b, mask, at=position: _projected_gradient(at, grad, out, a, b))
        if is_filled(x)
        else op.masked_grads[position]
        for position, x in enumerate((a, b))
    ]
    return Route(
        mask.stype,
        _REASON,
        _sampled,
        shares=Sharing(pattern=2),
        grads=op.grads,
        masked_grads=[*masked, None],
        pattern_suffices=op.pattern_suffices,
    )

"""Clipping gradients by their global norm."""

import math

import numpy as np

from .. import ops
from ..arrays import Array
from ..autograd.tape import pause, request_of
from ..core.naming import named
from ..ops.updates import checked
from .base import Params, listed


@named("clip_grad_norm")
def clip_grad_norm(params: Params, max_norm: float) -> Array:
    """Scale the parameters' gradients so that their 2-norm, taken together, is at most `max_norm`.

    Returns that norm as it was, in float64. If it is nan or inf, the gradients are left as they are.
    """
    limit = checked("max_norm", max_norm)
    leaves = [leaf for leaf in map(request_of, listed(params)) if leaf and leaf.grad is not None]
    # Operators alone, and no value is read, so that a plan can follow.
    with pause(), np.errstate(all="ignore"):
        norm: Array = ops.copy(0.0)
        for leaf in leaves:
            values = ops.astype(ops.stored_values(leaf.grad), np.float64, copy=False)
            norm = ops.hypot(norm, ops.norm(values))
        factor = ops.where((norm > limit) & (norm < math.inf), limit / norm, 1.0)
        clipped = [_scaled(leaf.grad, factor) for leaf in leaves]
    for leaf, grad in zip(leaves, clipped, strict=True):
        # No new write is counted, or a gradient that a step has used would be used again.
        grad._version = leaf.grad._version
        leaf.grad = grad
    return norm


def _scaled(grad: Array, factor: Array) -> Array:
    dtype = np.promote_types(grad.dtype, np.float32)  # A small factor is 0 in float16.
    return ops.astype(grad * ops.astype(factor, dtype), grad.dtype, copy=False)

"""Clipping gradients by their global norm."""

import math

import numpy as np

from .. import ops
from ..arrays import Array
from ..autograd import pause, request_of
from ..core.naming import named
from ..interrupts import uninterrupted
from ..ops.updates import checked
from .base import Params, listed


@named("clip_grad_norm")
def clip_grad_norm(params: Params, max_norm: float) -> Array:
    """Scale the parameters' gradients so that their 2-norm, taken together, is at most `max_norm`.

    A gradient that a step has used already takes no part, as the next step will skip it.
    Returns that norm as it was, in float64. If it is nan or inf, the gradients are left as they are.
    """
    limit = checked("max_norm", max_norm)
    requests = filter(None, map(request_of, listed(params)))
    leaves = [leaf for leaf in requests if leaf.grad is not None and leaf.stamp != leaf.applied]
    # Operators alone, and no value is read, so that a plan can follow.
    with pause(), np.errstate(all="ignore"):
        norm: Array = ops.copy(0.0)
        for leaf in leaves:
            values = ops.astype(ops.stored_values(leaf.grad), np.float64, copy=False)
            norm = ops.hypot(norm, ops.norm(values))
        factor = ops.where((norm > limit) & (norm < math.inf), limit / norm, 1.0)
        clipped = [_scaled(leaf.grad, factor) for leaf in leaves]
    with uninterrupted():
        for leaf, grad in zip(leaves, clipped, strict=True):
            leaf.set(grad)
    return norm


def _scaled(grad: Array, factor: Array) -> Array:
    dtype = np.promote_types(grad.dtype, np.float32)  # A small factor is 0 in float16.
    return ops.astype(grad * ops.astype(factor, dtype), grad.dtype, copy=False)

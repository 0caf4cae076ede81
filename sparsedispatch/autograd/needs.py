"""Which large values of a dense call the tape lets go of, as no gradient reads them.

A layer ``relu(x @ w + b)`` makes three arrays, and backward reads only the last.
"""

import numpy as np

from .. import ops
from ..ops.indexing.getters import getitem
from ..storage import Dense, Storage

LEAST = 1 << 15  # elements, below which a stand-in saves less than it costs

SELECTIONS = frozenset({getitem, ops.take, ops.pick})
_LINEAR = SELECTIONS | {
    ops.add, ops.subtract, ops.negative, ops.sum, ops.mean, ops.concatenate, ops.reshape, ops.expand_dims,
    ops.transpose,
}  # fmt: skip
# Their gradients use only the shape and dtype of the operands, ids apart, or of the result.
IGNORE_OPERANDS = _LINEAR | {ops.relu, ops.tanh, ops.sigmoid, ops.exp, ops.softmax, ops.log_softmax}
IGNORE_RESULT = _LINEAR | {ops.multiply, ops.matmul, ops.square, ops.log}


def stand_in(x: Storage) -> Storage:
    """Return an array of the same shape and dtype that takes no memory. It is nan, so that a use shows."""
    return Dense(np.ndarray(x.shape, x.dtype, np.array(np.nan, x.dtype), strides=(0,) * x.ndim))

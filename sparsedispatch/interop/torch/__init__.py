"""Sparse products and graph operators on PyTorch's tensors, inside its autograd and on its devices."""

from ...errors import require

require("torch", "torch")

from .functions import aggregate, edge_dot, edge_softmax, matmul  # noqa: E402
from .layers import SparseLinear  # noqa: E402

__all__ = ["SparseLinear", "aggregate", "edge_dot", "edge_softmax", "matmul"]

"""The graph operators, which are about the pattern of a matrix: absent entries take no part."""

from .declarations import aggregate, edge_dot, edge_softmax

__all__ = ["aggregate", "edge_dot", "edge_softmax"]

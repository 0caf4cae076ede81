"""Matrix products: whole, and sampled at a pattern."""

from .declarations import dot, matmul, sampled_matmul

__all__ = ["dot", "matmul", "sampled_matmul"]

"""Matrix products: whole, and sampled at a pattern."""

from .declarations import dot, matmul, sampled_matmul
from .vectors import matvec, vecdot, vecmat

__all__ = ["dot", "matmul", "matvec", "sampled_matmul", "vecdot", "vecmat"]

"""Matrix products: whole, sampled at a pattern, cut to their largest entries, and Kronecker's."""

from .declarations import dot, matmul, sampled_matmul
from .kronecker import kron
from .top import matmul_top
from .vectors import matvec, vecdot, vecmat

__all__ = ["dot", "kron", "matmul", "matmul_top", "matvec", "sampled_matmul", "vecdot", "vecmat"]

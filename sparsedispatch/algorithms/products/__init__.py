"""Matrix products that give NumPy's values on every storage type.

`stored` multiplies what two matrices store, with the kernels of `spmm` and `spgemm`. `nonfinite` then adds
the nans of ``0 * inf`` and ``0 * nan``. `stacks` reduces vectors and stacks to matrices.
"""

from .requested import matmul_as
from .sampled import sampled_matmul
from .stacks import dot, dot_shape, matmul, product_shape, product_stype
from .vectors import matvec, vecdot, vecmat

__all__ = [
    "dot",
    "dot_shape",
    "matmul",
    "matmul_as",
    "matvec",
    "product_shape",
    "product_stype",
    "sampled_matmul",
    "vecdot",
    "vecmat",
]

"""The user-facing array type and its constructors."""

from .array import Array
from .creation import array, asarray, csr, eye, random, row_sparse, zeros
from .numpy import (  # noqa: F401 - Importing them registers their compositions.
    assembly,
    counts,
    differences,
    editing,
    einsum,
    elementwise,
    linalg,
    moments,
    products,
    quantiles,
    rearranging,
    shapes,
)

__all__ = ["Array", "array", "asarray", "csr", "eye", "random", "row_sparse", "zeros"]

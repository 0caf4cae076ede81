"""The user-facing array type and its constructors."""

from .array import Array
from .creation import array, asarray, csr, eye, random, row_sparse, zeros
from .numpy import counts, elementwise, linalg, moments, quantiles, shapes  # noqa: F401 - They register compositions.

__all__ = ["Array", "array", "asarray", "csr", "eye", "random", "row_sparse", "zeros"]

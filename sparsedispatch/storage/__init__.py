"""Buffers in canonical form, their descriptions, and the checks that input passes to become one."""

from .formats import Csc, Csr, Dense, Rows, Sparse, Storage, aligned_copy, allocate, read_only
from .spec import STYPES, NDArray, Shape, Spec, check_dtype, check_shape, check_stype, index_dtype

__all__ = [
    "STYPES",
    "Csc",
    "Csr",
    "Dense",
    "NDArray",
    "Rows",
    "Shape",
    "Sparse",
    "Spec",
    "Storage",
    "aligned_copy",
    "allocate",
    "check_dtype",
    "check_shape",
    "check_stype",
    "index_dtype",
    "read_only",
]

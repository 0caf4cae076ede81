"""Operators that move elements and compute nothing."""

from .diagonals import diagonal, tril, triu
from .join import concatenate, hstack, vstack
from .rearrange import broadcast_to, expand_dims, reshape, squeeze, transpose

__all__ = [
    "broadcast_to",
    "concatenate",
    "diagonal",
    "expand_dims",
    "hstack",
    "reshape",
    "squeeze",
    "transpose",
    "tril",
    "triu",
    "vstack",
]

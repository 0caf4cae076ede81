"""Operators that move elements and compute nothing."""

from .rearrange import broadcast_to, expand_dims, reshape, squeeze, transpose

__all__ = ["broadcast_to", "expand_dims", "reshape", "squeeze", "transpose"]

"""Numbering the distinct values among 64-bit keys."""

import numpy as np

from ..storage import NDArray, index_dtype
from . import numba
from .primitive import primitive
from .tiers import Work

_FIRST_TABLE_BITS = 12


@primitive(lambda keys: Work(len(keys)), same_bits=True)
def factorize(keys: NDArray) -> tuple[NDArray, NDArray]:
    """Number int64 keys in the order that they first occur. Return each one's number, and those places."""
    _, firsts, ranks = np.unique(keys, return_index=True, return_inverse=True)
    order = firsts.argsort()
    return order.argsort().astype(index_dtype(len(keys)))[ranks], firsts[order]


@factorize.numba
def _factorize_compiled(keys: NDArray) -> tuple[NDArray, NDArray]:
    codes, firsts = np.empty(len(keys), index_dtype(len(keys))), np.empty(len(keys), np.intp)
    done, count, bits = 0, 0, _FIRST_TABLE_BITS
    while done < len(keys):
        table = np.zeros((1 << bits, 2), np.int64)
        done, count = numba.factorize.number(keys, table, bits, codes, firsts, done, count)
        bits += 2
    return codes, firsts[:count].copy()

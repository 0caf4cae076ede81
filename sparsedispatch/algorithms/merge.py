"""Two sparse operands on one pattern, and one on a part of its own."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ..backends.elementwise import mapped
from ..backends.merge import Pattern as Pattern
from ..backends.merge import aligned, merged
from ..storage import Csr, NDArray, Rows, coo, index_dtype


def _on_pattern(x: Pattern, pattern: Pattern) -> Pattern:
    """Return `x` on its own pattern, or on another that it shares no entry with."""
    count = len(pattern.indices)
    data = x.data.copy() if len(x.data) == count else np.zeros((count, *x.data.shape[1:]), x.dtype)
    return pattern.with_data(data) if isinstance(x, Csr) else Rows(data, pattern.indices, x.shape)


def align(a: Pattern, b: Pattern, *, union: bool) -> tuple[Pattern, Pattern]:
    """Return `a` and `b` on the union or the intersection of their patterns, with zeros where absent.

    They have one shape, and any dtypes. Only the row ids of row_sparse operands are merged, so their
    other axes may differ.
    """
    if a.shares_pattern(b):
        return a, b
    if len(a.indices) and len(b.indices):
        return aligned(a, b, union)
    pattern = a if bool(len(a.indices)) == union else b
    return _on_pattern(a, pattern), _on_pattern(b, pattern)


def combine(function: Callable[..., Any], a: Pattern, b: Pattern, *, union: bool) -> Csr | Rows:
    """Return an element-wise function of `a` and `b`, on the union or the intersection of their patterns."""
    if len(a.indices) and len(b.indices) and not a.shares_pattern(b):
        return merged(function, a, b, union)
    a, b = align(a, b, union=union)
    return a.with_data(mapped(function, a.data, b.data))


def select(x: Pattern, keep: NDArray) -> Pattern:
    """Return the stored entries (csr) or rows (row_sparse) of `x` where `keep` is true."""
    slots = keep.nonzero()[0]
    data, ids = x.data.take(slots, axis=0), x.indices.take(slots)
    if isinstance(x, Rows):
        return Rows(data, ids, x.shape)
    return Csr.of(data, ids, coo.offsets(keep, index_dtype(len(keep)))[x.indptr], x.shape)

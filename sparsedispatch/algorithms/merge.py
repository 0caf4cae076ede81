"""Two sparse operands on one pattern, and one on a part of its own."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ..backends.elementwise import mapped
from ..backends.merge import Pattern as Pattern
from ..backends.merge import aligned, merged
from ..backends.select import select_entries
from ..storage import Csr, NDArray, Rows


def _zeros_at(x: Pattern, other: Pattern) -> Pattern:
    """Return `x` as it is, or as zeros on the pattern of `other` if it has none to merge."""
    if len(x.indices):
        return x
    zeros = np.zeros((len(other.indices), *x.data.shape[1:]), x.dtype)
    return other.with_data(zeros) if isinstance(x, Csr) else Rows(zeros, other.indices, x.shape)


def align(a: Pattern, b: Pattern, *, union: bool) -> tuple[Pattern, Pattern]:
    """Return `a` and `b` on the union or the intersection of their patterns, with zeros where absent.

    They have one shape, and any dtypes. Only the row ids of row_sparse operands are merged, so their
    other axes may differ.
    """
    if union:
        a, b = _zeros_at(a, b), _zeros_at(b, a)
    return (a, b) if a.shares_pattern(b) else aligned(a, b, union)


def widen(x: Pattern, other: Pattern) -> Pattern:
    """Return `x` on the union of its pattern and another's."""
    return align(x, other, union=True)[0]


def combine(function: Callable[..., Any], a: Pattern, b: Pattern, *, union: bool) -> Csr | Rows:
    """Return an element-wise function of `a` and `b`, on the union or the intersection of their patterns."""
    if union and not (len(a.indices) and len(b.indices)):
        a, b = align(a, b, union=True)
    if a.shares_pattern(b):
        return a.with_data(mapped(function, a.data, b.data))
    found: Csr | Rows = merged(function, a, b, union)
    return found


def select(x: Pattern, keep: NDArray) -> Pattern:
    """Return the stored entries (csr) or rows (row_sparse) of `x` where `keep` is true."""
    if isinstance(x, Csr):
        return select_entries(x, keep)
    slots = keep.nonzero()[0]
    return Rows(x.data.take(slots, axis=0), x.indices.take(slots), x.shape)

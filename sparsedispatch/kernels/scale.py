"""Fused element-wise kernels for the hottest calls. Each returns None where it does not apply."""

from collections.abc import Callable
from typing import Any

from ..storage import Csr, NDArray


def scaled(ufunc: object, x: Csr, factors: NDArray) -> NDArray | None:
    """Return ``ufunc(x, factors)`` at the stored entries, for a 2-D row, column or full matrix."""
    return None


def with_dense(ufunc: object, x: Csr, dense: NDArray, *, sparse_first: bool) -> NDArray | None:
    """Return ``ufunc(x, dense)``, or ``ufunc(dense, x)``, as a dense array. Both have one shape."""
    return None


def mapped(function: Callable[..., Any], *values: Any) -> NDArray:
    """Return ``function(*values)``, an element-wise function of arrays and scalars."""
    result: NDArray = function(*values)
    return result

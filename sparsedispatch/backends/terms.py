"""What the product primitives share: the cost of their terms, and terms with the bits that kernels give."""

from typing import Any, TypeAlias

import numpy as np

from ..storage import NDArray

DType: TypeAlias = np.dtype[Any]

CHUNK = 1 << 20  # terms that a NumPy form holds at a time
_COLUMNS_PER_ENTRY = 8  # that a vectorised kernel multiplies in the time of one entry times a vector


def product_work(stored: int, width: int) -> int:
    """Return the cost of multiplying each stored entry by `width` numbers, in the units of `pool.GRAIN`."""
    return stored * (1 + width // _COLUMNS_PER_ENTRY)


def entry_rows(indptr: NDArray) -> NDArray:
    """Return the row of each stored entry."""
    return np.arange(len(indptr) - 1).repeat(indptr[1:] - indptr[:-1])


def multiply(a: NDArray, b: NDArray) -> NDArray:
    """Return ``a * b`` for one dtype and shape, rounding each real product. NumPy may fuse complex ones."""
    terms: NDArray = a * b
    if terms.dtype.kind == "c":
        terms.real = a.real * b.real - a.imag * b.imag
        terms.imag = a.real * b.imag + a.imag * b.real
    return terms

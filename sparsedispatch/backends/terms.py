"""What the product primitives share: the cost of terms, their scratch, and the kernels' bits for them."""

from collections.abc import Callable
from functools import cache
from threading import get_ident
from typing import Any, TypeAlias

import numpy as np

from ..storage import Csr, NDArray
from . import pool

DType: TypeAlias = np.dtype[Any]

CHUNK = 1 << 20  # terms that a NumPy form holds at a time
_COLUMNS_PER_ENTRY = 8  # that a vectorised kernel multiplies in the time of one entry times a vector
_TABLE_PER_ENTRY = 4  # A table of this many columns costs about as much as the search for one entry.
FEW_COLUMNS = 1024  # whose table costs less than any call


def product_work(stored: int, width: int) -> int:
    """Return the cost of multiplying each stored entry by `width` numbers, in the units of `pool.GRAIN`."""
    return stored * (1 + width // _COLUMNS_PER_ENTRY)


def is_wide(columns: int, entries: int) -> bool:
    """Tell whether a table with an element for each column would far outgrow so many entries."""
    return columns > _TABLE_PER_ENTRY * entries + FEW_COLUMNS


def run_with_scratch(function: Callable[..., Any], make: Callable[[], Any], parts: list[Any]) -> list[Any]:
    """Return ``function(scratch, *part)`` for each part. Each thread makes its scratch once."""
    if len(parts) == 1:
        return [function(make(), *parts[0])]
    scratch_of = cache(lambda thread: make())
    return pool.run(lambda *part: function(scratch_of(get_ident()), *part), parts)


def buffers(x: Csr) -> tuple[NDArray, NDArray, NDArray]:
    """Return a csr as kernels take it."""
    return x.data, x.indices, x.indptr


def entry_rows(indptr: NDArray) -> NDArray:
    """Return the row of each stored entry."""
    return np.arange(len(indptr) - 1).repeat(indptr[1:] - indptr[:-1])


def multiply(a: NDArray, b: NDArray) -> NDArray:
    """Return ``a * b`` for one dtype, rounding each real product. NumPy may fuse complex ones."""
    terms: NDArray = a * b
    if terms.dtype.kind == "c":
        terms.real = a.real * b.real - a.imag * b.imag
        terms.imag = a.real * b.imag + a.imag * b.real
    return terms

"""Products in a sparse storage type that the caller asked for, without the larger one on the way."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ...storage import Csc, Csr, Dense, Rows, Spec, Storage
from ..convert import drop_empty_rows, to_csr
from ..finite import all_finite
from ..guard import Guard
from .matrices import flipped, matrix_product


def choose_requested(a: Spec, b: Spec, stype: str) -> Callable[[Guard, Any, Any], Storage] | None:
    """Return a product whose result is cheap to cast to `stype`, or None if the usual one is."""
    if stype != "dense" and a.stype == "csr" and not a.transposed and b.stype != "csr":
        return _product_rows
    if stype == b.stype == "csr" and a.stype == "dense":
        return _product_columns
    if stype == b.stype == "csr" and a.stype == "row_sparse":
        return lambda guard, a, b: matrix_product(to_csr(a, guard), b, guard)
    if stype == "row_sparse" and b.stype == "csr" and a.transposed:
        # The product stays a CSC. As a csr it would have an offset for each absent row.
        return lambda guard, a, b: flipped(matrix_product(b.T, a.T, guard), guard)
    return None


def _product_rows(guard: Guard, a: Csr, b: Storage) -> Storage:
    """Return the rows of ``a @ b`` in which `a` stores anything, or all if `b` makes the others nan."""
    (ids, packed), shape = drop_empty_rows(a), a.shape[:1] + b.shape[1:]
    if not all_finite(b):
        itemsize = np.promote_types(a.dtype, b.dtype).itemsize
        guard.fill_in((shape[0] - len(ids)) * math.prod(shape[1:]) * itemsize)
        return matrix_product(a, b, guard)
    return Rows.of(matrix_product(packed, b, guard).data, ids, shape)


def _product_columns(guard: Guard, a: Dense, b: Csr | Csc) -> Storage:
    """Return the columns of ``a @ b`` in which `b` stores anything."""
    right = flipped(a, guard)
    product = _product_rows(guard, b.T, right) if isinstance(b, Csc) else matrix_product(b.T, right, guard)
    return flipped(product, guard)

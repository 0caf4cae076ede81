"""A csr or its lazy transpose times a dense vector or matrix, on a device, with the nans of ``0 * nan``.

The host cannot ask whether values are finite without waiting for the device. So one kernel counts the nans
and infs, and another, which ends at once if there are none, writes the nans that absent entries cause.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from ... import settings
from ...backends import triton
from ...backends.columns import renumber_columns
from ...backends.spmm import spmm, spmm_transposed
from ...storage import Csc, Csr, Dense, Rows, Spec, Storage
from ..guard import Guard


def _is_trusted(b: Storage) -> bool:
    return bool(b.known_finite) or settings.current().assume_finite


def _mark_nans(product: Any, a: Csr, b: Storage, counts: Any, *, transposed: bool) -> None:
    triton.load().mark_absent_nans(product, a.indices, a.indptr, b.data, counts, transposed=transposed)


def csr_product(guard: Guard, a: Csr, b: Dense) -> Dense:
    """Return ``a @ b``."""
    product = spmm(a.data, a.indices, a.indptr, b.data)
    if not _is_trusted(b):
        _mark_nans(product, a, b, triton.load().count_not_finite(b.data), transposed=False)
    return Dense(product)


def csc_product(guard: Guard, a: Csc, b: Dense) -> Dense:
    """Return ``a @ b``, with every row."""
    pattern = a.T
    product = spmm_transposed(a.data, pattern.indices, pattern.indptr, b.data, a.shape[0])
    if not _is_trusted(b):
        _mark_nans(product, pattern, b, triton.load().count_not_finite(b.data), transposed=True)
    return Dense(product)


def csc_product_rows(guard: Guard, a: Csc, b: Dense) -> Rows:
    """Return the rows of ``a @ b`` that `a` stores, or all if `b` is not finite. Finding that out waits."""
    shape = a.shape[:1] + b.shape[1:]
    ids: Any  # a `DeviceBuffer`
    ids, renumbered = renumber_columns(a.T)
    if len(ids) < shape[0] and not _is_trusted(b) and triton.load().count_not_finite(b.data).to_host().any():
        guard.fill_in((shape[0] - len(ids)) * b.data.size // len(b.data) * b.dtype.itemsize)
        return Rows(csc_product(guard, a, b).data, ids.from_host(np.arange(shape[0])), shape)
    return Rows(csc_product(guard, renumbered.T, b).data, ids, shape)


def choose_product(a: Spec, b: Spec) -> Callable[..., Storage] | None:
    """Return the kernel of ``matmul`` for factors on a device, if there is one."""
    if not triton.takes(a, b) or b.ndim > 2:
        return None
    if not a.transposed:
        return csr_product
    return lambda call, a, b: (csc_product if call.out.stype == "dense" else csc_product_rows)(call, a, b)


def add_nans_in_use(product: Storage, a: Csr | Csc, b: Storage) -> None:
    """Complete a product that trusted `b`, as far as the rows that `a` uses or stores go, without waiting."""
    forms = triton.load()
    if isinstance(a, Csr):
        _mark_nans(
            product.data, a, b, forms.count_not_finite(b.data, renumber_columns(a)[0]), transposed=False
        )
    else:
        _mark_nans(product.data, renumber_columns(a.T)[1], b, forms.count_not_finite(b.data), transposed=True)

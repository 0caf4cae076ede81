"""The product of two csr matrices over stored entries alone, at their cost however long their axes are."""

from collections.abc import Callable

from ...backends.columns import renumber_columns
from ...backends.spgemm import spgemm
from ...backends.terms import FEW_COLUMNS, DType, is_wide
from ...storage import Csc, Csr, index_dtype
from ..convert import drop_empty_rows, to_csr
from ..guard import Guard
from ..take import take_columns, take_rows

_LOPSIDED = 64  # A right factor this many times the left one is cut down to the rows that are met.
_THIN = (
    8  # Beside a factor this many times smaller, only the part of a lazy transpose that it meets is built.
)
_FEW_ENTRIES = 1 << 13  # that are transposed in the time that it takes to cut them down


def _is_thin(x: Csr, lazy: Csc) -> bool:
    return lazy.nnz > _THIN * x.nnz + _FEW_ENTRIES


def multiply(a: Csr | Csc, b: Csr | Csc, dtype: DType, guard: Guard) -> Csr:
    """Return ``a @ b``."""

    def reserve(stored: int) -> None:
        guard.reserve(
            stored * (dtype.itemsize + index_dtype(*a.shape).itemsize), f"a product with {stored} entries"
        )

    return on_packed(lambda left, right: spgemm(left, right, reserve), a, b, dtype, guard)


def on_packed(
    product: Callable[[Csr, Csr], Csr], a: Csr | Csc, b: Csr | Csc, dtype: DType, guard: Guard
) -> Csr:
    """Return a `product` of `a` and `b`, which gets them built, in `dtype`, and with no axis far too long."""
    if isinstance(a, Csc) and isinstance(b, Csr) and _is_thin(b, a):
        ids, b = drop_empty_rows(b)
        a = take_columns(a, ids, guard)
    left = to_csr(a, guard)
    if isinstance(b, Csc) and _is_thin(left, b):
        ids, left = renumber_columns(left)
        b = take_rows(b, ids, guard)
    elif isinstance(b, Csc) and is_wide(b.shape[0], b.nnz + b.shape[1]):
        # Built, it would have an offset for each absent row.
        ids, packed = renumber_columns(b.T)
        left, b = take_columns(left, ids, guard), packed.T
    right = to_csr(b, guard)
    if min(b.shape[1] - FEW_COLUMNS, right.nnz) > _LOPSIDED * left.nnz:
        ids, left = renumber_columns(left)
        right = take_rows(right, ids, guard)

    left, right = left.astype(dtype), right.astype(dtype)
    if not is_wide(right.shape[1], right.nnz + right.shape[0]):
        return product(left, right)
    ids, packed = renumber_columns(right)
    found = product(left, packed)
    return Csr.of(found.data, ids.take(found.indices), found.indptr, (a.shape[0], b.shape[1]))

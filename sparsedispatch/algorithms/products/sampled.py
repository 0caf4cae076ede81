"""A product that is never built, at the positions that a mask stores."""

from itertools import pairwise

import numpy as np

from ...backends.sddmm import sddmm
from ...backends.spmm import contiguous
from ...backends.terms import CHUNK, DType
from ...storage import Csc, Csr, Dense, NDArray, Rows, Storage, coo
from ..convert import to_csr
from ..finite import all_finite
from ..gather import lookup
from ..guard import Guard
from ..take import row_slots, take_rows
from .matrices import matrix_product, product_dtypes
from .nonfinite import bad_lines, nan_of
from .stored import rows_in_use


def sampled_matmul(a: Storage, b: Storage, mask: Storage, guard: Guard) -> Storage:
    """Return ``a @ b`` at the positions that `mask` stores, on its pattern. All three are matrices."""
    dtype, summed = product_dtypes(a.dtype, b.dtype)
    if not isinstance(mask, Csr | Csc):
        rows = take_rows(a, mask.indices, guard) if isinstance(mask, Rows) else a
        return mask.with_data(contiguous(matrix_product(rows, b, guard, dense=True).data, dtype))
    pattern = to_csr(mask, guard)
    if not pattern.nnz or not a.shape[1]:
        values = np.zeros(pattern.nnz, dtype)
    elif isinstance(a, Dense) and isinstance(b, Dense):
        table, slots = rows_in_use(b.data.T, pattern.indices, summed)
        values = sddmm(slots, pattern.indptr, contiguous(a.data, summed), table)
    else:
        values = _sample_sparse(a, b, pattern, summed)
    return pattern.with_data(values.astype(dtype, copy=False))


def _sample_sparse(a: Storage, b: Storage, pattern: Csr, dtype: DType) -> NDArray:
    rows, columns = pattern.to_coo().coords
    if isinstance(a, Dense):  # Walk the sparse factor, as the rows of its transpose.
        return _walk(*_packed(b, 1), Dense(a.data.T).aliasing(a), columns, rows, dtype)
    return _walk(*_packed(a, 0), b, rows, columns, dtype)


def _packed(x: Storage, axis: int) -> tuple[Csr, NDArray]:
    """Return the rows (axis 0) or columns of a sparse `x` that may store anything as a csr, and their ids."""
    positions, data, _ = x.to_coo()
    order = positions[axis].argsort(kind="stable")
    ids, starts = np.unique(positions[axis][order], return_index=True)
    shape = (len(ids), x.shape[1 - axis])
    return Csr.of(data[order], positions[1 - axis][order], np.append(starts, x.nnz), shape), ids


def _walk(a: Csr, ids: NDArray, b: Storage, rows: NDArray, columns: NDArray, dtype: DType) -> NDArray:
    """Return elements of a product whose left factor has the rows of `a` at `ids`, and no others."""
    out, met = np.zeros(len(rows), dtype), np.zeros(len(rows), np.int64)
    finite = all_finite(b)
    slots, found = coo.search(ids, rows)
    entries = np.flatnonzero(found)
    before = np.diff(a.indptr)[slots[entries]].cumsum(dtype=np.int64)
    # A look-up in a sparse factor costs all that it stores, so a chunk is at least as long.
    chunk = CHUNK if isinstance(b, Dense) else max(CHUNK, b.nnz)
    cuts = before.searchsorted(np.arange(chunk, before[-1] if len(before) else 0, chunk)).tolist()
    for start, stop in pairwise([0, *cuts, len(entries)]):
        lengths, terms = row_slots(a.indptr, slots[entries[start:stop]])
        targets = entries[start:stop].repeat(lengths)
        opposite = lookup(b, a.indices[terms], columns[targets])
        np.add.at(out, targets, np.multiply(a.data[terms], opposite, dtype=dtype))
        if not finite:
            np.add.at(met, targets, ~np.isfinite(opposite))
    if not finite:
        out[met < bad_lines(b, 1).at(columns)] = nan_of(dtype)
    return out

"""The gradient of a csr_fill, in the memory of a csr_fill.

The absent entries that share a number of the fill can only change together, so the sum of their gradients
is all that the calls before need. The *projection* of a gradient has its values at the stored entries, and
the mean of the others as its fill. Projections add up, and pass through element-wise formulas, as the
gradients themselves would.
"""

import numpy as np

from ...backends.views import unbroadcast
from ...storage import Csr, Dense, Filled, NDArray, Storage
from .. import convert, gather
from ..guard import Guard
from ..indexing import write
from ..indexing.selection import Selection
from ..products.matrices import flipped
from . import products
from .elementwise import as_filled, built, combine, values_at
from .selection import along_fill
from .statistics import Reducer

_SUMMED_AXIS = {"scalar": None, "row": 0, "column": 1}


def _totals(x: Filled, like: Filled, guard: Guard) -> NDArray:
    """Sum the elements of `x` for each number in the fill of `like`."""
    return Reducer(_SUMMED_AXIS[like.fill_kind], guard).total(x)


def _absent_counts(x: Filled, guard: Guard) -> NDArray:
    return _totals(Filled(x.entries.with_data(np.zeros(x.nnz, bool)), True), x, guard)


def _from_totals(stored: Csr, absent_totals: NDArray, like: Filled, guard: Guard) -> Filled:
    counts = _absent_counts(like, guard)
    return Filled(stored, np.where(counts, absent_totals / np.maximum(counts, 1), 0))


def _flipped(x: Storage, guard: Guard) -> Storage:
    return x.T if isinstance(x, Filled) else flipped(x, guard)


def of_array(grad: Storage, like: Filled, guard: Guard) -> Filled:
    """Project a gradient of any storage type. A dense one that repeats a row or column costs no more."""
    if like.transposed:
        return of_array(_flipped(grad, guard), like.T, guard).T
    pattern = built(like, guard)[0]
    if not like.size:
        return Filled(pattern.with_data(np.empty(0, grad.dtype)), np.zeros(like.fill.shape))
    if isinstance(grad, Dense) and 1 not in (line := unbroadcast(grad.data)).shape:
        rest = np.where(convert.to_dense(pattern.marks()), 0, line)
        totals = rest.sum(_SUMMED_AXIS[like.fill_kind], keepdims=True)
        return _from_totals(pattern.with_data(gather.at_entries(grad, pattern)), totals, like, guard)
    grad = (
        Filled(Csr.empty(grad.shape, grad.dtype), line) if isinstance(grad, Dense) else as_filled(grad, guard)
    )
    entries, fill = built(grad, guard)
    if entries.shares_pattern(pattern) and fill.shape == like.fill.shape:
        return Filled(entries, fill)
    absent = combine(np.where, (pattern.marks(), 0, Filled(entries, fill)), like.shape, guard)
    stored = pattern.with_data(values_at(entries, fill, pattern))
    return _from_totals(stored, _totals(absent, like, guard), like, guard)


def of_product(left: Storage, right: Storage, like: Filled, guard: Guard) -> Filled:
    """Project ``left @ right``, which is never built."""
    if like.transposed:
        return of_product(_flipped(right, guard), _flipped(left, guard), like.T, guard).T
    stored = products.sampled(left, right, built(like, guard)[0], guard)
    if not like.size:
        return Filled(stored, np.zeros(like.fill.shape))
    height, width = like.shape
    if like.fill_kind != "column":
        left = Dense(products.matmul(Dense(np.ones((1, height), stored.dtype)), left, guard))
    if like.fill_kind != "row":
        right = Dense(products.matmul(right, Dense(np.ones((width, 1), stored.dtype)), guard))
    totals = products.matmul(left, right, guard) - _totals(Filled(stored, 0), like, guard)
    return _from_totals(stored, totals, like, guard)


def of_block(grad: Filled, selection: Selection, like: Filled, guard: Guard) -> Filled:
    """Project the gradient of `like`, from the projected gradient of a block of it."""
    scattered = write.added_to_zeros(like.shape, selection, built(grad, guard)[0], "csr", guard)
    found = of_array(scattered, like, guard)
    if not grad.size:
        return found
    totals = np.zeros(like.fill.size)
    np.add.at(totals, along_fill(like, selection), (grad.fill * _absent_counts(grad, guard)).reshape(-1))
    counts = _absent_counts(like, guard)
    return Filled(found.entries, totals.reshape(counts.shape) / np.maximum(counts, 1))

"""What a write does to a sparse pattern, told before it is made."""

import math

import numpy as np

from ...backends.views import unbroadcast
from ...storage import Csr, Dense, NDArray, Rows, Storage, coo
from .. import convert, gather, take
from ..guard import EXPLICIT, Guard
from . import ids, row_sparse
from .selection import Selection
from .values import as_points, lifted


def covered(x: Csr, selection: Selection) -> NDArray:
    """Tell which stored entries a selection, which is not empty, holds."""
    if len(selection.indexed) == 2:
        slots, found = gather.locate(x, selection.flat(0), selection.flat(1))
        inside = np.zeros(x.nnz, bool)
        inside[slots[found]] = True
        return inside
    first, second = selection.axes
    in_rows = np.zeros(x.shape[0], bool)
    in_rows[ids.as_slice(first) if isinstance(first, range) else first] = True
    inside = in_rows.repeat(np.diff(x.indptr))
    if not isinstance(second, range):
        inside &= coo.search(coo.distinct(unbroadcast(second)), x.indices)[1]
    elif len(second) < x.shape[1]:
        inside &= take.in_range(x.indices, second)
    return inside


def keeps_pattern(x: Storage, selection: Selection, value: Storage) -> bool:
    """Tell, at the cost of the selection alone, that a write may well find its entries stored."""
    if selection.is_empty:
        return not x.transposed
    if isinstance(x, Rows):
        if isinstance(span := selection.axes[0], range):
            return len(row_sparse.in_span(x, span)[1]) == len(span)
        return bool(coo.search(x.indices, selection.flat(0))[1].all())
    if not (isinstance(x, Csr) and isinstance(value, Dense)) or math.prod(selection.shape) > x.nnz:
        return False
    everywhere = as_points(selection, Dense(np.ones((), bool)), np.empty(0, np.intp), EXPLICIT)[0]
    return bool(gather.locate(x, *everywhere.axes)[1].all() and unbroadcast(value.data).all())


def fill_in(x: Storage, selection: Selection, value: Storage, guard: Guard) -> int:
    """Return the bytes that a sparse `x` grows by when a slice spreads `value` over more than it holds."""
    if isinstance(x, Dense) or selection.is_empty:
        return 0
    ndim = len(selection.shape)
    own = ((1,) * ndim + value.shape)[value.ndim :]
    sliced = [selection.result_axis(axis) for axis in range(2 if x.stype == "csr" else 1)]
    sliced = [axis for axis in sliced if axis is not None and selection.shape[axis] > 1]
    if isinstance(value, Dense):
        own = lifted(value.data, ndim).shape
    is_spread = any(own[axis] == 1 for axis in sliced if axis is not None)
    if not (is_spread or (sliced and isinstance(x, Rows) and isinstance(value, Dense))):
        return 0
    held = int(np.count_nonzero(unbroadcast(value.data))) if isinstance(value, Dense) else value.nnz
    if isinstance(x, Rows):
        span, width = selection.axes[0], math.prod(x.shape[1:])
        grown = (len(span) - len(row_sparse.in_span(x, span)[1])) * width if held else 0
        return grown * x.dtype.itemsize if is_spread or grown > math.prod(own) else 0
    built = convert.to_csr(x, guard)
    grown = held * math.prod(selection.shape) // math.prod(own) - int(covered(built, selection).sum())
    return max(grown, 0) * (x.dtype.itemsize + built.indices.itemsize)

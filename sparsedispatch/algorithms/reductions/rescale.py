"""Rescaling each value by a reduction of its group. The caller silences floating-point warnings."""

import numpy as np

from ...backends.segments import DType
from ...storage import Csr, NDArray, Rows, Shape, Sparse, Spec
from .. import convert, elementwise
from ..guard import Guard
from . import statistics
from .groups import Groups, of_sparse


def softmax(groups: Groups, dtype: DType, log: bool = False) -> NDArray:
    """Return the softmax of the stored values of each group, or its logarithm, as ``scipy.special`` does."""
    values = statistics.inexact(groups.values)
    largest = groups.fold(np.maximum, values, zeros=False)
    if log:
        largest = np.where(np.isfinite(largest), largest, 0)
    shifted = np.asarray(values - groups.spread(largest))
    powers = np.exp(shifted, out=np.empty_like(shifted) if log else shifted)
    sums = groups.total(powers, values.dtype).astype(values.dtype, copy=False)
    if log:
        shifted -= groups.spread(np.log(sums))
    else:
        shifted /= groups.spread(sums)
    return shifted.astype(dtype, copy=False)


def normalize(groups: Groups, dtype: DType, ord: float) -> tuple[NDArray, NDArray]:
    """Return the stored values over the norms of their groups, and those norms with 1 in place of 0."""
    values = statistics.inexact(groups.values)
    norms = statistics.norm(groups, dtype, ord).astype(values.real.dtype, copy=False)
    norms = np.where(norms == 0, 1, norms)
    return (values / groups.spread(norms)).astype(dtype, copy=False), norms


def _nans(x: Csr | Rows, axes: Shape, groups: Groups, marks: NDArray) -> Csr | Rows:
    """Return a sparse array that broadcasts to the shape of `x`, and is nan in the marked groups."""
    shape = tuple(1 if axis in axes else length for axis, length in enumerate(x.shape))
    if isinstance(x, Rows):
        return Rows.of(np.where(marks, np.nan, 0).astype(x.dtype), np.zeros(1, np.int32), shape)
    ids = marks.nonzero()[0] if groups.targets is None else groups.targets[1][marks]
    rows, columns = (np.zeros_like(ids), ids) if 0 in axes else (ids, np.zeros_like(ids))
    return Csr.from_sorted(np.full(len(ids), np.nan, x.dtype), rows, columns, shape)


def normalize_sparse(x: Sparse, axes: Shape, dtype: DType, ord: float, guard: Guard) -> Sparse:
    """Normalize `x`. Where a norm is nan, so are the absent elements that it divides."""
    if not isinstance(x, Rows):
        x = convert.to_csr(x, guard)
    groups = of_sparse(x, axes, guard)
    values, norms = normalize(groups, dtype, ord)
    x = x.with_data(values)
    if not (marks := np.isnan(norms)).any():
        return x
    nans = _nans(x, axes, groups, marks)
    if growth := elementwise.growth(x, nans.marks(), x.shape, dtype.itemsize):
        guard.fill_in(growth)
        return elementwise.on_union(np.add, (x, nans), Spec(x.shape, dtype, x.stype), guard)
    return x

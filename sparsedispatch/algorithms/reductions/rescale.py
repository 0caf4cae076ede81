"""Rescaling each value by a reduction of its group. The caller silences floating-point warnings."""

from typing import cast

import numpy as np

from ...backends.elementwise import mapped, scaled
from ...backends.segments import DType
from ...backends.softmax import segment_softmax
from ...storage import Csc, Csr, NDArray, Rows, Shape, Spec, Storage
from .. import elementwise, large
from ..guard import Guard
from . import statistics
from .groups import Groups, Runs, of_stored


def softmax(x: Storage, axes: Shape, dtype: DType, guard: Guard, log: bool) -> Storage:
    """Return the softmax of the stored values of each group, or its logarithm, as ``scipy.special`` does."""
    if x.stype == "dense" and axes == (x.ndim - 1,) and large.is_plain(x.data):
        return x.with_data(large.softmax(x.data.reshape(-1, x.shape[-1]), log).reshape(x.shape))
    groups, values = of_stored(x, axes, guard), statistics.inexact(x.data)
    if isinstance(groups, Runs) and not log:
        return x.with_data(segment_softmax(groups.indptr, values[:, None]).ravel().astype(dtype, copy=False))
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
    return x.with_data(shifted.astype(dtype, copy=False))


def _nans(x: Csr | Rows, axes: Shape, groups: Groups, marks: NDArray) -> Csr | Rows:
    """Return a sparse array that broadcasts to the shape of `x`, and is nan in the marked groups."""
    shape = tuple(1 if axis in axes else length for axis, length in enumerate(x.shape))
    if isinstance(x, Rows):
        return Rows.of(
            np.where(marks, np.nan, 0).astype(x.dtype).reshape(shape), np.zeros(1, np.int32), shape
        )
    ids = np.flatnonzero(marks) if groups.targets is None else groups.targets[1][marks]
    rows, columns = (np.zeros_like(ids), ids) if 0 in axes else (ids, np.zeros_like(ids))
    return Csr.from_sorted(np.full(len(ids), np.nan, x.dtype), rows, columns, shape)


def normalize(x: Storage, axes: Shape, dtype: DType, guard: Guard, ord: float) -> Storage:
    """Divide each group by its norm, unless that is 0. Where it is nan, so are the absent elements."""
    if isinstance(x, Csc):
        return cast(Csr, normalize(x.T, tuple(1 - axis for axis in axes[::-1]), dtype, guard, ord)).T
    groups, values = of_stored(x, axes, guard), statistics.inexact(x.data)
    norms = statistics.norm(groups, dtype, ord).astype(values.real.dtype, copy=False)
    divisors = np.where(norms == 0, 1, norms)
    if isinstance(x, Csr) and len(axes) == 1 and groups.targets is None:
        quotients = scaled(x.with_data(values), divisors[:, None] if axes[0] else divisors[None], True)
    else:
        quotients = mapped(np.divide, values, groups.spread(divisors))
    x = x.with_data(np.asarray(quotients, dtype))
    has_absent = isinstance(x, Csr) or 0 in axes  # among the elements of a group that stores anything
    if not (isinstance(x, Csr | Rows) and has_absent and (marks := np.isnan(norms)).any()):
        return x
    nans = _nans(x, axes, groups, marks)
    if growth := elementwise.growth(x, nans.marks(), x.shape, dtype.itemsize):
        guard.fill_in(growth)
        return elementwise.on_union(np.add, (x, nans), Spec(x.shape, dtype, x.stype), guard)
    return x

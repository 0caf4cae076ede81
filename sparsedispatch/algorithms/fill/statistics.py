"""The reductions of a csr_fill, over one axis or both. Results keep the reduced axes.

The caller has ruled out an empty array, casts the numbers to the result's dtype, and silences
floating-point warnings.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import attrs
import numpy as np

from ...backends.terms import DType
from ...storage import Dense, Filled, NDArray
from ..guard import Guard
from ..reductions.groups import squared_size
from ..reductions.statistics import inexact, without_nan
from . import folds
from .elementwise import built, combine, each, line_at
from .products import settled
from .stored import widest


@attrs.frozen
class Reducer:
    """The statistics along one axis, or over all elements if it is None. Each has its operator's name."""

    axis: int | None
    guard: Guard
    skip_nan: bool = False

    def _by_rows(self, of_rows: Callable[[Filled], NDArray], ufunc: np.ufunc, x: Filled) -> NDArray:
        """Reduce the rows of `x` or of its transpose: over both axes, those along which the fill is one."""
        if self.axis is not None:
            return np.expand_dims(of_rows(x if self.axis else x.T), self.axis)
        flips = x.transposed if x.fill_kind == "scalar" else x.fill_kind == "row"
        lines = of_rows(x.T if flips else x)
        found: NDArray = ufunc.reduce(lines[None], 1, lines.dtype, keepdims=True)
        return found

    def total(self, x: Filled) -> NDArray:
        """Return the sums, in the widest type of their kind."""
        return self._by_rows(partial(folds.sums, guard=self.guard), np.add, x)

    def _fold(self, ufunc: np.ufunc, x: Filled) -> NDArray:
        return self._by_rows(partial(folds.fold, ufunc, guard=self.guard), ufunc, x)

    def _kept(self, x: Filled, stand_in: float) -> Filled:
        return each(lambda values: without_nan(values, stand_in)[0], x) if self.skip_nan else x

    def _count(self, x: Filled) -> Any:
        """Return how many elements take part."""
        length = np.float64(x.size if self.axis is None else x.shape[self.axis])
        return length - self.total(each(np.isnan, x)) if self.skip_nan else length

    def keeps_fill(self, x: Filled) -> bool:
        """Tell whether a result can meet `x` element by element, and give a csr_fill."""
        return self.axis is None or not x.fill.ndim or x.fill.shape[self.axis] == 1

    def _with(self, function: Callable[..., NDArray], x: Filled, numbers: NDArray) -> Filled:
        return combine(function, (x, Dense(numbers)), x.shape, self.guard)

    def sum(self, x: Filled, dtype: DType) -> NDArray:
        return self.total(self._kept(x, 0).astype(dtype))

    def mean(self, x: Filled, dtype: DType) -> NDArray:
        sums = self.sum(x, dtype)
        found: NDArray = (sums if dtype.kind in "fc" else sums.astype(dtype)) / self._count(x)
        return found

    def square_sum(self, x: Filled, dtype: DType, cast: bool = False) -> NDArray:
        return self.sum(each(np.square, x.astype(dtype) if cast else x), dtype)

    def count_nonzero(self, x: Filled, dtype: DType) -> NDArray:
        return self.total(x.astype(np.dtype(bool)))

    def prod(self, x: Filled, dtype: DType) -> NDArray:
        return self._fold(np.multiply, self._kept(x, 1).astype(dtype))

    def max(self, x: Filled, dtype: DType) -> NDArray:
        return self._fold(np.fmax if self.skip_nan else np.maximum, x.astype(dtype))

    def min(self, x: Filled, dtype: DType) -> NDArray:
        return self._fold(np.fmin if self.skip_nan else np.minimum, x.astype(dtype))

    any, all = max, min  # in bool

    def logsumexp(self, x: Filled, dtype: DType) -> NDArray:
        return self._fold(np.logaddexp, x.astype(widest(dtype)))

    def norm(self, x: Filled, dtype: DType, ord: float) -> NDArray:
        if ord == 0:
            return self.count_nonzero(x, dtype)
        sizes = each(lambda values: np.abs(inexact(values)), x)
        if abs(ord) == np.inf:
            return self._fold(np.maximum if ord > 0 else np.minimum, sizes)
        found: NDArray = self.total(each(lambda values: values**ord, sizes)) ** (1 / ord)
        return found

    def var(self, x: Filled, dtype: DType, ddof: float) -> NDArray:
        x = x.astype(widest(np.result_type(x.dtype, np.float32)))
        centre, count = self.mean(x, x.dtype), self._count(x)
        if self.keeps_fill(x):
            squares = self.total(self._with(self._squared_distances, x, centre))
        else:
            squares = self._by_rows(partial(self._squares_across, centre.reshape(-1)), np.add, x)
        found: NDArray = squares / np.maximum(count - ddof, 0)
        return np.where(count > ddof, found, np.nan) if self.skip_nan else found

    def std(self, x: Filled, dtype: DType, ddof: float) -> NDArray:
        found: NDArray = np.sqrt(self.var(x, dtype, ddof))
        return found

    def _squared_distances(self, values: NDArray, centre: NDArray) -> NDArray:
        squares = squared_size(values - centre)
        return np.where(values != values, 0, squares) if self.skip_nan else squares

    def _squares_across(self, centres: NDArray, x: Filled) -> NDArray:
        """Sum each row's squared distances from its centre, where the fill is a row.

        Those of the absent entries follow from their first three moments. Taken about the median of the
        fill, which a mostly absent row surrounds, these do not cancel.
        """
        x, _, is_open = settled(x, self.guard)
        entries, fill = built(x, self.guard)
        counts = is_open & np.isfinite(fill)  # Any other fill is skipped, or has made the centre nan or inf.
        origin = np.median(fill[counts]) if counts.any() else 0
        shifted, shifts = np.where(counts, fill - origin, 0), centres - origin
        number, first, second = (
            folds.sums(Filled(entries.with_data(np.zeros(x.nnz, moment.dtype)), moment), self.guard)
            for moment in (counts, shifted, squared_size(shifted))
        )
        absent = second - 2 * (shifts.conj() * first).real + number * squared_size(shifts)
        stored = self._squared_distances(entries.data, line_at(centres[:, None], entries))
        found: NDArray = folds.sums(Filled(entries.with_data(stored), 0), self.guard) + np.maximum(absent, 0)
        return found

    def argmax(self, x: Filled, dtype: DType) -> NDArray:
        return self._position(np.maximum, x)

    def argmin(self, x: Filled, dtype: DType) -> NDArray:
        return self._position(np.minimum, x)

    def _position(self, ufunc: np.ufunc, x: Filled) -> NDArray:
        if not np.all(self._count(x)):
            raise ValueError("All-NaN slice encountered")
        x = self._kept(x, -np.inf if ufunc is np.maximum else np.inf)
        if self.axis is not None:
            return self._by_rows(lambda rows: _first_best(ufunc, rows, self.guard)[1], np.add, x)
        best, columns = _first_best(ufunc, x, self.guard)
        row = best.argmax() if ufunc is np.maximum else best.argmin()
        return np.array([[row * x.shape[1] + columns[row]]])

    def normalize(self, x: Filled, dtype: DType, ord: float) -> Filled:
        x = each(inexact, x)
        norms = self.norm(x, dtype, ord).astype(x.data.real.dtype)
        return self._with(np.divide, x, np.where(norms == 0, 1, norms))

    def softmax(self, x: Filled, dtype: DType) -> Filled:
        x = each(inexact, x)
        powers = each(np.exp, self._with(np.subtract, x, self._fold(np.maximum, x)))
        return self._with(np.divide, powers, self.total(powers).astype(x.dtype))

    def log_softmax(self, x: Filled, dtype: DType) -> Filled:
        x = each(inexact, x)
        largest = self._fold(np.maximum, x)
        shifted = self._with(np.subtract, x, np.where(np.isfinite(largest), largest, 0))
        return self._with(np.subtract, shifted, np.log(self.total(each(np.exp, shifted))).astype(x.dtype))


def _first_best(ufunc: np.ufunc, x: Filled, guard: Guard) -> tuple[NDArray, NDArray]:
    """Return each row's maximum or minimum, and the first column that holds it, or that holds a nan."""
    entries, fill = built(x, guard)
    (height, width), fill = x.shape, fill.reshape(-1)
    best, rows = folds.fold(ufunc, Filled(entries, x.fill), guard), entries.row_ids()
    if x.fill_kind == "row":
        rank = np.unique(fill, return_inverse=True)[1] * (-1 if ufunc is np.maximum else 1)
        order = np.where(fill != fill, -width, rank).argsort(kind="stable")
        first = order[folds.fold_absent(np.minimum, order.argsort(), entries)]
        fill = fill[first]
    else:  # The first absent column comes after the entries that stand at their own place in the row.
        first = np.bincount(
            rows[entries.indices == np.arange(x.nnz) - entries.indptr[rows]], minlength=height
        )
    first = np.where((np.diff(entries.indptr) < width) & ((fill == best) | (fill != fill)), first, width)
    hits = (entries.data == best[rows]) | (entries.data != entries.data)
    np.minimum.at(first, rows[hits], entries.indices[hits])
    return best, first

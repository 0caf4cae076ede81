"""Stored values, grouped by the result element that they go to.

A reduction is written once over `Groups`. It hands `total` and `fold` arrays of the shape of ``values``, and
gets back one number for each group.
"""

import math
from typing import Any, Protocol

import numpy as np

from ...backends import segments, tiers, totals
from ...backends.segments import DType
from ...backends.views import unbroadcast
from ...storage import Csc, Csr, NDArray, Rows, Shape, Storage, index_dtype
from .. import convert, large
from ..guard import Guard

# So many columns may each have a group, however little is stored.
FEW_COLUMNS = 1 << 16
_COLUMNS_PER_ENTRY = 4  # Beyond those, so many for each stored entry: the groups then cost as the entries do.
_SINGLE, _COUNT = np.dtype(np.float32), np.dtype(np.intp)
_SHORT_ROW = 256  # NumPy spends more on starting a row of up to this length than on its values.
_WIDEST = {"b": np.int64, "i": np.int64, "u": np.uint64, "f": np.float64, "c": np.complex128}


def _summands(values: NDArray, dtype: DType) -> tuple[NDArray, DType]:
    """Return values that sum as if cast to `dtype`, and the least type to add them in."""
    if values.dtype != dtype and not np.can_cast(values.dtype, dtype):
        values = values.astype(dtype)
    return values, _SINGLE if dtype.char == "e" else dtype


def squared_size(values: NDArray) -> NDArray:
    squares: NDArray = np.square(values.real)
    return squares + np.square(values.imag) if values.dtype.kind == "c" else squares


def _is_plain(values: NDArray, dtype: DType, centres: NDArray | None) -> bool:
    """Tell whether a sum of squares is all in one type that the kernels have."""
    return values.dtype == dtype and dtype.char in "fd" and (centres is None or centres.dtype == dtype)


class Groups(Protocol):
    """Each group stands for `length` elements, and those that it does not store are zero."""

    values: NDArray
    length: int
    # Indexes the groups in the result with its axes kept. None if there is one for each result element.
    targets: Any

    def counts(self) -> Any:
        """Return how many elements each group stores, or one integer if all store as many."""

    def absent(self) -> Any:
        """Return how many elements each group does not store."""
        return self.length - self.counts()

    def total(self, values: NDArray, dtype: DType) -> NDArray:
        """Sum the values, cast to `dtype`. A sum of floats may come back in a wider type."""

    def count(self, marks: NDArray) -> NDArray:
        """Count the marked values. Where all are, as is usual, the pattern tells."""
        return np.asarray(self.counts()) if marks.all() else self.total(marks, _COUNT)

    def squares(self, values: NDArray, dtype: DType, centres: NDArray | None = None) -> NDArray:
        """`total` of the squared sizes of the values, or of their distances from a number for each group."""
        return self.total(squared_size(values if centres is None else values - self.spread(centres)), dtype)

    def scatter(self, values: NDArray, mean_type: DType, dtype: DType) -> NDArray:
        """Sum the squared distances of all elements from their group's mean, which has the type given."""
        centres = self.centres(values, mean_type, np.float64(self.length))
        return self.with_absent(self.squares(values, dtype, centres), centres)

    def centres(self, values: NDArray, dtype: DType, count: Any) -> NDArray:
        """Return the means, rounded as NumPy's are."""
        sums = self.total(values, dtype).astype(dtype, copy=False)
        found: NDArray = (sums / count).astype(dtype, copy=False)
        return found

    def with_absent(self, squares: NDArray, centres: NDArray) -> NDArray:
        """Add the squared distances of the absent elements from their centres."""
        absent = np.asarray(self.absent(), np.float64)
        found: NDArray = squares + np.where(absent, absent * squared_size(centres), 0)
        return found

    def fold(self, ufunc: np.ufunc, values: NDArray, zeros: bool = True) -> NDArray:
        """Reduce by a ufunc for which one zero is as good as many. Without `zeros`, only what is stored."""

    def spread(self, numbers: NDArray) -> NDArray:
        """Return each value's group's number, in a shape that broadcasts to that of ``values``."""


class Ordered(Groups, Protocol):
    """Groups that know where each value is among the `length` elements."""

    def leading(self) -> NDArray:
        """Mark the values that come before every absent element of their group."""

    def first_absent(self) -> NDArray:
        """Return the position of each group's first absent element, or `length`."""
        return self.total(np.broadcast_to(self.leading(), self.values.shape), _COUNT)

    def first(self, marks: NDArray) -> NDArray:
        """Return the position of each group's first marked value, or `length`. Any, if it stores nothing."""

    def product(self, values: NDArray, start: Any) -> NDArray:
        """Multiply `start` by the values in order, and then by zero if an element is absent."""


class Block(Ordered):
    """A dense block, reduced over some axes. It holds the rows `ids` of an array of `shape`, or all of them.

    A reduced axis that only repeats its values has length one in the block, which then counts several times.
    """

    def __init__(
        self, values: NDArray, axes: Shape, shape: Shape, ids: NDArray | None = None, repeats: int = 1
    ) -> None:
        self.values, self.axes, self.shape, self.ids, self.repeats = values, axes, shape, ids, repeats
        self.length = math.prod([shape[axis] for axis in axes])
        self.targets: Any = None if 0 in axes else ids

    def counts(self) -> int:
        return self.repeats * math.prod([self.values.shape[axis] for axis in self.axes])

    def _result_shape(self) -> Shape:
        return tuple(1 if axis in self.axes else length for axis, length in enumerate(self.values.shape))

    def _as_runs(self, values: NDArray) -> NDArray | None:
        """Return an indptr for the groups, if they are many short rows of a row_sparse."""
        is_last = self.targets is not None and self.axes == tuple(range(values.ndim))[-len(self.axes) :]
        if not (is_last and self.length <= _SHORT_ROW and values.size >= tiers.LARGE):
            return None
        return np.arange(0, values.size + 1, self.length, dtype=index_dtype(values.size + 1))

    def count(self, marks: NDArray) -> NDArray:
        return np.full(self._result_shape(), self.counts()) if marks.all() else self.total(marks, _COUNT)

    def total(self, values: NDArray, dtype: DType) -> NDArray:
        values, wide = _summands(values, dtype)
        if values.dtype.kind == "b" and wide.kind == "i" and len(self.axes) == values.ndim:
            sums: NDArray = np.array(np.count_nonzero(values), ndmin=values.ndim).astype(wide)
        elif wide.kind in "iu" and (indptr := self._as_runs(values)) is not None:
            sums = segments.sum_integer_runs(indptr, values.reshape(-1), wide).reshape(self._result_shape())
        elif values.dtype == wide and large.is_plain(values):
            sums = large.total(values, self.axes, keepdims=True)
        else:
            sums = np.add.reduce(values, self.axes, wide, keepdims=True)
        return sums if self.repeats == 1 else sums * np.array(self.repeats).astype(wide)

    def fold(self, ufunc: np.ufunc, values: NDArray, zeros: bool = True) -> NDArray:
        if (indptr := self._as_runs(values)) is not None:
            return segments.fold_runs(ufunc, indptr, values.reshape(-1), 0).reshape(self._result_shape())
        start: Any = {} if values.size else {"initial": 0}
        found: NDArray = ufunc.reduce(values, self.axes, values.dtype, keepdims=True, **start)
        return ufunc(found, values.dtype.type(0)) if zeros and self.absent() else found

    def spread(self, numbers: NDArray) -> NDArray:
        return numbers

    def leading(self) -> NDArray:
        if self.ids is None or 0 not in self.axes:
            return np.ones((), bool)
        marks: NDArray = self.ids == np.arange(len(self.ids))
        return marks.reshape((-1,) + (1,) * (self.values.ndim - 1))

    def first(self, marks: NDArray) -> NDArray:
        if len(self.axes) == 1:
            places = [marks.argmax(self.axes[0], keepdims=True)]
        else:
            places = list(np.unravel_index(marks.argmax(), marks.shape))
        if self.ids is not None and 0 in self.axes:
            places[0] = self.ids[places[0]]
        position = np.zeros((), np.intp)
        for axis, place in zip(self.axes, places, strict=True):
            position = position * self.shape[axis] + place
        return np.where(marks.any(self.axes, keepdims=True), position, self.length)

    def product(self, values: NDArray, start: Any) -> NDArray:
        found: NDArray = np.multiply.reduce(values, self.axes, values.dtype, keepdims=True, initial=start)
        return found * values.dtype.type(0) if self.absent() else found


class Runs(Ordered):
    """The rows of a csr: each group is a run of values."""

    def __init__(self, x: Csr, targets: Any = None) -> None:
        self.values, self.positions, self.indptr = x.data, x.indices, x.indptr
        self.length, self.targets = x.shape[1], targets

    def counts(self) -> NDArray:
        return self.indptr[1:] - self.indptr[:-1]

    def total(self, values: NDArray, dtype: DType) -> NDArray:
        add = segments.sum_integer_runs if dtype.kind in "iu" else segments.sum_runs
        return add(self.indptr, *_summands(values, dtype))

    def squares(self, values: NDArray, dtype: DType, centres: NDArray | None = None) -> NDArray:
        if len(values) < tiers.LARGE or not _is_plain(values, dtype, centres):
            return super().squares(values, dtype, centres)
        centres = np.zeros(len(self.indptr) - 1, dtype) if centres is None else centres
        return segments.square_runs(self.indptr, values, centres)

    def fold(self, ufunc: np.ufunc, values: NDArray, zeros: bool = True) -> NDArray:
        return segments.fold_runs(ufunc, self.indptr, values, self.length if zeros else 0)

    def spread(self, numbers: NDArray) -> NDArray:
        return numbers.repeat(self.counts())

    def leading(self) -> NDArray:
        slots = np.arange(len(self.values), dtype=self.indptr.dtype)
        marks: NDArray = self.positions == slots - self.spread(self.indptr[:-1])
        return marks

    def first(self, marks: NDArray) -> NDArray:
        return self.fold(np.minimum, np.where(marks, self.positions, self.length), zeros=False)

    def product(self, values: NDArray, start: Any) -> NDArray:
        used, values = self.counts() > 0, values.copy()
        values[self.indptr[:-1][used]] *= start  # Even 1 + 0j matters: it gives inf a nan part.
        return np.where(used, self.fold(np.multiply, values), start * values.dtype.type(0))


class Labels(Groups):
    """The columns of a csr: each value carries the number of its group."""

    def __init__(self, x: Csr, targets: Any = None) -> None:
        self.values, self.labels, self.first_row = x.data, x.indices, int(x.indptr[min(x.shape[0], 1)])
        self.length, self.width = x.shape
        self.targets = targets

    def counts(self) -> NDArray:
        return segments.count_labels(self.labels, self.width)

    def total(self, values: NDArray, dtype: DType) -> NDArray:
        values, dtype = _summands(values, dtype)
        values = values.astype(_SINGLE) if values.dtype.char == "e" else values
        # Floats are added one by one, and so in double precision.
        sums = segments.sum_labels(
            self.labels, self.width, values, np.promote_types(dtype, _WIDEST[dtype.kind])
        )
        return sums if dtype.kind in "fc" else sums.astype(dtype, copy=False)

    def scatter(self, values: NDArray, mean_type: DType, dtype: DType) -> NDArray:
        if values.dtype == mean_type and _is_plain(values, dtype, None):
            return segments.label_scatter(self.labels, self.width, values, self.length)
        return super().scatter(values, mean_type, dtype)

    def fold(self, ufunc: np.ufunc, values: NDArray, zeros: bool = True) -> NDArray:
        # The first row, zeros included, is the start. So only its columns can still lack a zero, and the
        # entries of all columns are counted only if that would change one.
        seeds = self.first_row if zeros else len(values)
        found = np.zeros(self.width, values.dtype)
        found[self.labels[:seeds]] = values[:seeds]
        rest = slice(seeds if zeros else 0, None)
        ufunc.at(found, self.labels[rest], values[rest])
        if zeros and ((with_zero := ufunc(found, values.dtype.type(0))) != found).any():
            return np.where(self.absent(), with_zero, found)
        return found

    def spread(self, numbers: NDArray) -> NDArray:
        return numbers.take(self.labels)


class Whole(Groups):
    """All stored values as one group. Its numbers are NumPy scalars."""

    targets = None

    def __init__(self, x: Storage) -> None:
        self.values, self.length = x.data, math.prod(x.shape)

    def counts(self) -> int:
        return self.values.size

    def count(self, marks: NDArray) -> Any:
        return np.count_nonzero(marks)

    def total(self, values: NDArray, dtype: DType) -> Any:
        if values.dtype.kind == "b" and dtype.kind == "i":
            return np.array(self.count(values)).astype(dtype)
        values, dtype = _summands(values, dtype)
        return totals.total(values.ravel(), dtype)

    def squares(self, values: NDArray, dtype: DType, centres: NDArray | None = None) -> Any:
        if values.dtype.kind == "c" and centres is None:
            values = values.ravel().view(values.real.dtype)
        if not _is_plain(values, dtype, centres):
            return super().squares(values, dtype, centres)
        return totals.square_total(values.ravel(), 0 if centres is None else centres)

    def fold(self, ufunc: np.ufunc, values: NDArray, zeros: bool = True) -> Any:
        found = totals.reduced(ufunc, values.ravel(), values.dtype)
        return ufunc(found, np.zeros((), values.dtype)) if zeros and values.size < self.length else found

    def spread(self, numbers: NDArray) -> NDArray:
        return numbers


class WholeMatrix(Whole, Ordered):
    """All entries of a csr or its lazy transpose, whose positions count in row-major order."""

    def __init__(self, x: Csr | Csc) -> None:
        super().__init__(x)
        self.lines = x.T if isinstance(x, Csc) else x
        self.transposed, self.width = x.transposed, x.shape[1]

    def _positions(self, slots: Any) -> Any:
        indptr, within = self.lines.indptr, self.lines.indices[slots]
        lines = indptr.searchsorted(slots.astype(indptr.dtype), "right") - 1
        rows, columns = (within, lines) if self.transposed else (lines, within)
        return rows.astype(np.int64) * self.width + columns

    def _near_the_start(self) -> tuple[NDArray, NDArray]:
        """Return the slots and the positions of all entries that may be leading, and of some more."""
        lines, full_rows = self.lines, self.values.size // self.width  # at most
        if self.transposed:
            slots = (lines.indices <= full_rows).nonzero()[0]
        else:
            slots = np.arange(lines.indptr[min(full_rows + 1, lines.shape[0])])
        return slots, self._positions(slots)

    def first_absent(self) -> Any:
        positions = np.sort(self._near_the_start()[1])
        return np.count_nonzero(positions == np.arange(len(positions)))

    def leading(self) -> NDArray:
        marks, (slots, positions) = np.zeros(self.values.size, bool), self._near_the_start()
        marks[slots] = positions < self.first_absent()
        return marks

    def first(self, marks: NDArray) -> Any:
        if not marks[slot := marks.argmax()]:
            return self.length
        if not self.transposed:
            return self._positions(slot)
        rows = self.lines.indices[slots := marks.nonzero()[0]]
        return self._positions(slots[rows.argmin()])

    def product(self, values: NDArray, start: Any) -> Any:
        values = values[self.lines.indices.argsort(kind="stable")] if self.transposed else values
        found = np.multiply.reduce(values, dtype=values.dtype, initial=start)
        return found * values.dtype.type(0) if self.absent() else found


def place(numbers: NDArray, targets: Any, out: NDArray) -> None:
    """Write the groups' numbers to a result with its axes kept. Single numbers go far quicker than rows."""
    if isinstance(targets, np.ndarray) and out.size == len(out):
        out.reshape(-1)[targets] = numbers.reshape(-1)
    else:
        out[targets] = numbers


def of_view(values: NDArray, axes: Shape) -> Block:
    """Group a broadcast view at the cost of what it holds. The groups broadcast too."""
    distinct = unbroadcast(values)
    repeats = math.prod([values.shape[axis] for axis in axes if distinct.shape[axis] == 1])
    return Block(distinct, axes, values.shape, repeats=repeats)


def of_stored(x: Storage, axes: Shape, guard: Guard, ordered: bool = False) -> Groups:
    """Group what `x` stores. The groups keep the order of ``x.data``, or are `Ordered` if that is asked."""
    if isinstance(x, Rows) and len(axes) == len(x.shape) and not ordered:
        return Whole(x)
    if not isinstance(x, (Csr, Csc)):
        return Block(x.data, axes, x.shape, x.indices if isinstance(x, Rows) else None)
    if len(axes) == 2:
        return WholeMatrix(x) if ordered else Whole(x)
    if not axes:
        singles = Block(x.data, (), x.data.shape)
        singles.targets = tuple(x.to_coo().coords)
        return singles
    lines = x.T if isinstance(x, Csc) else x
    if axes[0] != x.transposed:
        return Runs(lines)
    targets = None
    if lines.shape[1] > _COLUMNS_PER_ENTRY * x.nnz + FEW_COLUMNS:
        used, labels = np.unique(lines.indices, return_inverse=True)
        lines = Csr.of(x.data, labels, lines.indptr, (lines.shape[0], len(used)))
        targets = (used, 0) if x.transposed else (0, used)
    return Runs(convert.transpose(lines, guard), targets) if ordered else Labels(lines, targets)

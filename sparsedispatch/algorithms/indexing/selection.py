"""What an index selects, in one form for slices, ids, masks and picks."""

import math
from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from ...storage import NDArray, Shape, coo
from .. import ids

_ALL = slice(None)


def grid_axes(shapes: Sequence[Shape]) -> Sequence[int]:
    """Return the axis along which each index array runs, if several cross as those of `np.ix_` do."""
    count = len(shapes)
    if count > 1 and max(map(len, shapes)) == count:
        for order in (range(count), range(count)[::-1]):
            lifted = ((1,) * (count - len(shape)) + shape for shape in shapes)
            if all(set(shape[:k] + shape[k + 1 :]) == {1} for shape, k in zip(lifted, order, strict=True)):
                return order
    return ()


def _earlier(*coords: NDArray) -> NDArray:
    """Return the sorted places whose coordinates come again later."""
    order, is_first = coo.runs(*coords)
    return np.sort(order[:-1][~is_first[1:]])


class Selection:
    """A map from the positions of a result to those of its source.

    Attributes:
        axes: for each source axis, a range, or an array of ids that are in range. The arrays have as many
            axes as `block`, and broadcast to it. Before any data is read, None stands for each.
        dims: for each result axis outside the block, the source axis whose range it runs over, or None for
            a new axis. A range that is not listed has one element: it was an integer.
        at: the result axis where the block starts.
        block: the shape that the arrays span.
        indexed: the source axes that have arrays.
        shape: that of the result.
    """

    __slots__ = ("at", "axes", "block", "dims", "indexed", "shape")

    def __init__(self, axes: Sequence[Any], dims: Sequence[int | None], at: int, block: Shape) -> None:
        self.axes, self.dims, self.at, self.block = axes, dims, at, block
        self.indexed = [axis for axis, item in enumerate(axes) if type(item) is not range]
        sides = [1 if axis is None else len(axes[axis]) for axis in dims]
        self.shape: Shape = (*sides[:at], *block, *sides[at:])

    @classmethod
    def along(cls, shape: Shape, axis: int, arrays: Sequence[Any], block: Shape) -> Self:
        """Select by arrays on adjacent axes from `axis` on, and all of the other axes."""
        stop = axis + len(arrays)
        axes = [*map(range, shape[:axis]), *arrays, *map(range, shape[stop:])]
        return cls(axes, [*range(axis), *range(stop, len(shape))], axis, block)

    @classmethod
    def points(cls, coordinates: Sequence[NDArray]) -> Self:
        """Select single elements by their 1-D coordinates."""
        return cls(coordinates, (), 0, coordinates[0].shape)

    @property
    def is_empty(self) -> bool:
        return 0 in self.shape

    @property
    def grid(self) -> Sequence[int]:
        """The `grid_axes` of the arrays. A grid costs its sides, so its places are never listed."""
        if not 1 < len(self.indexed) == len(self.block) or self.axes[self.indexed[0]] is None:
            return ()
        return grid_axes([self.axes[axis].shape for axis in self.indexed])

    def with_arrays(self, arrays: Sequence[NDArray], block: Shape) -> "Selection":
        """Return this selection with other arrays."""
        axes = list(self.axes)
        for axis, array in zip(self.indexed, arrays, strict=True):
            axes[axis] = array
        return Selection(axes, self.dims, self.at, block)

    def with_first(self, item: Any) -> "Selection":
        """Return this selection with another range or array for the first source axis."""
        return Selection([item, *self.axes[1:]], self.dims, self.at, self.block)

    def without_repeats(self, strides: Shape) -> "Selection":
        """Cut each range to its first element, where the source has these strides and is broadcast."""
        pairs = zip(self.axes, strides, strict=True)
        axes = [item[:1] if type(item) is range and not stride else item for item, stride in pairs]
        return Selection(axes, self.dims, self.at, self.block)

    def count(self, axis: int) -> int:
        """Bound the ids that are selected along a source axis."""
        item = self.axes[axis]
        return len(item) if type(item) is range else math.prod(self.block if item is None else item.shape)

    def flat(self, axis: int) -> NDArray:
        """Return an intp copy of a source axis's id at each place in the block, in row-major order."""
        found = np.empty(self.block, np.intp)
        found[...] = self.axes[axis]
        return found.reshape(-1)

    def subset(self, places: NDArray) -> "Selection":
        """Keep these row-major places of the block, which becomes 1-D."""
        block = self.block or (1,)
        where = tuple(ids.unravel_places(places, block))
        arrays = (self.axes[axis] for axis in self.indexed)
        kept = [(a if a.shape == block else np.broadcast_to(a, block))[where] for a in arrays]
        return self.with_arrays([array.astype(np.intp, copy=False) for array in kept], places.shape)

    def in_result(self, places: NDArray) -> "Selection":
        """Select from the result what `subset` would select from the source."""
        return Selection.along(self.shape, self.at, ids.unravel_places(places, self.block), places.shape)

    def result_axis(self, axis: int) -> int | None:
        """Return the result axis that runs over a source axis's range, if there is one."""
        if axis not in self.dims:
            return None
        place = self.dims.index(axis)
        return place if place < self.at else place + len(self.block)

    def landing(self, axis: int) -> int | None:
        """Like `result_axis`, also for an array that has an axis of the block to itself."""
        if axis not in self.indexed:
            return self.result_axis(axis)
        if len(self.indexed) == len(self.block) == 1:
            return self.at
        grid = self.grid
        return self.at + grid[self.indexed.index(axis)] if grid else None

    def takes_rows(self, shape: Shape) -> bool:
        """Tell whether this is ``x[ids]``: whole rows by an array."""
        return (
            self.indexed == [0]
            and self.at == 0
            and list(self.dims) == list(range(1, len(shape)))
            and all(self.axes[axis] == range(shape[axis]) for axis in range(1, len(shape)))
        )

    def _repeats(self) -> list[tuple[slice, NDArray]]:
        """Return some axes of the block with the places in them whose ids come again, for all such places."""
        if math.prod(self.block) < 2 or not self.indexed:
            return []
        if grid := self.grid:
            sides = (self.axes[axis].reshape(-1) for axis in self.indexed)
            found = [(slice(k, k + 1), _earlier(side)) for k, side in zip(grid, sides, strict=True)]
        else:
            found = [(slice(0, None), _earlier(*map(self.flat, self.indexed)))]
        return [(axes, places) for axes, places in found if len(places)]

    def is_last(self, places: NDArray | None = None) -> NDArray:
        """Tell which row-major places of the block, by default all, have ids that do not come again later."""
        kept = np.ones(math.prod(self.block) if places is None else len(places), bool)
        for axes, earlier in self._repeats():
            where = coo.unravel(np.arange(len(kept)) if places is None else places, self.block)
            kept &= ~coo.search(earlier, coo.ravel(where[axes], self.block[axes]))[1]
        return kept

    def overwritten(self) -> list["Selection"]:
        """Select from the result, in parts, all whose ids come again later."""
        parts = []
        for axes, places in self._repeats():
            arrays = coo.unravel(places, self.block[axes])
            parts.append(Selection.along(self.shape, self.at + axes.start, arrays, places.shape))
        return parts

    def view(self, data: NDArray) -> tuple[NDArray, tuple[Any, ...]]:
        """Return a view of dense values, and the key under which NumPy finds the selection in it."""
        axes, at, indexed = self.axes, self.at, self.indexed
        slices: tuple[Any, ...] = (
            *[ids.as_slice(item) if type(item) is range else _ALL for item in axes],
            ...,
        )
        data = data[slices]
        slots = [*self.dims[:at], *indexed, *self.dims[at:]]
        order = [axis for axis in slots if axis is not None]
        dropped = [axis for axis in range(len(axes)) if axis not in order]
        kept = [None if axis is None else _ALL for axis in slots]
        data = data.transpose(order + dropped)[(*kept, *[0] * len(dropped), ...)]
        return data, (*[_ALL] * at, *[axes[axis] for axis in indexed], ...)

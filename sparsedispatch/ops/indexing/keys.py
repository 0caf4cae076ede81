"""The ways to index. A key is hashable and holds no arrays: those are operands, so that plans see them.

``frame`` checks a key against descriptions, and gives a Selection without its arrays. ``select`` fills
them in from data.
"""

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from ...algorithms import ids
from ...algorithms.convert import non_zeros
from ...algorithms.indexing.selection import Selection
from ...storage import NDArray, Shape, Storage

ARRAY = "array"  # stands in a subscript for the next index operand
_MAX_AXES = 64


def _broadcast(shapes: Sequence[Shape]) -> Shape:
    try:
        return shapes[0] if len(set(shapes)) == 1 else np.broadcast_shapes(*shapes)
    except ValueError:
        listed = " ".join(map(str, shapes))
        raise IndexError(
            f"shape mismatch: indexing arrays could not be broadcast together with shapes {listed}"
        ) from None


def _check_mask(mask: Shape, shape: Shape, first: int) -> None:
    for axis, length in enumerate(mask, first):
        if length != shape[axis] and length:  # NumPy lets an empty axis pass.
            raise IndexError(
                f"boolean index did not match indexed array along axis {axis}; size of axis is "
                f"{shape[axis]} but size of corresponding boolean axis is {length}"
            )


def _span(item: tuple[int | None, ...], length: int) -> range:
    span = range(length)[slice(*item)]
    return span if len(span) > 1 else range(span.start, span.start + 1) if span else range(0)


@functools.lru_cache(maxsize=256)
def _walk(items: tuple[Any, ...], shape: Shape, masks: tuple[Shape | None, ...]) -> Selection:
    """Lay a subscript over the axes. `masks` has the shape of each boolean array, and None for the others."""
    if items.count(...) > 1:
        raise IndexError("an index can only have a single ellipsis ('...')")
    used = len(items) - items.count(None) - items.count(...)
    used += sum(len(mask) - 1 for mask in masks if mask is not None)
    if used > len(shape):
        raise IndexError(
            f"too many indices for array: array is {len(shape)}-dimensional, but {used} were indexed"
        )
    axes: list[range | None] = []
    dims: list[int | None] = []
    advanced: list[int] = []
    at, arrays = 0, iter(masks)
    for place, item in enumerate(items if ... in items else (*items, ...)):
        axis = len(axes)
        if item is None:
            dims.append(None)
        elif item is ...:
            axes += map(range, shape[axis : axis + len(shape) - used])
            dims += range(axis, len(axes))
        elif isinstance(item, tuple):
            axes.append(_span(item, shape[axis]))
            dims.append(axis)
        else:
            at = len(dims)
            advanced.append(place)
            if item != ARRAY:
                if not -shape[axis] <= item < shape[axis]:
                    raise ids.out_of_bounds(item, axis, shape[axis])
                axes.append(range(item % shape[axis], item % shape[axis] + 1))
            elif (mask := next(arrays)) is None:
                axes.append(None)
            else:
                _check_mask(mask, shape, axis)
                axes += [None] * len(mask)
    # Arrays and integers that anything separates give their block the lead.
    adjacent = masks and advanced[-1] - advanced[0] == len(advanced) - 1
    return Selection(axes, dims, at if adjacent else 0, ())


def is_mask(index: Any) -> bool:
    return bool(index.dtype.kind == "b")


class Subscript(NamedTuple):
    """``x[...]``. An item is an int, a slice's ``(start, stop, step)``, None, Ellipsis or `ARRAY`."""

    items: tuple[Any, ...]

    def _outline(self, shape: Shape, indices: Sequence[Any]) -> Selection:
        return _walk(self.items, shape, tuple([i.shape if i.dtype.kind == "b" else None for i in indices]))

    def is_one_mask(self, shape: Shape, *indices: Any) -> bool:
        """Tell whether this is ``x[mask]`` with a mask over every axis."""
        return self.items == (ARRAY,) and is_mask(indices[0]) and indices[0].shape == shape

    def frame(self, shape: Shape, *indices: Any) -> Selection:
        if any(index.dtype.kind not in "biu" for index in indices):
            raise IndexError("arrays used as indices must be of integer (or boolean) type")
        outline = self._outline(shape, indices)
        block = _broadcast([index.shape for index in indices if not is_mask(index)])
        counts = [index.stored for index in indices if is_mask(index)]
        if counts and block[-1:] in ((), (1,)):  # A mask selects at most what it stores.
            block = (*block[:-1], min(max(counts), 2**63 - 1))
        if len(outline.dims) + len(block) > _MAX_AXES:
            raise IndexError(f"number of dimensions must be within [0, {_MAX_AXES}]")
        return Selection(outline.axes, outline.dims, outline.at, block)

    def select(self, shape: Shape, *indices: Storage) -> Selection:
        outline = self._outline(shape, indices)
        if not indices:
            return outline
        arrays: list[NDArray] = []
        shapes: list[Shape] = []
        for index in indices:
            if not is_mask(index):
                arrays.append(index.data)
            elif index.ndim:
                arrays += non_zeros(index).coords
            else:
                shapes.append((int(index.data),))
        block = _broadcast(shapes + [array.shape for array in arrays])
        if 0 in block:  # NumPy checks no id that it does not use.
            return outline.with_arrays([np.empty(block, np.intp)] * len(arrays), block)
        if not arrays:
            return Selection(
                outline.axes, [*outline.dims[: outline.at], None, *outline.dims[outline.at :]], 0, ()
            )
        for place, axis in enumerate(outline.indexed):
            array = ids.in_bounds(arrays[place], shape[axis], axis)
            arrays[place] = (
                array if array.ndim == len(block) else array[(*[None] * (len(block) - array.ndim), ...)]
            )
        return outline.with_arrays(arrays, block)


def check_ids(index: Any, kinds: str = "iuf") -> None:
    """Refuse an index operand of a dtype that holds no ids."""
    if index.dtype.kind not in kinds:
        hint = "; use sd.nonzero to turn a mask into ids" if is_mask(index) else ""
        raise TypeError(f"an index must hold integers or whole floats, not {index.dtype}{hint}")


class Take(NamedTuple):
    """The same ids all along one axis, or ids into the flattened array."""

    axis: int | None
    mode: str = "raise"

    def frame(self, shape: Shape, index: Any) -> Selection:
        check_ids(index, "biuf")
        if self.axis is None or not shape:
            normalize_axis_index(self.axis or 0, 1)
            return Selection([None] * len(shape), (), 0, index.shape)
        return Selection.along(shape, normalize_axis_index(self.axis, len(shape)), [None], index.shape)

    def select(self, shape: Shape, index: Storage) -> Selection:
        if self.axis is not None and shape:
            axis = self.axis % len(shape)
            found = ids.in_bounds(index.data, shape[axis], axis, self.mode)
            return Selection.along(shape, axis, [found], index.shape)
        found = ids.in_bounds(index.data, math.prod(shape), 0, self.mode)
        if not found.size:
            return Selection([found] * len(shape), (), 0, index.shape)
        return Selection(ids.unravel_places(found, shape), (), 0, index.shape)


def _along(shape: Shape, axis: int, found: NDArray, block: Shape) -> Selection:
    """Pair ids along `axis` with each position of the other axes. The block may lack that axis."""
    lacks = len(block) < len(shape)
    axes = []
    for other, length in enumerate(shape):
        if other == axis or 0 in block:
            axes.append(found)
        else:
            after = len(block) - 1 - other + (lacks and other > axis)
            axes.append(np.arange(length).reshape(*[1] * (len(block) - 1 - after), length, *[1] * after))
    return Selection(axes, (), 0, block)


class Pick(NamedTuple):
    """One id along an axis for each position of the other axes."""

    axis: int
    keepdims: bool
    mode: str

    def _block(self, shape: Shape) -> Shape:
        axis = normalize_axis_index(self.axis, len(shape))
        return (*shape[:axis], *[1] * self.keepdims, *shape[axis + 1 :])

    def frame(self, shape: Shape, index: Any) -> Selection:
        check_ids(index)
        without, kept = (self._replace(keepdims=keep)._block(shape) for keep in (False, True))
        if index.shape not in (without, kept):
            raise ValueError(
                f"index has shape {index.shape}, but along axis {self.axis} it must have {without} or {kept}"
            )
        return Selection([None] * len(shape), (), 0, self._block(shape))

    def select(self, shape: Shape, index: Storage) -> Selection:
        axis, block = self.axis % len(shape), self._block(shape)
        return _along(
            shape, axis, ids.in_bounds(index.data, shape[axis], axis, self.mode).reshape(block), block
        )


class Along(NamedTuple):
    """Any number of ids along an axis for each position of the other axes, which broadcast."""

    axis: int | None

    def frame(self, shape: Shape, index: Any) -> Selection:
        if self.axis is None and index.ndim != 1:
            raise ValueError("when axis=None, `indices` must have a single dimension")
        axis = None if self.axis is None else normalize_axis_index(self.axis, len(shape))
        if index.dtype.kind not in "iu":
            raise IndexError("`indices` must be an integer array")
        if axis is None:
            return Take(None).frame(shape, index)
        if index.ndim != len(shape):
            raise ValueError("`indices` and `arr` must have the same number of dimensions")
        block = _broadcast([(*shape[:axis], 1, *shape[axis + 1 :]), index.shape])
        return Selection([None] * len(shape), (), 0, block)

    def select(self, shape: Shape, index: Storage) -> Selection:
        if self.axis is None:
            return Take(None).select(shape, index)
        axis, block = self.axis % len(shape), self.frame(shape, index).block
        found = np.empty(block, np.intp) if 0 in block else ids.in_bounds(index.data, shape[axis], axis)
        return _along(shape, axis, found, block)


Key: TypeAlias = Subscript | Take | Pick | Along

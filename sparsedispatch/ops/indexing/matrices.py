"""Kernels for the common keys of a sparse matrix. Chosen once, each goes straight to its algorithm."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from ...algorithms import convert, gather, ids, take
from ...algorithms.guard import Guard
from ...algorithms.indexing.read import block
from ...algorithms.indexing.selection import grid_axes
from ...backends.gather import gather_rows
from ...storage import Csc, Csr, Dense, NDArray, Rows, Spec, Storage
from .keys import ARRAY, Key, Subscript, Take, is_mask


def _rows(guard: Guard, x: Csr, rows: Storage, key: Key) -> Storage:
    """Return a batch of rows. A copy of stored entries checks the ids as it goes."""
    return take.take_rows(x, rows.data if x.nnz else ids.in_bounds(rows.data, x.shape[0], 0), guard)


def _side(index: Storage, x: Storage, axis: int) -> NDArray:
    if is_mask(index):
        return index.data.nonzero()[0]
    return ids.in_bounds(index.data.reshape(-1), x.shape[axis], axis)


def _block(spans: Sequence[Any], guard: Guard, x: Csr | Csc, *indices: Storage, key: Key) -> Storage:
    rows = _side(indices[0], x, 0) if spans[0] is None else spans[0]
    return block(x, rows, _side(indices[-1], x, 1) if spans[1] is None else spans[1], guard)


def _pairs(guard: Guard, x: Storage, rows: Storage, columns: Storage, key: Key) -> Storage:
    convert.reserve_dense(rows.shape, x.dtype.itemsize, guard)
    return Dense(gather.lookup(x, _side(rows, x, 0), _side(columns, x, 1)))


def flags_entries(x: Storage, indices: Sequence[Storage], key: Key) -> bool:
    """Tell whether this is ``x[mask]`` of a csr with a mask on its own pattern, as ``x > 0`` is."""
    if not (isinstance(x, Csr) and isinstance(key, Subscript) and key.is_one_mask(x.shape, *indices)):
        return False
    return isinstance(indices[0], Csr) and x.shares_pattern(indices[0])


def _masked_rows(guard: Guard, x: Rows, mask: Storage, key: Key) -> Storage:
    slots, chosen = mask.data.take(x.indices).nonzero()[0], mask.data.nonzero()[0]
    places = chosen.searchsorted(x.indices.take(slots))
    return Rows.of(gather_rows(x.data, slots), places, (len(chosen), *x.shape[1:]))


def choose(x: Spec, indices: Sequence[Spec], key: Key) -> Callable[..., Storage] | None:
    """Return a kernel for a csr or row_sparse matrix, if it has one for this key."""
    if x.ndim != 2 or not x.size or any(index.stype != "dense" or not index.size for index in indices):
        return None
    shapes, kinds = [index.shape for index in indices], "".join(index.dtype.kind for index in indices)
    are_lists = all(len(shape) == 1 and shape == shapes[0] for shape in shapes)
    has_two_ids = key == Subscript((ARRAY, ARRAY)) and "b" not in kinds
    if has_two_ids and are_lists:
        return _pairs
    if x.stype == "row_sparse":
        return _masked_rows if key == Subscript((ARRAY,)) and kinds == "b" and are_lists else None
    if key in (Subscript((ARRAY,)), Take(0, "raise")) and kinds == "i" and are_lists and not x.transposed:
        return _rows
    if not isinstance(key, Subscript):
        return None
    frame = key.frame(x.shape, *indices)
    if has_two_ids:
        is_block = grid_axes(shapes) == range(2)
    else:
        is_block = len(indices) == len(frame.indexed) and (frame.landing(0), frame.landing(1)) == (0, 1)
    return functools.partial(_block, frame.axes) if is_block and len(frame.shape) == 2 else None

"""Selecting from a csr_fill, and joining several."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ...storage import Filled, NDArray, Shape, index_dtype
from .. import convert, ids
from ..guard import Guard
from ..indexing.read import read
from ..indexing.selection import Selection
from ..shapes.join import join_csr
from .elementwise import built, storing


def along_fill(x: Filled, selection: Selection) -> Any:
    """Return what a selection of a block takes from the flattened fill."""
    if x.fill_kind == "scalar":
        return slice(None)
    item = selection.axes[x.fill_kind == "row"]
    return ids.as_slice(item) if isinstance(item, range) else item.reshape(-1)


def block(x: Filled, selection: Selection, guard: Guard) -> Filled:
    """Return a selection of some rows by some columns."""
    fill = x.fill.reshape(-1)[along_fill(x, selection)]
    entries = convert.to_csr(read(x.entries, selection, "csr", guard), guard)
    return Filled(entries, fill[:, None] if x.fill_kind == "column" else fill[None])


def elements(x: Filled, selection: Selection, stype: str, guard: Guard) -> NDArray:
    """Return any selection as a dense array. `stype` is the storage in which a csr would give it."""
    convert.reserve_dense(selection.shape, x.dtype.itemsize, guard)
    entries = x.entries
    marks = entries.with_data(np.ones(x.nnz, bool))
    stored, is_stored = (convert.to_dense(read(part, selection, stype, guard)) for part in (entries, marks))
    view, key = selection.view(np.broadcast_to(x.fill, x.shape))
    return np.where(is_stored, stored, view[key].reshape(stored.shape))


def _differs(a: NDArray, b: NDArray) -> NDArray:
    found: NDArray = (a != b) & ((a == a) | (b == b))
    return found


def join(parts: Sequence[Filled], axis: int, shape: Shape, guard: Guard) -> Filled:
    """Concatenate matrices whose fills all lie across the axis, or of which none does.

    In the first case the result has the first one's fill, and the others fill in where theirs differ.
    """
    fill = parts[0].fill
    if fill.ndim and fill.shape[1 - axis] != 1:
        marks = [_differs(part.fill, fill) for part in parts]
        count = sum(int(own.sum()) * part.shape[axis] for part, own in zip(parts, marks, strict=True))
        guard.fill_in(count * (fill.itemsize + index_dtype(*shape, count).itemsize))
        parts = [storing(part, own, guard) for part, own in zip(parts, marks, strict=True)]
    elif len(parts) > 1:
        guard.reserve(shape[axis] * fill.itemsize, "a fill for each line of the result")
        lines = [np.broadcast_to(part.fill.reshape(-1), part.shape[axis]) for part in parts]
        fill = np.expand_dims(np.concatenate(lines), 1 - axis)
    return Filled(join_csr([built(part, guard)[0] for part in parts], axis, shape, guard), fill)

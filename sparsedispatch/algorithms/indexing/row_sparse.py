"""The stored rows of a row_sparse, as a selection meets them."""

import numpy as np

from ...storage import NDArray, Rows, coo
from .. import convert, take
from ..guard import Guard
from .selection import Selection


def in_span(x: Rows, span: range) -> tuple[slice | NDArray, NDArray]:
    """Return the slots of the stored rows that a range holds, in its order, and their places in it."""
    low, high = sorted((span[0], span[-1]))
    # In the ids' own type, or searchsorted would convert them all.
    start, stop = x.indices.searchsorted(np.array((low, high + 1), x.indices.dtype)).tolist()
    if span.step == 1:
        return slice(start, stop), x.indices[start:stop] - low
    slots = (take.in_range(x.indices[start:stop], span).nonzero()[0] + start)[:: 1 if span.step > 0 else -1]
    return slots, (x.indices[slots] - span.start) // span.step


def in_block(x: Rows, selection: Selection) -> tuple[Selection, NDArray]:
    """Return the part of a selection by row ids that meets stored rows, over ``x.data``, and its places."""
    slots, found = coo.search(x.indices, selection.flat(0))
    places = found.nonzero()[0]
    if len(selection.indexed) == 1:
        return selection.with_arrays([slots[places]], places.shape), places
    return selection.subset(places).with_first(slots[places]), places


def grown(x: Rows, wanted: NDArray, guard: Guard) -> Rows:
    """Return `x` with these sorted, unique rows stored too: `x` itself if they all are."""
    missing = wanted[~coo.search(x.indices, wanted)[1]].astype(x.indices.dtype)
    if not len(missing):
        return x
    count = len(x.indices) + len(missing)
    convert.reserve_rows(count, x.shape, x.dtype.itemsize, guard)
    data = np.zeros((count, *x.shape[1:]), x.dtype)
    data[np.arange(len(x.indices)) + missing.searchsorted(x.indices)] = x.data
    return Rows(data, np.sort(np.concatenate((x.indices, missing)), kind="stable"), x.shape)

"""Selections of ndarrays. Neither a view with gaps nor a broadcast one is ever copied whole."""

import math

import numpy as np

from ...backends.gather import add_rows, gather_rows
from ...storage import NDArray
from .selection import Selection

# `take` is the quicker, but copies its ids to intp. So it gets this many, or one for so many results.
_TAKEN, _RESULTS_PER_ID = 1 << 20, 64


def selected(data: NDArray, selection: Selection) -> NDArray:
    """Return the selected values: a view, where the selection has no arrays."""
    if selection.is_empty:
        return np.empty(selection.shape, data.dtype)
    if not data.ndim:
        return np.full(selection.shape, data)
    count = math.prod(selection.block)
    takes = len(selection.indexed) == 1 and count <= max(
        _TAKEN, math.prod(selection.shape) // _RESULTS_PER_ID
    )
    if takes and selection.takes_rows(data.shape):
        return gather_rows(data, selection.flat(0)).reshape(selection.shape)
    view, key = selection.view(data)
    if takes and view.flags.c_contiguous:  # It would copy any other view whole.
        return np.asarray(view.take(key[-2].astype(np.intp, copy=False), selection.at))
    return view[key] if view.ndim else view.copy()


def _is_comparable(data: NDArray, selection: Selection) -> bool:
    """Tell whether it pays to number all the elements, as ``add.at`` is quick along one axis alone."""
    return data.flags.c_contiguous and data.size <= 4 * math.prod(selection.shape) <= 8 * data.size


def put(data: NDArray, selection: Selection, values: NDArray, add: bool) -> None:
    """Set values that broadcast to a selection, or add them in order. Of repeated ids, any may be set."""
    if selection.is_empty:
        return
    if add and values.size == math.prod(selection.shape) and selection.takes_rows(data.shape):
        add_rows(data, selection.flat(0), values.reshape(-1, *data.shape[1:]))
        return
    view, key = selection.view(data)
    if not add:
        view[key] = values
    elif selection.indexed and view.ndim > 1 and _is_comparable(data, selection):
        places = selected(np.arange(data.size).reshape(data.shape), selection)
        np.add.at(data.reshape(-1), places.ravel(), np.broadcast_to(values, places.shape).ravel())
    elif selection.indexed:
        np.add.at(view, key[:-1], np.broadcast_to(values, selection.shape))
    else:
        np.add(view, values, out=view, casting="unsafe")

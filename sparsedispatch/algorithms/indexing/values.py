"""Fitting a value of any storage to the selection that it is written to."""

import math

import numpy as np

from ...backends.views import unbroadcast
from ...storage import Dense, NDArray, Rows, Shape, Storage, coo
from .. import broadcast, convert, ids
from ..guard import Guard
from . import dense
from .selection import Selection


def check_broadcasts(value: Shape, shape: Shape) -> None:
    """Refuse a value that does not broadcast to the selection, leading axes of length one aside."""
    padded = (1,) * (len(value) - len(shape)) + shape
    if any(own not in (1, length) for own, length in zip(value[::-1], padded[::-1], strict=False)):
        raise ValueError(f"could not broadcast the value from shape {value} into shape {shape}")


def lifted(values: NDArray, ndim: int) -> NDArray:
    """Return the distinct values, with the selection's number of axes."""
    values = unbroadcast(values)
    return values.reshape(((1,) * ndim + values.shape)[values.ndim :])


def in_dtype(value: Storage, dtype: np.dtype[np.generic]) -> Storage:
    """Cast a value, without filling out one that is broadcast."""
    is_broadcast = isinstance(value, Dense) and value.dtype != dtype
    return (Dense(unbroadcast(value.data)) if is_broadcast else value).astype(dtype)


def is_uniform(value: Storage, selection: Selection) -> bool:
    """Tell whether every id gets the same values, so that it does not matter which of a repeat wins."""
    if not isinstance(value, Dense):
        return False
    shape = lifted(value.data, len(selection.shape)).shape
    return math.prod(shape[selection.at : selection.at + len(selection.block)]) == 1


def as_points(selection: Selection, value: Storage, last: bool, guard: Guard) -> tuple[Selection, NDArray]:
    """Return the source position and the value of each entry, and with `last` only of a repeat's last."""
    entries = convert.non_zeros(value) if isinstance(value, Dense) else value.to_coo()
    where, values, _ = broadcast.broadcast_coo(entries, selection.shape, guard)
    at, block = selection.at, selection.block
    places = coo.ravel(where[at : at + len(block)], block) if block else np.zeros(len(values), np.intp)
    if last:
        kept = selection.is_last(places)
        where, values, places = [axis[kept] for axis in where], values[kept], places[kept]
    coordinates = list(selection.subset(places).axes)
    for axis, span in enumerate(selection.axes):
        if isinstance(span, range):
            own = selection.result_axis(axis)
            coordinates[axis] = span.start + span.step * (
                np.zeros_like(places) if own is None else where[own]
            )
    if not coordinates:  # The target is 0-d.
        return Selection((), (None,), 0, ()) if len(values) else Selection((), (), 0, (0,)), values
    return Selection.points(coordinates), values


def as_dense(selection: Selection, value: Storage, last: bool, guard: Guard) -> tuple[Selection, NDArray]:
    """Return the part of the selection that `value` stores anything for, and dense values for it."""
    if isinstance(value, Dense):
        values = lifted(value.data, len(selection.shape))
        if not last or (kept := selection.is_last()).all():
            return selection, values
        places = kept.nonzero()[0]
        at, stop = selection.at, selection.at + len(selection.block)
        values = np.broadcast_to(values, (*values.shape[:at], *selection.block, *values.shape[stop:]))
        where = Selection.along(values.shape, at, ids.unravel_places(places, selection.block), places.shape)
        return selection.subset(places), dense.selected(values, where)
    if (
        isinstance(value, Rows)
        and value.ndim == len(selection.shape)
        and value.shape[0] == selection.shape[0]
    ):
        places, values = value.indices.astype(np.intp), value.data
        if selection.at == 0 and len(selection.block) == 1:
            if last:
                kept = selection.is_last(places)
                places, values = places[kept], values[kept]
            return selection.subset(places), values
        if not selection.indexed and selection.result_axis(0) == 0:
            span, *rest = selection.axes
            return Selection(
                [span.start + span.step * places, *rest], selection.dims[1:], 0, places.shape
            ), values
    return as_points(selection, value, last, guard)

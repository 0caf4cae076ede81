"""Elements of a product that has a sparse factor. A pattern is ``(indices, indptr)``, with sorted rows."""

from typing import Any, TypeAlias

import numpy as np

from ...storage import NDArray
from .entries import i64, last_at_most
from .intrinsics import at, opaque, prefetch, put, uncounted
from .jit import helper, kernel

Pattern: TypeAlias = tuple[NDArray, NDArray]

_AHEAD = 8  # entries between the prefetch of a line and its use
_STEPS_PER_SEARCH = 24  # along a line, which cost as much as one bisection of it


@kernel
def sample(
    a: tuple[NDArray, NDArray, NDArray], rows: NDArray, b: NDArray, columns: NDArray, out: NDArray,
    start: int, stop: int,
) -> None:  # fmt: skip
    """Write ``(a @ b)[rows, columns]`` for a csr's ``(data, indices, indptr)`` and a dense matrix."""
    data, indices, indptr = a
    for place in range(start, stop):
        row, column, value = at(rows, place), np.uintp(at(columns, place)), out.dtype.type(0)
        slot, end = np.int64(at(indptr, row)), at(indptr, row + 1)
        while slot < end:
            value += at(data, slot) * b[np.uintp(at(indices, slot)), column]
            slot = opaque(slot + 1)
        put(out, place, value)


@helper
def _add_term(values: Any, by_columns: bool, listed: Any, walked: Any, slot: Any) -> None:
    a, b, out = values
    entry, factor = (walked, listed) if by_columns else (listed, walked)
    put(out, entry, at(out, entry) + at(a, factor) * at(b, slot))


@helper
def _walk_line(
    values: Any, by_columns: bool, table: Any, indices: Any, entry: Any, slot: Any, end: Any
) -> None:
    while slot < end:
        found = np.int64(at(table, at(indices, slot)))
        if found:
            _add_term(values, by_columns, found - 1, entry, slot)
        slot = opaque(slot + 1)


@kernel
def match_rows(
    listed: Pattern, walked: Pattern, lines: Pattern, a: NDArray, b: NDArray, out: NDArray, by_columns: bool,
    table: NDArray, start: int, stop: int,
) -> None:  # fmt: skip
    """Add rows of a masked product to `out`. `table` keeps a zero for each column of `listed`.

    Each entry in a row of `walked` names one of the right factor's `lines`, which is matched with that row
    of `listed`. For its rows these are the left factor and the mask, and `by_columns` the other way round.
    """
    values, last = (uncounted(a), uncounted(b), uncounted(out)), len(walked[0]) - 1
    (ids, bounds), (names, offsets), (indices, indptr) = listed, walked, lines
    for row in range(start, stop):
        first, after = np.int64(at(bounds, row)), np.int64(at(bounds, row + 1))
        if first == after or at(offsets, row) == at(offsets, row + 1):
            continue
        for own in range(first, after):
            put(table, at(ids, own), own + 1)
        for entry in range(at(offsets, row), at(offsets, row + 1)):
            prefetch(indptr, at(names, min(entry + 2 * _AHEAD, last)), 1)
            prefetch(indices, at(indptr, at(names, min(entry + _AHEAD, last))), 16)
            slot, end = i64(at(indptr, at(names, entry))), i64(at(indptr, at(names, entry) + 1))
            if end - slot > _STEPS_PER_SEARCH * (after - first):
                for own in range(first, after):
                    near = last_at_most(uncounted(indices), slot, end - slot, at(ids, own))
                    if at(indices, near) == at(ids, own):
                        _add_term(values, by_columns, own, entry, near)
            else:
                _walk_line(values, by_columns, uncounted(table), uncounted(indices), entry, slot, end)
        for own in range(first, after):
            put(table, at(ids, own), 0)

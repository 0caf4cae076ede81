"""Putting the elements of each line in order. A line is a row or a column, or its like in more axes."""

from collections.abc import Callable

import numpy as np

from ..backends.columns import renumber_columns
from ..backends.order import rows_by_length, sort_values, windows
from ..storage import Csc, Csr, Dense, NDArray, Rows, Sparse, Storage, coo
from . import convert, gather, merge
from .guard import Guard


def along(function: Callable[[Csr], Csr], x: Storage, axis: int, transposed: bool, guard: Guard) -> Csr | Csc:
    """Apply a function of rows to the lines of a matrix. The result is a lazy transpose if `transposed`."""
    x = x if isinstance(x, Csc) else convert.to_csr(x, guard)
    lines = x if axis else x.T
    if transposed != bool(axis):
        found = function(convert.to_csr(lines, guard))
        return found.T if transposed else found
    # The lines are too many for an indptr, so those that store nothing are left out meanwhile.
    assert isinstance(lines, Csc)
    ids, used = renumber_columns(lines.T)
    found = convert.transpose(function(convert.transpose(used, guard)), guard)
    found = Csr.of(found.data, ids.take(found.indices), found.indptr, lines.T.shape)
    return found.T if transposed else found


def sort_row_sparse(x: Rows, axis: int) -> Rows:
    """Sort `x`. Along its first axis, what is below zero moves to the first rows and the rest to the last."""
    if axis:
        return x.with_data(np.sort(x.data, axis))
    if x.ndim == 1:
        row = sort_values(x.as_row())
        return Rows.of(row.data, row.indices, x.shape)
    count, height = len(x.indices), x.shape[0]
    block = np.zeros((min(2 * count, height), *x.shape[1:]), x.dtype)
    block[:count] = x.data
    block.sort(0)
    ids = np.arange(len(block))
    ids[count:] += height - len(block)
    return merge.select(Rows.of(block, ids, x.shape), np.logical_or.reduce(block, tuple(range(1, x.ndim))))


def _elements(x: Storage, coords: list[NDArray]) -> NDArray:
    if isinstance(x, Dense):
        found: NDArray = x.data[tuple(coords)]
        return found
    if not isinstance(x, Rows):
        return gather.lookup(x, *coords)
    slots, is_stored = coo.search(x.indices, coords[0])
    found = np.zeros(len(slots), x.dtype)
    found[is_stored] = x.data[(slots[is_stored], *(within[is_stored] for within in coords[1:]))]
    return found


def unsort(x: Storage, head: Storage, axis: int) -> NDArray:
    """Return, for each real value that `x` stores, the element of `head` at the place that it is sorted to.

    Equal values take up a range of places, and each gets the mean of the elements at both its ends.
    """
    coords, values, shape = x.to_coo()
    others = [ids for k, ids in enumerate(coords) if k != axis] or [np.zeros(len(values), np.intp)]
    order = np.lexsort((values, *others))
    values, coords = values[order], [ids[order] for ids in coords]
    starts_line = np.logical_or.reduce([coo.run_starts(ids[order]) for ids in others])
    line_start, line_stop = _run_bounds(starts_line)
    tie_start, tie_stop = _run_bounds(starts_line | coo.run_starts(values))
    absent = shape[axis] - (line_stop - line_start)
    first = tie_start - line_start + absent * ~(values <= 0)
    last = tie_stop - 1 - line_start + absent * ~(values < 0)
    low, high = (_elements(head, [*coords[:axis], ranks, *coords[axis + 1 :]]) for ranks in (first, last))
    out = np.empty(len(values), head.dtype)
    out[order] = np.where(first == last, low, (low + high) / 2)
    return out.reshape(x.data.shape)


def _run_bounds(is_first: NDArray) -> tuple[NDArray, NDArray]:
    """Return, for each place, the start and the stop of its run."""
    bounds = np.append(is_first.nonzero()[0], len(is_first))
    lengths = np.diff(bounds)
    return bounds[:-1].repeat(lengths), bounds[1:].repeat(lengths)


def weighted_quantiles(
    quantile: Callable[..., NDArray], x: Sparse, weights: NDArray, guard: Guard
) -> NDArray:
    """Return ``quantile(x, weights=weights, axis=-1)`` of a real matrix, for dense weights that broadcast.

    The absent elements of a row stand in as one zero, which weighs as much as they do together.
    """
    rows, pieces, places = convert.to_csr(x, guard), [], []
    own = gather.at_entries(Dense(weights), rows)
    totals = np.broadcast_to(weights.sum(1, np.float64), len(rows.indptr) - 1)
    weighty = np.broadcast_to(np.count_nonzero(weights, 1), len(totals))
    for ids, length in rows_by_length(rows.indptr):
        block, shares = (windows(values, length)[rows.indptr[ids]] for values in (rows.data, own))
        rest = np.maximum(totals[ids] - shares.sum(1, np.float64), 0)
        rest[weighty[ids] == np.count_nonzero(shares, 1)] = 0  # whatever rounding has left
        if length < x.shape[1]:
            block, shares = np.pad(block, ((0, 0), (0, 1))), np.column_stack((shares, rest))
        pieces.append(quantile(block, weights=shares, axis=-1))
        places.append(ids)
    return np.concatenate(pieces, -1).take(np.concatenate(places).argsort(), -1)

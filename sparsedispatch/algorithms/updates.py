"""An optimizer's step on a weight and its state of any storage type, reduced to blocks of rows.

A sparse weight and its state share one pattern, which grows to hold the gradient's. What lies outside it is
zero in all three, and every formula keeps that zero.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..backends.formulas import Method, rescaled
from ..backends.updates import update_rows
from ..storage import Csc, Csr, Dense, NDArray, Rows, Storage, coo
from . import convert, merge
from .guard import Guard
from .take import take_rows

_BAND = 1 << 18  # elements of a sparse gradient that are made dense at once, and so stay in the cache


def _widened(x: Any, pattern: Any) -> Any:
    """Return `x` on the index buffers of a pattern that covers its own."""
    if len(x.indices) == len(pattern.indices):
        return x
    widened = pattern.with_data(merge.align(x, pattern, union=True)[0].data)
    widened.shape = x.shape
    return widened


def _with_nan_rows(method: Method, grad: Csr, history: NDArray, lazy: bool, guard: Guard) -> Csr:
    """Store the whole of each row whose one number of state will be nan, as it reaches every weight there."""
    broken = np.isnan(history[:, 0]) & (np.diff(grad.indptr) > 0 if lazy else True)
    with np.errstate(all="ignore"):
        scaled = grad.data.astype(history.dtype) * method.constants.rescale_grad
    broken[grad.row_ids()[np.isnan(scaled)]] = True
    rows, width = broken.nonzero()[0], grad.shape[1]
    if not len(rows):
        return grad
    guard.fill_in(len(rows) * width * (history.itemsize + grad.indices.itemsize))
    whole = convert.to_csr(Rows.of(np.zeros((len(rows), width), bool), rows, grad.shape), guard)
    return merge.align(grad, whole, union=True)[0]


def _conform(
    method: Method, written: Sequence[Storage], grad: Storage, lazy: bool, guard: Guard
) -> tuple[list[Storage], Storage]:
    """Return a weight with its state, and the gradient, as `_write` takes them."""
    written = [convert.to_csr(x, guard) if isinstance(x, Csc) else x for x in written]
    weight: Any = written[0]
    if isinstance(weight, Dense):
        return written, convert.to_csr(grad, guard) if isinstance(grad, Csc) else grad
    sparse: Any = convert.to_stype(grad, weight.stype, guard)
    if method.by_row and isinstance(sparse, Csr):
        sparse = _with_nan_rows(method, sparse, written[1].data, lazy, guard)
    patterns: list[Any] = [x for x in written if not isinstance(x, Dense)]
    # A search costs what the batch does, where a merge would cost all that the weight stores.
    is_covered = isinstance(sparse, Rows) and coo.search(weight.indices, sparse.indices)[1].all()
    others = patterns if is_covered else [*patterns, sparse]
    if all(weight.shares_pattern(x) for x in others):
        return written, sparse
    union = weight.marks()
    for other in others[1:]:
        union = merge.align(union, other.marks(), union=True)[0]
    if isinstance(grad, Dense):
        gained = len(union.indices) - len(weight.indices)
        guard.fill_in(gained * math.prod(weight.data.shape[1:]) * weight.dtype.itemsize)
    return [x if isinstance(x, Dense) else _widened(x, union) for x in written], sparse


def _matrix(values: NDArray) -> NDArray:
    return values.reshape(len(values) if values.ndim else 1, math.prod(values.shape[1:]))


def _update_entries(method: Method, written: Sequence[Any], grad: Csr, lazy: bool) -> bool:
    """Update a csr weight, whose entries are the rows of a block with one column."""
    weight, values, slots = written[0], grad.data, None
    if grad.nnz < weight.nnz:
        values = _widened(grad, weight.marks()).data
        if lazy:
            slots = (np.diff(grad.indptr) > 0).repeat(np.diff(weight.indptr)).nonzero()[0]
            values = values[slots]
    if not method.by_row:
        return update_rows(method, [x.data[:, None] for x in written], values[:, None], slots)
    history, rows = written[1].data, weight.row_ids()
    with np.errstate(all="ignore"):  # A row's mean counts its absent entries too.
        squares = np.square(rescaled(values.astype(history.dtype), method.constants))
        sums = np.bincount(rows if slots is None else rows[slots], squares.astype(float), len(history))
        history[:, 0] += sums / max(weight.shape[1], 1)
    return update_rows(
        method._replace(by_row=False), [weight.data[:, None], history[rows]], values[:, None], slots
    )


def _update_in_bands(method: Method, blocks: Sequence[NDArray], grad: Csr | Rows, lazy: bool) -> bool:
    """Update blocks by a sparse gradient of their shape, of which a band of rows at a time is made dense."""
    ids = np.diff(grad.indptr).nonzero()[0] if lazy and isinstance(grad, Csr) else None
    count, is_finite = grad.shape[0] if ids is None else len(ids), True
    height = max(1, _BAND // max(grad.shape[1], 1))
    for start in range(0, count, height):
        stop = min(start + height, count)
        band = convert.to_dense(take_rows(grad, np.arange(start, stop) if ids is None else ids[start:stop]))
        if ids is None:
            is_finite &= update_rows(method, [block[start:stop] for block in blocks], band, None)
        else:
            is_finite &= update_rows(method, blocks, band, ids[start:stop])
    return is_finite


def _write(method: Method, written: Sequence[Storage], grad: Storage, lazy: bool) -> Sequence[Storage]:
    weight, blocks = written[0], [_matrix(x.begin_write()) for x in written]
    if isinstance(grad, Rows):
        ids = coo.search(weight.indices, grad.indices)[0] if isinstance(weight, Rows) else grad.indices
        if lazy:
            is_finite = update_rows(method, blocks, _matrix(grad.data), ids)
        else:
            is_finite = _update_in_bands(
                method, blocks, Rows.of(_matrix(grad.data), ids, blocks[0].shape), lazy
            )
    elif not isinstance(grad, Csr):
        is_finite = update_rows(method, blocks, _matrix(grad.data), None)
    elif isinstance(weight, Csr):
        is_finite = _update_entries(method, written, grad, lazy)
    else:
        is_finite = _update_in_bands(method, blocks, grad, lazy)
    weight.wrote(is_finite)
    for x in written[1:]:
        x.wrote(None)
    return written


def stage(
    method: Method, written: Sequence[Storage], grad: Storage, lazy: bool, guard: Guard
) -> Callable[[], Sequence[Storage]]:
    """Do all that can be refused in a step, and change no value.

    The function returned does the rest, and gives the storages that replace `written`, a weight and its
    state. A `lazy` step leaves the rows that a sparse gradient does not store.
    """
    lazy = lazy and not isinstance(grad, Dense)
    written, grad = _conform(method, written, grad, lazy, guard)
    for x in written:
        x.make_writable()
    return functools.partial(_write, method, written, grad, lazy)

"""Choosing between two arrays by a condition, over any mix of storage.

A sparse branch adds to the result what it stores where it is chosen. The other branch is never part of any
arithmetic there, so its nan cannot leak.
"""

import math
from typing import Any

import numpy as np

from ..backends.elementwise import filled
from ..backends.views import unbroadcast
from ..storage import Csc, Csr, Dense, NDArray, Rows, Shape, Sparse, Spec, Storage
from . import broadcast, build, convert, gather, merge
from .guard import Guard

_BLOCK = 1 << 18  # elements of a dense result that are patched at once
_LONG_ROW = 1 << 12  # from this length a row is patched through views, with no temporary


def _truth(cond: Storage) -> Storage:
    """Give a sparse condition bool values. A dense one may be vast, and is converted where it is read."""
    return cond if isinstance(cond, Dense) else cond.with_data(cond.data.astype(bool, copy=False))


def _spread_count(x: Storage, shape: Shape) -> int:
    return x.nnz * broadcast.repeats(x.shape, shape)


def _chosen_entries(cond: Storage, x: Storage, when: bool, shape: Shape, guard: Guard) -> Csr:
    """Return what `x` stores where the condition is `when`. A dense `x` stores everything."""
    cond, x = (y if y.ndim == 2 else broadcast.lift(y, "csr", 2, guard) for y in (cond, x))
    # Walk the condition where that spares repeating a branch over all the positions that do not choose it.
    follows_cond = when and isinstance(cond, Sparse) and x.shape != shape
    if isinstance(x, Dense) or (follows_cond and _spread_count(cond, shape) < _spread_count(x, shape)):
        built = convert.to_csr(cond, guard)
        true_entries = built if built.data.all() else merge.select(built, built.data)
        pattern = broadcast.broadcast_csr(true_entries, shape, guard)
        if isinstance(x, Sparse):
            is_stored = gather.at_entries(x.with_data(np.ones(x.data.shape, bool)), pattern)
            pattern = merge.select(pattern, is_stored)
        return pattern.with_data(np.ascontiguousarray(gather.at_entries(x, pattern)))
    entries = broadcast.broadcast_csr(convert.to_csr(x, guard), shape, guard)
    holds = gather.at_entries(cond, entries).astype(bool, copy=False)
    return merge.select(entries, holds if when else ~holds)


def _condition_at_rows(cond: Storage, ids: NDArray, ndim: int, guard: Guard) -> NDArray:
    if isinstance(cond, Csr | Csc) and ndim == 2 and cond.shape[0] != 1:  # Its other rows may be most of it.
        width = cond.shape[1]
        columns = np.tile(np.arange(width if len(ids) else 0), len(ids))
        return gather.lookup(cond, ids.repeat(width), columns).reshape(len(ids), width)
    return gather.at_rows(broadcast.lift(cond, "row_sparse", ndim, guard), ids).astype(bool, copy=False)


def _chosen_rows(cond: Storage, x: Storage, when: bool, shape: Shape, guard: Guard) -> Rows:
    """Return the rows of `x` that are chosen anywhere, with zeros where they are not."""
    ndim, others = len(shape), tuple(range(1, len(shape)))
    rows = broadcast.lift(x, "row_sparse", ndim, guard)
    if isinstance(rows, Rows) and (rows.shape[0] == shape[0] or not rows.nnz):
        ids = rows.indices
    elif when and isinstance(cond, Sparse):
        lifted = broadcast.lift_rows(cond, ndim, guard)
        true_rows = merge.select(lifted, np.logical_or.reduce(lifted.data, others))
        ids = broadcast.broadcast_row_ids(true_rows, shape, guard).indices
    else:
        ids = broadcast.broadcast_row_ids(rows, shape, guard).indices
    if not len(ids):
        return Rows.empty(shape, x.dtype)
    convert.reserve_rows(len(ids), shape, x.dtype.itemsize, guard)
    holds = _condition_at_rows(cond, ids, ndim, guard)
    chosen = np.broadcast_to(holds if when else ~holds, (len(ids), *holds.shape[1:]))
    values = np.broadcast_to(gather.at_rows(rows, ids), (len(ids), *shape[1:]))
    if not (kept := chosen.any(others)).all():
        ids, chosen, values = ids[kept], chosen[kept], values[kept]
    return Rows.of(np.where(chosen, values, np.zeros((), x.dtype)), ids, shape)


def into_sparse(cond: Storage, x: Storage | None, y: Storage | None, out: Spec, guard: Guard) -> Storage:
    """Return the entries that the chosen branch stores. None is zero; a dense `x` needs a sparse `cond`."""
    shape, dtype, stype = out.shape, out.dtype, out.stype
    branches = [(branch, when) for branch, when in ((x, True), (y, False)) if branch is not None]
    if 0 in shape or not branches:
        return build.zeros(shape, dtype, stype, guard)
    patterns = [cond if isinstance(branch, Dense) else branch for branch, _ in branches]
    by_entry = len(shape) == 2 and (stype == "csr" or any(p.stype == "csr" for p in patterns))
    choose, cond = _chosen_entries if by_entry else _chosen_rows, _truth(cond)
    chosen = [choose(cond, branch, when, shape, guard) for branch, when in branches]
    parts: list[Any] = [part.with_data(part.data.astype(dtype, copy=False)) for part in chosen]
    # Wherever one part is not zero the other is, so their sum is exact.
    result: Storage = parts[0] if len(parts) == 1 else merge.combine(np.add, *parts, union=True)
    return result


def _patch_rows(out: NDArray, cond: Rows, x: NDArray) -> None:
    """Copy `x`, of the shape of `out`, to where a condition with as many axes is true."""
    width = math.prod(out.shape[1:])
    if cond.shape[0] != len(out):
        if cond.nnz:
            np.copyto(out, x, where=cond.data)
    elif width >= _LONG_ROW:
        for row, holds in zip(cond.indices.tolist(), cond.data, strict=True):
            np.copyto(out[row], x[row], where=bool(holds.item()) if holds.size == 1 else holds)
    else:
        step = _BLOCK // width
        for start in range(0, len(cond.indices), step):
            ids = cond.indices[start : start + step]
            out[ids] = np.where(cond.data[start : start + step], x[ids], out[ids])


def _between_dense(
    cond: Storage, x: NDArray, y: NDArray, shape: Shape, dtype: np.dtype[np.generic], guard: Guard
) -> NDArray:
    if isinstance(cond, Dense):
        out = np.where(*map(unbroadcast, (cond.data, x, y))).astype(dtype, copy=False)
        return out if out.shape == shape else np.broadcast_to(out, shape).copy()
    out = filled(y, shape, dtype)
    if cond.stype == "csr" and cond.shape == shape:
        convert.scatter(out, _chosen_entries(cond, Dense(x), True, shape, guard))
    else:
        _patch_rows(out, broadcast.lift_rows(cond, len(shape), guard), np.broadcast_to(x, shape))
    return out


def into_dense(
    cond: Storage, x: Storage, y: Storage, shape: Shape, dtype: np.dtype[np.generic], guard: Guard
) -> Dense:
    """Return every element: the choice with zeros for sparse branches, and then their chosen entries."""
    if 0 in shape:
        return Dense(np.empty(shape, dtype))
    cond, zero = _truth(cond), np.zeros((), dtype)
    first, second = (branch.data if isinstance(branch, Dense) else zero for branch in (x, y))
    out = _between_dense(cond, first, second, shape, dtype, guard)
    for branch, when in ((x, True), (y, False)):
        if branch.stype == "csr" and len(shape) == 2:
            convert.scatter(out, _chosen_entries(cond, branch, when, shape, guard))
        elif isinstance(branch, Sparse):
            rows = _chosen_rows(cond, branch, when, shape, guard)
            out[rows.indices] += rows.data
    return Dense(out)

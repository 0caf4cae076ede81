"""Reducing values by run or by label: on NumPy when they are few, and compiled when they are many."""

from typing import Any, TypeAlias

import numpy as np

from ...backends import pool, tiers
from ...storage import NDArray

DType: TypeAlias = np.dtype[Any]

_SINGLE = np.dtype(np.float32)
_WIDEST = {kind: np.dtype(code) for kind, code in zip("biufc", ("i8", "i8", "u8", "f8", "c16"), strict=True)}
_SIGNS = {np.maximum: 1, np.minimum: -1}
_MOST_PARTS = 8


def summands(values: NDArray, dtype: DType) -> tuple[NDArray, DType]:
    """Return values that sum as if cast to `dtype`, and the least type to add them in."""
    if values.dtype != dtype and not np.can_cast(values.dtype, dtype):
        values = values.astype(dtype)
    return values, _SINGLE if dtype.char == "e" else dtype


def _reduce_runs(ufunc: np.ufunc, indptr: NDArray, values: NDArray, dtype: DType) -> NDArray:
    """Reduce each run on NumPy. An empty one gives zero."""
    starts = indptr[:-1]
    used = (indptr[1:] != starts).nonzero()[0]
    if len(used) == len(starts):
        return ufunc.reduceat(values, starts, dtype=dtype)
    found = np.zeros(len(starts), dtype)
    found[used] = ufunc.reduceat(values, starts.take(used), dtype=dtype)
    return found


def _is_vectorised(values: NDArray) -> bool:
    return values.dtype.char in "fd" and tiers.use_compiled(len(values))


def _over_runs(kernel: Any, indptr: NDArray, values: NDArray, *arguments: Any) -> NDArray:
    out = np.empty(len(indptr) - 1, values.dtype)
    # A vector takes many values in a step, so the work is mostly in the runs.
    parts = pool.split_rows(indptr, pool.part_count(len(out) + len(values) // 8))
    pool.run(kernel, [(indptr, values, *arguments, out, *part) for part in parts])
    return out


def sum_runs(indptr: NDArray, values: NDArray, dtype: DType) -> NDArray:
    """Return the sum of each run, at least as accurate as NumPy's pairwise one."""
    if values.dtype == dtype and _is_vectorised(values):
        return _over_runs(tiers.compiled("folds").sum_runs, indptr, values)
    return _reduce_runs(np.add, indptr, values, dtype)


def fold_runs(ufunc: np.ufunc, indptr: NDArray, values: NDArray, length: int) -> NDArray:
    """Reduce each run, and after it a zero if it has fewer than `length` values. An empty run gives zero."""
    if ufunc in _SIGNS and _is_vectorised(values):
        sign = values.dtype.type(_SIGNS[ufunc])
        return _over_runs(tiers.compiled("folds").extreme_runs, indptr, values, sign, length)
    found = _reduce_runs(ufunc, indptr, values, values.dtype)
    ufunc(found, values.dtype.type(0), out=found, where=indptr[1:] - indptr[:-1] < length)
    return found


def sum_labels(labels: NDArray, count: int, values: NDArray, dtype: DType) -> NDArray:
    """Return the sum for each of `count` labels. Floats are added one by one, and so in double precision."""
    wide = np.promote_types(dtype, _WIDEST[dtype.kind])
    if values.dtype.char == "e":
        values = values.astype(_SINGLE)
    stored = len(values)
    sums: NDArray
    if tiers.use_compiled(stored, values.dtype, wide, hot="sum_labels"):
        kernel = tiers.compiled("folds").sum_labels
        # Each part has its own sums, so the data alone sets their number: a power of two, to share evenly.
        parts = min(stored // (2 * pool.GRAIN), stored // (5 * count + 1), _MOST_PARTS)
        ranges = pool.split_range(stored, 1 << max(parts.bit_length() - 1, 0))
        sums, *others = pool.run(kernel, [(labels, values, np.empty(count, wide), *part) for part in ranges])
        for other in others:
            sums += other
    elif wide.char == "d":
        sums = np.bincount(labels, values, count)
    else:
        sums = np.zeros(count, wide)
        np.add.at(sums, labels, values.astype(wide, copy=False))
    return sums if dtype.kind in "fc" else sums.astype(dtype, copy=False)


def count_labels(labels: NDArray, count: int) -> NDArray:
    """Return how often each of `count` labels occurs."""
    if not tiers.use_compiled(len(labels)):
        return np.bincount(labels, minlength=count)
    counts = np.zeros(count, labels.dtype)
    tiers.compiled("transpose").count_buckets(labels, 0, counts, 0, len(labels))
    return counts

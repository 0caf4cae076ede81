"""Reducing all of a long vector, on several threads and with no compiled kernel.

BLAS adds several times faster than NumPy. It gets short rows, which it keeps on one thread, so the sums do
not depend on its threads or on ours.
"""

from typing import Any

import numpy as np

from ..storage import NDArray
from . import pool

_ROW = 1024  # Within one, a sum is about as accurate as NumPy's pairwise one.
_ONES = {dtype: np.ones(_ROW, dtype) for dtype in map(np.dtype, "fd")}
_FEW = 8 * _ROW  # values, for which one plain call is the quickest
_TILE = 512  # rows whose differences stay in the cache. For fewer, NumPy would hold the interpreter's lock.
_PER_WORK = 8


def _row_totals(rows: NDArray, centre: Any, out: NDArray, start: int, stop: int) -> None:
    if centre is None or not centre:
        own = rows[start:stop]
        np.vecdot(own, _ONES[rows.dtype] if centre is None else own, out=out[start:stop])
        return
    for first in range(start, stop, _TILE):
        own = rows[first : min(first + _TILE, stop)] - centre
        np.vecdot(own, own, out=out[first : first + len(own)])


def _by_rows(values: NDArray, centre: Any) -> Any:
    """Sum all whole rows of the values, or of their squared distances from a centre."""
    count = len(values) // _ROW
    out = np.empty(count, values.dtype)
    rows = values[: count * _ROW].reshape(count, _ROW)
    pool.over_range(_row_totals, count, len(values) // _PER_WORK, rows, centre, out)
    return np.add.reduce(out, dtype=np.float64)


def total(values: NDArray, dtype: np.dtype[Any]) -> Any:
    """Return the sum of 1-D values in `dtype`, or for floats in a wider type."""
    if len(values) <= _FEW:
        return np.add.reduce(values, dtype=dtype)
    if values.dtype != dtype or dtype not in _ONES:
        return reduced(np.add, values, dtype) if dtype.kind in "biu" else np.add.reduce(values, dtype=dtype)
    return _by_rows(values, None) + np.add.reduce(values[len(values) // _ROW * _ROW :])


def square_total(values: NDArray, centre: Any) -> Any:
    """Return the sum of the squared distances of 1-D float32 or float64 values from such a centre."""
    rest = values if len(values) <= _FEW else values[len(values) // _ROW * _ROW :]
    rest = rest - centre if centre else rest
    return rest.dot(rest) if len(values) <= _FEW else _by_rows(values, centre) + rest.dot(rest)


def reduced(ufunc: np.ufunc, values: NDArray, dtype: np.dtype[Any]) -> Any:
    """Return ``ufunc.reduce(values, dtype=dtype)`` of 1-D values, for a ufunc that does not round."""
    work = len(values) * values.itemsize // (4 * _PER_WORK)
    if work < 2 * pool.GRAIN:
        return ufunc.reduce(values, dtype=dtype)
    parts = pool.over_range(
        lambda start, stop: ufunc.reduce(values[start:stop], dtype=dtype), len(values), work
    )
    return ufunc.reduce(parts, dtype=dtype)

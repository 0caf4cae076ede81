"""Selecting rows and columns, by ids, masks and slices."""

from typing import Any

import numpy as np

from ... import ops
from ...storage import NDArray
from .buffers import hand_over, is_canonical, major
from .conversions import canonical
from .table import MANY, SOME, Args, Kwargs, Matrix, beyond, only_if, takes

_ALL = slice(None)
_LISTED = list, np.ndarray


def _gain(m: Matrix, args: Args, kwargs: Kwargs) -> int:
    """Estimate the entries that a subscript reads: those of the rows, or a csc's columns, that it selects."""
    count: int = m.data.size
    if count < SOME:
        return 0
    key, lines = args[0], len(m.indptr) - 1
    if type(key) is tuple:
        key = key[m.format != "csr"]
    elif m.format != "csr":
        return count
    if type(key) is slice:
        return count * len(range(lines)[key]) // lines
    # SciPy copies whole rows nearly as fast as we do, so they count half.
    return count * len(key) // (2 * lines) if isinstance(key, _LISTED) else 0


def _selection(key: Any) -> slice | NDArray:
    """Return a slice without a step, or a 1-D array of ids or flags."""
    if type(key) is slice:
        only_if(key.step is None)
        return key
    only_if(type(key) in _LISTED)
    ids: NDArray = np.asarray(key)
    only_if(ids.ndim == 1 and ids.dtype.kind in "bi")
    return ids


def _rows_and_columns(key: Any) -> tuple[slice | NDArray, slice | NDArray]:
    if type(key) is not tuple:
        return _selection(key), _ALL
    rows, columns = key
    if type(rows) is type(columns) is np.ndarray and rows.shape[1:] == (1,) == columns.shape[:-1]:  # np.ix_
        only_if(rows.dtype.kind == columns.dtype.kind == "i")
        return rows[:, 0], columns[0]
    only_if(slice in (type(rows), type(columns)))  # Two arrays select single elements.
    return _selection(rows), _selection(columns)


def _is_all(selection: slice | NDArray) -> bool:
    return isinstance(selection, slice) and selection == _ALL


@takes("__getitem__", gain=_gain, least=SOME)
def getitem(m: Matrix, key: Any) -> Matrix:
    rows, columns = _rows_and_columns(key)
    first, second = (rows, columns) if m.format == "csr" else (columns, rows)
    only_if(not (_is_all(first) and _is_all(second)))
    x = major(m) if _is_all(first) else major(m)[first]
    if not _is_all(second):
        ordered = canonical(x)
        only_if(ordered.nnz == x.nnz)  # SciPy keeps repeats.
        x = ordered[:, second]
    return hand_over(x, m.format, m)


@takes("diagonal", gain=beyond(8), least=MANY)
def diagonal(m: Matrix, k: int = 0) -> NDArray:
    x = major(m)
    only_if(type(k) is int and is_canonical(x))
    return ops.diagonal(x, k if m.format == "csr" else -k, stype="dense")._storage.data

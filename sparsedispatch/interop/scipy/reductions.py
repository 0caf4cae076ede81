"""Reductions along an axis."""

import functools
from typing import Any

import numpy as np

from ... import ops
from ...arrays import Array
from ...core.handle import wrap
from ...core.operator import Operator
from ...storage import NDArray
from .buffers import csr_of, is_canonical, is_finite, is_matrix, major, without_warnings
from .conversions import sum_duplicates
from .table import CLASSES, FEW, SOME, Args, Kwargs, Matrix, only_if, takes


def _reduced(op: Operator, x: Array, m: Matrix, axis: Any, **options: Any) -> NDArray:
    """Reduce `x`, the major form of `m`, and return the result in the shape that SciPy gives it."""
    only_if(type(axis) is int and -2 <= axis < 2)
    found = op(x, axis % 2 if m.format == "csr" else 1 - axis % 2, stype="dense", **options)
    values = without_warnings(found)._storage.data
    return np.expand_dims(values, axis).view(np.matrix) if is_matrix(m) else values


def _total(op: Operator, m: Matrix, axis: Any = None, dtype: Any = None, out: Any = None) -> Any:
    only_if(out is None and (dtype is None or (np.dtype(dtype) == np.float64 and m.dtype.kind != "c")))
    if op is ops.mean and axis is None:
        return without_warnings(ops.mean(major(m), dtype=dtype))._storage.data[()]
    return _reduced(op, major(m), m, axis, dtype=dtype)


def _with_axis(m: Matrix, args: Args, kwargs: Kwargs) -> int:
    """Without an axis, SciPy hands its values to NumPy, and we gain nothing."""
    count: int = 0 if (args[0] if args else kwargs.get("axis")) is None else m.data.size
    return count


def _gain_across(m: Matrix, args: Args, kwargs: Kwargs) -> int:
    count: int = m.data.size
    return count if count >= FEW and _is_across(m, args[0] if args else kwargs.get("axis")) else 0


def _is_across(m: Matrix, axis: Any) -> bool:
    """Tell the axis that runs across the rows of the major form. Along them, SciPy counts from `indptr`."""
    return type(axis) is int and axis in ((0, -2) if m.format == "csr" else (1, -1))


@takes("getnnz", gain=_gain_across, least=SOME)
def getnnz(m: Matrix, axis: Any = None) -> NDArray:
    only_if(_is_across(m, axis))
    x = csr_of(major(m))
    return ops.sum(wrap(x.with_data(np.ones(x.nnz, bool))), 0, stype="dense")._storage.data


@takes("count_nonzero", gain=_gain_across)
def count_nonzero(m: Matrix, axis: Any = None) -> NDArray:
    only_if(_is_across(m, axis))
    sum_duplicates(m)
    return ops.count_nonzero(major(m), 0, stype="dense")._storage.data


def _in_order(m: Matrix) -> Array:
    x = major(m)
    only_if(m.dtype.kind != "c" and is_canonical(x) and is_finite(x))
    return x


def _extreme(op: Operator, m: Matrix, axis: Any = None, out: Any = None, *, explicit: bool = False) -> Matrix:
    only_if(axis is not None and out is None and not explicit)
    result = CLASSES["coo", is_matrix(m)](np.asarray(_reduced(op, _in_order(m), m, axis)))
    result.has_canonical_format = False  # as in SciPy, whose caller may edit the coordinates
    return result


def _position(op: Operator, m: Matrix, axis: Any = None, out: Any = None, *, explicit: bool = False) -> Any:
    only_if(axis is not None and out is None and not explicit)
    return _reduced(op, _in_order(m), m, axis)


for _reduce, _operators, _least in (
    (_total, (ops.sum, ops.mean), FEW),
    (_extreme, (ops.max, ops.min), FEW),
    (_position, (ops.argmax, ops.argmin), FEW // 10),  # SciPy loops over the rows in Python.
):
    for _op in _operators:
        _gain = None if _op is ops.mean else _with_axis
        takes(_op.name, gain=_gain, least=_least)(functools.partial(_reduce, _op))

"""Element-wise calls: merges of two matrices, scalings, comparisons with a number, and functions."""

import functools
import math
from typing import Any

import numpy as np

from ... import ops
from ...arrays import Array
from ...core.operator import Operator
from .buffers import (
    check,
    hand_over,
    is_finite,
    lend_dense,
    major,
    own,
    with_one_index_dtype,
    without_warnings,
    without_zeros,
)
from .conversions import canonical, converted, coo_pattern, sum_duplicates
from .products import result_format
from .table import (
    CLASSES,
    COMPRESSED,
    FEW,
    KNOWN,
    MANY,
    MOST,
    SOME,
    Args,
    Kwargs,
    Matrix,
    beyond,
    only_if,
    stored,
    takes,
)

_MERGED = (*COMPRESSED, "coo")


def _operand(m: Matrix, format: str, other: Matrix) -> Array:
    """Return the major form of an operand of a merge, in order."""
    given = converted(m, format)
    if m.format == "coo":
        only_if(given.nnz == len(m.data) or not m.has_canonical_format)
        return given
    x = canonical(given)
    only_if(x.nnz == given.nnz or m.dtype == other.dtype)  # SciPy adds up repeats in the common dtype.
    return x


def _merge(op: Operator, a: Matrix, b: Any) -> Matrix:
    """Return a function of two matrices of one shape, which is zero where both are."""
    check(a)
    check(b)
    only_if(a.shape == b.shape)
    format = result_format(a)
    x = _operand(a, format, b)
    x, y = with_one_index_dtype(x, x if a is b else _operand(b, format, a))
    # Beside an absent entry SciPy's product keeps a nan, and its maximum and minimum depend on the side.
    if op in (ops.multiply, ops.maximum, ops.minimum):
        only_if(is_finite(x) and (a is b or is_finite(y)))
    return hand_over(without_zeros(op(x, y)), format, a, b)


# A dia is left out: SciPy adds a diagonal to long rows as fast as it can copy them.
for _name, _op in (("__add__", ops.add), ("__sub__", ops.subtract)):
    takes(_name, _MERGED, gain=beyond(6))(functools.partial(_merge, _op))


def _is_number(value: Any) -> bool:
    """Tell a finite, real scalar."""
    return isinstance(value, int | float | np.integer | np.float32) and math.isfinite(value)


@functools.cache
def _clipping_drops_zeros() -> bool:
    """Older releases of SciPy keep the zeros of a maximum or minimum with a number."""
    return not CLASSES["csr", False](np.ones((1, 1))).minimum(0).nnz


def _compare(op: Operator, m: Matrix, other: Any) -> Matrix:
    """Return a comparison, maximum or minimum that is zero at zero. SciPy warns of the others."""
    only_if(m.dtype.kind != "c" and not getattr(np, op.name)(0, other if _is_number(other) else 0))
    if not _is_number(other):
        only_if(type(other) in KNOWN and other.dtype.kind != "c")
        return _merge(op, m, other)
    only_if(m.format in COMPRESSED and (op not in (ops.maximum, ops.minimum) or _clipping_drops_zeros()))
    sum_duplicates(m)
    return hand_over(without_zeros(op(major(m), other)), m.format, m)


for _name, _op in (
    ("__eq__", ops.equal),
    ("__ne__", ops.not_equal),
    ("__lt__", ops.less),
    ("__le__", ops.less_equal),
    ("__gt__", ops.greater),
    ("__ge__", ops.greater_equal),
    ("maximum", ops.maximum),
    ("minimum", ops.minimum),
):
    takes(_name, _MERGED, least=SOME)(functools.partial(_compare, _op))


def _multiply_gain(m: Matrix, args: Args, kwargs: Kwargs) -> int:
    """We gain most beside another matrix, and least beside a number."""
    count = stored(m, args, kwargs)
    if count < FEW or type(args[0]) in KNOWN:
        return count
    return count * FEW // (SOME if np.ndim(args[0]) else MOST)


@takes("multiply", _MERGED, gain=_multiply_gain)
def multiply(m: Matrix, other: Any) -> Matrix:
    """``*`` of SciPy's arrays, and ``/`` by a dense operand, come here too."""
    if type(other) in KNOWN:
        return _merge(ops.multiply, m, other)
    x = major(m)
    if _is_number(other):
        return hand_over(without_warnings(ops.multiply(x, other)), m.format, m)
    only_if(isinstance(other, np.ndarray) and type(other) in (np.ndarray, np.matrix))
    factors = np.atleast_2d(np.asarray(other))
    rows, columns = m.shape
    only_if(rows > 1 and columns > 1 and factors.shape in ((rows, 1), (1, columns), (rows, columns)))
    result = coo_pattern(m, copy=True)
    scaled = ops.multiply(x, lend_dense(factors if m.format == "csr" else factors.T), stype="csr")
    result.data = own(without_warnings(scaled)._storage.data, (m,))
    return result


def _map(op: Operator, numbers: tuple[Any, ...], m: Matrix) -> Matrix:
    """Return a function of each stored value."""
    only_if(m.dtype.kind == "f")
    sum_duplicates(m)
    return hand_over(without_warnings(op(major(m), *numbers)), m.format, m)


# The functions that cost more than the copy of the indices. On the others we would gain nothing.
for _op in (ops.arcsin, ops.arcsinh, ops.arctan, ops.expm1, ops.log1p, ops.sin, ops.sqrt, ops.tan, ops.tanh):
    takes(_op.name, least=MANY)(functools.partial(_map, _op, ()))


@takes("power", least=MOST)
def power(m: Matrix, n: Any, dtype: Any = None) -> Matrix:
    only_if(dtype is None and _is_number(n) and n > 0)
    return _map(ops.power, (n,), m)

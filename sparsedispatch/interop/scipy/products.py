"""Products on either side. They run over stored entries in the order that they have, and sort nothing."""

from typing import Any

import numpy as np

from ... import ops
from ...arrays import Array
from ...storage import NDArray
from .buffers import (
    check,
    flipped,
    hand_over,
    is_canonical,
    is_finite,
    is_matrix,
    lend_dense,
    major,
    with_one_index_dtype,
    without_zeros,
)
from .conversions import converted, in_rows
from .table import COMPRESSED, KNOWN, Args, Kwargs, Matrix, only_if, takes

# With a vector SciPy's loop is nearly as fast as ours on one thread, so more entries are needed to gain.
_VECTOR_HANDICAP = 10
# Columns of a dense factor whose product costs as much as putting a coo in rows.
_GROUPING_WIDTH = 8
# What SciPy spends on a term of a sparse product, which it visits twice, is worth this many entries.
_TERM_WEIGHT = 2
# Terms of each row that we win nothing on, as we sort the result and SciPy does not.
_TERMS_PER_ROW = 40
# Entries of a factor that are sampled to count the terms, and the size from which that costs little.
_SAMPLE, _WORTH_SAMPLING = 512, 20_000


def result_format(m: Matrix) -> str:
    """Return the format of a sparse result whose left operand is `m`."""
    return "csc" if m.format == "csc" else "csr"


def _terms(a: Matrix, b: Matrix) -> int:
    """Estimate the terms of a sparse product. In a real graph, most entries lead to the few long rows."""
    left, right = (a, b) if a.format == "csr" else (b, a)
    count: int = left.data.size
    if count < _WORTH_SAMPLING or a.format != b.format or a.format not in COMPRESSED:
        return int(count * right.data.size // (a.shape[-1] or 1))
    named = left.indices[:: count // _SAMPLE]
    return int(count * (right.indptr[1:][named] - right.indptr[named]).mean())


def _gain(m: Matrix, args: Args, kwargs: Kwargs) -> int:
    """Estimate a product's terms. A short row times a large matrix has few."""
    other, kind = args[0], type(args[0])
    count: int = m.data.size
    if kind is np.ndarray or kind is np.matrix:
        width: int = 1 if other.ndim == 1 else min(other.shape)
        if m.format == "coo":
            width -= _GROUPING_WIDTH
        return count * width // _VECTOR_HANDICAP
    if kind not in KNOWN:
        return 0
    theirs: int = other.data.size
    terms = _terms(m, other)
    may_scale = m.shape == (count, count) or other.shape == (theirs, theirs)
    if not may_scale:
        terms -= _TERMS_PER_ROW * (other.shape[-1] if m.format == "csc" else m.shape[0])
    return _TERM_WEIGHT * terms + (0 if type(m) is kind else theirs)  # Another format is converted first.


def _times_dense(m: Matrix, dense: Any, *, transposed: bool) -> NDArray:
    """Return ``m @ dense``, or ``m.T @ dense``."""
    only_if(type(dense) is np.ndarray or type(dense) is np.matrix)
    right = lend_dense(np.asarray(dense))
    if m.format == "coo":
        # SciPy's loops for a coo give a scalar for one row, and some pass over a stored zero beside a nan.
        only_if(1 not in m.shape and (is_finite(right) or m.data.all()))
    x = in_rows(m) if m.format == "coo" else major(m)
    left = flipped(x) if transposed == (m.format != "csc") else x
    product = np.ascontiguousarray(ops.matmul(left, right, stype="dense")._storage.data)
    return product.view(type(dense)) if type(dense) is np.matrix and is_matrix(m) else product


def _diagonal(m: Matrix) -> NDArray | None:
    """Return the diagonal of a square matrix that stores all of it, and nothing else."""
    length = m.shape[0]
    if m.shape[1] != length or m.data.size != length:
        return None
    if m.format == "dia":
        return m.data[0] if m.offsets.tolist() == [0] else None
    steps = np.arange(length + 1)
    is_diagonal = m.format in COMPRESSED and np.array_equal(m.indptr, steps)
    return m.data if is_diagonal and np.array_equal(m.indices, steps[:-1]) else None


def _scaled(x: Array, scales: NDArray, *, by_row: bool) -> Array | None:
    """Return a product with a diagonal matrix, if that is a scaling of the stored entries."""
    # A product adds up repeats, and a dia's zeros are absent: they make no nan.
    if not is_canonical(x) or not (scales.all() or is_finite(x)):
        return None
    return ops.multiply(x, scales[:, None] if by_row else scales, stype="csr")


def _times_sparse(a: Matrix, b: Matrix) -> Matrix:
    check(a)
    check(b)
    only_if(a.shape[1] == b.shape[0] and (a.format, b.format) != ("dia", "dia"))
    format = result_format(a)
    left, right = (a, b) if format == "csr" else (b, a)  # Major forms of a csc multiply in reverse.
    product = None
    if (scales := _diagonal(left)) is not None:
        product = _scaled(converted(right, format), scales, by_row=True)
    elif (scales := _diagonal(right)) is not None:
        product = _scaled(converted(left, format), scales, by_row=False)
    if product is None:
        product = ops.matmul(*with_one_index_dtype(converted(left, format), converted(right, format)))
    return hand_over(without_zeros(product), format, a, b)


@takes("__matmul__", (*COMPRESSED, "coo", "dia"), gain=_gain)
@takes("__mul__", (*COMPRESSED, "coo", "dia"), gain=_gain, matrices_only=True)
def matmul(m: Matrix, other: Any) -> Any:
    return _times_sparse(m, other) if type(other) in KNOWN else _times_dense(m, other, transposed=False)


@takes("__rmatmul__", (*COMPRESSED, "coo"), gain=_gain)
@takes("__rmul__", (*COMPRESSED, "coo"), gain=_gain, matrices_only=True)
def rmatmul(m: Matrix, other: Any) -> NDArray:
    only_if(isinstance(other, np.ndarray))
    return _times_dense(m, other.T, transposed=True).T

"""Message passing over the stored entries of a csr, on the host or a device. Absent entries take no part.

Edge values have the axes ``(nnz, *heads)``, and node values ``(nodes, *heads, *features)``. Every function
computes in `dtype`, and none makes an array with a row of features for each entry.

A sum of ``weights * h`` over rows, its transpose and `edge_dot` are the three derivatives of one trilinear
form, so they are each other's gradients. So are their versions for a mean, which scales each row, and for a
maximum or minimum, which keeps only the terms that `winners` names.
"""

import math
from typing import Any

import numpy as np

from ..backends import extremes, softmax
from ..backends.columns import renumber_columns
from ..backends.sddmm import sddmm
from ..backends.spmm import contiguous, spmm, spmm_transposed
from ..storage import Csc, Csr, NDArray, Rows, Shape, Storage
from .convert import reserve_indptr, reserve_rows, to_csr
from .guard import Guard
from .products.stored import rows_in_use

DType = np.dtype[Any]


def as_pattern(x: Storage, guard: Guard) -> Csr:
    """Return what a matrix stores as a csr. A dense one stores every element, as does a stored row."""
    if isinstance(x, Csr | Csc):
        return to_csr(x, guard)
    reserve_indptr(x.shape[0], guard)
    (rows, columns), values, shape = x.to_coo()
    return Csr.from_sorted(values, rows, columns, shape)


def _ready(values: NDArray, dtype: DType) -> NDArray:
    """Return values as the primitives take them. Those of a device read any of its dtypes."""
    return contiguous(values, dtype) if values.device == "cpu" else values


def _edges(values: NDArray, dtype: DType) -> NDArray:
    """Return edge values with the axes (nnz, heads)."""
    return _ready(values, dtype).reshape(len(values), math.prod(values.shape[1:]))


def _nodes(values: NDArray, heads: Shape, dtype: DType) -> NDArray:
    """Return node values with the axes (nodes, heads, features)."""
    features = math.prod(values.shape[1 + len(heads) :])
    return _ready(values, dtype).reshape(len(values), math.prod(heads), features)


def _neighbours(x: Csr, values: NDArray, heads: Shape, dtype: DType) -> tuple[NDArray, NDArray]:
    """Return the node values that `x` reads, and its indices into them. A long table is never copied."""
    table, slots = rows_in_use(values, x.indices, dtype) if values.device == "cpu" else (values, x.indices)
    return _nodes(table, heads, dtype), slots


def _places(winners: NDArray, heads: Shape) -> NDArray:
    return _nodes(winners, heads, winners.dtype)


def aggregate(
    x: Csr, h: NDArray, weights: NDArray, winners: NDArray | None, reduce: str, dtype: DType
) -> NDArray:
    """Return the sum, mean, max or min of ``weights[e] * h[column[e]]`` by rows, or the winners' terms."""
    heads, data = weights.shape[1:], _edges(weights, dtype)
    table, slots = _neighbours(x, h, heads, dtype)
    if winners is not None:
        out = extremes.winners_spmm(_places(winners, heads), slots, x.indptr, table, data)
    elif reduce in ("max", "min"):
        out = extremes.row_extremes(data, slots, x.indptr, table, largest=reduce == "max", winners=False)
    else:
        out = spmm(data, slots, x.indptr, table)
    if reduce == "mean":
        out = softmax.over_lengths(x.indptr, out)
    return out.reshape(x.shape[0], *h.shape[1:])


def find_winners(x: Csr, h: NDArray, weights: NDArray, reduce: str, dtype: DType) -> NDArray:
    """Return the place in its row of the entry behind each element of a max or min, and -1 in empty rows."""
    table, slots = _neighbours(x, h, weights.shape[1:], dtype)
    data = _edges(weights, dtype)
    places = extremes.row_extremes(data, slots, x.indptr, table, largest=reduce == "max", winners=True)
    return places.reshape(x.shape[0], *h.shape[1:])


def _row_values(x: Csr, values: NDArray, heads: Shape, reduce: str, dtype: DType) -> NDArray:
    rows = _nodes(values, heads, dtype)
    return softmax.over_lengths(x.indptr, rows) if reduce == "mean" else rows


def aggregate_transposed(
    x: Csr, grad: NDArray, weights: NDArray, winners: NDArray | None, reduce: str, dtype: DType
) -> NDArray:
    """Return the gradient of `h` in `aggregate`: for each column, a sum of ``weights[e] * grad[row[e]]``."""
    heads, data, columns = weights.shape[1:], _edges(weights, dtype), x.shape[1]
    rows = _row_values(x, grad, heads, reduce, dtype)
    if winners is None:
        out = spmm_transposed(data, x.indices, x.indptr, rows, columns)
    else:
        places = _places(winners, heads)
        out = extremes.winners_spmm_transposed(places, x.indices, x.indptr, rows, data, columns)
    return out.reshape(columns, *grad.shape[1:])


def aggregate_transposed_rows(
    x: Csr, grad: NDArray, weights: NDArray, winners: NDArray | None, reduce: str, dtype: DType, guard: Guard
) -> Rows:
    """Return the rows of `aggregate_transposed` for the columns that `x` uses, at the cost of its entries."""
    ids, renumbered = renumber_columns(x)
    reserve_rows(len(ids), grad.shape, dtype.itemsize, guard)
    rows = aggregate_transposed(renumbered, grad, weights, winners, reduce, dtype)
    return Rows(rows, ids, (x.shape[1], *grad.shape[1:]))


def edge_dot(
    x: Csr, a: NDArray, b: NDArray, winners: NDArray | None, heads: Shape, reduce: str, dtype: DType
) -> NDArray:
    """Return ``a[row[e]] * b[column[e]]`` summed over features: the gradient of `aggregate`'s weights."""
    rows = _row_values(x, a, heads, reduce, dtype)
    table, slots = _neighbours(x, b, heads, dtype)
    if winners is None:
        out = sddmm(slots, x.indptr, rows, table)
    else:
        out = extremes.winners_sddmm(_places(winners, heads), slots, x.indptr, rows, table)
    return out.reshape(x.nnz, *heads)


def edge_softmax(x: Csr, scores: NDArray, dtype: DType) -> NDArray:
    """Return the softmax of edge values within each row."""
    return softmax.segment_softmax(x.indptr, _edges(scores, dtype)).reshape(*scores.shape)


def edge_softmax_gradient(x: Csr, shares: NDArray, grad: NDArray, dtype: DType) -> NDArray:
    """Return the gradient of the scores, given their `edge_softmax` and its gradient."""
    gradient = softmax.segment_softmax_gradient(x.indptr, _edges(shares, dtype), _edges(grad, dtype))
    return gradient.reshape(*shares.shape)

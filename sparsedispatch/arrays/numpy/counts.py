"""Histograms, distinct values and sets. NumPy runs on the stored values, with one zero for all others."""

import functools
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from ... import ops
from ...algorithms import counts
from ...core.decision import is_sparse
from ...core.handle import as_array
from ...ops.samples import condense
from ..array import Array
from .fallback import fall_back
from .functions import Function, composes


def _on_dense(name: str, function: Function, *args: Any, **kwargs: Any) -> Any:
    """Run a function of ndarrays on dense Arrays, as a call named `name`."""
    return fall_back(name, "no sparse kernel takes these arguments", function, args, kwargs)


def _weighted(name: str, x: Array, weights: Any) -> tuple[Array, Array, Array]:
    """Return the condensed values, their weights, and the total weight of the zeros that were left out."""
    values, positions = condense(name, True)(x)
    others = ops.copy(ops.reshape(weights, -1))
    own = ops.take(others, positions).tostype("dense")
    others[positions] = 0
    return values, own, ops.sum(others)


@composes(np.histogram)
def histogram(a: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None) -> Any:
    if not is_sparse(a) or isinstance(bins, str) or a.dtype.kind == "c":
        return NotImplemented
    if weights is None:
        [values] = condense("histogram", False)(a)
        return _on_dense("histogram", counts.histogram, values, a.size, bins, range, density)
    if (weights := as_array(weights)).shape != a.shape:
        raise ValueError("weights should have the same shape as a.")
    sample = _weighted("histogram", a, weights)
    return _on_dense("histogram", counts.weighted_histogram, *sample, bins, range, density)


@composes(np.histogram_bin_edges)
def histogram_bin_edges(a: Any, bins: Any = 10, range: Any = None) -> Any:
    if not is_sparse(a) or isinstance(bins, str):
        return NotImplemented
    [values] = condense("histogram_bin_edges", False)(a)
    return np.histogram_bin_edges(values, bins, range)


@composes(np.bincount)
def bincount(x: Any, /, weights: Any = None, minlength: int = 0) -> Any:
    if not is_sparse(x):
        return NotImplemented
    np.bincount(np.zeros((1,) * x.ndim, x.dtype))  # raises what NumPy does for these axes and this dtype
    if weights is None:
        [values] = condense("bincount", False)(x)
        rest: Any = x.size - len(values)
    elif (weights := as_array(weights)).shape != x.shape:
        raise ValueError("The weights and list don't have the same length.")
    else:
        values, weights, rest = _weighted("bincount", x, weights)
    found = np.bincount(values, weights, minlength)
    found[:1] += rest
    return found


def _unique_lines(x: Any, axis: int, wanted: tuple[bool, ...]) -> tuple[Array, ...]:
    lines = np.moveaxis(x, axis, 0)
    lines = lines if x.ndim == 2 else ops.reshape(lines, (len(lines), -1))
    rows, columns = ops.nonzero(lines)
    entries = rows, columns, lines[rows, columns]
    first, *others = _on_dense("unique", counts.unique_rows, *entries, len(lines), wanted[1])
    return ops.take(x, first, axis), *(
        part for part, asked in zip((first, *others), wanted, strict=True) if asked
    )


@composes(np.unique)
def unique(
    ar: Array, return_index: bool = False, return_inverse: bool = False, return_counts: bool = False,
    axis: int | None = None, *, equal_nan: bool = True, sorted: bool = True,
) -> Any:  # fmt: skip
    axis = None if axis is None else normalize_axis_index(axis, ar.ndim)
    by_lines = axis is not None and ar.ndim > 1
    # The inverse of a flat call has an id for every element.
    if ar.stype == "dense" or ((ar.dtype.kind == "c" or not ar.size) if by_lines else return_inverse):
        return NotImplemented
    if axis is not None and by_lines:
        found = _unique_lines(ar, axis, (return_index, return_inverse, return_counts))
    else:
        options = {"equal_nan": equal_nan} if sorted else {"equal_nan": equal_nan, "sorted": False}
        sample = condense("unique", return_index or not sorted)(ar)
        found = _on_dense("unique", counts.unique, sample, ar.size, return_index, return_counts, options)
    return found if len(found) > 1 else found[0]


@composes(np.unique_counts)
def unique_counts(x: Array) -> Any:
    found = unique(x, return_counts=True, equal_nan=False)
    return found if found is NotImplemented else type(np.unique_counts(0))(*found)


@composes(np.unique_values)
def unique_values(x: Array) -> Any:
    if x.stype == "dense":
        return NotImplemented
    values, _ = condense("unique_values", True)(x)
    return _on_dense("unique_values", lambda sample: np.unique_values(counts.padded(sample, x.size)), values)


def _of_sets(function: Function, ar1: Any, ar2: Any, return_indices: bool = False) -> Any:
    """Run a function of two sets, which needs no more of either than its values."""
    arrays = [as_array(x) if hasattr(x, "nnz") else x for x in (ar1, ar2)]
    if not any(map(is_sparse, arrays)):
        return NotImplemented
    if not return_indices:
        return function(*(condense(function.__name__, False)(x)[0] if is_sparse(x) else x for x in arrays))
    (left, in_left), (right, in_right) = (condense(function.__name__, True)(x) for x in arrays)
    common, from_left, from_right = function(left, right, return_indices=True)
    return common, in_left[from_left], in_right[from_right]


_function: Function
for _function in (np.intersect1d, np.setdiff1d, np.setxor1d, np.union1d):
    composes(_function)(functools.partial(_of_sets, _function))

"""Segment reductions: over the runs of an indptr, which are the rows of a csr, and by label, its columns."""

import functools
import itertools
import operator
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from ..storage import NDArray
from . import numba, pool
from .primitive import primitive
from .tiers import Work

DType: TypeAlias = np.dtype[Any]

_INT, _DOUBLE = np.dtype(np.int64), np.dtype(np.float64)
_SIGNS: dict[object, int] = {np.maximum: 1, np.minimum: -1}
_VALUES_PER_WORK = 8  # A vector takes many values in a step, so the work is mostly in the runs.
# Each part of a sum by label has sums of its own. It pays for them with this many values to a label.
_VALUES_PER_LABEL, _MOST_PARTS = 5, 8


def _reduce_runs(ufunc: np.ufunc, indptr: NDArray, values: NDArray, dtype: DType) -> NDArray:
    """Reduce each run on NumPy. An empty one gives zero."""
    starts = indptr[:-1]
    used = (indptr[1:] != starts).nonzero()[0]
    if len(used) == len(starts):
        return ufunc.reduceat(values, starts, dtype=dtype)
    found = np.zeros(len(starts), dtype)
    found[used] = ufunc.reduceat(values, starts.take(used), dtype=dtype)
    return found


def _over_runs(
    kernel: Callable[..., None], dtype: DType, indptr: NDArray, values: NDArray, *arguments: Any
) -> NDArray:
    out = np.empty(len(indptr) - 1, dtype)
    pool.over_rows(
        kernel, indptr, len(out) + len(values) // _VALUES_PER_WORK, indptr, values, *arguments, out
    )
    return out


def _vector_work(values: NDArray) -> Work | None:
    return Work(len(values), (values.dtype,)) if values.dtype.char in "fd" else None


@primitive(
    lambda indptr, values, dtype: _vector_work(values) if values.dtype == dtype else None, same_bits=False
)
def sum_runs(indptr: NDArray, values: NDArray, dtype: DType) -> NDArray:
    """Return the sum of each run, at least as accurate as NumPy's pairwise one."""
    return _reduce_runs(np.add, indptr, values, dtype)


@sum_runs.numba
def _sum_by_blocks(indptr: NDArray, values: NDArray, dtype: DType) -> NDArray:
    return _over_runs(numba.segments.sum_runs, dtype, indptr, values, None, 0.0)


@primitive(lambda indptr, values, dtype: Work(len(values), (values.dtype,)), same_bits=True)
def sum_integer_runs(indptr: NDArray, values: NDArray, dtype: DType) -> NDArray:
    """Return the sum of each run of integers or bools, in an integer type."""
    return _reduce_runs(np.add, indptr, values, dtype)


@sum_integer_runs.numba
def _sum_integers_by_blocks(indptr: NDArray, values: NDArray, dtype: DType) -> NDArray:
    """A block of bools is summed in a byte. All else wraps around in 64 bits as it would in fewer."""
    terms = values.view(np.uint8) if values.dtype == bool else values.astype(_INT, copy=False)
    sums = _over_runs(numba.segments.sum_runs, _INT, indptr, np.ascontiguousarray(terms), None, 0)
    return sums.astype(dtype, copy=False)


@primitive(lambda indptr, values, centres: _vector_work(values), same_bits=False)
def square_runs(indptr: NDArray, values: NDArray, centres: NDArray) -> NDArray:
    """Return for each run of floats the sum of its squared distances from its centre."""
    distances = values - centres.repeat(indptr[1:] - indptr[:-1])
    return _reduce_runs(np.add, indptr, np.square(distances, out=distances), values.dtype)


@square_runs.numba
def _squares_by_blocks(indptr: NDArray, values: NDArray, centres: NDArray) -> NDArray:
    return _over_runs(numba.segments.sum_runs, values.dtype, indptr, values, centres, 0.0)


@primitive(
    lambda ufunc, indptr, values, length: _vector_work(values) if ufunc in _SIGNS else None, same_bits=False
)
def fold_runs(ufunc: np.ufunc, indptr: NDArray, values: NDArray, length: int) -> NDArray:
    """Reduce each run, and after it a zero if it has fewer than `length` values. An empty run gives zero."""
    found = _reduce_runs(ufunc, indptr, values, values.dtype)
    ufunc(found, values.dtype.type(0), out=found, where=indptr[1:] - indptr[:-1] < length)
    return found


@fold_runs.numba
def _extremes_by_blocks(ufunc: np.ufunc, indptr: NDArray, values: NDArray, length: int) -> NDArray:
    sign = values.dtype.type(_SIGNS[ufunc])
    return _over_runs(numba.segments.extreme_runs, values.dtype, indptr, values, sign, length)


def _summing_parts(stored: int, count: int) -> list[tuple[int, int]]:
    """Cut values by the data alone, as each cut rounds differently: in a power of two, to share evenly."""
    if stored < 2 * pool.GRAIN:
        return [(0, stored)]
    parts = min(stored // (2 * pool.GRAIN), stored // (_VALUES_PER_LABEL * count + 1), _MOST_PARTS)
    return pool.split_range(stored, 1 << max(parts.bit_length() - 1, 0))


@primitive(lambda labels, count, values, dtype: Work(len(values), (values.dtype, dtype)), same_bits=True)
def sum_labels(labels: NDArray, count: int, values: NDArray, dtype: DType) -> NDArray:
    """Return the sum for each of `count` labels, added one by one in `dtype`."""

    def part_sums(start: int, stop: int) -> NDArray:
        if dtype.char == "d":
            return np.bincount(labels[start:stop], values[start:stop], count)
        sums = np.zeros(count, dtype)
        np.add.at(sums, labels[start:stop], values[start:stop].astype(dtype, copy=False))
        return sums

    return functools.reduce(operator.iadd, itertools.starmap(part_sums, _summing_parts(len(values), count)))


@sum_labels.numba
def _sum_labels_in_parts(labels: NDArray, count: int, values: NDArray, dtype: DType) -> NDArray:
    parts = [(labels, values, np.empty(count, dtype), *part) for part in _summing_parts(len(values), count)]
    sums: NDArray = functools.reduce(operator.iadd, pool.run(numba.segments.sum_labels, parts))
    return sums


def _with_zeros(squares: NDArray, centres: NDArray, zeros: NDArray) -> NDArray:
    """Add the squared distances of the zeros. A centre that is inf has made its squares nan already."""
    found: NDArray = squares + zeros * centres * centres
    return found


@primitive(lambda labels, count, values, length: Work(len(values), (values.dtype,)), same_bits=True)
def label_scatter(labels: NDArray, count: int, values: NDArray, length: int) -> NDArray:
    """Return for each label the sum of the squared distances from the mean, in double precision.

    A label stands for `length` real numbers: its values, and zeros.
    """
    add = sum_labels.forms["numpy"]
    centres = add(labels, count, values, _DOUBLE) / float(length)
    squares = add(labels, count, np.square(values - centres.take(labels)), _DOUBLE)
    return _with_zeros(squares, centres, float(length) - np.bincount(labels, minlength=count))


@label_scatter.numba
def _scatter_in_two_passes(labels: NDArray, count: int, values: NDArray, length: int) -> NDArray:
    parts = [(np.empty((count, 2)), *span) for span in _summing_parts(len(values), count)]
    pool.run(numba.segments.sum_and_count, [(labels, values, *part) for part in parts])
    totals = functools.reduce(operator.iadd, [part[0] for part in parts])
    centres, zeros = totals[:, 0] / float(length), float(length) - totals[:, 1]
    pool.run(numba.segments.sum_distances, [(labels, values, centres, *part) for part in parts])
    return _with_zeros(functools.reduce(operator.iadd, [part[0] for part in parts])[:, 1], centres, zeros)


@primitive(lambda labels, count: Work(len(labels)), same_bits=True)
def count_labels(labels: NDArray, count: int) -> NDArray:
    """Return how often each of `count` labels occurs."""
    return np.bincount(labels, minlength=count)


@count_labels.numba
def _count_buckets(labels: NDArray, count: int) -> NDArray:
    labels = np.ascontiguousarray(labels)
    parts = [(labels, 0, np.zeros(count, np.intp), *span) for span in _summing_parts(len(labels), count)]
    pool.run(numba.sort.count_buckets, parts)
    counts: NDArray = functools.reduce(operator.iadd, [part[2] for part in parts])
    return counts

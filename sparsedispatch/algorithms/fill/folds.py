"""Reducing each row of a csr_fill by one ufunc. Its columns are the rows of its lazy transpose."""

import numpy as np

from ...storage import Csr, Dense, Filled, NDArray
from ..guard import Guard
from .elementwise import built, each
from .products import matmul
from .stored import stored_sums, widest

_COUNT = np.dtype(np.int64)


def absent_counts(x: Filled, guard: Guard) -> NDArray:
    """Return how many elements each row does not store."""
    return x.shape[1] - stored_sums(x.entries, np.ones(x.nnz, bool), _COUNT, guard)


def sums(x: Filled, guard: Guard) -> NDArray:
    """Return the sum of each row, in the `widest` type."""
    dtype = widest(x.dtype)
    if dtype.kind == "c":  # A complex product with a count would mix an infinite part into the other.
        parts = each(lambda values: values.real.copy(), x), each(lambda values: values.imag.copy(), x)
        return np.stack([sums(part, guard) for part in parts], axis=1).view(dtype)[:, 0]
    if x.fill_kind == "row":
        return matmul(x, Dense(np.ones(x.shape[1], dtype)), guard)
    absent = absent_counts(x, guard)
    of_absent = np.where(absent, absent.astype(dtype) * x.fill.reshape(-1), dtype.type(0))
    found: NDArray = stored_sums(x.entries, x.data, dtype, guard) + of_absent
    return found


def _fold_ranges(ufunc: np.ufunc, line: NDArray, first: NDArray, last: NDArray) -> NDArray:
    """Reduce ``line[first : last + 1]`` for many ranges, at a constant cost for each.

    A range crosses one boundary between aligned blocks whose length is the highest bit in which its ends
    differ. So it is the end of one block and the start of the next, which are accumulated for all ranges.
    """
    found, bits = line[first], np.frexp(first ^ last)[1]
    for bit in range(bits.max(initial=0)):
        length, chosen = 1 << bit, np.flatnonzero(bits == bit + 1)
        blocks = np.pad(line, (0, -len(line) % length)).reshape(-1, length)
        starts = ufunc.accumulate(blocks, 1, line.dtype).reshape(-1)
        ends = ufunc.accumulate(blocks[:, ::-1], 1, line.dtype)[:, ::-1].reshape(-1)
        found[chosen] = ufunc(ends[first[chosen]], starts[last[chosen]])
    return found


def fold_absent(ufunc: np.ufunc, line: NDArray, x: Csr) -> NDArray:
    """Reduce `line` over the columns that each row does not store. A row that stores all gets 0."""
    height, width = x.shape
    # A row has a gap before each of its entries, and one after the last.
    first, last = np.insert(x.indices + 1, x.indptr[:-1], 0), np.insert(x.indices, x.indptr[1:], width) - 1
    gaps = np.flatnonzero(first <= last)
    bounds = gaps.searchsorted(x.indptr + np.arange(height + 1))
    rows = np.flatnonzero(np.diff(bounds))
    found = np.zeros(height, line.dtype)
    found[rows] = ufunc.reduceat(
        _fold_ranges(ufunc, line, first[gaps], last[gaps]), bounds[rows], 0, line.dtype
    )
    return found


def fold(ufunc: np.ufunc, x: Filled, guard: Guard) -> NDArray:
    """Reduce each row by ``multiply``, ``logaddexp``, or a ufunc for which a repeat changes nothing."""
    absent, fill = absent_counts(x, guard), x.fill.reshape(-1)
    if x.fill_kind == "row":
        of_absent = fold_absent(ufunc, fill, built(x, guard)[0])
    elif ufunc is np.multiply:
        of_absent = np.power(fill, absent.astype(widest(x.dtype))).astype(x.dtype)
    else:
        of_absent = fill + np.log(absent) if ufunc is np.logaddexp else fill
    rows = x.entries.to_coo().coords[0]
    start = np.empty(x.shape[0], x.dtype)
    if ufunc.identity is None:
        start[rows] = x.data
    else:
        start[:] = ufunc.identity
    found = np.where(absent, of_absent, start)
    ufunc.at(found, rows, x.data)
    return found

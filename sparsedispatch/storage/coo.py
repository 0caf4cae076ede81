"""The coordinate form (COO), in which all storage types meet, and the arithmetic on coordinates."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from .spec import NDArray, Shape

# From this many needles, a search lists the slot of every id first, if there are this few ids to a needle.
_MANY_NEEDLES, _TABLE_PER_NEEDLE = 256, 8


class Coo(NamedTuple):
    """Entries in any order: ``data[k]`` is at ``coords[0][k], coords[1][k], ...``.

    Coordinates are in range and of any integer type. They may be a storage's own, so they are never written.
    """

    coords: Sequence[NDArray]
    data: NDArray
    shape: Shape

    def subset(self, which: NDArray) -> "Coo":
        """Return the entries that a mask keeps, or that an array of slots names."""
        return Coo([axis[which] for axis in self.coords], self.data[which], self.shape)


def flat_dtype(shape: Shape) -> type:
    """Return a type for flat positions. A sparse array may have more elements than int64 counts."""
    return np.int64 if math.prod(shape) < 2**63 else object


def ravel(coords: Sequence[NDArray], shape: Shape) -> NDArray:
    """Return the row-major positions of coordinates, as a new array of `flat_dtype`."""
    flat: NDArray = coords[0].astype(flat_dtype(shape))
    for axis, length in zip(coords[1:], shape[1:], strict=True):
        flat *= length
        flat += axis.astype(flat.dtype) if flat.dtype == object or axis.dtype.kind == "u" else axis
    return flat


def unravel(flat: NDArray, shape: Shape) -> list[NDArray]:
    """Return the int64 coordinates of row-major positions. NumPy's own refuses more than 2**63 elements."""
    if not (shape and flat.size):
        return [np.empty(flat.shape, np.int64) for _ in shape]
    if flat.itemsize < 8:
        flat = flat.astype(np.int64)
    coords = []
    for length in shape[:0:-1]:
        quotient = flat // length
        coords.append(flat - quotient * length)  # NumPy vectorises the division, but not the remainder.
        flat = quotient
    return [np.asarray(axis, np.int64) for axis in (flat, *coords[::-1])]


def sort_keys(shape: Shape, *positions: tuple[NDArray, NDArray]) -> list[NDArray]:
    """Return, for each ``(rows, columns)``, int64 keys that sort as those positions do in row-major order."""
    width = shape[1]
    if shape[0] * width >= 2**63:  # Rank the columns in use, of which there are few enough.
        used = np.unique(np.concatenate([columns for _, columns in positions]))
        positions = tuple((rows, used.searchsorted(columns)) for rows, columns in positions)
        width = len(used)
    return [rows.astype(np.int64) * width + columns for rows, columns in positions]


def run_starts(ascending: NDArray) -> NDArray:
    """Mark the first of each run of equal values."""
    is_first = np.ones(len(ascending), bool)
    np.not_equal(ascending[1:], ascending[:-1], out=is_first[1:])
    return is_first


def runs(*coords: NDArray) -> tuple[NDArray, NDArray]:
    """Return the stable row-major order of coordinates, and which places in it start a run of equal ones."""
    count = len(coords[0])
    if not count:
        return np.empty(0, np.intp), np.empty(0, bool)
    bits = count.bit_length()
    extents = tuple(int(axis[axis.argmax()]) + 1 for axis in coords)
    if math.prod(extents) << bits >= 2**63:
        order = np.lexsort(coords[::-1])
        return order, np.logical_or.reduce([run_starts(axis[order]) for axis in coords])
    # With its place in the low bits each key is unique, and a plain sort is many times faster than argsort.
    keys = ravel(coords, extents)
    keys <<= bits
    keys |= np.arange(count)
    keys.sort()
    order = keys & ((1 << bits) - 1)
    keys >>= bits
    return order, run_starts(keys)


def distinct(ids: NDArray) -> NDArray:
    """Return the ids that occur, sorted. `np.unique` hashes first, which takes several times as long."""
    ascending = np.sort(ids, axis=None).astype(np.intp, copy=False)
    found: NDArray = ascending[run_starts(ascending)]
    return found


def search(haystack: NDArray, needles: NDArray) -> tuple[NDArray, NDArray]:
    """Return where each needle is in a sorted array, and whether it is there at all."""
    if not len(haystack):
        return np.zeros(needles.shape, np.intp), np.zeros(needles.shape, bool)
    # In the haystack's type, or searchsorted would convert all of it. A needle that wraps is not found.
    keys = needles.astype(haystack.dtype, copy=False)
    is_many = keys.size >= _MANY_NEEDLES and keys.dtype.kind == "i"
    if is_many and haystack[0] >= 0 and max(haystack[-1], len(haystack)) < _TABLE_PER_NEEDLE * keys.size:
        table = np.arange(len(haystack)).repeat(np.diff(haystack, prepend=-1))
        slots = table.take(keys, mode="clip")
    else:
        slots = np.minimum(haystack.searchsorted(keys), len(haystack) - 1)
    return slots, haystack[slots] == needles


def ranges(starts: NDArray, lengths: NDArray) -> NDArray:
    """Return ``range(start, start + length)`` for each pair, laid end to end."""
    slots: NDArray = (starts - lengths.cumsum(dtype=np.int64) + lengths).repeat(lengths)
    slots += np.arange(len(slots))
    return slots


def offsets(lengths: NDArray, dtype: np.dtype[np.generic] | type = np.int64) -> NDArray:
    """Return the indptr of rows of these lengths."""
    indptr: NDArray = np.zeros(len(lengths) + 1, dtype)
    np.add.accumulate(lengths, dtype=dtype, out=indptr[1:])
    return indptr

"""Gathering values by position, and scattering them."""

import numpy as np

from .. import settings
from ..storage import Csr, NDArray, allocate, coo, read_only
from . import numba, pool
from .primitive import primitive
from .tiers import Work
from .views import (
    as_bits,
    as_bytes,
    as_matrix,
    bits_dtype,
    flatten,
    flatten_operand,
    for_kernel,
    reading_work,
)

_ADDED = frozenset(map(np.dtype, "fd"))  # the dtypes of gradients; each costs a compile
_OWNED = 16  # elements of a row, which pay for one more thread
_FEW_TAKEN = 512  # elements, up to which NumPy takes them sooner than a kernel is called
_LINE = 64  # bytes that the compiled gather copies at once
# Entries that cost NumPy as much to list as the passes of a bisection do for one position, and at least.
_LISTED_PER_POSITION, _LISTED_ALWAYS = 8, 4096


def _take_part(values: NDArray, ids: NDArray, out: NDArray, start: int, stop: int) -> None:
    values.take(ids[start:stop], axis=0, out=out[start:stop], mode="wrap")  # "raise" fills a buffer first


def _wide_rows(values: NDArray, ids: NDArray) -> Work | None:
    if not values.size or not values.flags.c_contiguous or values.nbytes < _LINE * len(values):
        return None
    return Work(len(ids) * (values.nbytes // len(values)) // 8)


@primitive(_wide_rows, same_bits=True)
def gather_rows(values: NDArray, ids: NDArray) -> NDArray:
    """Return ``values[ids]``, C-contiguous, for 1-D ids in ``range(len(values))``."""
    if not (values.flags.c_contiguous and values.size):
        return np.ascontiguousarray(values[ids])
    out = np.empty((len(ids), *values.shape[1:]), values.dtype)
    pool.over_range(_take_part, len(ids), out.size // 2, values, ids, out)
    return out


@gather_rows.numba
def _take_lines(values: NDArray, ids: NDArray) -> NDArray:
    out = np.empty((len(ids), *values.shape[1:]), values.dtype)
    source = as_bytes(read_only(values)), read_only(np.ascontiguousarray(ids, np.intp))
    width = values.nbytes // len(values)
    pool.over_range(numba.indexing.gather_rows, len(ids), out.nbytes // 16, *source, width, as_bytes(out))
    return out


def _adding_work(out: NDArray, rows: NDArray, values: NDArray) -> Work | None:
    is_plain = out.dtype == values.dtype in _ADDED and out.flags.c_contiguous and values.flags.c_contiguous
    return Work(values.size, (out.dtype,)) if is_plain else None


@primitive(_adding_work, same_bits=True, writes=True)
def add_rows(out: NDArray, rows: NDArray, values: NDArray) -> None:
    """Add ``values[k]`` to ``out[rows[k]]``, in order, for intp ids that are in range."""
    np.add.at(out, rows, values)


@add_rows.numba
def _add_rows(out: NDArray, rows: NDArray, values: NDArray) -> None:
    # Each thread reads all the ids, and adds to its own range of rows. That pays for wide rows alone.
    block = read_only(as_matrix(values))
    owners = min(pool.part_count(block.size // 4), settings.current().threads, block.shape[1] // _OWNED or 1)
    parts = [(as_matrix(out), rows, block, *own) for own in pool.split_range(len(out), owners)]
    pool.run(numba.indexing.add_rows, parts)


def _summing_work(values: NDArray, order: NDArray, is_first: NDArray) -> Work | None:
    is_plain = values.ndim > 1 and values.size and values.dtype in _ADDED and values.flags.c_contiguous
    return Work(values.size, (values.dtype,)) if is_plain else None


@primitive(_summing_work, same_bits=True)
def sum_gathered(values: NDArray, order: NDArray, is_first: NDArray) -> NDArray:
    """Return the sum of each run of ``values[order]``, from its first row to its last. `order` is intp."""
    sums = gather_rows(values, order[is_first])
    if len(sums) == len(order):
        return sums
    later = (~is_first).nonzero()[0]
    slots = later - np.arange(1, len(later) + 1)  # Each place before it starts a run, or is a later one.
    wide = sums.astype(np.float32) if sums.dtype == np.float16 else sums  # float16 sums stall at 2048.
    with np.errstate(all="ignore"):
        add_rows(wide, slots, gather_rows(values, order[later]))
        return wide.astype(sums.dtype, copy=False)


@sum_gathered.numba
def _sum_as_gathered(values: NDArray, order: NDArray, is_first: NDArray) -> NDArray:
    starts = np.append(is_first, True).nonzero()[0]
    out = allocate((len(starts) - 1, *values.shape[1:]), values.dtype)
    block = read_only(as_matrix(values))
    pool.over_rows(
        numba.indexing.sum_gathered, starts, values.size // 2, block, order, starts, as_matrix(out)
    )
    return out


def _slot_work(values: NDArray, slots: NDArray) -> Work | None:
    taken = len(slots) * (values.size // len(values)) if values.size else 0
    return Work(taken, (_word(values),)) if taken > _FEW_TAKEN else None


def _word(values: NDArray) -> np.dtype[np.generic]:
    """Return the widest unsigned integer that divides an element."""
    return np.dtype(f"u{min(values.itemsize & -values.itemsize, 8)}")


@primitive(_slot_work, same_bits=True)
def take_or_zero(values: NDArray, slots: NDArray) -> NDArray:
    """Return ``values[slots]`` of C-contiguous `values`, with zeros where a slot is -1."""
    if not values.size:
        return np.zeros((len(slots), *values.shape[1:]), values.dtype)
    out = values.take(slots, axis=0)
    out[slots < 0] = 0
    return out


@take_or_zero.numba
def _take_words(values: NDArray, slots: NDArray) -> NDArray:
    out, word = np.empty((len(slots), *values.shape[1:]), values.dtype), _word(values)
    block, target = read_only(as_matrix(values).view(word)), as_matrix(out).view(word)
    pool.over_range(numba.entries.take_or_zero, len(slots), out.size // 2, block, slots, target)
    return out


@primitive(lambda x, rows, columns: Work(len(rows)) if x.nnz else None, same_bits=True)
def find_slots(x: Csr, rows: NDArray, columns: NDArray) -> NDArray:
    """Return the slot in ``x.data`` of each position, or -1 where it is not stored."""
    if not (x.nnz and len(rows)):
        return np.full(len(rows), -1, np.intp)
    if x.nnz + x.shape[0] <= _LISTED_ALWAYS + _LISTED_PER_POSITION * len(rows):
        keys = coo.sort_keys(x.shape, (x.row_ids(), x.indices), (rows, columns.astype(np.int64)))
        slots, found = coo.search(*keys)
        return np.where(found, slots, -1)
    # One bisection for all positions at once, each within its own row.
    slots = x.indptr[rows].astype(np.intp)
    lengths = x.indptr[1:][rows] - slots
    stored = lengths > 0
    slots *= stored
    for _ in range(int(lengths.max() - 1).bit_length()):
        halves = lengths >> 1
        slots += halves * (x.indices[slots + halves] <= columns)
        lengths -= halves
    return np.where(stored & (x.indices[slots] == columns), slots, -1)


@find_slots.numba
def _bisect_rows(x: Csr, rows: NDArray, columns: NDArray) -> NDArray:
    slots = np.empty(len(rows), x.indices.dtype)
    positions = for_kernel(rows, slots.dtype), for_kernel(columns, slots.dtype)
    pool.over_range(numba.entries.locate, len(rows), 8 * len(rows), x.indptr, x.indices, *positions, slots)
    return slots


@primitive(lambda x, offset, length: Work(4 * length, (bits_dtype(x.data),)), same_bits=True)
def read_diagonal(x: Csr, offset: int, length: int) -> NDArray:
    """Return the `length` elements ``x[i, i + offset]``."""
    first_row = max(-offset, 0)
    if x.nnz + x.shape[0] > _LISTED_ALWAYS:
        rows = np.arange(first_row, first_row + length)
        return take_or_zero(x.data, find_slots(x, rows, rows + offset))
    rows, out = x.row_ids(), np.zeros(length, x.dtype)
    slots = (x.indices - rows == offset).nonzero()[0]
    out[rows.take(slots) - first_row] = x.data.take(slots)
    return out


@read_diagonal.numba
def _bisect_diagonal(x: Csr, offset: int, length: int) -> NDArray:
    out = np.zeros(length, x.data.dtype)
    source = x.indptr, x.indices, as_bits(x.data), offset
    pool.over_range(numba.entries.read_diagonal, length, 8 * length, *source, as_bits(out))
    return out


def _entry_work(pattern: Csr, dense: NDArray) -> Work | None:
    return Work(pattern.nnz, (bits_dtype(dense),)) if pattern.nnz else None


@primitive(_entry_work, same_bits=True)
def read_entries(pattern: Csr, dense: NDArray) -> NDArray:
    """Return the element of a matrix, which broadcasts to the pattern, at each stored entry."""
    if dense.shape == (1, 1):
        return dense.repeat(pattern.nnz)
    if dense.shape[0] == 1:
        row: NDArray = dense[0]
        # take is the quicker, but first copies a row that has gaps or is broadcast.
        return row.take(pattern.indices) if row.flags.c_contiguous else row[pattern.indices]
    if dense.shape[1] == 1:
        return dense[:, 0].repeat(pattern.indptr[1:] - pattern.indptr[:-1])
    out: NDArray = dense[pattern.row_ids(), pattern.indices]
    return out


@read_entries.numba
def _read_flat(pattern: Csr, dense: NDArray) -> NDArray:
    count = pattern.nnz
    flat = flatten_operand(as_bits(dense), count)
    if flat is None:
        return read_entries.forms["numpy"](pattern, dense)
    out, work = np.empty(count, dense.dtype), reading_work(count, *flat[1:])
    pool.over_range(numba.entries.read, count, work, pattern.indptr, pattern.indices, *flat, as_bits(out))
    return out


def _writing_work(x: Csr, out: NDArray) -> Work | None:
    return _entry_work(x, out) if out.flags.forc and out.flags.writeable and out.shape == x.shape else None


@primitive(_writing_work, same_bits=True)
def write_entries(x: Csr, out: NDArray) -> None:
    """Write each stored value to its place in `out`, a matrix of the same shape."""
    out[x.row_ids(), x.indices] = x.data


@write_entries.numba
def _write_flat(x: Csr, out: NDArray) -> None:
    flat, data = flatten(as_bits(out)), as_bits(x.data.astype(out.dtype, copy=False))
    assert flat is not None
    # A write to a fresh page costs far more than the entry, so the area counts as work too.
    pool.over_range(numba.entries.write, x.nnz, x.nnz + out.size // 16, x.indptr, x.indices, data, *flat)

"""Stable sorts of entries: into rows, which builds a csr or its transpose, and by column within each row.

The rows of a `Csr` here may be unsorted and have repeats, until `sort_rows` has made it canonical.
"""

import itertools

import numpy as np

from .. import settings
from ..storage import Coo, Csr, NDArray, Shape, allocate, coo, index_dtype
from . import numba, pool
from .primitive import primitive
from .tiers import Work
from .views import as_bits, bits_dtype, for_kernel

# Entries that are sorted within the cache. Writing many more to scattered rows misses it every time.
_BUCKET = 1 << 15
_FEW_BUCKETS = 8
_MOST_BUCKETS = 1024
_LEAST_WINDOW_BITS, _WINDOW_BITS = 8, 11  # of the entries whose rows are sorted within the cache
_ROWS_PER_ENTRY = 256  # past which sorting the entries costs less than counting in each row
_SHORT_KEY = 16  # bits. NumPy's stable sort of such keys is a radix sort.


def _moving_work(x: Csr | Coo) -> Work | None:
    return Work(len(x.data), (bits_dtype(x.data),)) if len(x.data) else None


def _grouping_work(x: Csr | Coo, height: int) -> Work | None:
    """A counting sort visits each row, where NumPy fills the offsets of empty ones a run at a time."""
    return _moving_work(x) if _ROWS_PER_ENTRY * len(x.data) > height else None


@primitive(lambda indptr, dtype: Work(int(indptr[-1])), same_bits=True)
def expand_indptr(indptr: NDArray, dtype: np.dtype[np.generic]) -> NDArray:
    """Return the row of each entry."""
    return np.arange(len(indptr) - 1, dtype=dtype).repeat(indptr[1:] - indptr[:-1])


@expand_indptr.numba
def _number_rows(indptr: NDArray, dtype: np.dtype[np.generic]) -> NDArray:
    rows = allocate((int(indptr[-1]),), dtype)
    pool.over_rows(numba.sort.number_rows, indptr, len(rows), indptr, rows)
    return rows


@primitive(lambda entries: _grouping_work(entries, entries.shape[0]), same_bits=True)
def group_by_row(entries: Coo) -> Csr:
    """Return entries as rows, each in the order given. Entries that are in rows already are not copied."""
    (rows, columns), data, shape = entries
    if not (rows[1:] >= rows[:-1]).all():
        is_short = shape[0] <= 1 << _SHORT_KEY
        order = rows.astype(np.uint16).argsort(kind="stable") if is_short else coo.runs(rows)[0]
        rows, columns, data = rows.take(order), columns.take(order), data.take(order)
    return Csr.from_sorted(data, rows, columns, shape)


@group_by_row.numba
def _group_by_buckets(entries: Coo) -> Csr:
    data, shape = np.ascontiguousarray(entries.data), entries.shape
    index = index_dtype(*shape, len(data))
    rows, columns = (for_kernel(axis, index) for axis in entries.coords)
    if numba.sort.first_fall(rows) < len(rows):
        return _counting_sort(rows, None, columns, data, shape)
    indptr = np.zeros(shape[0] + 1, index)
    numba.sort.end_rows(rows, indptr)
    return Csr(data, columns, indptr, shape)


@primitive(lambda x: _grouping_work(x, x.shape[1]), same_bits=True)
def transposed(x: Csr) -> Csr:
    """Return the transpose of `x`, whose rows come out sorted. The caller has announced its indptr."""
    return group_by_row.forms["numpy"](Coo((x.indices, x.row_ids()), x.data.copy(), x.shape[::-1]))


@transposed.numba
def _transpose_by_buckets(x: Csr) -> Csr:
    return _counting_sort(x.indices, x.indptr, None, x.data, x.shape[::-1])


def _rewrapping_work(x: Csr, shape: Shape) -> Work | None:
    return Work(x.nnz) if x.size < 2**62 else None


@primitive(_rewrapping_work, same_bits=True)
def rewrapped(x: Csr, shape: Shape) -> Csr:
    """Return a matrix that is not empty in another shape, on the same values. Its indptr is announced."""
    rows, columns = coo.unravel(coo.ravel((x.row_ids(), x.indices), x.shape), shape)
    return Csr.from_sorted(x.data, rows, columns, shape)


@rewrapped.numba
def _rewrap(x: Csr, shape: Shape) -> Csr:
    index = index_dtype(*shape, x.nnz)
    out = Csr(x.data, np.empty(x.nnz, index), np.empty(shape[0] + 1, index), shape)
    source = x.indptr, x.indices, x.shape[1], shape[1]
    pool.over_rows(numba.sort.rewrap, x.indptr, x.nnz, *source, out.indptr, out.indices)
    out.indptr[-1] = x.nnz
    return out


def _bucket_bits(rows: NDArray, height: int) -> int:
    """Return how many low bits of a row a first step should leave unsorted. Both ways give one result."""
    count = len(rows)
    if count < 2 * _FEW_BUCKETS * _BUCKET or height <= _MOST_BUCKETS:
        return 0
    rows_in_bucket = height // min(count // _BUCKET, _MOST_BUCKETS)
    shift = min(max(rows_in_bucket.bit_length() - 1, 0), _SHORT_KEY)
    # Where neighbouring entries keep to a few buckets, as in a band, their writes stay in the cache.
    neighbours = rows[count // 2 :][: _BUCKET // 8] >> shift
    return shift if np.count_nonzero(np.bincount(neighbours)) > _FEW_BUCKETS else 0


def _counting_sort(
    rows: NDArray, column_offsets: NDArray | None, columns: NDArray | None, data: NDArray, shape: Shape
) -> Csr:
    """Group entries by row. Their columns are either listed, or given by the offsets of a CSC."""
    kernels, count, index = numba.sort, len(rows), rows.dtype
    out = Csr.unwritten(data.dtype, np.zeros(shape[0] + 1, index), shape, count)
    source, target = (rows, column_offsets, columns, as_bits(data)), (out.indices, as_bits(out.data))
    threads = min(settings.current().threads, count // pool.GRAIN, count // (2 * shape[0]))
    if shift := _bucket_bits(rows, shape[0]):
        cursors = np.zeros((pool.part_count(count), ((shape[0] - 1) >> shift) + 1), index)
        low_bits = allocate((count,), np.dtype(np.uint16))
    elif threads > 1:  # Each part has a cursor for every row, so few entries to a row mean few parts.
        cursors, low_bits = np.zeros((threads, shape[0]), index), None
    else:
        ends = out.indptr[1:]
        kernels.count_buckets(rows, 0, ends, 0, count)
        kernels.start_buckets(ends.reshape(1, -1))
        kernels.fill_buckets(*source, 0, ends, *target, None, 0, count)
        return out

    parts = list(zip(cursors, pool.split_range(count, len(cursors)), strict=True))
    pool.run(kernels.count_buckets, [(rows, shift, own, *part) for own, part in parts])
    kernels.start_buckets(cursors)
    pool.run(kernels.fill_buckets, [(*source, shift, own, *target, low_bits, *part) for own, part in parts])

    # The cursors of the last part have come to the end of each bucket.
    if shift:
        offsets = np.insert(cursors[-1], 0, 0)
        pool.over_rows(kernels.sort_buckets, offsets, count, offsets, shift, low_bits, out.indptr, *target)
    else:
        out.indptr[1:] = cursors[-1]
    return out


@primitive(lambda x: Work(len(x.indices) // 4), same_bits=True)
def is_canonical(x: Csr) -> bool:
    """Tell whether the columns rise within each row."""
    rises = np.empty(len(x.indices) + 1, bool)
    np.greater(x.indices[1:], x.indices[:-1], out=rises[1:-1])
    rises[x.indptr] = True  # A row may start anywhere.
    return bool(rises.all())


@is_canonical.numba
def _has_no_disorder(x: Csr) -> bool:
    work = len(x.indices) // 4
    return not any(pool.over_rows(numba.sort.count_disorder, x.indptr, work, x.indptr, x.indices))


@primitive(lambda x: Work(len(x.indices) // 4), same_bits=True)
def is_sound(x: Csr) -> bool:
    """Tell whether unchecked buffers are a canonical csr. They have the right lengths, and are not empty."""
    indptr, indices = x.indptr, x.indices
    if indptr.item(0) or indptr.item(-1) != len(indices) or np.count_nonzero(indptr[1:] < indptr[:-1]):
        return False
    least, most = indices.item(indices.argmin()), indices.item(indices.argmax())
    return least >= 0 and most < x.shape[1] and is_canonical.forms["numpy"](x)


@is_sound.numba
def _has_sound_rows(x: Csr) -> bool:
    buffers, stored = (x.indptr, x.indices), len(x.indices)
    if x.indptr.item(0) or x.indptr.item(-1) != stored:
        return False
    return all(pool.over_range(numba.sort.is_sound, x.shape[0], stored // 4, *buffers, x.shape[1]))


def _sorting_work(x: Csr, in_place: bool) -> Work | None:
    return _moving_work(x) if x.shape[1] <= 1 << (63 - _WINDOW_BITS) else None


@primitive(_sorting_work, same_bits=True)
def sort_rows(x: Csr, in_place: bool) -> Csr:
    """Return `x` with each row sorted by column. With `in_place`, its buffers may be reused."""
    order = coo.runs(x.row_ids(), x.indices)[0]
    return Csr(x.data.take(order), x.indices.take(order), x.indptr, x.shape)


@sort_rows.numba
def _sort_by_network(x: Csr, in_place: bool) -> Csr:
    out = x if in_place else Csr.unwritten(x.dtype, x.indptr, x.shape)
    spare = 31 - (x.shape[1] - 1).bit_length()  # bits that an int32 has beside a column
    is_narrow = spare >= _LEAST_WINDOW_BITS
    keys = np.empty(0, np.int32 if is_narrow else np.int64), min(spare if is_narrow else 63, _WINDOW_BITS)
    source, target = (x.indptr, x.indices, as_bits(x.data)), (out.indices, as_bits(out.data))
    pool.over_rows(numba.sort.sort_rows, x.indptr, 2 * x.nnz, *source, *keys, *target)
    return out


def add_runs(values: NDArray, is_first: NDArray) -> NDArray:
    """Return the sum of each run of values or of rows, added up from its first to its last."""
    sums, later = values[is_first], (~is_first).nonzero()[0]
    wide = sums.astype(np.float32) if sums.dtype == np.float16 else sums  # float16 sums stall at 2048.
    with np.errstate(all="ignore"):
        np.add.at(wide, later - np.arange(1, len(later) + 1), values[later])
        return wide.astype(sums.dtype, copy=False)


@primitive(lambda x: Work(x.nnz, (x.dtype,)), same_bits=True)
def add_repeats(x: Csr) -> Csr:
    """Return sorted rows with each run of one column added up in order: `x` itself, if it has none."""
    is_first = np.append(coo.run_starts(x.indices), True)
    is_first[x.indptr] = True
    if is_first.all():
        return x
    is_first = is_first[:-1]
    return Csr.of(add_runs(x.data, is_first), x.indices[is_first], coo.offsets(is_first)[x.indptr], x.shape)


@add_repeats.numba
def _add_neighbours(x: Csr) -> Csr:
    kernels, parts = numba.sort, pool.split_rows(x.indptr, pool.part_count(x.nnz))
    repeats = pool.run(kernels.count_disorder, [(x.indptr, x.indices, *part) for part in parts])
    *dropped, total = itertools.accumulate(repeats, initial=0)
    if not total:
        return x
    out = Csr.unwritten(x.dtype, np.zeros_like(x.indptr), x.shape, x.nnz - total)
    buffers = x.indptr, x.indices, x.data, out.indptr, out.indices, out.data
    pool.run(kernels.add_repeats, [(*buffers, n, *part) for n, part in zip(dropped, parts, strict=True)])
    return Csr.of(out.data, out.indices, out.indptr, x.shape)

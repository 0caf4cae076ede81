"""Pattern merges. One structure serves every function and dtype; only the hottest are fused."""

import itertools
from typing import Any, TypeVar

import numpy as np

from .. import settings
from ..backends import pool, tiers
from ..backends.views import as_matrix
from ..storage import Csr, NDArray, Rows, index_dtype, read_only

Pattern = TypeVar("Pattern", Csr, Rows)

_ADD, _SUBTRACT, _MULTIPLY = range(3)  # as in compiled.lanes
_OPERATIONS: dict[object, int] = {np.add: _ADD, np.subtract: _SUBTRACT, np.multiply: _MULTIPLY}
_FUSED_DTYPES = frozenset(map(np.dtype, ("f4", "f8", "i4", "i8")))
# A part gets room for the most that it can write, and one thread closes the gaps afterwards. From this many
# rows and entries, a union on more than two threads counts first, as they can share that work.
_COUNTED = 1 << 20


def same_pattern(a: Pattern, b: Pattern) -> bool:
    """Tell, at no cost, that two storages of one shape share their index buffers."""
    return a.indices is b.indices and (isinstance(a, Rows) or a.indptr is b.indptr)


def sort_keys(shape: tuple[int, ...], *positions: tuple[NDArray, NDArray]) -> list[NDArray]:
    """Return, for each ``(rows, columns)``, int64 keys that sort as those positions do in row-major order."""
    width = shape[1]
    if shape[0] * width >= 2**63:  # Rank the columns in use, of which there are few enough.
        used = np.unique(np.concatenate([columns for _, columns in positions]))
        positions = tuple((rows, used.searchsorted(columns)) for rows, columns in positions)
        width = len(used)
    return [rows.astype(np.int64) * width + columns for rows, columns in positions]


def take_or_zero(values: NDArray, slots: NDArray) -> NDArray:
    """Return ``values[slots]`` of C-contiguous `values`, with zeros where a slot is -1."""
    shape = (len(slots), *values.shape[1:])
    if not values.size:
        return np.zeros(shape, values.dtype)
    work = len(slots) * (values.size // len(values))
    if not tiers.use_compiled(work, hot=f"take {values.itemsize}"):
        out = values.take(slots, axis=0)
        out[slots < 0] = 0
        return out
    out = np.empty(shape, values.dtype)
    word = f"u{min(values.itemsize & -values.itemsize, 8)}"
    block, target = read_only(as_matrix(values).view(word)), as_matrix(out).view(word)
    pool.over_range(tiers.compiled("entries").take_or_zero, len(slots), work // 2, block, slots, target)
    return out


def _work(a: Pattern, b: Pattern) -> int:
    return a.data.size + b.data.size + (a.shape[0] if isinstance(a, Csr) else 0)


def _all_or_zeros(values: NDArray, count: int) -> NDArray:
    return values.copy() if len(values) == count else np.zeros((count, *values.shape[1:]), values.dtype)


def align(a: Pattern, b: Pattern, *, union: bool) -> tuple[Pattern, Pattern]:
    """Return `a` and `b` on the union or the intersection of their patterns, with zeros where absent.

    They have one shape, and any dtypes. Only the row ids of row_sparse operands are merged, so their
    other axes may differ.
    """
    if same_pattern(a, b):
        return a, b
    if not (len(a.indices) and len(b.indices)):
        pattern = a if bool(len(a.indices)) == union else b
        ids, indptr = pattern.indices, pattern.indptr if isinstance(pattern, Csr) else pattern.indices
        left, right = _all_or_zeros(a.data, len(ids)), _all_or_zeros(b.data, len(ids))
    else:
        if tiers.use_compiled(_work(a, b), hot="align"):
            indptr, ids, left, right = _merge(a, b, _ADD if union else _MULTIPLY, None, None)
        else:
            indptr, ids, left, right = _merge_by_sorting(a, b, union)
        left = take_or_zero(a.data, left)
        right = take_or_zero(b.data, right)
    if isinstance(a, Rows):
        return Rows(left, ids, a.shape), Rows(right, ids, b.shape)
    merged = Csr.of(left, ids, indptr, a.shape)
    return merged, merged.with_data(right)


def _merge_by_sorting(a: Pattern, b: Pattern, union: bool) -> tuple[NDArray, NDArray, NDArray, NDArray]:
    """Return the offsets and ids of a merge, and each entry's slot in `a` and in `b`, or -1."""
    keys = ids = np.concatenate((a.indices, b.indices))
    if isinstance(a, Csr):
        [keys] = sort_keys(a.shape, (np.concatenate((a.row_ids(), b.row_ids())), ids))
    order = keys.argsort(kind="stable")  # merges the two runs in linear time, with `a` first in a tie
    keys = keys[order]
    repeats = np.zeros(len(keys) + 1, bool)
    np.equal(keys[1:], keys[:-1], out=repeats[1:-1])
    firsts = (~repeats[:-1] if union else repeats[1:]).nonzero()[0]
    in_a = order[firsts]
    in_b = order[firsts + repeats[1:][firsts]] - len(a.indices)
    ids = ids[in_a]
    if union:
        in_a[in_a >= len(a.indices)] = -1
        np.maximum(in_b, -1, out=in_b)
    indptr = firsts.searchsorted(np.add(a.indptr, b.indptr, dtype=np.intp)) if isinstance(a, Csr) else firsts
    return indptr, ids, in_a, in_b


def _as_int64(*buffers: NDArray) -> list[NDArray]:
    return [buffer.astype(np.int64, copy=False) for buffer in buffers]


def _spans(patterns: list[NDArray], end: tuple[int, int, int], operation: int) -> list[tuple[Any, ...]]:
    """Cut a large merge into parts. Each has the patterns, two cuts, and its range of the result's slots."""
    kernels, work = tiers.compiled("merge"), sum(end)
    parts = pool.part_count(work)
    cuts = [(0, 0, 0), *(kernels.cut(*patterns, work * part // parts) for part in range(1, parts)), end]
    spans = [(*patterns, *start, *stop) for start, stop in itertools.pairwise(cuts)]
    if operation == _MULTIPLY:
        most = (min(i - h, k - j) for (_, h, j), (_, i, k) in itertools.pairwise(cuts))
        starts = list(itertools.accumulate(most, initial=0))
    else:
        starts = [i + j for _, i, j in cuts]
        if work >= _COUNTED and settings.current().threads > 2:
            shared = itertools.accumulate(pool.run(kernels.count_shared, spans), initial=0)
            starts = [start - count for start, count in zip(starts, shared, strict=True)]
    return [(*span, *slots) for span, slots in zip(spans, itertools.pairwise(starts), strict=True)]


def _close_gaps(spans: list[tuple[Any, ...]], ends: list[int], indptr: NDArray, *buffers: NDArray) -> int:
    """Move each part up to the one before, if that left some of its slots unused. Return the entries."""
    count = 0
    for (*_, first, _, _, last, _, _, start, _), end in zip(spans, ends, strict=True):
        if start > count:
            indptr[first + 1 : last + 1] -= start - count
            for buffer in buffers:
                buffer[count : count + end - start] = buffer[start:end]
        count += end - start
    return count


def _merge(
    a: Pattern, b: Pattern, operation: int, a_data: NDArray | None, b_data: NDArray | None
) -> tuple[NDArray, NDArray, NDArray, NDArray]:
    """Return the offsets and ids of a merge, and then its values twice or, without data, its slots."""
    a_ids, b_ids = a.indices, b.indices
    a_count, b_count = len(a_ids), len(b_ids)
    if isinstance(a, Rows):
        patterns = [np.array((0, a_count), a_ids.dtype), a_ids, np.array((0, b_count), a_ids.dtype), b_ids]
    elif a_count + b_count >= 2**31 or a_ids.itemsize != b_ids.itemsize:
        patterns = _as_int64(a.indptr, a_ids, b.indptr, b_ids)
    else:
        patterns = [a.indptr, a_ids, b.indptr, b_ids]
    index, rows = patterns[0].dtype, len(patterns[0]) - 1
    end = (rows, a_count, b_count)
    spans = _spans(patterns, end, operation) if rows + a_count + b_count >= 2 * pool.GRAIN else None
    room = spans[-1][-1] if spans else a_count + b_count
    indptr, ids = np.empty(rows + 1, index), np.empty(room, index)
    indptr[0] = 0
    out = np.empty(room, index if a_data is None else a_data.dtype)
    b_out = np.empty(room, index) if a_data is None else None
    fill, rest = tiers.compiled("merge").fill, (operation, indptr, ids, a_data, b_data, out, b_out)
    buffers = (ids, out) if b_out is None else (ids, out, b_out)
    if spans:
        count = _close_gaps(spans, pool.run(fill, [span + rest for span in spans]), indptr, *buffers)
    else:
        count = fill(*patterns, 0, 0, 0, *end, 0, room, *rest)
    if count < room:
        for buffer in buffers:
            buffer.resize(count, refcheck=False)
    return indptr, ids, out, out if b_out is None else b_out


def fused(ufunc: object, a: Pattern, b: Pattern) -> Pattern | None:
    """Return ``ufunc(a, b)`` from one compiled pass, or None when there is none for these operands.

    The operands have one shape. `np.multiply` gives the intersection, so the caller has checked that both
    are finite; all others give the union.
    """
    operation = _OPERATIONS.get(ufunc)
    a_data, b_data = a.data, b.data
    if operation is None or not (a_data.size and b_data.size) or same_pattern(a, b):
        return None
    dtype = a_data.dtype
    mixed = dtype is not b_data.dtype
    if mixed:
        dtype = np.promote_types(dtype, b_data.dtype)
    # NumPy may fuse the parts of a complex product, which would then round differently here.
    is_complex_sum = dtype.kind == "c" and operation != _MULTIPLY
    if not (dtype in _FUSED_DTYPES or is_complex_sum) or not tiers.use_compiled(
        _work(a, b), dtype, hot=a.stype + " merge"
    ):
        return None
    if mixed:
        a_data, b_data = a_data.astype(dtype, copy=False), b_data.astype(dtype, copy=False)
    if isinstance(a, Csr) and not is_complex_sum:
        indptr, ids, out, _ = _merge(a, b, operation, a_data, b_data)
        return Csr(out, ids, indptr, a.shape) if ids.itemsize == 4 else Csr.of(out, ids, indptr, a.shape)
    indptr, ids, in_a, in_b = _merge(a, b, operation, None, None)
    out = np.empty((len(ids), *a.data.shape[1:]), dtype)
    blocks = (as_matrix(a_data), in_a, as_matrix(b_data), in_b, as_matrix(out))
    pool.over_range(tiers.compiled("merge").combine_rows, len(ids), out.size // 2, operation, *blocks)
    return Csr.of(out, ids, indptr, a.shape) if isinstance(a, Csr) else Rows(out, ids, a.shape)


def select(x: Pattern, keep: NDArray) -> Pattern:
    """Return the stored entries (csr) or rows (row_sparse) of `x` where `keep` is true."""
    slots = keep.nonzero()[0]
    data, ids = x.data.take(slots, axis=0), x.indices.take(slots)
    if isinstance(x, Rows):
        return Rows(data, ids, x.shape)
    kept_before = np.zeros(len(keep) + 1, index_dtype(len(keep)))
    np.cumsum(keep, dtype=kept_before.dtype, out=kept_before[1:])
    return Csr.of(data, ids, kept_before[x.indptr], x.shape)

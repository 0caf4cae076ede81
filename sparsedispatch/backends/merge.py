"""Merging the sorted patterns of two csr, or the row ids of two row_sparse, of one shape."""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar

import numpy as np

from ..storage import Csr, NDArray, Rows, coo
from . import numba, pool
from .elementwise import mapped
from .gather import take_or_zero
from .primitive import primitive
from .tiers import Work
from .views import as_matrix

if TYPE_CHECKING:
    from .numba.merge import Ids

Pattern = TypeVar("Pattern", Csr, Rows)
Slots: TypeAlias = Sequence[NDArray]  # an indptr, its ids, and each entry's slot in both operands, or -1

_FUSED = {True: (np.add, np.subtract), False: (np.multiply,)}  # what a union and an intersection compute
_FUSED_DTYPES = frozenset(map(np.dtype, ("f4", "f8", "i4", "i8")))
_PART = 3 << 15  # entries whose temporaries stay in the cache, and are too few to be cut again


def _work(a: Pattern, b: Pattern) -> Work | None:
    size = a.data.size + b.data.size + (a.shape[0] if isinstance(a, Csr) else 0)
    return Work(size, (a.dtype, b.dtype)) if a.data.size and b.data.size else None


def _like(a: Any, data: NDArray, ids: NDArray, indptr: NDArray) -> Any:
    if isinstance(a, Rows):
        return Rows(data, ids, a.shape)
    narrow = ids.itemsize == indptr.itemsize == 4  # then they have the right type already
    return Csr(data, ids, indptr, a.shape) if narrow else Csr.of(data, ids, indptr, a.shape)


def _slots_by_sorting(a: Pattern, b: Pattern, union: bool) -> Slots:
    keys = ids = np.concatenate((a.indices, b.indices))
    if isinstance(a, Csr):
        [keys] = coo.sort_keys(a.shape, (np.concatenate((a.row_ids(), b.row_ids())), ids))
    order = keys.argsort(kind="stable")  # merges the two runs in linear time, with `a` first in a tie
    keys = keys[order]
    repeats = np.zeros(len(keys) + 1, bool)
    np.equal(keys[1:], keys[:-1], out=repeats[1:-1])
    firsts = indptr = (~repeats[:-1] if union else repeats[1:]).nonzero()[0]
    in_a = order[firsts]
    in_b = order[firsts + repeats[1:][firsts]] - len(a.indices)
    ids = ids[in_a]
    if union:
        in_a[in_a >= len(a.indices)] = -1
        np.maximum(in_b, -1, out=in_b)
    if isinstance(a, Csr):
        indptr = firsts.searchsorted(np.add(a.indptr, b.indptr, dtype=np.intp))
    return indptr, ids, in_a, in_b


def _fill_slots(union: bool) -> Callable[..., int]:
    return functools.partial(numba.merge.fill, numba.merge.OPERATIONS[_FUSED[union][0]], None, None)


def _slots_by_blocks(a: Pattern, b: Pattern, union: bool) -> Slots:
    left, right = _ids(a, b)
    return _merge(left, right, union, (left[0].dtype,) * 2, _fill_slots(union))


def _read(a: Pattern, b: Pattern, slots: Slots, take: Callable[..., NDArray]) -> tuple[Pattern, Pattern]:
    indptr, ids, in_a, in_b = slots
    del slots
    left = _like(a, take(a.data, in_a), ids, indptr)
    del in_a
    return left, _like(b, take(b.data, in_b), left.indices, getattr(left, "indptr", indptr))


@primitive(lambda a, b, union: _work(a, b), same_bits=True)
def aligned(a: Any, b: Any, union: bool) -> tuple[Any, Any]:
    """Return `a` and `b` on one merged pattern, with zeros where they store nothing."""
    return _read(a, b, _slots_by_sorting(a, b, union), take_or_zero.forms["numpy"])


@aligned.numba
def _aligned_by_blocks(a: Any, b: Any, union: bool) -> tuple[Any, Any]:
    return _read(a, b, _slots_by_blocks(a, b, union), take_or_zero.forms["numba"])


@primitive(lambda function, a, b, union: _work(a, b), same_bits=True)
def merged(function: Callable[..., Any], a: Any, b: Any, union: bool) -> Any:
    """Return an element-wise function of `a` and `b`, on the union or the intersection of their patterns."""
    left, right = aligned.forms["numpy"](a, b, union)
    return left.with_data(mapped(function, left.data, right.data))


@merged.numba
def _merged_by_blocks(function: Callable[..., Any], a: Any, b: Any, union: bool) -> Any:
    dtype = np.promote_types(a.dtype, b.dtype)
    if function not in _FUSED[union] or dtype not in _FUSED_DTYPES:
        return _merged_then_mapped(function, a, b, union)
    operation = numba.merge.OPERATIONS[function]
    x, y = a.data.astype(dtype, copy=False), b.data.astype(dtype, copy=False)
    if isinstance(a, Csr):
        fill: Callable[..., int] = functools.partial(numba.merge.fill, operation, x, y)
        indptr, ids, out = _merge(*_ids(a, b), union, (dtype,), lambda *part: fill(*part, None))
    else:
        indptr, ids, in_a, in_b = _slots_by_blocks(a, b, union)
        out = np.empty((len(ids), *x.shape[1:]), dtype)
        blocks = (as_matrix(x), in_a, as_matrix(y), in_b, as_matrix(out))
        pool.over_range(numba.merge.combine_rows, len(ids), out.size // 2, operation, *blocks)
    return _like(a, out, ids, indptr)


def _merged_then_mapped(function: Callable[..., Any], a: Any, b: Any, union: bool) -> Any:
    """Leave the arithmetic to NumPy. It gets each part of a csr while that is in the cache."""
    if isinstance(a, Rows):
        left, right = _aligned_by_blocks(a, b, union)
        return left.with_data(mapped(function, left.data, right.data))

    def fill(*part: Any) -> int:
        *pattern, ids, out = part
        in_a, in_b = np.empty((2, len(ids)), ids.dtype)
        count = _fill_slots(union)(*pattern, ids, in_a, in_b)
        take = take_or_zero.forms["numba"]
        out[:count] = function(take(a.data, in_a[:count]), take(b.data, in_b[:count]))
        return count

    dtype = function(a.data[:0], b.data[:0]).dtype
    indptr, ids, out = _merge(*_ids(a, b), union, (dtype,), fill, (a.nnz + b.nnz) // _PART)
    return _like(a, out, ids, indptr)


def _ids(a: Any, b: Any) -> tuple["Ids", "Ids"]:
    """Return both patterns in one index type that counts their union. Row ids are one row of a csr."""
    if isinstance(a, Rows):
        buffers = [np.array((0, len(x.indices)), a.indices.dtype) for x in (a, b)]
        return (buffers[0], a.indices), (buffers[1], b.indices)
    if len(a.indices) + len(b.indices) < 2**31 and a.indices.itemsize == b.indices.itemsize:
        return (a.indptr, a.indices), (b.indptr, b.indices)
    wide = [np.asarray(buffer, np.int64) for buffer in (a.indptr, a.indices, b.indptr, b.indices)]
    return (wide[0], wide[1]), (wide[2], wide[3])


def _merge(
    a: "Ids", b: "Ids", union: bool, dtypes: Sequence[np.dtype[Any]], fill: Callable[..., int], parts: int = 1
) -> list[NDArray]:
    """Return the indptr of a merge, its ids, and a buffer of each of `dtypes`, in at least so many parts.

    ``fill(a, b, start, stop, indptr, ids, *buffers)`` writes the part between two cuts as if it were the
    first, and returns the number of its entries.
    """
    end = len(a[0]) - 1, len(a[1]), len(b[1])
    indptr, work = np.empty(len(a[0]), a[0].dtype), sum(end)
    indptr[0] = 0
    if work < 2 * pool.GRAIN:
        buffers = [np.empty(end[1] + end[2], dtype) for dtype in (indptr.dtype, *dtypes)]
        count = fill(a, b, (0, 0, 0), end, indptr, *buffers)
    else:
        parts = max(parts, pool.part_count(work))
        cuts = [(0, 0, 0), *(numba.merge.cut(a, b, work * part // parts) for part in range(1, parts)), end]
        spans = list(itertools.pairwise(cuts))
        counts = [(stop[1] - start[1], stop[2] - start[2]) for start, stop in spans]
        # Each part gets room for the most that it can write, which is cheaper than counting first.
        starts = list(itertools.accumulate(map(sum if union else min, counts), initial=0))
        buffers = [np.empty(starts[-1], dtype) for dtype in (indptr.dtype, *dtypes)]

        def fill_part(part: int) -> int:
            own = slice(starts[part], starts[part + 1])
            return fill(a, b, *spans[part], indptr, *[buffer[own] for buffer in buffers])

        ends = list(itertools.accumulate(pool.run(fill_part, [(part,) for part in range(parts)]), initial=0))
        for (start, stop), offset in zip(spans, ends, strict=False):
            indptr[start[0] + 1 : stop[0] + 1] += offset
        pool.run(_close_gaps, [(buffer, starts, ends) for buffer in buffers])
        count = ends[-1]
    for buffer in buffers:
        buffer.resize(count, refcheck=False)
    return [indptr, *buffers]


def _close_gaps(buffer: NDArray, starts: list[int], ends: list[int]) -> None:
    """Move each part from its start up to the end of the one before."""
    for start, (low, high) in zip(starts, itertools.pairwise(ends), strict=False):
        if start > low:
            buffer[low:high] = buffer[start : start + high - low]

"""Merging the sorted patterns of two csr, or the row ids of two row_sparse, of one shape."""

import functools
import itertools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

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

_FUSED = {True: (np.add, np.subtract), False: (np.multiply,)}  # what a union and an intersection compute
_FUSED_DTYPES = frozenset(map(np.dtype, ("f4", "f8", "i4", "i8")))


def _size(a: Pattern, b: Pattern) -> int:
    return a.data.size + b.data.size + (a.shape[0] if isinstance(a, Csr) else 0)


def _like(a: Pattern, data: NDArray, ids: NDArray, indptr: NDArray) -> Pattern:
    if isinstance(a, Rows):
        return Rows(data, ids, a.shape)
    narrow = ids.itemsize == indptr.itemsize == 4  # then they have the right type already
    return Csr(data, ids, indptr, a.shape) if narrow else Csr.of(data, ids, indptr, a.shape)


@primitive(lambda a, b, union: Work(_size(a, b)), same_bits=True)
def merged_slots(a: Csr | Rows, b: Csr | Rows, union: bool) -> tuple[NDArray, NDArray, NDArray, NDArray]:
    """Return the indptr and ids of a union or intersection, and each entry's slot in `a` and `b`, or -1."""
    keys = ids = np.concatenate((a.indices, b.indices))
    if isinstance(a, Csr) and isinstance(b, Csr):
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
    if isinstance(a, Csr) and isinstance(b, Csr):
        indptr = firsts.searchsorted(np.add(a.indptr, b.indptr, dtype=np.intp))
    return indptr, ids, in_a, in_b


@merged_slots.numba
def _slots_by_blocks(a: Csr | Rows, b: Csr | Rows, union: bool) -> tuple[NDArray, NDArray, NDArray, NDArray]:
    left, right = _ids(a, b)
    operation, index = numba.merge.OPERATIONS[_FUSED[union][0]], left[0].dtype
    indptr, (ids, in_a, in_b) = _merge(
        left, right, union, (index, index), functools.partial(numba.merge.fill, operation, None, None)
    )
    return indptr, ids, in_a, in_b


def aligned(a: Pattern, b: Pattern, union: bool) -> tuple[Pattern, Pattern]:
    """Return `a` and `b` on one merged pattern, with zeros where they store nothing."""
    indptr, ids, in_a, in_b = merged_slots(a, b, union)
    left = _like(a, take_or_zero(a.data, in_a), ids, indptr)
    del in_a
    return left, _like(b, take_or_zero(b.data, in_b), left.indices, getattr(left, "indptr", indptr))


def _fused_work(function: Callable[..., Any], a: Pattern, b: Pattern, union: bool) -> Work | None:
    if function not in _FUSED[union] or not a.data.size:
        return None
    dtype = np.promote_types(a.dtype, b.dtype)
    # NumPy may fuse the parts of a complex product, which would then round differently here.
    return Work(_size(a, b), (dtype,)) if dtype in _FUSED_DTYPES or (dtype.kind == "c" and union) else None


@primitive(_fused_work, same_bits=True)
def merged(function: Callable[..., Any], a: Any, b: Any, union: bool) -> Csr | Rows:
    """Return an element-wise function of `a` and `b`, on the union or the intersection of their patterns."""
    left, right = aligned(a, b, union)
    result: Csr | Rows = left.with_data(mapped(function, left.data, right.data))
    return result


@merged.numba
def _fused(function: Callable[..., Any], a: Any, b: Any, union: bool) -> Csr | Rows:
    operation, dtype = numba.merge.OPERATIONS[function], np.promote_types(a.dtype, b.dtype)
    x, y = a.data.astype(dtype, copy=False), b.data.astype(dtype, copy=False)
    if isinstance(a, Csr) and dtype.kind != "c":
        fill: Callable[..., int] = functools.partial(numba.merge.fill, operation, x, y)
        indptr, (ids, out) = _merge(*_ids(a, b), union, (dtype,), lambda *part: fill(*part, None))
    else:
        indptr, ids, in_a, in_b = _slots_by_blocks(a, b, union)
        out = np.empty((len(ids), *x.shape[1:]), dtype)
        blocks = (as_matrix(x), in_a, as_matrix(y), in_b, as_matrix(out))
        pool.over_range(numba.merge.combine_rows, len(ids), out.size // 2, operation, *blocks)
    result: Csr | Rows = _like(a, out, ids, indptr)
    return result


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
    a: "Ids", b: "Ids", union: bool, dtypes: tuple[np.dtype[Any], ...], fill: Callable[..., int]
) -> tuple[NDArray, list[NDArray]]:
    """Return the indptr of a merge, and its ids followed by a buffer of each of `dtypes`.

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
        parts = pool.part_count(work)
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
    return indptr, buffers


def _close_gaps(buffer: NDArray, starts: list[int], ends: list[int]) -> None:
    """Move each part from its start up to the end of the one before."""
    for start, (low, high) in zip(starts, itertools.pairwise(ends), strict=False):
        if start > low:
            buffer[low:high] = buffer[start : start + high - low]

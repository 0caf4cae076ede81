"""Merging the sorted patterns of two csr, or the row ids of two row_sparse, of one shape.

The kernel does sums, differences and products of the common dtypes itself. For all else it only moves bits,
and NumPy does the arithmetic on each part while that is in the cache.
"""

import functools
import itertools
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar

import numpy as np

from ..storage import Csr, NDArray, Rows, coo, index_dtype
from . import numba, pool
from .elementwise import mapped, raising_modes
from .gather import find_slots, take_or_zero
from .primitive import primitive
from .tiers import Work
from .views import as_bits, as_matrix, bits_dtype

if TYPE_CHECKING:
    from .numba.merge import Ids

Pattern = TypeVar("Pattern", Csr, Rows)
Slots: TypeAlias = Sequence[NDArray]  # an indptr, its ids, and each entry's slot in both operands, or -1
Keeps: TypeAlias = tuple[bool, bool]  # whether a merge keeps the ids of `a` alone, and those of `b` alone

_FUSED = (np.add, np.subtract, np.multiply)
_FUSED_DTYPES = frozenset(map(np.dtype, ("f4", "f8", "i4", "i8")))
_GLANCE = 64
_GRAINS_PER_PART = 8  # So much stays in the cache, and outweighs the Python around it.


def _work(a: Pattern, b: Pattern) -> Work | None:
    x, y = a.data, b.data
    size = x.size + y.size + (a.shape[0] if type(a) is Csr else 0)
    return Work(size, (bits_dtype(x), bits_dtype(y))) if x.size and y.size else None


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
    if isinstance(a, Csr):  # In the narrowest type, as the rows may far outnumber the entries.
        index = index_dtype(len(keys))
        before = firsts.searchsorted(np.arange(len(keys) + 1)).astype(index)
        indptr = np.add(a.indptr, b.indptr, dtype=index)
        indptr = before[indptr]
    return indptr, ids, in_a, in_b


def _fill_both(x: NDArray, y: NDArray, keeps: Keeps) -> Callable[..., int]:
    """Return the `fill` for `_merge` that writes the 1-D values of both operands."""

    kernel: Callable[..., int] = functools.partial(numba.merge.fill, keeps, None, as_bits(x), as_bits(y))
    return lambda *part: kernel(*part[:-2], as_bits(part[-2]), as_bits(part[-1]))


def _slots_by_blocks(a: Pattern, b: Pattern, union: bool) -> Slots:
    """Merge the slots as values. They count from one meanwhile, so that zero means absent."""
    in_a, in_b = (np.arange(1, len(x.indices) + 1) for x in (a, b))
    indptr, ids, in_a, in_b = _merge(
        a, b, (union, union), (in_a.dtype,) * 2, _fill_both(in_a, in_b, (union, union))
    )
    return indptr, ids, in_a - 1, in_b - 1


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
    if a.data.ndim > 1 or b.data.ndim > 1:
        return _read(a, b, _slots_by_blocks(a, b, union), take_or_zero.forms["numba"])
    indptr, ids, x, y = _merge(
        a, b, (union, union), (a.dtype, b.dtype), _fill_both(a.data, b.data, (union, union))
    )
    left = _like(a, x, ids, indptr)
    return left, _like(b, y, left.indices, getattr(left, "indptr", indptr))


def _joining_work(x: Csr, pattern: Csr) -> Work | None:
    return Work(x.nnz + pattern.nnz, (bits_dtype(x.data),)) if x.nnz and pattern.nnz else None


@primitive(_joining_work, same_bits=True)
def at_pattern(x: Csr, pattern: Csr) -> NDArray:
    """Return the elements of `x` at the entries of a csr of its shape."""
    slots = find_slots.forms["numpy"](x, pattern.row_ids(), pattern.indices)
    return take_or_zero.forms["numpy"](x.data, slots)


@at_pattern.numba
def _at_pattern_by_blocks(x: Csr, pattern: Csr) -> NDArray:
    if x.nnz == pattern.nnz >= pool.GRAIN and _have_equal_ids(x, pattern):
        return x.data
    keeps, unread = (True, False), np.empty(pattern.nnz, np.uint8)  # The pattern's values do not matter.
    return _merge(pattern, x, keeps, (unread.dtype, x.dtype), _fill_both(unread, x.data, keeps))[-1]


@primitive(lambda function, a, b, union: _work(a, b), same_bits=True)
def merged(function: Callable[..., Any], a: Any, b: Any, union: bool) -> Any:
    """Return an element-wise function of `a` and `b`, on the union or the intersection of their patterns."""
    left, right = aligned.forms["numpy"](a, b, union)
    return left.with_data(mapped(function, left.data, right.data))


@merged.numba
def _merged_by_blocks(function: Callable[..., Any], a: Any, b: Any, union: bool) -> Any:
    if len(a.indices) == len(b.indices) >= pool.GRAIN and _have_equal_ids(a, b):
        return a.with_data(mapped(function, a.data, b.data))
    x, y = a.data, b.data
    dtype = x.dtype if x.dtype == y.dtype else np.promote_types(x.dtype, y.dtype)
    is_fused = function in _FUSED and dtype in _FUSED_DTYPES
    if not (is_fused or (dtype == np.complex128 and function in (np.add, np.subtract) and x.ndim == 1)):
        return _merged_then_mapped(function, a, b, union)
    operation = numba.merge.OPERATIONS[function]
    if x.dtype != y.dtype:
        real = dtype if is_fused else np.float64  # The kernel gives it imaginary parts.
        x, y = (z.astype(dtype if z.dtype.kind == "c" else real, copy=False) for z in (x, y))
    if x.ndim == 1:
        keeps, kernel = (union, union), numba.merge.fill

        def fill(left: "Ids", right: "Ids", start: Any, stop: Any, indptr: Any, ids: Any, out: Any) -> int:
            return kernel(keeps, operation, x, y, left, right, start, stop, indptr, ids, out, None)

        indptr, ids, out = _merge(a, b, keeps, (dtype,), fill, has_scratch=False)
    else:
        indptr, ids, in_a, in_b = _slots_by_blocks(a, b, union)
        out = np.empty((len(ids), *x.shape[1:]), dtype)
        blocks = (as_matrix(x), in_a, as_matrix(y), in_b, as_matrix(out))
        pool.over_range(numba.merge.combine_rows, len(ids), out.size // 2, operation, *blocks)
    return _like(a, out, ids, indptr)


def _have_equal_ids(a: Any, b: Any) -> bool:
    """Compare two patterns of one length. Most that differ do so in their first ids."""
    pairs = [(a.indices[:_GLANCE], b.indices[:_GLANCE]), *zip(*_ids(a, b), strict=True)]
    return all(itertools.starmap(np.array_equal, pairs))


def _merged_then_mapped(function: Callable[..., Any], a: Any, b: Any, union: bool) -> Any:
    if a.data.ndim == 1 and a.nnz + b.nnz >= 2 * pool.GRAIN:
        with suppress(FloatingPointError):  # Only a call on the user's own thread reports it as NumPy does.
            return _mapped_by_parts(function, a, b, union)
    left, right = _aligned_by_blocks(a, b, union)
    return left.with_data(mapped(function, left.data, right.data))


def _mapped_by_parts(function: Callable[..., Any], a: Any, b: Any, union: bool) -> Any:
    fill_both, modes = _fill_both(a.data, b.data, (union, union)), raising_modes()

    def fill(*part: Any) -> int:
        *pattern, out = part
        x, y = np.empty(len(out), a.dtype), np.empty(len(out), b.dtype)
        count = fill_both(*pattern, x, y)
        with np.errstate(**modes):
            if isinstance(function, np.ufunc):
                function(x[:count], y[:count], out=out[:count])
            else:
                out[:count] = function(x[:count], y[:count])
        return count

    indptr, ids, out = _merge(a, b, (union, union), (function(a.data[:0], b.data[:0]).dtype,), fill)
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
    a: Pattern, b: Pattern, keeps: Keeps, dtypes: Sequence[np.dtype[Any]], fill: Callable[..., int],
    has_scratch: bool = True,
) -> list[NDArray]:  # fmt: skip
    """Return the indptr of a merge, its ids, and a buffer of each of `dtypes`.

    ``fill(a, b, start, stop, indptr, ids, *buffers)`` writes the part between two cuts as if it were the
    first, and returns the number of its entries. If it has scratch, even one thread works in parts.
    """
    left, right = _ids(a, b)
    end = rows, in_a, in_b = len(left[0]) - 1, len(left[1]), len(right[1])
    index, work = left[0].dtype, rows + in_a + in_b
    indptr = np.empty(rows + 1, index)
    indptr[0] = 0
    if work < 2 * pool.GRAIN or not (has_scratch or pool.part_count(work) > 1):
        buffers: list[NDArray] = [np.empty(in_a + in_b, index)]
        for dtype in dtypes:
            buffers.append(np.empty(in_a + in_b, dtype))
        count = fill(left, right, (0, 0, 0), end, indptr, *buffers)
    else:
        parts = max(pool.part_count(work), work // (_GRAINS_PER_PART * pool.GRAIN))
        cuts: list[Any] = [numba.merge.cut(left, right, work * part // parts) for part in range(1, parts)]
        joined = _Parts([(0, 0, 0), *cuts, end], keeps, indptr, dtypes)
        pool.run(joined.write, [(functools.partial(fill, left, right), part) for part in range(parts)])
        buffers, count = joined.buffers, joined.close_gaps()
    for buffer in buffers:
        buffer.resize(count, refcheck=False)
    return [indptr, *buffers]


class _Parts:
    """The result of a merge, written in parts.

    Each gets room for the most that it can write, which is cheaper than counting first. It moves up to the
    one before as soon as that is in place, while it is still in the cache and other parts are being merged.
    """

    def __init__(
        self, cuts: list[Any], keeps: Keeps, indptr: NDArray, dtypes: Sequence[np.dtype[Any]]
    ) -> None:
        self.spans, self.indptr = list(itertools.pairwise(cuts)), indptr
        sizes = [(stop[1] - start[1], stop[2] - start[2]) for start, stop in self.spans]
        rooms = (sum(itertools.compress(size, keeps)) if any(keeps) else min(size) for size in sizes)
        self.starts = list(itertools.accumulate(rooms, initial=0))
        self.buffers: list[NDArray] = [np.empty(self.starts[-1], dtype) for dtype in (indptr.dtype, *dtypes)]
        self.counts: dict[int, int] = {}  # of the parts that are written, and have not moved
        self.placed = self.entries = 0  # parts that are in place, and their entries
        self.moving = threading.Lock()

    def write(self, fill: Callable[..., int], part: int) -> None:
        own = [buffer[self.starts[part] : self.starts[part + 1]] for buffer in self.buffers]
        self.counts[part] = fill(*self.spans[part], self.indptr, *own)
        if not self.moving.locked():
            self.close_gaps()

    def close_gaps(self) -> int:
        """Move all parts that can be moved, and return the number of entries that are in place."""
        with self.moving:
            while (count := self.counts.pop(self.placed, None)) is not None:
                (start, stop), source, target = (
                    self.spans[self.placed],
                    self.starts[self.placed],
                    self.entries,
                )
                self.indptr[start[0] + 1 : stop[0] + 1] += target
                for buffer in self.buffers if source > target else ():
                    buffer[target : target + count] = buffer[source : source + count]
                self.placed, self.entries = self.placed + 1, target + count
            return self.entries

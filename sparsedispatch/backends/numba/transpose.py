"""The steps of a counting sort by column. A bucket is the columns that agree but for `shift` low bits."""

from typing import Any

from ...storage import NDArray
from .entries import i64, row_of, u
from .intrinsics import prefetch_to_write
from .jit import kernel


@kernel
def count_buckets(indices: NDArray, shift: int, counts: NDArray, start: int, stop: int) -> None:
    """Add a part's entries to the count of each bucket."""
    for k in range(start, stop):
        counts[u(indices[u(k)]) >> u(shift)] += 1


@kernel
def start_buckets(cursors: NDArray) -> None:
    """Turn ``cursors[part, bucket]`` from counts into first slots."""
    total = 0
    for bucket in range(cursors.shape[1]):
        for part in range(cursors.shape[0]):
            count = cursors[part, bucket]
            cursors[part, bucket] = total
            total += count


@kernel
def fill_buckets(
    indptr: NDArray, indices: NDArray, data: NDArray, shift: int, cursors: NDArray,
    rows: NDArray, out: NDArray, low_bits: Any, start: int, stop: int,
) -> None:  # fmt: skip
    """Move a part's entries to their buckets. `low_bits` is None where a bucket is one column."""
    row = row_of(indptr, start)
    while start < stop:
        end = min(i64(indptr[u(row + 1)]), stop)
        for k in range(start, end):
            column = u(indices[u(k)])
            bucket = column if low_bits is None else column >> u(shift)
            slot = cursors[bucket]
            cursors[bucket] = slot + 1
            rows[u(slot)], out[u(slot)] = row, data[u(k)]
            if low_bits is not None:
                low_bits[u(slot)] = column - (bucket << u(shift))
                # The processor follows only a few dozen streams unasked.
                prefetch_to_write(rows, slot + 16, 1)
                prefetch_to_write(out, slot + 16, 1)
                prefetch_to_write(low_bits, slot + 32, 1)
        row, start = row + 1, end


@kernel
def sort_buckets(
    offsets: NDArray, shift: int, low_bits: NDArray, indptr: NDArray, rows: NDArray, data: NDArray,
    spare_rows: NDArray, spare_data: NDArray, first: int, last: int,
) -> None:  # fmt: skip
    """Sort each of some buckets by column, and write its columns' ends over the zeros of `indptr`."""
    for bucket in range(first, last):
        start, stop = i64(offsets[bucket]), i64(offsets[bucket + 1])
        base = (bucket << shift) + 1
        for k in range(start, stop):
            indptr[u(base + low_bits[u(k)])] += 1
            spare_rows[u(k - start)], spare_data[u(k - start)] = rows[u(k)], data[u(k)]
        total = start
        for column in range(base, min(base + (1 << shift), len(indptr))):
            indptr[u(column)], total = total, total + indptr[u(column)]
        for k in range(start, stop):
            cursor = u(base + low_bits[u(k)])
            slot = indptr[cursor]
            indptr[cursor] = slot + 1
            rows[u(slot)], data[u(slot)] = spare_rows[u(k - start)], spare_data[u(k - start)]

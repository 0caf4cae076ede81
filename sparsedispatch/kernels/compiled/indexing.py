"""Gathering the rows of a csr, and adding up dense rows by id. Subscripts are unsigned, as in `entries`."""

import numpy as np

from ...storage import NDArray
from .jit import kernel

u = np.uintp


@kernel
def measure_rows(indptr: NDArray, rows: NDArray, starts: NDArray, offsets: NDArray) -> int:
    """Write where each selected row starts in the source and in the result, and return the total length."""
    total = 0
    for k in range(len(rows)):
        start = indptr[u(rows[k])]
        starts[k], offsets[k] = start, total
        total += indptr[u(rows[k] + 1)] - start
    offsets[len(rows)] = total
    return total


@kernel
def copy_rows(
    starts: NDArray, offsets: NDArray, indices: NDArray, data: NDArray, out_indices: NDArray, out: NDArray,
    start: int, stop: int,
) -> None:  # fmt: skip
    """Fill a range of the result's slots, which may start inside a row."""
    row, beyond = 0, len(starts)
    while beyond - row > 1:
        middle = (row + beyond) >> 1
        row, beyond = (middle, beyond) if offsets[middle] <= start else (row, middle)
    while start < stop:
        end, shift = min(offsets[u(row + 1)], stop), starts[u(row)] - offsets[u(row)]
        for k in range(start, end):
            out_indices[u(k)] = indices[u(k + shift)]
            out[u(k)] = data[u(k + shift)]
        row, start = row + 1, end


@kernel
def add_rows(out: NDArray, rows: NDArray, values: NDArray) -> None:
    """Add each row of `values` to the row of `out` that `rows` names, in order."""
    for k in range(len(rows)):
        row = u(rows[k])
        for column in range(out.shape[1]):
            out[row, column] += values[k, column]


@kernel
def sum_runs(values: NDArray, order: NDArray, firsts: NDArray, out: NDArray, start: int, stop: int) -> None:
    """Add up the rows of `values` over each run of `order`. Run ``i`` starts at ``firsts[i]``."""
    for run in range(start, stop):
        row = u(order[u(firsts[u(run)])])
        for column in range(out.shape[1]):
            out[u(run), column] = values[row, column]
        for k in range(firsts[u(run)] + 1, firsts[u(run + 1)] if run + 1 < len(firsts) else len(order)):
            row = u(order[u(k)])
            for column in range(out.shape[1]):
                out[u(run), column] += values[row, column]

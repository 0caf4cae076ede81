"""Putting csr matrices side by side."""

import numpy as np

from ...storage import NDArray
from .entries import u
from .jit import kernel


@kernel
def append_to_rows(
    indptr: NDArray, indices: NDArray, data: NDArray, shift: int, cursors: NDArray,
    out_indices: NDArray, out_data: NDArray, start: int, stop: int,
) -> None:  # fmt: skip
    """Copy each row to its cursor, with its columns moved right by `shift`, and advance the cursor."""
    for row in range(start, stop):
        to = np.int64(cursors[row])
        for slot in range(indptr[row], indptr[row + 1]):
            out_indices[u(to)] = indices[u(slot)] + shift
            out_data[u(to)] = data[u(slot)]
            to += 1
        cursors[row] = to

"""Writing a csr from its diagonals, or as a Kronecker product. A matrix is ``(data, indices, indptr)``."""

import numpy as np

from ...storage import NDArray
from .intrinsics import at, opaque, put
from .jit import kernel

Matrix = tuple[NDArray, NDArray, NDArray]


@kernel
def write_bands(
    values: NDArray, origins: NDArray, steps: NDArray, offsets: NDArray, width: int, out: Matrix,
    start: int, stop: int,
) -> None:  # fmt: skip
    """Write rows of a banded matrix. Diagonal ``k`` has ``values[origins[k] + row * steps[k]]``."""
    data, indices, indptr = out
    slot, first, after = 0, len(offsets), len(offsets)
    for k in range(len(offsets)):
        slot += max(min(start, width - at(offsets, k)) - max(-at(offsets, k), 0), 0)
    for row in range(start, stop):
        while first and at(offsets, first - 1) >= -row:
            first -= 1
        while after and at(offsets, after - 1) >= width - row:
            after -= 1
        band = np.int64(first)
        while band < after:
            put(data, slot, at(values, at(origins, band) + row * at(steps, band)))
            put(indices, slot, row + at(offsets, band))
            slot, band = slot + 1, opaque(band + 1)
        put(indptr, row + 1, slot)


@kernel
def write_kron(a: Matrix, b: Matrix, width: int, out: Matrix, start: int, stop: int) -> None:
    """Write rows of the Kronecker product, for a `b` of this width."""
    (data, indices, indptr), height = out, len(b[2]) - 1
    outer, inner = divmod(start, height)
    slot = np.int64(at(a[2], outer)) * len(b[0]) + (at(a[2], outer + 1) - at(a[2], outer)) * at(b[2], inner)
    for row in range(start, stop):
        first, after = np.int64(at(b[2], inner)), np.int64(at(b[2], inner + 1))
        for entry in range(at(a[2], outer), at(a[2], outer + 1) if first < after else 0):
            factor, shift, other = at(a[0], entry), np.int64(at(a[1], entry)) * width, first
            while other < after:
                put(data, slot, factor * at(b[0], other))
                put(indices, slot, shift + at(b[1], other))
                slot, other = slot + 1, opaque(other + 1)
        put(indptr, row + 1, slot)
        outer, inner = (outer + 1, 0) if inner + 1 == height else (outer, inner + 1)

"""Views that let few kernels serve every dtype and memory order."""

import math
from collections.abc import Iterator

import numpy as np

from ..storage import NDArray, read_only

_BITS = {dtype.itemsize: dtype for dtype in map(np.dtype, ("u1", "u2", "u4", "u8", "c16"))}


def as_bits(values: NDArray) -> NDArray:
    """View values that are only moved as the one type of their size. The widest keep their own."""
    return values.view(_BITS.get(values.itemsize, values.dtype))


def bits_dtype(values: NDArray) -> np.dtype[np.generic]:
    """Return the dtype of ``as_bits(values)``."""
    return _BITS.get(values.itemsize, values.dtype)


def for_kernel(values: NDArray, dtype: np.dtype[np.generic]) -> NDArray:
    """Return values of this dtype, contiguous and writable: Numba compiles again for any other kind."""
    return values if values.dtype == dtype and values.flags.carray else values.astype(dtype, order="C")


def as_bytes(values: NDArray) -> NDArray:
    """View C-contiguous values as bytes along one axis."""
    return values.reshape(-1).view(np.uint8)


def as_matrix(values: NDArray) -> NDArray:
    """View C-contiguous values with all axes after the first as one."""
    return values.reshape(len(values), math.prod(values.shape[1:]))


def unbroadcast(values: NDArray) -> NDArray:
    """Return a view in which each axis that only repeats its values has length one."""
    if 0 not in values.strides:
        return values
    return values[tuple(slice(None) if stride else slice(1) for stride in values.strides)]


def flatten(matrix: NDArray) -> tuple[NDArray, int, int] | None:
    """Return a 1-D view of a matrix with no gaps, and the steps in it to the next row and column.

    The step along an axis of length one is zero, so that it broadcasts.
    """
    rows, columns = matrix.shape
    if matrix.flags.c_contiguous:
        return matrix.ravel(), columns if rows > 1 else 0, int(columns > 1)
    if matrix.flags.f_contiguous:
        return matrix.ravel("F"), 1, rows
    return None


def flatten_operand(matrix: NDArray, stored: int) -> tuple[NDArray, int, int] | None:
    """`flatten` a matrix that is read at `stored` positions, copying it if that costs little more.

    The view is always read-only, or a kernel would be compiled for both kinds.
    """
    matrix = unbroadcast(matrix)
    if not matrix.flags.forc and matrix.size <= 2 * stored:
        matrix = matrix.copy()
    return flatten(read_only(matrix))


def reading_work(stored: int, row_step: int, column_step: int) -> int:
    """Return the work of reading a flattened operand. In a full matrix, most reads miss the cache."""
    return 3 * stored if row_step and column_step else stored


def tiles(shape: tuple[int, ...], size: int) -> Iterator[tuple[slice, ...]]:
    """Cut an array that is not empty into blocks of at most `size` elements, in row-major order."""
    inner = math.prod(shape[1:])
    if inner <= size:
        step = size // inner
        for start in range(0, shape[0], step):
            yield (slice(start, min(start + step, shape[0])),)
    else:
        for row in range(shape[0]):
            for rest in tiles(shape[1:], size):
                yield (slice(row, row + 1), *rest)

"""An optimizer's formula over 2-D, C-contiguous blocks of rows: the weight's, and then its state's."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..storage import NDArray
from . import numba, pool
from .formulas import Method, rescaled
from .primitive import primitive
from .tiers import Work

_COST = 4  # of an element here, in those of a plain copy
_TILE = 1 << 16  # elements, so that NumPy's temporaries stay in the cache
_VECTOR_BYTES = 64
_FIRST_ROW = np.zeros(1, np.int64)


def working_dtype(weight: np.dtype[Any]) -> np.dtype[Any]:
    """Return the dtype of the state and the arithmetic. In float16, eps and most squares would be 0."""
    return np.promote_types(weight, np.float32)


def _lanes(width: int, itemsize: int) -> int:
    """Choose vectors no wider than a row needs, as lanes that are masked off still touch their cache line."""
    return min(1 << (width - 1).bit_length(), _VECTOR_BYTES // itemsize)


def _three(blocks: Sequence[NDArray]) -> list[NDArray]:
    """Pad with the weight, which stands in for state that the formula neither reads nor writes."""
    return [*blocks, blocks[0], blocks[0]][:3]


def _row_means(values: NDArray) -> NDArray:
    """Return a column of means, summed in a kernel's order: along each lane, and then by halves."""
    height, width = values.shape
    lanes = _lanes(width, values.itemsize)
    sums: NDArray = np.pad(values, ((0, 0), (0, -width % lanes))).reshape(height, -1, lanes).sum(axis=1)
    while lanes := lanes // 2:
        sums = sums[:, :lanes] + sums[:, lanes:]
    sums /= width
    return sums


def _work(method: Method, blocks: Sequence[NDArray], grad: NDArray, ids: NDArray | None) -> Work | None:
    return Work(grad.size, (blocks[0].dtype,)) if grad.size else None


@primitive(_work, same_bits=True, writes=True)
def update_rows(method: Method, blocks: Sequence[NDArray], grad: NDArray, ids: NDArray | None) -> bool:
    """Update row ``ids[k]`` by ``grad[k]``, and tell whether the weights written are finite.

    The ids are unique, and None stands for every row. `grad` may have any layout and real dtype.
    """
    dtype, is_finite = working_dtype(blocks[0].dtype), True
    height = max(1, _TILE // max(grad.shape[1], 1))
    for start in range(0, len(grad) if grad.size else 0, height):
        tile = slice(start, start + height)
        rows = tile if ids is None else ids[tile]
        with np.errstate(all="ignore"):  # A warning that is an error would leave the step half done.
            w, a, b = _three([block[rows].astype(dtype, copy=False) for block in blocks])
            g = grad[tile].astype(dtype, "C", copy=False)
            if method.by_row:
                a = a + _row_means(np.square(rescaled(g, method.constants)))
            for block, values in zip(blocks, method.formula(w, a, b, g, method.constants), strict=False):
                block[rows] = values
        is_finite &= bool(np.isfinite(blocks[0][rows]).all())
    return is_finite


@update_rows.numba
def _fused(method: Method, blocks: Sequence[NDArray], grad: NDArray, ids: NDArray | None) -> bool:
    formula, constants, by_row = method
    if grad.dtype != blocks[0].dtype or not grad.flags.carray:
        with np.errstate(all="ignore"):
            grad = np.array(grad, blocks[0].dtype, order="C")
    states, work = 0 if by_row else len(blocks) - 1, _COST * grad.size
    arrays = [*_three(blocks), grad]
    if ids is not None or by_row:
        rows = np.arange(len(grad)) if ids is None else ids.astype(np.int64)
        kernel = numba.updates.kernel_for(formula, by_row, states, _lanes(grad.shape[1], grad.itemsize))
        return all(pool.over_range(kernel, len(rows), work, *arrays, rows, constants))
    kernel = numba.updates.kernel_for(formula, by_row, states, _VECTOR_BYTES // grad.itemsize)

    def as_one_row(start: int, stop: int) -> bool:  # which fills whole vectors, however narrow the rows are
        return kernel(*(x[start:stop].reshape(1, -1) for x in arrays), _FIRST_ROW, constants, 0, 1)

    return all(pool.over_range(as_one_row, len(grad), work))

"""A formula over blocks of rows: the weight's first, then its state's. They are 2-D and C-contiguous.

Each function tells whether the weights that it wrote are finite.
"""

from collections.abc import Callable, Sequence

import numpy as np

from ...backends import pool, tiers
from ...backends.formulas import Formula, group_adagrad
from ...storage import NDArray
from .. import finite

_TILE = 1 << 16  # elements, so that NumPy's temporaries stay in the cache
_COST = 4  # of an element here, in those of a plain copy
_VECTOR = 64  # bytes
_FIRST_ROW = np.zeros(1, np.int64)


def _use_compiled(formula: Formula, weight: NDArray, work: int) -> bool:
    # The two paths sum a row in different orders, so GroupAdaGrad must not move from one to the other.
    return tiers.use_compiled(work, weight.dtype, hot=None if formula is group_adagrad else formula.__name__)


def _kernel(formula: Formula, blocks: Sequence[NDArray], width: int) -> Callable[..., bool]:
    """Choose vectors no wider than a row needs, as lanes that are masked off still touch their cache line."""
    lanes = min(1 << (width - 1).bit_length(), _VECTOR // blocks[0].itemsize)
    kernel: Callable[..., bool] = tiers.compiled("updates").kernel_for(formula, len(blocks) - 1, lanes)
    return kernel


def _three(blocks: Sequence[NDArray]) -> list[NDArray]:
    """Pad with the weight, which stands in for state that the formula neither reads nor writes."""
    return [*blocks, blocks[0], blocks[0]][:3]


def _with_numpy(
    formula: Formula, blocks: Sequence[NDArray], rows: NDArray | slice, grad: NDArray, constants: NDArray
) -> bool:
    w, a, b = _three([block[rows].astype(constants.dtype, copy=False) for block in blocks])
    with np.errstate(all="ignore"):  # A warning that is an error would leave the step half done.
        weight, *state = formula(w, a, b, grad, tuple(constants))
        weight = weight.astype(blocks[0].dtype, copy=False)
    for block, values in zip(blocks, (weight, *state), strict=False):
        block[rows] = values
    return finite.scan(weight)


def _cast(grad: NDArray, constants: NDArray) -> NDArray:
    if grad.dtype == constants.dtype and grad.flags.carray:
        return grad
    with np.errstate(all="ignore"):
        return np.array(grad, constants.dtype, order="C")


def update_rows(
    formula: Formula, blocks: Sequence[NDArray], grad: NDArray, ids: NDArray, constants: NDArray
) -> bool:
    """Update row ``ids[k]`` by ``grad[k]``, and no other. The ids are unique."""
    if not grad.size:
        return True
    grad = _cast(grad, constants)
    if not _use_compiled(formula, blocks[0], grad.size):
        return _with_numpy(formula, blocks, ids, grad, constants)
    kernel = _kernel(formula, blocks, grad.shape[1])
    arguments = (*_three(blocks), grad, ids.astype(np.int64), constants)
    return all(pool.over_range(kernel, len(ids), _COST * grad.size, *arguments))


def update_all(
    formula: Formula, blocks: Sequence[NDArray], grad: NDArray, ids: NDArray | None, constants: NDArray
) -> bool:
    """Update every row. `grad` has them all, or those of the sorted `ids`, and is zero in the others."""
    height, width = blocks[0].shape
    if not (height and width):
        return True
    is_compiled = _use_compiled(formula, blocks[0], height * width)
    kernel = _kernel(formula, blocks, width if formula is group_adagrad else _VECTOR) if is_compiled else None
    step = max(1, _TILE // width)

    def update_tile(start: int, stop: int) -> bool:
        if ids is None:
            tile = _cast(grad[start:stop], constants)
        else:
            first, last = ids.searchsorted(np.array((start, stop), ids.dtype))
            tile = np.zeros((stop - start, width), constants.dtype)
            tile[ids[first:last] - start] = _cast(grad[first:last], constants)
        if kernel is None:
            return _with_numpy(formula, blocks, slice(start, stop), tile, constants)
        if formula is group_adagrad:
            return bool(kernel(*_three(blocks), tile, np.arange(start, stop), constants, 0, len(tile)))
        joined = [block[start:stop].reshape(1, -1) for block in _three(blocks)]  # one long row vectorises
        return bool(kernel(*joined, tile.reshape(1, -1), _FIRST_ROW, constants, 0, 1))

    def update_range(start: int, stop: int) -> bool:
        return min(update_tile(row, min(row + step, stop)) for row in range(start, stop, step))

    return all(pool.over_range(update_range, height, _COST * height * width))

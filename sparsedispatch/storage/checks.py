"""The checks that buffers from outside pass before any kernel sees them. Each error names the element."""

from typing import Any

import numpy as np
import numpy.typing as npt

from .spec import NDArray, Shape, check_dtype, check_shape, check_stype, index_dtype

_UNSIGNED = {size: np.dtype(f"u{size}") for size in (1, 2, 4, 8)}
_FEW = 4096  # ids, up to which the overhead of a reduction outweighs its work


class Private(np.ndarray[Any, np.dtype[Any]]):
    """Marks indices that nobody else can write to, which therefore need no copy."""


def as_values(values: Any, dtype: npt.DTypeLike | None = None) -> NDArray:
    """Return an aligned array of a supported dtype, without a copy where `values` is one."""
    if type(values) is not np.ndarray and getattr(values, "_mask", None) is not None:
        raise TypeError("masked arrays are not supported: call .filled(value) to say what the mask hides")
    found = np.asarray(values, None if dtype is None else check_dtype(dtype))
    native = check_dtype(found.dtype)
    return found if native is found.dtype and found.flags.aligned else found.astype(native)


def check_axes(stype: str, shape: Any) -> Shape | None:
    """Return a shape that this storage type can hold, or None for one that was left out."""
    axes = None if shape is None else check_shape(shape)
    check_stype(stype, axes)
    return axes


def _check_range(name: str, ids: NDArray, bound: int) -> None:
    if ids.dtype.kind == "i" and ids.dtype.isnative:  # As unsigned, a negative id is past every valid one.
        unsigned = ids.view(_UNSIGNED[ids.itemsize])
        highest = unsigned.item(unsigned.argmax()) if len(ids) <= _FEW else int(unsigned.max())
        is_valid = highest < min(bound, 1 << (8 * ids.itemsize - 1))
    else:
        is_valid = int(ids.min()) >= 0 and int(ids.max()) < bound
    if not is_valid:
        at = next(at for at, value in enumerate(ids.tolist()) if not 0 <= value < bound)
        expected = "is negative" if ids[at] < 0 else f"is not below {bound}"
        raise ValueError(f"{name}[{at}] is {ids[at]}, which is out of range: it {expected}")


def own_indices(values: Any, dtype: np.dtype[Any]) -> NDArray | None:
    """Return unchecked indices that nobody else can write to, if they are a vector of this dtype."""
    if type(values) not in (np.ndarray, Private) or values.dtype != dtype or values.ndim != 1:
        return None
    return np.asarray(values) if type(values) is Private and values.flags.carray else np.array(values)


def check_indices(name: str, values: Any, bound: int | None) -> NDArray:
    """Return a checked copy of a 1-D array of integers in ``[0, bound)``."""
    found = np.asarray(values)
    if found.ndim != 1:
        raise ValueError(f"{name} must be 1-D, not of shape {found.shape}")
    if not found.size:
        return np.empty(0, np.int32)
    if found.dtype.kind == "f":
        whole = np.isfinite(found) & (found == np.floor(found))
        if not whole.all():
            at = int(whole.argmin())
            raise ValueError(f"{name}[{at}] is {found[at]}, which is not an integer")
    elif found.dtype.kind not in "iu":
        raise ValueError(f"{name} must hold integers, not {found.dtype}")
    bound = 2**63 - 1 if bound is None else bound
    index = found.dtype if found.dtype == np.int32 else index_dtype(bound)
    if found.dtype != index:  # A cast could wrap an index into range.
        _check_range(name, found, bound)
    found = found.astype(index)
    _check_range(name, found, bound)
    return found


def extent(indices: NDArray) -> int:
    """Return the length of the shortest axis that has these indices."""
    return int(indices.max()) + 1 if len(indices) else 0


def check_entries(data: Any, dtype: npt.DTypeLike | None, coordinates: dict[str, NDArray]) -> NDArray:
    """Return 1-D values, one for each element of the named index arrays."""
    values = as_values(data, dtype)
    if values.ndim != 1:
        raise ValueError(f"data must be 1-D, not of shape {values.shape}")
    for name, indices in coordinates.items():
        if len(indices) != len(values):
            raise ValueError(f"{name} has {len(indices)} entries, but data has {len(values)}")
    return values


def check_offsets(indptr: NDArray, rows: int, stored: int) -> None:
    """Refuse an indptr that does not rise from 0 to `stored` over this many rows."""
    if len(indptr) != rows + 1:
        raise ValueError(f"indptr has {len(indptr)} entries, but {rows} rows need {rows + 1}")
    if indptr.item(0) != 0:
        raise ValueError(f"indptr[0] is {indptr[0]}, but must be 0")
    falls = indptr[1:] < indptr[:-1]
    if np.count_nonzero(falls):
        at = int(falls.argmax()) + 1
        raise ValueError(f"indptr[{at}] is {indptr[at]}, which is below indptr[{at - 1}], {indptr[at - 1]}")
    if indptr.item(-1) != stored:
        raise ValueError(f"indptr[{rows}] is {indptr[-1]}, but indices has {stored} entries")


def check_rows(
    data: Any, indices: Any, shape: Any, dtype: npt.DTypeLike | None = None
) -> tuple[NDArray, NDArray, Shape]:
    """Return the block of a row_sparse, a copy of its row ids, and its shape, which may be left out."""
    axes = check_axes("row_sparse", shape)
    ids = check_indices("indices", indices, axes[0] if axes else None)
    values = as_values(data, dtype)
    axes = axes or (extent(ids), *values.shape[1:])
    block = (len(ids), *axes[1:])
    if values.shape == (0,) and not len(ids):
        values = values.reshape(block)
    if values.shape != block:
        raise ValueError(f"data has shape {values.shape}, but {len(ids)} indices into {axes} need {block}")
    return values, ids, axes

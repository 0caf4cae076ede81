"""Pattern merges. One structure serves every function and dtype; only the hottest are fused."""

from typing import TypeVar

import numpy as np

from ..storage import Csr, NDArray, Rows

Pattern = TypeVar("Pattern", Csr, Rows)


def same_pattern(a: Pattern, b: Pattern) -> bool:
    """Tell, at no cost, that two storages of one shape share their index buffers."""
    return a.indices is b.indices and (isinstance(a, Rows) or a.indptr is b.indptr)


def sort_keys(shape: tuple[int, ...], *positions: tuple[NDArray, NDArray]) -> list[NDArray]:
    """Return, for each ``(rows, columns)``, int64 keys that sort as those positions do in row-major order."""
    width = shape[1]
    if shape[0] * width >= 2**63:  # Rank the columns in use, of which there are few enough.
        used = np.unique(np.concatenate([columns for _, columns in positions]))
        positions = tuple((rows, used.searchsorted(columns)) for rows, columns in positions)
        width = len(used)
    return [rows.astype(np.int64) * width + columns for rows, columns in positions]


def align(a: Pattern, b: Pattern, *, union: bool) -> tuple[Pattern, Pattern]:
    """Return `a` and `b` on the union or the intersection of their patterns, with zeros where absent.

    They have one shape, and any dtypes. Only the row ids of row_sparse operands are merged, so their
    other axes may differ.
    """
    if same_pattern(a, b):
        return a, b
    if isinstance(a, Csr):
        rows_a, rows_b = a.row_ids(), b.row_ids()
        keys_a, keys_b = sort_keys(a.shape, (rows_a, a.indices), (rows_b, b.indices))
    else:
        keys_a, keys_b = a.indices, b.indices
    if union:
        keys = np.concatenate([keys_a, keys_b])
        keys, first, slots = np.unique(keys, return_index=True, return_inverse=True)
        left = _spread(a.data, slots[: len(keys_a)], len(keys))
        right = _spread(b.data, slots[len(keys_a) :], len(keys))
    else:
        _, first, in_b = np.intersect1d(keys_a, keys_b, assume_unique=True, return_indices=True)
        left, right = a.data[first], b.data[in_b]
    indices = np.concatenate([a.indices, b.indices])[first]
    if isinstance(a, Rows):
        return Rows(left, indices, a.shape), Rows(right, indices, b.shape)
    merged = Csr.from_sorted(left, np.concatenate([rows_a, rows_b])[first], indices, a.shape)
    return merged, merged.with_data(right)


def _spread(values: NDArray, slots: NDArray, length: int) -> NDArray:
    out = np.zeros((length, *values.shape[1:]), values.dtype)
    out[slots] = values
    return out


def fused(ufunc: object, a: Pattern, b: Pattern) -> Pattern | None:
    """Return ``ufunc(a, b)`` from one compiled pass, or None when there is none for these operands.

    The operands have one shape. `np.multiply` gives the intersection, so the caller has checked that both
    are finite; all others give the union.
    """
    return None


def select(x: Pattern, keep: NDArray) -> Pattern:
    """Return the stored entries (csr) or rows (row_sparse) of `x` where `keep` is true."""
    if isinstance(x, Rows):
        return Rows(x.data[keep], x.indices[keep], x.shape)
    kept_before = np.concatenate([[0], np.cumsum(keep)])
    return Csr.of(x.data[keep], x.indices[keep], kept_before[x.indptr], x.shape)

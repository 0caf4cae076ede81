"""The rows in which a lazy transpose stores anything: the columns that a csr uses."""

import numpy as np

from ...backends import pool, tiers
from ...storage import Csc, Csr, NDArray
from .buffers import DType, cast


def rows_used(a: Csc) -> NDArray:
    """Return a flag for each row."""
    used = np.zeros(a.shape[0], bool)
    if tiers.use_compiled(len(a.data), hot="flag_columns"):
        tiers.compiled("columns").flag_columns(a.row_indices, used)
    else:
        used[a.row_indices.astype(np.intp)] = True
    return used


def renumber_rows(a: Csc) -> tuple[NDArray, Csc]:
    """Return the ids of the rows in use, and those rows alone. It takes a bit or more for each row."""
    height, stored, indices = a.shape[0], len(a.data), a.row_indices
    kernels, words = tiers.compiled("columns"), np.zeros(-(-height // 64), "<i8")
    if height <= 2 * stored:  # Each bit set in a word waits for the last, and a byte for nothing.
        words.view(np.uint8)[: -(-height // 8)] = np.packbits(rows_used(a), bitorder="little")
        words = words.astype(np.int64, copy=False)
    else:
        words = words.view(np.int64)
        kernels.mark_columns(indices, words)
    count = int(np.bitwise_count(words.view(np.uint64)).sum())
    if count == height:
        return np.arange(height, dtype=indices.dtype), a
    ids, before, ranks = (np.empty(length, indices.dtype) for length in (count, len(words), stored))
    kernels.list_marked(words, before, ids)
    pool.over_range(kernels.rank_columns, stored, stored, indices, words, before, ranks)
    return ids, Csc(a.data, ranks, a.column_offsets, (len(ids), a.shape[1]))


def pack_rows(a: Csc, dtype: DType, compiled: bool) -> tuple[NDArray, Csr]:
    """Return the ids of the rows in use, and those rows alone, by a sort that needs no table."""
    if compiled:
        ids, data, columns, offsets = tiers.compiled("columns").pack_columns(
            cast(a, dtype), a.row_indices, a.column_offsets, a.shape[0]
        )
    else:
        order = a.row_indices.argsort(kind="stable")
        ids, offsets = np.unique(a.row_indices[order], return_index=True)
        data, columns = a.data[order], a.T.row_ids()[order]
        offsets = np.append(offsets, len(order)).astype(columns.dtype)
    return ids, Csr(data, columns, offsets, (len(ids), a.shape[1]))

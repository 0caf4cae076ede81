"""The passes of a layer over a large table, for a caller that cannot afford dispatch.

After such a pass the interpreter runs from a cold cache, where each Python call costs several times what it
usually does. So the kernels also do the scans for nan and inf.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from ...backends import pool, tiers
from ...storage import Csr, NDArray, allocate
from .buffers import CACHE_LINE, FLOATS, DType, prefetch_distance, tile_lanes
from .spmm import work_of


def takes(batch: Csr, dense: NDArray) -> bool:
    """Tell whether the passes suit these operands, which have one dtype."""
    width = dense.shape[-1]
    return dense.ndim == 2 and width > 1 and dense.dtype in FLOATS and len(batch.data) * width >= tiers.LARGE


@functools.cache
def _kernels(width: int, dtype: DType) -> tuple[Callable[..., Any], Callable[..., Any]]:
    lanes, line = tile_lanes(width, dtype, 256), CACHE_LINE // dtype.itemsize
    # PyTorch starts a table on a cache line. Rows of whole lines then need no second fetch for their end.
    reach = lanes if width % line else lanes - line + 1
    kernels = tiers.compiled("layer")
    return kernels.forward(lanes, reach, prefetch_distance(lanes, dtype)), kernels.backward(lanes)


def _run(kernel: Callable[..., Any], batch: Csr, work: int, *buffers: NDArray) -> bool:
    """Run a kernel over the rows of `batch`, and tell whether what it probed is finite."""
    operands = (batch.data, batch.indices, batch.indptr, *buffers)
    parts = pool.part_count(work)
    if parts == 1:
        return bool(kernel(*operands, 0, batch.shape[0]) == 0)
    return not any(pool.run(kernel, [operands + rows for rows in pool.split_rows(batch.indptr, parts)]))


def product(batch: Csr, table: NDArray) -> tuple[NDArray, bool]:
    """Return ``batch @ table`` over the stored entries of `batch`, and whether it is finite."""
    width = table.shape[1]
    out = np.empty((batch.shape[0], width), table.dtype)
    work = work_of(len(batch.data), width)
    return out, _run(_kernels(width, table.dtype)[0], batch, work, table, out)


def terms(batch: Csr, head: NDArray) -> tuple[NDArray, NDArray] | None:
    """Return the terms of ``batch.T @ head`` and their rows, or None unless `head` is finite."""
    stored, width = len(batch.data), head.shape[1]
    out, ids = allocate((stored, width), head.dtype), np.empty(stored, np.int64)
    kernel, work = _kernels(width, head.dtype)[1], out.size // 8
    return (out, ids) if _run(kernel, batch, work, np.ascontiguousarray(head), out, ids) else None

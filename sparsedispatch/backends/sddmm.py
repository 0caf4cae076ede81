"""SDDMM: a product of two dense factors, at the positions that a csr stores."""

import math

import numpy as np

from ..storage import NDArray, allocate
from . import numba, pool
from .primitive import primitive
from .terms import CHUNK, entry_rows, multiply, product_work
from .tiers import Work
from .tiling import tiling

_VECTOR_BYTES = 128  # Wider sums would cost more to add up at the end of each entry than they save.


def _work(indices: NDArray, indptr: NDArray, a: NDArray, b: NDArray) -> Work | None:
    terms = len(indices) * math.prod(a.shape[1:])
    return Work(terms, (a.dtype,)) if terms else None


@primitive(_work, same_bits=True)
@np.errstate(all="ignore")
def sddmm(indices: NDArray, indptr: NDArray, a: NDArray, b: NDArray) -> NDArray:
    """Return ``(a[i] * b[j]).sum(axis=-1)`` for each stored ``(i, j)``.

    The factors are C-contiguous and of one dtype, with the axes (rows, rank) or (rows, heads, rank).
    """
    out, rows = np.zeros((len(indices), *a.shape[1:-1]), a.dtype), entry_rows(indptr)
    chunks = math.ceil(out.size * a.shape[-1] / CHUNK)
    for start, stop in pool.split_range(len(out), chunks):
        terms = multiply(a.take(rows[start:stop], axis=0), b.take(indices[start:stop], axis=0))
        out[start:stop] += _sum_as_kernels_do(terms)
    return out


def _sum_as_kernels_do(terms: NDArray) -> NDArray:
    """Sum over the last axis: lane by lane, and then the lanes by halves."""
    rank = terms.shape[-1]
    lanes = tiling(rank, terms.itemsize, _VECTOR_BYTES).lanes
    sums = terms[..., :lanes]
    for start in range(lanes, rank, lanes):
        tile = terms[..., start : start + lanes]
        sums[..., lanes - tile.shape[-1] :] += tile
    while lanes := lanes // 2:
        sums = sums[..., :lanes] + sums[..., lanes:]
    return sums[..., 0]


@sddmm.numba
def _by_rows(indices: NDArray, indptr: NDArray, a: NDArray, b: NDArray) -> NDArray:
    heads, rank = math.prod(a.shape[1:-1]), a.shape[-1]
    out, tiles = allocate((len(indices), *a.shape[1:-1]), a.dtype), tiling(rank, a.itemsize, _VECTOR_BYTES)
    kernel = numba.sddmm.sddmm_tiled(tiles.lanes, not tiles.paired, heads, tiles.ahead)
    work = product_work(len(indices), heads * rank)
    pool.over_rows(kernel, indptr, work, indices, indptr, a, b, out)
    return out

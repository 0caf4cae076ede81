"""Writing a csr in order, with no sort: from its diagonals, or as a Kronecker product."""

from collections.abc import Sequence

import numpy as np

from ..storage import Csr, NDArray, Shape, coo, index_dtype
from . import numba, pool
from .primitive import primitive
from .terms import DType, buffers, entry_rows
from .tiers import Work
from .views import as_bits, bits_dtype

_LEAST_PIECE = 1 << 10  # values of a diagonal that pay for being cut out


def _room(dtype: DType, shape: Shape, count: int) -> Csr:
    return Csr.unwritten(dtype, np.zeros(shape[0] + 1, index_dtype(*shape, count)), shape, count)


def _crossed(
    diagonals: Sequence[NDArray], offsets: NDArray, dtype: DType, start: int, stop: int
) -> tuple[NDArray, NDArray, NDArray]:
    """Return what some rows hold of the diagonals. Of the k-th, ``values[origins[k] + row * steps[k]]``."""
    tops, steps = np.maximum(-offsets, 0), np.array([len(values) > 1 for values in diagonals], np.int64)
    pieces = [
        values[max(start - top, 0) : max(stop - top, 0)] if len(values) > 1 else values
        for values, top in zip(diagonals, tops.tolist(), strict=True)
    ]
    origins = coo.offsets(np.array(list(map(len, pieces))))[:-1] - steps * np.maximum(tops, start)
    return np.concatenate(pieces, dtype=dtype), origins, steps


def _bands_work(diagonals: object, offsets: object, shape: Shape, dtype: DType, count: int) -> Work:
    return Work(count, (bits_dtype(np.empty(0, dtype)),))


@primitive(_bands_work, same_bits=True)
def from_diagonals(
    diagonals: Sequence[NDArray], offsets: NDArray, shape: Shape, dtype: DType, count: int
) -> Csr:
    """Return the csr with `count` entries on diagonals at ascending offsets. A single value is repeated."""
    (values, origins, steps), rows = _crossed(diagonals, offsets, dtype, 0, shape[0]), np.arange(shape[0])
    first = offsets.searchsorted(-rows)
    lengths = offsets.searchsorted(shape[1] - rows) - first
    band, rows = coo.ranges(first, lengths), rows.repeat(lengths)
    data = values.take(origins.take(band) + rows * steps.take(band))
    return Csr.of(data, rows + offsets.take(band), coo.offsets(lengths), shape)


@from_diagonals.numba
def _by_rows(diagonals: Sequence[NDArray], offsets: NDArray, shape: Shape, dtype: DType, count: int) -> Csr:
    out = _room(dtype, shape, count)

    def write(start: int, stop: int) -> None:
        values, origins, steps = _crossed(diagonals, offsets, dtype, start, stop)
        result = as_bits(out.data), out.indices, out.indptr
        numba.assembly.write_bands(as_bits(values), origins, steps, offsets, shape[1], result, start, stop)

    # The values of a part stay in the cache, unless the diagonals are too many to cut that often.
    parts = min(count // (2 * pool.GRAIN), count // (len(diagonals) * _LEAST_PIECE))
    pool.run(write, pool.split_range(shape[0], max(parts, pool.part_count(count))))
    return out


def one_diagonal(values: NDArray, offset: int, shape: Shape, dtype: DType, count: int) -> Csr:
    """Like `from_diagonals`, for a single one, whose indices are ranges."""
    index, top, left = index_dtype(*shape), max(-offset, 0), max(offset, 0)
    indptr = np.arange(-top, shape[0] + 1 - top, dtype=index)
    indptr[:top], indptr[top + count :] = 0, count
    data = np.broadcast_to(values, count).astype(dtype)
    return Csr(data, np.arange(left, left + count, dtype=index), indptr, shape)


def _kron_shape(a: Csr, b: Csr) -> Shape:
    return a.shape[0] * b.shape[0], a.shape[1] * b.shape[1]


def _kron_work(a: Csr, b: Csr) -> Work | None:
    """NumPy may fuse the products in a complex one."""
    return Work(a.nnz * b.nnz, (a.dtype,)) if a.nnz and b.nnz and a.dtype.kind != "c" else None


@primitive(_kron_work, same_bits=True)
@np.errstate(all="ignore")
def kronecker(a: Csr, b: Csr) -> Csr:
    """Return the products of all pairs of stored entries, of one dtype, as `numpy.kron` places them."""
    (a_starts, a_lengths), (b_starts, b_lengths) = ((x.indptr[:-1], np.diff(x.indptr)) for x in (a, b))
    if not (a.nnz and b.nnz):
        return Csr.empty(_kron_shape(a, b), a.dtype)
    indptr = coo.offsets(np.multiply.outer(a_lengths, b_lengths, dtype=np.int64).ravel())
    rows = entry_rows(indptr)
    outer, inner = np.divmod(rows, b.shape[0])
    left, right = np.divmod(np.arange(len(rows)) - indptr.take(rows), b_lengths.take(inner))
    left, right = left + a_starts.take(outer), right + b_starts.take(inner)
    columns = a.indices.take(left) * np.int64(b.shape[1]) + b.indices.take(right)
    return Csr.of(a.data.take(left) * b.data.take(right), columns, indptr, _kron_shape(a, b))


@kronecker.numba
def _row_by_row(a: Csr, b: Csr) -> Csr:
    out = _room(a.dtype, _kron_shape(a, b), a.nnz * b.nnz)
    left, right, result = map(buffers, (a, b, out))
    pool.over_range(numba.assembly.write_kron, out.shape[0], out.nnz, left, right, b.shape[1], result)
    return out

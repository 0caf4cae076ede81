"""Writing a csr in order, with no sort: from its diagonals, or as a Kronecker product."""

from collections.abc import Sequence

import numpy as np

from ..storage import Csr, NDArray, Shape, coo, index_dtype
from . import numba, pool
from .join import end_to_end
from .primitive import primitive
from .terms import DType, entry_rows
from .tiers import Work
from .views import as_bits


def _room(dtype: DType, shape: Shape, count: int) -> Csr:
    return Csr.unwritten(dtype, np.zeros(shape[0] + 1, index_dtype(*shape, count)), shape, count)


@primitive(lambda values, *others, count: Work(count, (values.dtype,)), same_bits=True)
def _bands(
    values: NDArray, origins: NDArray, steps: NDArray, offsets: NDArray, shape: Shape, *, count: int
) -> Csr:
    """Return the csr whose diagonal ``offsets[k]`` has ``values[origins[k] + row * steps[k]]``."""
    rows = np.arange(shape[0])
    first = offsets.searchsorted(-rows)
    lengths = offsets.searchsorted(shape[1] - rows) - first
    band, rows = coo.ranges(first, lengths), rows.repeat(lengths)
    data = values.take(origins.take(band) + rows * steps.take(band))
    return Csr.of(data, rows + offsets.take(band), coo.offsets(lengths), shape)


@_bands.numba
def _by_rows(
    values: NDArray, origins: NDArray, steps: NDArray, offsets: NDArray, shape: Shape, *, count: int
) -> Csr:
    out = _room(values.dtype, shape, count)
    arguments = values, origins, steps, offsets, shape[1], (out.data, out.indices, out.indptr)
    pool.over_range(numba.assembly.write_bands, shape[0], count, *arguments)
    return out


def from_diagonals(
    diagonals: Sequence[NDArray], offsets: Sequence[int], shape: Shape, dtype: DType, count: int
) -> Csr:
    """Return the csr with `count` entries on diagonals at ascending offsets. A single value is repeated."""
    lengths, places = np.array([len(values) for values in diagonals]), np.array(offsets, np.int64)
    steps = (lengths > 1).astype(np.int64)
    origins = coo.offsets(lengths)[:-1] + steps * np.minimum(places, 0)
    found = _bands(as_bits(end_to_end(diagonals, dtype)), origins, steps, places, shape, count=count)
    return found.with_data(found.data.view(dtype))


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
    left, right, result = ((x.data, x.indices, x.indptr) for x in (a, b, out))
    pool.over_range(numba.assembly.write_kron, out.shape[0], out.nnz, left, right, b.shape[1], result)
    return out

"""Lending SciPy's buffers to our operators, and handing ours over.

What is lent is checked only as far as SciPy's own kernels check it, and nothing about it is remembered. Its
rows may be unsorted and have repeats, which `is_canonical` must rule out for any operator that minds.

A csc is mostly handled in its *major* form: the csr of its transpose, which has the same three buffers.
"""

from types import SimpleNamespace
from typing import Any

import numpy as np
import scipy.sparse

from ... import ops
from ...algorithms import finite
from ...arrays import Array
from ...backends import sort
from ...backends.elementwise import mapped
from ...backends.join import copied
from ...core.handle import as_array, wrap
from ...storage import Csr, NDArray, Shape, index_dtype
from .table import CLASSES, COMPRESSED, KNOWN, Matrix, only_if

# SciPy and NumPy promote uint64 differently, and no kernel of ours is compiled for long doubles.
_DTYPES = frozenset(map(np.dtype, "?bhiqBHIfdFD"))
_INDEX_DTYPES = frozenset(map(np.dtype, "iq"))


def is_matrix(m: Matrix) -> bool:
    """Tell SciPy's ``*_matrix`` classes from its ``*_array`` ones."""
    return isinstance(m, scipy.sparse.spmatrix)


def is_plain(values: object) -> bool:
    """Tell an ndarray that our kernels can read as SciPy's would."""
    return type(values) is np.ndarray and values.dtype in _DTYPES and values.flags.aligned


def lend_buffer(buffer: NDArray) -> NDArray:
    """Return a 1-D buffer as kernels take it. They write to no operand, but compile anew for a read-only."""
    only_if(is_plain(buffer) and buffer.ndim == 1)
    if buffer.flags.writeable or not buffer.flags.c_contiguous:
        return np.ascontiguousarray(buffer)
    interface = {**buffer.__array_interface__, "data": (buffer.ctypes.data, False)}
    return np.asarray(SimpleNamespace(__array_interface__=interface, base=buffer))


def lend_dense(values: Any) -> Array:
    """Return a plain ndarray of one or two axes as an Array."""
    only_if(is_plain(values) and 0 < values.ndim < 3 and values.size)
    return as_array(values)


def check(m: Matrix) -> None:
    """Leave subclasses, and all but matrices that store something, to SciPy."""
    only_if(type(m) in KNOWN and m.ndim == 2 and m.data.size and is_plain(m.data))


def major_shape(shape: Shape, format: str) -> Shape:
    """Return the shape, or any other pair by axis, in the major form of a format."""
    return shape if format == "csr" else shape[::-1]


def major(m: Matrix) -> Array:
    """Return the major form of a csr or csc, on its own buffers."""
    check(m)
    only_if(m.format in COMPRESSED)
    data, indices, indptr = map(lend_buffer, (m.data, m.indices, m.indptr))
    shape = major_shape(m.shape, m.format)
    only_if(len(indptr) == shape[0] + 1 and indptr[0] == 0 and indptr[-1] == len(indices) == len(data))
    only_if(indices.dtype == indptr.dtype and indices.dtype in _INDEX_DTYPES)
    only_if(indices.itemsize >= index_dtype(*shape, len(data)).itemsize)
    return wrap(Csr(data, indices, indptr, shape).borrow())


def csr_of(x: Array) -> Csr:
    """Return the buffers of a major form or of a result."""
    storage = x._storage if isinstance(x._storage, Csr) else ops.cast_storage(x, "csr")._storage
    assert isinstance(storage, Csr)
    return storage


def flipped(x: Array) -> Array:
    """Return the lazy transpose of a major form, with no event."""
    return wrap(csr_of(x).T)


def with_one_index_dtype(a: Array, b: Array) -> list[Array]:
    """Return two major forms with the wider of their index types."""
    pair = csr_of(a), csr_of(b)
    index = np.promote_types(pair[0].indices.dtype, pair[1].indices.dtype)
    patterns = [(x.indices.astype(index, copy=False), x.indptr.astype(index, copy=False)) for x in pair]
    return [wrap(Csr(x.data, *p, x.shape).borrow()) for x, p in zip(pair, patterns, strict=True)]


def is_canonical(x: Array) -> bool:
    """Tell whether the rows of a major form are sorted and free of repeats.

    SciPy's flag for this will not do: it goes stale when a caller writes to the indices, and to read it is to
    set it.
    """
    return sort.is_canonical(csr_of(x))


def is_finite(x: Array) -> bool:
    """Tell whether `x` stores no nan or inf."""
    return finite.scan(x._storage.data)


def without_warnings(result: Array) -> Array:
    """Return a result that SciPy computes with NumPy, unless NumPy may have warned or raised on the way."""
    only_if(np.geterr()["under"] == "ignore" and is_finite(result))
    return result


def without_zeros(x: Array) -> Array:
    """Drop the zeros that a result stores, as SciPy's merges and products do."""
    values = x._storage.data
    is_kept = values if values.dtype == bool else mapped(np.not_equal, values, 0)  # `all` is slow on numbers.
    return x if is_kept.all() else ops.eliminate_zeros(x)


def _index_buffers(m: Matrix) -> tuple[NDArray, ...]:
    """Return a matrix's indices. Those of a dia say nothing of a result's."""
    if m.format in COMPRESSED:
        return m.indices, m.indptr
    return tuple(m.coords) if m.format == "coo" else ()


def own(buffer: NDArray, operands: tuple[Matrix, ...], dtype: Any = None) -> NDArray:
    """Return a buffer of a result, as a copy if it is read-only or views an operand."""
    theirs = (other for m in operands for other in (m.data, *_index_buffers(m)))
    is_shared = any(np.may_share_memory(buffer, other) for other in theirs)
    is_ready = not is_shared and buffer.flags.writeable and (dtype is None or dtype == buffer.dtype)
    return buffer if is_ready else copied(buffer, dtype)


def hand_over(x: Array, format: str, *operands: Matrix) -> Matrix:
    """Return a result in major form as SciPy's array or matrix, whichever the first operand is."""
    matrix = csr_of(x)
    only_if(matrix.nnz)  # SciPy builds an empty result in another way, with other index types.
    # An array's indices are as wide as its operands' were. Those of a matrix are as narrow as can be.
    inherited = () if is_matrix(operands[0]) else (ids for m in operands for ids in _index_buffers(m))
    index = np.result_type(matrix.indices, *inherited)
    pattern = (own(buffer, operands, index) for buffer in (matrix.indices, matrix.indptr))
    kind = CLASSES[format, is_matrix(operands[0])]
    return kind((own(matrix.data, operands), *pattern), shape=major_shape(matrix.shape, format))

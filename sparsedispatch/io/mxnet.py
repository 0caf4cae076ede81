"""The files that ``mx.nd.save`` wrote: a list of arrays, then their names if they had any."""

import math
from typing import Any

import numpy as np

from ..algorithms import build
from ..arrays import Array
from ..storage import Dense, NDArray, Shape, Storage, as_values, check_shape
from . import assemble
from .source import Source, refusing_damage

# Version 1 has no storage field. Version 3 has NumPy's shapes, where no axes is a scalar and not "no array".
_V1, _V2, _V3 = 0xF993FAC8, 0xF993FAC9, 0xF993FACA
_DTYPES = ("<f4", "<f8", "<f2", "u1", "<i4", "i1", "<i8", "?", "<i2", "<u2", "<u4", "<u8")
_DENSE, _ROW_SPARSE, _CSR = range(3)  # also how many index arrays each has
_MAX_AXES = 32
_UNKNOWN = -1  # the count of axes of an uninitialised array, in version 3


class _Cursor:
    """A position in the file. ``mark`` is where the field or array that an error is about starts."""

    def __init__(self, source: Source) -> None:
        self.stream, self.size = source.random_access()
        self.offset = self.mark = 0

    def claim(self, nbytes: int, what: str) -> None:
        if nbytes > (left := self.size - self.offset):
            raise ValueError(f"{nbytes} bytes are needed for {what}, but {left} remain: cut off or corrupt")

    def values(self, dtype: np.dtype[Any], shape: Shape, what: str) -> NDArray:
        self.mark = self.offset
        nbytes = math.prod(shape) * dtype.itemsize
        self.claim(nbytes, what)
        found = np.empty(shape, dtype)
        self.offset += self.stream.readinto(found.reshape(-1).view(np.uint8))
        return found.view(np.uint8).astype(bool) if dtype.kind == "b" else as_values(found)

    def integer(self, code: str, what: str) -> int:
        return int(self.values(np.dtype(code), (), what))

    def shape(self, ndim: int | None = None, axis: str = "<i8") -> Shape:
        ndim = self.integer("<i4", "a shape") if ndim is None else ndim
        if not 0 <= ndim <= _MAX_AXES:
            raise ValueError(f"a shape cannot have {ndim} axes: the file is corrupt")
        return check_shape(self.values(np.dtype(axis), (ndim,), "a shape").tolist())

    def dtype(self) -> np.dtype[Any]:
        code = self.integer("<i4", "a dtype")
        if code == len(_DTYPES):
            raise ValueError(f"the dtype code is {code}, bfloat16, which NumPy lacks: save it as float32")
        if not 0 <= code < len(_DTYPES):
            raise ValueError(f"the dtype code is {code}, but only 0 to {len(_DTYPES) - 1} are known")
        return np.dtype(_DTYPES[code])


def _sparse(cursor: _Cursor, kind: int, shape: Shape, dtype: np.dtype[Any]) -> Array:
    layouts = [(cursor.dtype(), cursor.shape()) for _ in range(kind)]
    if any(len(axes) != 1 or index.kind not in "iu" for index, axes in layouts):
        raise ValueError("an index array is not a vector of integers")
    stored = layouts[-1][1] + (shape[1:] if kind == _ROW_SPARSE else ())
    data = cursor.values(dtype, stored, "the stored values")
    start = cursor.offset
    indices = [cursor.values(index, axes, "an index array") for index, axes in layouts]
    cursor.mark = start
    if kind == _ROW_SPARSE:
        built: Storage = build.rows_from_buffers(data, indices[0], shape)
    elif len(shape) == 2 and not len(data) and not len(indices[0]):  # A csr of zeros may have no indptr.
        built = assemble.from_coordinates(data, indices, shape)
    else:
        built = build.csr_from_buffers(data, indices[1], indices[0], shape)
    if built.nnz != data.size:
        raise ValueError("an index is repeated, which MXNet does not allow: the file is corrupt")
    return assemble.adopt(built)


def _array(cursor: _Cursor) -> Array | None:
    magic = cursor.integer("<u4", "an array")
    kind = cursor.integer("<i4", "a storage type") if magic in (_V2, _V3) else _DENSE
    if kind not in (_DENSE, _ROW_SPARSE, _CSR):
        raise ValueError(f"the storage type is {kind}, but must be 0 (dense), 1 (row_sparse) or 2 (csr)")
    if kind != _DENSE:
        cursor.shape()  # of the stored values, but it can be stale
    if magic == _V3:
        if (ndim := cursor.integer("<i4", "a shape")) == _UNKNOWN:
            return None
        shape = cursor.shape(ndim)
    else:  # The oldest format has no magic, and starts with its count of axes.
        shape = cursor.shape() if magic in (_V1, _V2) else cursor.shape(magic, "<u4")
        if not shape:
            return None
    cursor.integer("<i8", "a device")
    dtype = cursor.dtype()
    if kind == _DENSE:
        return Array._wrap(Dense(cursor.values(dtype, shape, f"the values of shape {shape}")))
    return _sparse(cursor, kind, shape, dtype)


def _contents(cursor: _Cursor) -> list[Array | None] | dict[str, Array | None]:
    if cursor.integer("<u8", "the header") != 0x112 or cursor.integer("<u8", "the header") != 0:
        raise ValueError("the header is not MXNet's")
    count = cursor.integer("<u8", "the count of arrays")
    cursor.claim(4 * count, f"{count} arrays")
    arrays = [_array(cursor) for _ in range(count)]
    names = cursor.integer("<u8", "the count of names")
    if names not in (0, count):
        raise ValueError(f"there are {names} names for {count} arrays")
    named: dict[str, Array | None] = {}
    for array in arrays[:names]:
        length = cursor.integer("<u8", "a name")
        name = cursor.values(np.dtype(np.uint8), (length,), "a name").tobytes().decode()
        if name in named:
            raise ValueError(f"two arrays are named {name!r}")
        named[name] = array
    cursor.mark = cursor.offset
    if cursor.offset < cursor.size:
        raise ValueError(f"{cursor.size - cursor.offset} bytes follow the end: the file is corrupt")
    return named or arrays


def read(source: Source) -> list[Array | None] | dict[str, Array | None]:
    """Return the arrays by name, or in a list. One that was saved uninitialised is None."""
    cursor = _Cursor(source)
    with refusing_damage(lambda: f"offset {cursor.mark}"):
        return _contents(cursor)

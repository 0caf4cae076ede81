"""MATLAB's MAT files up to version 7.2, which SciPy decodes.

SciPy trusts the tags that frame each element, and a corrupt one can crash the process. So it is given one
variable at a time, unpacked, after every tag in it has been checked.
"""

import io
import math
import struct
import zlib
from collections.abc import Iterator
from typing import IO, Any

import numpy as np

from ..algorithms import build
from ..arrays import Array
from ..storage import Dense, as_values
from . import assemble
from .source import Source, refusing_damage

_HEADER = 128  # bytes, which end in the mark of the byte order
_MATRIX, _COMPRESSED = 14, 15  # types of elements
_PLAIN = frozenset((1, 2, 3, 4, 5, 6, 7, 9, 12, 13, 16, 17, 18))  # those of numbers and of text
_CELL, _STRUCT, _OBJECT, _CHAR, _SPARSE, _FUNCTION, _OPAQUE = 1, 2, 3, 4, 5, 16, 17  # classes of matrices
_COMPLEX = 0x800  # among a matrix's flags
# The plain elements that start a matrix of each class: flags, shape, name, and then its own.
_LEADING = {_CELL: 3, _STRUCT: 5, _OBJECT: 6, _CHAR: 4, _SPARSE: 6, _FUNCTION: 3, _OPAQUE: 4}
_NUMERIC = range(6, 16)


def _elements(data: memoryview, order: str) -> Iterator[tuple[int, memoryview]]:
    """Yield the type and the contents of each element in a matrix."""
    while data:
        kind, size = struct.unpack_from(f"{order}II", data)
        start, stop = 8, 8 + size + -size % 8
        if kind >> 16:  # One of up to 4 bytes shares a word for both.
            kind, size, start, stop = kind & 0xFFFF, kind >> 16, 4, 8
        if start + size > min(stop, len(data)):
            raise ValueError(f"an element claims {size} bytes, past its matrix's end: the file is corrupt")
        yield kind, data[start : start + size]
        data = data[stop:]


def _check_matrix(data: memoryview, order: str) -> bool:
    """Check the tags of a matrix and of all within it. Return whether it holds a dense complex array."""
    if not data:
        return False
    kinds, parts = zip(*_elements(data, order), strict=True)
    flags, _ = struct.unpack(f"{order}II", parts[0])
    kind, is_complex = flags & 0xFF, bool(flags & _COMPLEX)
    leading = _LEADING.get(kind, 4) + (is_complex and (kind == _SPARSE or kind in _NUMERIC))
    inner = int(kind in (_FUNCTION, _OPAQUE))
    if kind in (_CELL, _STRUCT, _OBJECT):
        inner = math.prod(np.frombuffer(parts[1], f"{order}i4").tolist())
        assemble.check_expansion(8 * inner, len(data), f"an array of {inner} cells")
    if kind in (_STRUCT, _OBJECT):
        inner *= len(parts[leading - 1]) // struct.unpack(f"{order}I", parts[leading - 2])[0]  # the fields
    is_known = kind in _LEADING or kind in _NUMERIC
    is_framed = _PLAIN.issuperset(kinds[:leading]) and set(kinds[leading:]) <= {_MATRIX}
    if not (is_known and is_framed and len(kinds) == leading + inner):
        raise ValueError(f"the elements of a matrix do not fit its class, {kind}: the file is corrupt")
    complex_within = [_check_matrix(part, order) for part in parts[leading:]]
    return any(complex_within) or (is_complex and kind in _NUMERIC)


def _next_variable(stream: IO[bytes], left: int, order: str) -> bytes:
    """Return the next element of a file with its tag, unpacked."""
    tag = stream.read(8)
    kind, size = struct.unpack(f"{order}II", tag)
    if size > left - 8:
        raise ValueError(f"a variable claims {size} bytes, but {left - 8} remain: it is cut off or corrupt")
    contents = stream.read(size)
    if kind != _COMPRESSED:
        return tag + contents
    unpacker = zlib.decompressobj()
    _, unpacked = struct.unpack(f"{order}II", zlib.decompressobj().decompress(contents, 8))
    assemble.check_expansion(unpacked, size, "a variable")
    element = unpacker.decompress(contents, 8 + unpacked + 1)
    if not unpacker.eof:
        raise ValueError("a compressed variable is cut off or corrupt")
    return element


def _arrays(path: str, value: Any) -> Iterator[tuple[str, Array]]:
    """Yield the numeric arrays in what SciPy made of a variable. Cells count from 0, in MATLAB's order."""
    if getattr(value, "format", None) == "coo":
        yield path, assemble.adopt(assemble.from_coordinates(value.data, value.coords, value.shape))
    elif hasattr(value, "tocoo"):
        yield path, assemble.adopt(build.from_scipy(value))
    elif type(value) is not np.ndarray:  # an object or a function
        return
    elif value.dtype.kind in "biufc":
        yield path, assemble.adopt(Dense(as_values(value if value.flags.writeable else value.copy())))
    elif value.dtype.names:
        for at, record in enumerate(value.ravel("F")):
            owner = path if value.size == 1 else f"{path}/{at}"
            for field in value.dtype.names:
                yield from _arrays(f"{owner}/{field}", record[field])
    elif value.dtype == object:
        for at, cell in enumerate(value.ravel("F")):
            yield from _arrays(f"{path}/{at}", cell)


def _decode(stream: IO[bytes], own_dtypes: bool) -> Iterator[tuple[str, Array]]:
    import scipy.io

    # Text is not wanted, and joining that of a corrupt shape into strings would crash.
    variables = scipy.io.loadmat(stream, spmatrix=False, mat_dtype=own_dtypes, chars_as_strings=False)
    for name, value in variables.items():
        if not name.startswith("__"):
            yield from _arrays(name, value)


def read(source: Source) -> dict[str, Array]:
    """Return every numeric array by its name. A sparse one is lazily transposed."""
    (stream, size), offset = source.random_access(), 0
    found: dict[str, Array] = {}
    with refusing_damage(lambda: f"offset {offset}"):
        header = stream.read(_HEADER)
        if 0 in header[:4]:  # Version 4, which has no tags, and which SciPy reads in Python.
            return dict(_decode(io.BytesIO(header + stream.read()), False))
        if not header.endswith((b"\0\1IM", b"\1\0MI")) or len(header) < _HEADER:
            raise ValueError("the header is cut off or corrupt")
        order = "<" if header.endswith(b"IM") else ">"
        while (offset := stream.tell()) < size:
            element = _next_variable(stream, size - offset, order)
            ((kind, contents),) = _elements(memoryview(element), order)
            if kind != _MATRIX:
                raise ValueError(f"a variable has the unknown type {kind}: the file is corrupt")
            # MATLAB packs whole doubles as integers. SciPy restores them, but then drops imaginary parts.
            own_dtypes = not _check_matrix(contents, order)
            found.update(_decode(io.BytesIO(header + element), own_dtypes))
        if size == _HEADER:
            raise ValueError("no variable follows the header: the file is cut off")
    return found

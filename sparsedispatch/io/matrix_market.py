"""Matrix Market files. SciPy only writes them: its reader takes ``1,5`` for 1, and trusts the header."""

import io
import re
from collections.abc import Iterator
from itertools import chain, islice
from typing import IO, Any

import attrs
import numpy as np

from ..backends.tokens import NUMBER, LineError, converter, not_a_number, quote
from ..storage import Dense, NDArray, Storage, coo
from . import assemble
from .source import Source

_INDEX = rb"\+?+[0-9]++"
_REAL = NUMBER.replace(b"[eE]", b"[eEdD]")  # Fortran writes 1.0D+00
_FIELDS: dict[str, tuple[list[bytes], type[np.generic]]] = {
    "real": ([_REAL], np.float64),
    "double": ([_REAL], np.float64),
    "complex": ([_REAL, _REAL], np.complex128),
    "integer": ([rb"[-+]?+[0-9]++"], np.int64),
    "unsigned-integer": ([_INDEX], np.uint64),
    "pattern": ([], np.float64),
}
_BANNER = {
    "object": ("matrix",),
    "format": ("coordinate", "array"),
    "field": tuple(_FIELDS),
    "symmetry": ("general", "symmetric", "skew-symmetric", "hermitian"),
}
_FROM_FORTRAN = bytes.maketrans(b"dD", b"ee")
_ENTRY = re.compile(rb"(?m)^[ \t]*+[^%\s]")
_LONG_EXPONENT = re.compile(rb"\.[0-9]++(?=[-+][0-9]{3}\s)")  # Fortran drops the letter: 1.0-100
_WRITE_STEP = 1 << 18


@attrs.frozen
class _Header:
    layout: str
    field: str
    symmetry: str
    shape: tuple[int, int]
    entries: int
    line: int  # of the sizes

    @property
    def tokens(self) -> list[bytes]:
        """The grammar of each field of an entry."""
        return [_INDEX, _INDEX] * (self.layout == "coordinate") + _FIELDS[self.field][0]


def _banner(line: bytes) -> list[str]:
    words = line.decode(errors="replace").lower().partition("matrixmarket")[2].split()[: len(_BANNER)]
    if len(words) < len(_BANNER):
        raise ValueError(f"the banner needs 4 words after %%MatrixMarket ({', '.join(_BANNER)})")
    for word, (what, known) in zip(words, _BANNER.items(), strict=True):
        if word not in known:
            raise ValueError(f"the {what} is {quote(word.encode())}, but must be {' or '.join(known)}")
    if words[1:3] == ["array", "pattern"]:
        raise ValueError("an array file lists values, so its field cannot be pattern")
    if words[2:] == ["unsigned-integer", "skew-symmetric"]:
        raise ValueError("a skew-symmetric matrix cannot be unsigned")
    return words[1:]


def _sizes(line: bytes, number: int, layout: str, field: str, symmetry: str) -> _Header:
    words = line.partition(b"%")[0].split()
    names = ["rows", "columns", "entries"][: 3 if layout == "coordinate" else 2]
    if len(words) != len(names) or not all(re.fullmatch(rb"\+?[0-9]{1,19}", word) for word in words):
        raise ValueError(f"expected the counts of {', '.join(names)}, but found {quote(line.strip())}")
    rows, columns, *entries = sizes = [int(word) for word in words]
    if max(sizes) >= 2**63 or (layout == "array" and max(sizes) >= 2**59):
        raise ValueError(f"the size {max(sizes)} is too large")
    if symmetry != "general" and rows != columns:
        raise ValueError(f"a {symmetry} matrix must be square, not {rows} x {columns}")
    if not entries:
        triangle = rows * (rows - 1 if symmetry == "skew-symmetric" else rows + 1) // 2
        entries = [rows * columns if symmetry == "general" else triangle]
    return _Header(layout, field, symmetry, (rows, columns), entries[0], number)


def _header(pieces: Iterator[bytes]) -> tuple[_Header, bytes]:
    """Read up to the sizes, and return the rest of their piece too."""
    banner: list[str] = []
    number = 0
    for piece in map(io.BytesIO, pieces):
        for line in piece:
            number += 1
            try:
                if not banner and line.strip():
                    banner = _banner(line)
                elif _ENTRY.match(line):
                    return _sizes(line, number, *banner), piece.read()
            except ValueError as error:
                raise LineError(number, str(error)) from None
    raise LineError(number, "the file ends before the line of sizes: it is cut off")


def _fault(line: bytes, header: _Header) -> str:
    """Say why `line` is not an entry."""
    words, tokens = line.partition(b"%")[0].split(), header.tokens
    for place, (word, token) in enumerate(zip(words, tokens, strict=False)):
        if not re.fullmatch(_REAL, word):
            return not_a_number(word)
        if not re.fullmatch(token, word):
            if header.layout == "coordinate" and place < 2:
                return f"the {('row', 'column')[place]} index {quote(word)} is not a positive integer"
            return f"{quote(word)} does not fit the banner's field, which is {header.field}"
    kind = f"{header.layout} {header.field}"
    return f"an entry in {kind} format has {len(tokens)} fields, but found {quote(line.strip())}"


def _line_of(entry: int, piece: bytes) -> int:
    """Return the line of `piece` that holds an entry, which is counted from 0."""
    return piece.count(b"\n", 0, next(islice(_ENTRY.finditer(piece), entry, None)).start()) + 1


def _parse(piece: bytes, header: _Header) -> list[NDArray]:
    """Return the values of the entries in some whole lines, then any rows and columns."""
    piece = _LONG_EXPONENT.sub(rb"\g<0>e", piece)
    entry = rb"[ \t]++".join(header.tokens)
    valid = re.match(rb"(?:[ \t]*+(?:%s[ \t]*+)?+(?:%%.*+)?+\n)*+" % entry, piece)
    if valid and (stop := valid.end()) < len(piece):
        raise LineError(piece.count(b"\n", 0, stop) + 1, _fault(piece[stop:].partition(b"\n")[0], header))
    words = re.sub(rb"%.*+", b"", piece).translate(_FROM_FORTRAN).split()
    dtype, axes = np.dtype(_FIELDS[header.field][1]), 2 * (header.layout == "coordinate")
    fields: list[list[Any]] = [[] for _ in header.tokens]
    for place, field in enumerate(fields):
        try:
            field.extend(map(int if place < axes else converter(dtype), words[place :: len(fields)]))
        except ValueError as error:
            raise LineError(_line_of(len(field), piece), str(error)) from None
    for at, (row, column) in enumerate(zip(*fields[:axes], strict=True)):
        if not (0 < row <= header.shape[0] and 0 < column <= header.shape[1]):
            limits = f"the matrix is {header.shape[0]} x {header.shape[1]}, and indices start at 1"
            raise LineError(_line_of(at, piece), f"the entry '{row} {column}' is out of range: {limits}")
    parts = fields[axes:] or [[1] * len(fields[0])]
    values = np.array(list(map(complex, *parts)) if len(parts) == 2 else parts[0], dtype)
    return [values, *(np.array(field, np.int64) - 1 for field in fields[:axes])]


def _check_skew(parts: list[NDArray], piece: bytes) -> None:
    if len(parts) > 1 and (wrong := (parts[1] == parts[2]) & (parts[0] != 0)).any():
        raise LineError(
            _line_of(int(wrong.argmax()), piece), "a skew-symmetric matrix must have a zero diagonal"
        )
    if parts[0].dtype == np.int64 and (wrong := parts[0] == -(2**63)).any():
        raise LineError(
            _line_of(int(wrong.argmax()), piece), "the negative of this value does not fit in int64"
        )


def _entries(pieces: Iterator[bytes], header: _Header) -> list[NDArray]:
    found, lines, seen = [], header.line, 0
    for piece in pieces:
        try:
            found.append(parts := _parse(piece, header))
            if header.symmetry == "skew-symmetric":
                _check_skew(parts, piece)
            if seen + len(parts[0]) > header.entries:
                cause = f"more entries than the {header.entries} that line {header.line} declares"
                raise LineError(_line_of(header.entries - seen, piece), cause)
        except LineError as error:
            raise error.after(lines) from None
        seen += len(parts[0])
        lines += piece.count(b"\n")
    if seen < header.entries:
        cause = f"line {header.line} declares {header.entries}: it is cut off, or the header is wrong"
        raise LineError(lines, f"the file ends after {seen} entries, but {cause}")
    return [np.concatenate(parts) for parts in zip(*found, strict=True)]


def _mirrored(values: NDArray, symmetry: str) -> NDArray:
    return -values if symmetry == "skew-symmetric" else values.conj() if symmetry == "hermitian" else values


def _dense(values: NDArray, header: _Header) -> Dense:
    if header.symmetry == "general":
        return Dense(np.array(values.reshape(header.shape, order="F"), order="C"))
    out = np.zeros(header.shape, values.dtype)
    columns, rows = np.triu_indices(len(out), header.symmetry == "skew-symmetric")
    out[columns, rows] = _mirrored(values, header.symmetry)
    out[rows, columns] = values
    return Dense(out)


def _check_one_triangle(rows: NDArray, columns: NDArray, symmetry: str) -> None:
    upper = rows < columns
    if upper.any() and (rows > columns).any():
        order, is_first = coo.runs(np.maximum(rows, columns), np.minimum(rows, columns))
        if (both := ~is_first[1:] & np.diff(upper[order])).any():
            row, column = rows[order[both.argmax()]] + 1, columns[order[both.argmax()]] + 1
            raise ValueError(
                f"entries ({row}, {column}) and ({column}, {row}) are both listed, but a {symmetry} file "
                "holds one triangle: write general in the banner if it holds both"
            )


def read(source: Source) -> Storage:
    """Return a coordinate file as csr, and an array file as dense."""
    pieces = source.lines()
    header, rest = _header(pieces)
    values, *coordinates = _entries(chain([rest], pieces), header)
    if header.layout == "array":
        return _dense(values, header)
    rows, columns = coordinates
    try:
        if header.symmetry != "general":
            _check_one_triangle(rows, columns, header.symmetry)
            off = rows != columns
            values = np.concatenate([values, _mirrored(values[off], header.symmetry)])
            rows, columns = np.concatenate([rows, columns[off]]), np.concatenate([columns, rows[off]])
        return assemble.from_coordinates(values, (rows, columns), header.shape)
    except ValueError as error:
        raise LineError(header.line, str(error)) from None


def _widened(values: NDArray) -> tuple[str, NDArray]:
    """Return the field for `values`, and them in the dtype that it is read as."""
    field = {"f": "real", "c": "complex"}.get(values.dtype.kind, "integer")
    if values.dtype == np.uint64 and values.max(initial=0) >= 2**63:
        field = "unsigned-integer"
    with np.errstate(all="ignore"):
        wide = values.astype(_FIELDS[field][1], copy=False)
    if values.itemsize > wide.itemsize and not np.array_equal(wide, values, equal_nan=True):
        raise ValueError(f"Matrix Market would round these {values.dtype} values: cast them, or save as .npz")
    return field, wide


def write(stream: IO[bytes], x: Storage) -> None:
    """Write a matrix as a general one, with digits that give back each value."""
    import scipy.io
    import scipy.sparse

    if x.ndim != 2:
        raise ValueError(f"Matrix Market holds a 2-D array, not one of shape {x.shape}: save it as .npz")
    is_dense = isinstance(x, Dense)
    field, values = _widened(x.data.ravel("F" if is_dense else "C"))
    coords = [] if is_dense else x.to_coo().coords
    layout, count = ("array", "") if is_dense else ("coordinate", f" {len(values)}")
    stream.write(
        f"%%MatrixMarket matrix {layout} {field} general\n{x.shape[0]} {x.shape[1]}{count}\n".encode()
    )
    for start in range(0, len(values), _WRITE_STEP):
        step = slice(start, start + _WRITE_STEP)
        part: Any = values[step, None]
        if not is_dense:
            part = scipy.sparse.coo_array((values[step], [axis[step] for axis in coords]), shape=x.shape)
        # Through memory, so that a full disk raises here and not inside SciPy's C++ stream.
        formatted = io.BytesIO()
        scipy.io.mmwrite(formatted, part, symmetry="general")
        stream.write(re.sub(rb"\A(?:%.*\n)*.*\n", b"", formatted.getvalue(), count=1))

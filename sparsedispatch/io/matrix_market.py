"""Matrix Market files.

SciPy converts the numbers, but it reads ``1,5`` as 1, allocates what a header claims, and can crash on
malformed text. So it sees only pieces that have passed a strict grammar, each under a header of ours that
counts their entries. Symmetry is expanded here, where it can be checked.
"""

import io
import re
from collections.abc import Iterator
from itertools import chain, islice
from typing import IO, Any

import attrs
import numpy as np

from ..algorithms import convert
from ..storage import Dense, NDArray, Rows, Storage
from . import assemble, text
from .source import Source
from .text import LineError, quote

_INDEX = rb"\+?+[0-9]++"
_REAL = text.NUMBER.replace(b"[eE]", b"[eEdD]")  # Fortran writes 1.0D+00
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
_FOR_SCIPY = bytes.maketrans(b"dD\t", b"ee ")
_DIGITS_AS_ZERO = bytes.maketrans(b"123456789", b"000000000")
_ENTRY = re.compile(rb"(?m)^[ \t]*+[^%\s]")
_NO_ENTRY = re.compile(rb"(?m)^[ \t]*+(?:%.*+)?\n|%.*+")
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
            return text.not_a_number(word)
        if not re.fullmatch(token, word):
            if header.layout == "coordinate" and place < 2:
                return f"the {('row', 'column')[place]} index {quote(word)} is not a positive integer"
            return f"{quote(word)} does not fit the banner's field, which is {header.field}"
    kind = f"{header.layout} {header.field}"
    return f"an entry in {kind} format has {len(tokens)} fields, but found {quote(line.strip())}"


def _line_of(entry: int, piece: bytes) -> int:
    """Return the line of `piece` that holds an entry, which is counted from 0."""
    return piece.count(b"\n", 0, next(islice(_ENTRY.finditer(piece), entry, None)).start()) + 1


def _convert(body: bytes, count: int, header: _Header) -> list[NDArray]:
    """Return the values of `count` checked lines, then any rows and columns. Errors count entries."""
    import scipy.io

    sizes = f"{count} 1" if header.layout == "array" else f"{header.shape[0]} {header.shape[1]} {count}"
    top = f"%%MatrixMarket matrix {header.layout} {header.field} general\n{sizes}\n".encode()
    plain = body.translate(_FOR_SCIPY, b"+") if any(byte in body for byte in b"+dD\t") else body
    try:
        found = scipy.io.mmread(io.BytesIO(top + plain), spmatrix=False)
    except (ValueError, OverflowError) as error:
        place = re.match(r"Line (\d+): (.*?)\.?$", str(error))
        entry, cause = (int(place[1]) - 3, place[2].lower()) if place else (0, str(error))
        entry = min(max(entry, 0), count - 1)
        line = quote(body.split(b"\n", entry + 1)[entry].strip())
        limits = f"the matrix is {header.shape[0]} x {header.shape[1]}, and indices start at 1"
        raise LineError(entry, f"{cause} in {line}" + f": {limits}" * ("index" in cause)) from None
    parts = [found.ravel()] if header.layout == "array" else [found.data, *found.coords]
    if header.symmetry == "skew-symmetric":
        if len(parts) > 1 and (wrong := (parts[1] == parts[2]) & (parts[0] != 0)).any():
            raise LineError(int(wrong.argmax()), "a skew-symmetric matrix must have a zero diagonal")
        if header.field == "integer" and (wrong := parts[0] == -(2**63)).any():
            raise LineError(int(wrong.argmax()), "the negative of this value does not fit in int64")
    return parts


def _entries(pieces: Iterator[bytes], header: _Header) -> list[NDArray]:
    entry = rb"[ \t]++".join(header.tokens)
    is_bare = re.compile(rb"[ \t]*+%s[ \t]*+" % entry).fullmatch
    commented = re.compile(rb"(?:[ \t]*+(?:%s[ \t]*+)?+(?:%%.*+)?+\n)*+" % entry)
    nowhere = [np.empty(0, np.int32)] * (2 if header.layout == "coordinate" else 0)
    found = [[np.empty(0, _FIELDS[header.field][1]), *nowhere]]
    lines, seen = header.line, 0
    for piece in pieces:
        # With every digit made 0, a piece has few distinct lines to check.
        forms = piece.translate(_DIGITS_AS_ZERO).split(b"\n")[:-1]
        body, count = piece, len(forms)
        if not all(map(is_bare, set(forms))):
            piece = _LONG_EXPONENT.sub(rb"\g<0>e", piece)
            valid = commented.match(piece)
            if valid and (stop := valid.end()) < len(piece):
                line = piece[stop : piece.index(b"\n", stop)]
                raise LineError(lines + piece.count(b"\n", 0, stop) + 1, _fault(line, header))
            body = _NO_ENTRY.sub(b"", piece)
            count = body.count(b"\n")
        try:
            if seen + count > header.entries:
                cause = f"more entries than the {header.entries} that line {header.line} declares"
                raise LineError(header.entries - seen, cause)
            if count:
                found.append(_convert(body, count, header))
        except LineError as error:
            raise LineError(lines + _line_of(error.line, piece), error.cause) from None
        seen += count
        lines += len(forms)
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
    upper, lower = rows < columns, rows > columns
    if upper.any() and lower.any():
        above = np.unique(np.column_stack([columns[upper], rows[upper]]), axis=0)
        below = np.unique(np.column_stack([rows[lower], columns[lower]]), axis=0)
        pairs, counts = np.unique(np.concatenate([above, below]), axis=0, return_counts=True)
        if counts.max() > 1:
            row, column = (pairs[counts.argmax()] + 1).tolist()
            raise ValueError(
                f"entries ({row}, {column}) and ({column}, {row}) are both listed, but a {symmetry} file "
                "holds one triangle: write general in the banner if it holds both"
            )


def read(source: Source) -> Storage:
    """Return a coordinate file as csr, and an array file as dense."""
    pieces = text.lines(source.chunks())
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
        return assemble.from_coordinates(values, rows, columns, header.shape)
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
    if isinstance(x, Rows):
        width = x.shape[1] if x.nnz else 0
        rows, columns = x.indices.repeat(width), np.tile(np.arange(width), len(x.indices))
    elif not is_dense:
        rows, columns = convert.coordinates(x)  # type: ignore[arg-type]
    layout, count = ("array", "") if is_dense else ("coordinate", f" {len(values)}")
    stream.write(
        f"%%MatrixMarket matrix {layout} {field} general\n{x.shape[0]} {x.shape[1]}{count}\n".encode()
    )
    for start in range(0, len(values), _WRITE_STEP):
        step = slice(start, start + _WRITE_STEP)
        part: Any = values[step, None]
        if not is_dense:
            part = scipy.sparse.coo_array((values[step], (rows[step], columns[step])), shape=x.shape)
        # Through memory, so that a full disk raises here and not inside SciPy's C++ stream.
        formatted = io.BytesIO()
        scipy.io.mmwrite(formatted, part, symmetry="general")
        stream.write(re.sub(rb"\A(?:%.*\n)*.*\n", b"", formatted.getvalue(), count=1))

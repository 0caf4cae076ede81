"""Matrix Market files. SciPy only writes them: its reader takes ``1,5`` for 1, and trusts the header."""

import io
import re
from collections.abc import Iterator
from itertools import chain
from typing import IO, Any

import attrs
import numpy as np

from ..backends.matrix_market import ENTRY, Entries, Grammar, line_of, scan_entries
from ..backends.tokens import LineError, quote
from ..storage import Dense, NDArray, Storage, coo, index_dtype
from . import assemble
from .pieces import Parser, Vector
from .source import Source

# The count of numbers in each entry, and the dtype of the result.
_FIELDS: dict[str, tuple[int, type[np.generic]]] = {
    "real": (1, np.float64),
    "double": (1, np.float64),
    "float": (1, np.float64),
    "complex": (2, np.complex128),
    "integer": (1, np.int64),
    "unsigned-integer": (1, np.uint64),
    "pattern": (0, np.float64),
}
_BANNER = {
    "object": ("matrix",),
    "format": ("coordinate", "array"),
    "field": tuple(_FIELDS),
    "symmetry": ("general", "symmetric", "skew-symmetric", "hermitian"),
}
_WRITE_STEP = 1 << 18  # entries formatted at a time


@attrs.frozen
class _Header:
    layout: str
    field: str
    symmetry: str
    shape: tuple[int, int]
    entries: int
    line: int  # of the sizes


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
                elif ENTRY.match(line):
                    return _sizes(line, number, *banner), piece.read()
            except ValueError as error:
                raise LineError(number, str(error)) from None
    raise LineError(number, "the file ends before the line of sizes: it is cut off")


def _grammar(header: _Header, start: bytes) -> Grammar:
    """Return what each entry holds, given the text that they `start` in."""
    numbers, dtype = _FIELDS[header.field]
    first = re.search(rb"(?m)^[ \t]*+[^%\s][^%\n]*", start)
    if header.field == "pattern" and first and len(first[0].split()) == 3:
        numbers = 1  # Some files of the SuiteSparse collection keep their values under this banner.
    return Grammar(2 * (header.layout == "coordinate"), numbers, np.empty(0, dtype).real.dtype, header.shape)


class _Reader(Parser[tuple[Entries, bytes], Entries]):
    """One pass over the entries, which holds them to the header."""

    def __init__(self, header: _Header, grammar: Grammar) -> None:
        super().__init__(header.line)
        self.header, self.grammar, self.seen = header, grammar, 0

    def parse(self, piece: bytes, offset: int) -> tuple[tuple[Entries, bytes], int]:
        coords, numbers, lines = found = scan_entries(piece, self.grammar, self.bytes)
        if self.header.symmetry == "skew-symmetric":
            is_set = numbers.any(axis=1) | (self.header.field == "pattern")
            if len(coords) and (wrong := (coords[0] == coords[1]) & is_set).any():
                cause = "a skew-symmetric matrix must have a zero diagonal"
                raise LineError(line_of(wrong.argmax(), piece), cause)
            if self.header.field == "integer" and (wrong := numbers == -(2**63)).any():
                cause = "the negative of this value does not fit in int64"
                raise LineError(line_of(wrong.argmax(), piece), cause)
        return (found, piece), lines

    def accept(self, parsed: tuple[Entries, bytes]) -> Entries:
        (found, piece), header = parsed, self.header
        if len(found.numbers) > (room := header.entries - self.seen):
            cause = f"more entries than the {header.entries} that line {header.line} declares"
            raise LineError(self.lines + line_of(room, piece), cause)
        self.seen += len(found.numbers)
        return found


def _entries(source: Source) -> tuple[_Header, list[NDArray], NDArray]:
    """Return a file's header, the rows and columns of its entries if it lists them, and their values."""
    pieces = source.lines()
    header, rest = _header(pieces)
    grammar = _grammar(header, rest)
    vectors = [Vector(dtype) for dtype in (*[index_dtype(*header.shape)] * grammar.axes, grammar.dtype)]

    def store(found: Entries) -> None:
        for vector, part in zip(vectors, (*found.coords, found.numbers.reshape(-1)), strict=True):
            vector.extend(part)

    reader = _Reader(header, grammar)
    reader.drain(chain([rest], pieces), store)
    if reader.seen < header.entries:
        cause = f"line {header.line} declares {header.entries}: it is cut off, or the header is wrong"
        raise LineError(reader.lines, f"the file ends after {reader.seen} entries, but {cause}")
    *coords, numbers = (vector.finish() for vector in vectors)
    if header.field != "pattern":
        return header, coords, numbers.view(_FIELDS[header.field][1])
    if grammar.numbers:
        source.warn("the banner says pattern, so the values are ignored: write real there to read them")
    return header, coords, np.ones(reader.seen)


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
    header, coordinates, values = _entries(source)
    if header.layout == "array":
        return _dense(values, header)
    rows, columns = coordinates
    try:
        if header.symmetry != "general":
            _check_one_triangle(rows, columns, header.symmetry)
            off = rows != columns
            values = np.concatenate([values, _mirrored(values[off], header.symmetry)])
            rows, columns = np.concatenate([rows, columns[off]]), np.concatenate([columns, rows[off]])
        return assemble.from_coordinates(values, (rows, columns), header.shape, checked=True)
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

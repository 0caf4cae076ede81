"""Reading LIBSVM / svmlight files, whole or by byte range."""

import numbers
import operator
import os
from collections.abc import Iterator
from itertools import islice
from typing import IO, Any, Literal, TypeAlias

import attrs
import numpy as np
import numpy.typing as npt

from .. import settings
from ..backends import pool, tiers
from ..storage import Csr, NDArray, check_dtype
from . import sniff, text
from .libsvm_parse import Piece, parse
from .libsvm_rows import Block, Collector, LibsvmData
from .source import CHUNK, File, Source, naming, open_source
from .text import LineError

Base: TypeAlias = bool | Literal["auto"]

_BYTES_PER_ELEMENT = 16  # of text, when it is weighed against the wait for the compiler


def check_count(name: str, value: Any, least: int) -> int:
    """Return an argument that must be an integer from `least` up."""
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise TypeError(f"{name} must be an integer, not {value!r}")
    if not least <= int(value) < 2**63 - 1:
        raise ValueError(f"{name} must be from {least} to 2**63 - 2, not {value}")
    return int(value)


@attrs.frozen
class Options:
    """How to read a file. ``zero_based`` is None while it is "auto"."""

    n_features: int | None
    zero_based: bool | None
    multilabel: bool
    dtype: np.dtype[Any]
    n_labels: int | None

    @classmethod
    def of(
        cls,
        n_features: int | None = None,
        zero_based: Base = "auto",
        multilabel: bool = False,
        dtype: npt.DTypeLike = "float64",
        n_labels: int | None = None,
    ) -> "Options":
        """Check a user's arguments."""
        if zero_based not in (True, False, "auto"):
            raise ValueError(f"zero_based must be True, False or 'auto', not {zero_based!r}")
        if n_labels is not None and not multilabel:
            raise ValueError("n_labels needs multilabel=True")
        return cls(
            None if n_features is None else check_count("n_features", n_features, 0),
            None if zero_based == "auto" else bool(zero_based),
            bool(multilabel),
            check_dtype(dtype),
            None if n_labels is None else check_count("n_labels", n_labels, 0),
        )


class Reader:
    """One pass over a text. It makes the checks that span lines, and notes what it has seen."""

    def __init__(self, options: Options) -> None:
        self.options = options
        self._compiled = False
        self.lines = 0
        self.zero_line: int | None = None  # the first with index 0
        self.top_line: int | None = None  # the first with index n_features
        self.list_line: int | None = None  # the first with several labels
        self.has_qid: bool | None = None
        self.index_extent = self.label_extent = 0
        self.why_one_based = "zero_based=False: pass zero_based=True if the file counts from 0"

    def _parse(self, piece: bytes) -> Piece | LineError:
        try:
            return parse(piece, self.options.multilabel, self.options.dtype, self._compiled)
        except LineError as error:  # Returned, so that the first in the file wins on any number of threads.
            return error

    def _next_jobs(self, pieces: Iterator[bytes], at_once: int) -> list[tuple[Any, ...]]:
        group = list(islice(pieces, at_once))
        if group and not self._compiled:
            self._compiled = tiers.use_compiled(sum(map(len, group)) // _BYTES_PER_ELEMENT, hot="libsvm")
        return [(self._parse, piece) for piece in group]

    def _accept(self, parsed: list[Piece | LineError]) -> Iterator[Block]:
        for piece in parsed:
            if isinstance(piece, LineError):
                raise piece.after(self.lines)
            if len(piece.row_lines):
                self._check(piece, piece.row_lines + self.lines)
                yield Block(piece.X, piece.y, piece.qid if self.has_qid else None)
            self.lines += piece.lines

    def _check(self, piece: Piece, lines: NDArray) -> None:
        def first(x: Csr, where: NDArray) -> tuple[int, int]:
            at = int(where.argmax())
            return int(lines[x.indptr.searchsorted(at, "right") - 1]), int(x.indices[at])

        X, y, options = piece.X, piece.y, self.options
        if self.has_qid is None:
            self.has_qid = bool(piece.has_qid[0])
        if (odd := piece.has_qid != self.has_qid).any():
            cause = (
                "no qid, but earlier rows have one" if self.has_qid else "a qid, but earlier rows have none"
            )
            raise LineError(int(lines[odd.argmax()]), f"this row has {cause}")
        if self.zero_line is None and X.nnz and X.indices.min() == 0:
            self.zero_line = first(X, X.indices == 0)[0]
            if options.zero_based is False:
                raise LineError(self.zero_line, f"index 0 cannot occur, given {self.why_one_based}")
        if (width := options.n_features) is not None:
            if X.shape[1] > (bound := width + (not options.zero_based)):
                line, index = first(X, X.indices >= bound)
                raise LineError(line, f"index {index} is out of range for n_features={width}")
            if self.top_line is None and X.shape[1] > width:
                self.top_line = first(X, X.indices == width)[0]
            if self.top_line and self.zero_line:
                cause = f"is out of range for n_features={width}, as line {self.zero_line} counts from 0"
                raise LineError(self.top_line, f"index {width} {cause}")
        self.index_extent = max(self.index_extent, X.shape[1])
        if isinstance(y, Csr):
            if options.n_labels is not None and y.shape[1] > options.n_labels:
                line, label = first(y, y.indices >= options.n_labels)
                raise LineError(line, f"the label {label} is out of range for n_labels={options.n_labels}")
            if self.list_line is None and (several := np.diff(y.indptr) > 1).any():
                self.list_line = int(lines[several.argmax()])
            self.label_extent = max(self.label_extent, y.shape[1])

    def check_end(self) -> None:
        """Make the check that needs the whole file."""
        if self.list_line and not self.index_extent:
            cause = "the file has commas and no index:value pair, so it looks like CSV"
            raise LineError(self.list_line, cause)

    def blocks(self, source: Source, at_once: int) -> Iterator[Block]:
        """Yield the rows of a file, reading no more than `at_once` pieces ahead."""
        pieces = _pieces(source)
        while jobs := self._next_jobs(pieces, at_once):
            yield from self._accept(pool.run(operator.call, jobs))
        self.check_end()

    def collect(self, pieces: Iterator[bytes]) -> LibsvmData:
        """Return all the rows of some text."""
        options, at_once = self.options, _pieces_at_once()
        collector = Collector(options.multilabel, options.dtype)

        def advance(parsed: list[Piece | LineError]) -> list[tuple[Any, ...]]:
            for block in self._accept(parsed):
                collector.add(block)
            return self._next_jobs(pieces, at_once)

        # Storing and reading are serial, and cost about as much as parsing, so they run beside it.
        parsed: list[Piece | LineError] = []
        jobs = advance(parsed)
        while jobs or parsed:
            jobs, *parsed = pool.run(operator.call, [(advance, parsed), *jobs])
        zero_based = bool(options.zero_based or self.zero_line)
        return collector.finish().release(zero_based, options.n_features, options.n_labels)


def _pieces_at_once() -> int:
    return min(4 * settings.current().threads, 64)


def _pieces(source: Source) -> Iterator[bytes]:
    if (kind := sniff.format_of(source.head)) != sniff.LIBSVM:
        raise ValueError(f"offset 0: the file is in {kind} format, not LIBSVM: read it with load")
    return text.lines(source.chunks())


def read(source: Source, options: Options) -> LibsvmData:
    """Read all of an open source."""
    reader = Reader(options)
    found = reader.collect(_pieces(source))
    reader.check_end()
    return found


def read_libsvm(
    path: File,
    n_features: int | None = None,
    zero_based: Base = "auto",
    multilabel: bool = False,
    dtype: npt.DTypeLike = "float64",
    *,
    n_labels: int | None = None,
    progress: bool = True,
) -> LibsvmData:
    """Read a LIBSVM / svmlight file into ``.X`` (csr of `dtype`), ``.y`` (float64) and ``.qid``.

    With ``zero_based="auto"``, indices count from 0 if the file has an index 0, and otherwise from 1.
    Repeated indices add up. With `multilabel`, ``.y`` is a csr whose column ``j`` marks label ``j``.
    """
    options = Options.of(n_features, zero_based, multilabel, dtype, n_labels)
    with open_source(path, progress=progress) as source:
        return read(source, options)


def settle_source(source: Source, options: Options, at_once: int) -> Options:
    """Fill in what `options` leaves to the file, reading no further than that takes."""
    needs_all = options.n_features is None or (options.multilabel and options.n_labels is None)
    if options.zero_based is not None and not needs_all:
        return options
    reader = Reader(options)
    for _ in reader.blocks(source, at_once):
        if not needs_all and (reader.zero_line or reader.top_line):
            break
    zero_based = bool(options.zero_based or reader.zero_line)
    width, labels = options.n_features, options.n_labels
    return attrs.evolve(
        options,
        zero_based=zero_based,
        n_features=max(reader.index_extent - (not zero_based), 0) if width is None else width,
        n_labels=reader.label_extent if options.multilabel and labels is None else labels,
    )


def settle(path: File, options: Options) -> Options:
    """Return `options` with ``zero_based``, ``n_features`` and ``n_labels`` fixed for the whole file."""
    with open_source(path) as source:
        return settle_source(source, options, _pieces_at_once())


def is_splittable(path: File) -> bool:
    """Tell whether `read_range` can read a file: it is neither compressed nor in UTF-16 or UTF-32."""
    with open_source(path, 1 << 12, progress=False) as source:
        return source.compression is None and text.wide_encoding(source.head) is None


def _line_start(stream: IO[bytes], offset: int) -> int:
    """Return the first offset from `offset` on that follows a line feed, or is an end of the file."""
    if offset <= 0:
        return 0
    stream.seek(min(offset - 1, stream.seek(0, os.SEEK_END)))
    while (line := stream.readline(CHUNK)) and not line.endswith(b"\n"):
        pass
    return stream.tell()


def _span(stream: IO[bytes], start: int, stop: int) -> Iterator[bytes]:
    stream.seek(start)
    return (stream.read(min(CHUNK, stop - at)) for at in range(start, stop, CHUNK))


def read_range(path: str | os.PathLike[str], start: int, stop: int, options: Options) -> LibsvmData:
    """Read the lines of a plain file that start in the bytes ``[start, stop)``.

    Ranges that tile a file give each row once, wherever they are cut. `options` comes from `settle`, since
    one range cannot tell how the file counts. Errors give the line in the whole file.
    """
    if options.zero_based is None:
        raise ValueError("a byte range cannot settle zero_based='auto': pass True or False")
    if not is_splittable(path):
        raise ValueError(f"{os.fspath(path)}: a compressed or UTF-16 file cannot be read by byte range")
    with naming(os.fspath(path)), open(path, "rb") as stream:
        start, stop = _line_start(stream, start), _line_start(stream, stop)
        reader = Reader(options)
        try:
            cut = text.whole_lines if start else text.lines
            return reader.collect(cut(_span(stream, start, stop)))
        except LineError as error:
            before = sum(piece.count(b"\n") for piece in text.whole_lines(_span(stream, 0, start)))
            raise error.after(before) from None

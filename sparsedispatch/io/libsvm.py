"""Reading LIBSVM / svmlight files: whole, in batches, or by byte range."""

import numbers
import os
from collections.abc import Iterator
from itertools import islice
from typing import IO, Any, Literal, TypeAlias

import attrs
import numpy as np
import numpy.typing as npt

from .. import settings
from ..kernels import pool, tiers
from ..storage import Csr, NDArray, check_dtype
from . import sniff, text
from .libsvm_parse import Piece, parse
from .libsvm_rows import Block, Collector, LibsvmData
from .source import CHUNK, File, Source, name_of, naming, open_source
from .text import LineError

Base: TypeAlias = bool | Literal["auto"]

_BYTES_PER_ELEMENT = 16  # of text, when it is weighed against the wait for the compiler
_STREAM_CHUNK, _STREAM_PIECES = 1 << 18, 4  # A stream parses 1 MiB ahead, whatever the thread count.
_SHUFFLE_BATCHES = 64


def _count(name: str, value: Any, least: int) -> int:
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
            None if n_features is None else _count("n_features", n_features, 0),
            None if zero_based == "auto" else bool(zero_based),
            bool(multilabel),
            check_dtype(dtype),
            None if n_labels is None else _count("n_labels", n_labels, 0),
        )


class _Reader:
    """One pass over a text. It makes the checks that span lines, and notes what it has seen."""

    def __init__(self, options: Options) -> None:
        self.options = options
        self.lines = 0
        self.zero_line: int | None = None  # the first with index 0
        self.top_line: int | None = None  # the first with index n_features
        self.list_line: int | None = None  # the first with several labels
        self.has_qid: bool | None = None
        self.index_extent = self.label_extent = 0
        self.zero_hint = "zero_based=False: pass zero_based=True"

    def _parse(self, piece: bytes, compiled: bool) -> Piece | LineError:
        try:
            return parse(piece, self.options.multilabel, self.options.dtype, compiled)
        except LineError as error:  # Returned, so that the first in the file wins on any number of threads.
            return error

    def blocks(self, pieces: Iterator[bytes], at_once: int | None = None) -> Iterator[Block]:
        compiled = False
        while group := list(islice(pieces, at_once or min(4 * settings.current().threads, 64))):
            work = sum(map(len, group)) // _BYTES_PER_ELEMENT
            compiled = compiled or tiers.use_compiled(work, hot="libsvm")
            for piece in pool.run(self._parse, [(piece, compiled) for piece in group]):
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
                raise LineError(self.zero_line, f"index 0 cannot occur with {self.zero_hint}")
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

    def file(self, source: Source, at_once: int | None = None) -> Iterator[Block]:
        if (kind := sniff.format_of(source.head)) != sniff.LIBSVM:
            raise ValueError(f"offset 0: the file is in {kind} format, not LIBSVM: read it with load")
        yield from self.blocks(text.lines(source.chunks()), at_once)
        if self.list_line and not self.index_extent:
            raise LineError(
                self.list_line, "the file has commas and no index:value pair, so it looks like CSV"
            )

    def collect(self, blocks: Iterator[Block]) -> LibsvmData:
        options = self.options
        collector = Collector(options.multilabel, options.dtype)
        for block in blocks:
            collector.add(block)
        zero_based = bool(options.zero_based or self.zero_line)
        return collector.finish().release(zero_based, options.n_features, options.n_labels)


def read(source: Source, options: Options) -> LibsvmData:
    """Read all of an open source."""
    reader = _Reader(options)
    return reader.collect(reader.file(source))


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


def _settle(source: Source, options: Options, at_once: int | None = None) -> Options:
    """Fill in what `options` leaves to the file, reading no further than that takes."""
    needs_all = options.n_features is None or (options.multilabel and options.n_labels is None)
    if options.zero_based is not None and not needs_all:
        return options
    reader = _Reader(options)
    for _ in reader.file(source, at_once):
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


def _batches(
    blocks: Iterator[Block], options: Options, size: int, buffer: int, random: np.random.Generator | None
) -> Iterator[Block]:
    """Regroup rows. A shuffle fills the buffer exactly, so the order does not depend on how text was cut."""
    waiting = Collector(options.multilabel, options.dtype)
    leaving = max(buffer // 2 // size, 1) * size
    for block in blocks:
        start = 0
        while len(block) - start >= (room := buffer - len(waiting)):
            full = block.slice(start, start + room)
            start += room
            if len(waiting):
                waiting.add(full)
                full, waiting = waiting.finish(), Collector(options.multilabel, options.dtype)
            if random is None:
                yield full
            else:
                order = random.permutation(buffer)
                yield from (full.take(order[at : at + size]) for at in range(0, leaving, size))
                waiting.add(full.take(order[leaving:]))
        waiting.add(block.slice(start, len(block)))
    rest = waiting.finish()
    order = np.arange(len(rest)) if random is None else random.permutation(len(rest))
    yield from (rest.take(order[at : at + size]) for at in range(0, len(rest), size))


def _stream(
    path: File, options: Options, size: int, buffer: int, random: np.random.Generator | None, progress: bool
) -> Iterator[LibsvmData]:
    with open_source(path, _STREAM_CHUNK, progress) as source:
        if source.rewinds:
            options = _settle(source, options, _STREAM_PIECES)
        elif options.multilabel and options.n_labels is None:
            raise ValueError("this stream cannot be read twice to count its labels: pass n_labels")
        reader = _Reader(options)
        for batch in _batches(reader.file(source, _STREAM_PIECES), options, size, buffer, random):
            if reader.options.zero_based is None:  # A pipe: the rows so far decide, and the rest must agree.
                reader.options = attrs.evolve(options, zero_based=reader.zero_line is not None)
                reader.zero_hint = "earlier batches of this stream counted from 1: pass zero_based=True"
            yield batch.release(bool(reader.options.zero_based), options.n_features, options.n_labels)


def iter_libsvm(
    path: File,
    batch_size: int,
    n_features: int,
    zero_based: Base = "auto",
    multilabel: bool = False,
    dtype: npt.DTypeLike = "float64",
    *,
    shuffle: bool = False,
    buffer_size: int | None = None,
    seed: int | np.random.Generator | None = None,
    n_labels: int | None = None,
    progress: bool = True,
) -> Iterator[LibsvmData]:
    """Yield what `read_libsvm` gives, `batch_size` rows at a time. The last batch may be shorter.

    `shuffle` draws rows from a buffer of `buffer_size` rows (64 batches by default), in an order that `seed`
    fixes. ``zero_based="auto"`` reads ahead to the first index that settles it, and `multilabel` without
    `n_labels` reads the whole file first: pass both to read once.
    """
    name_of(path, "read")
    size = _count("batch_size", batch_size, 1)
    options = Options.of(_count("n_features", n_features, 0), zero_based, multilabel, dtype, n_labels)
    buffer = _SHUFFLE_BATCHES * size if buffer_size is None else _count("buffer_size", buffer_size, 1)
    if not shuffle:
        return _stream(path, options, size, size, None, progress)
    return _stream(path, options, size, max(buffer, size), np.random.default_rng(seed), progress)


def settle(path: File, options: Options) -> Options:
    """Return `options` with ``zero_based``, ``n_features`` and ``n_labels`` fixed for the whole file."""
    with open_source(path) as source:
        return _settle(source, options)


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
        reader = _Reader(options)
        try:
            cut = text.whole_lines if start else text.lines
            return reader.collect(reader.blocks(cut(_span(stream, start, stop))))
        except LineError as error:
            before = sum(piece.count(b"\n") for piece in text.whole_lines(_span(stream, 0, start)))
            raise error.after(before) from None

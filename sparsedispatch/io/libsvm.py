"""Reading LIBSVM / svmlight files."""

import numbers
import operator
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any, Literal, TypeAlias

import attrs
import numpy as np
import numpy.typing as npt

from .. import settings
from ..algorithms import build
from ..arrays import Array
from ..backends import pool
from ..backends.libsvm import scan
from ..backends.tokens import LineError
from ..storage import Csr, Dense, NDArray, check_dtype
from . import sniff
from .libsvm_rows import Block, Collector, LibsvmData
from .source import CHUNK, File, Source, open_source

Base: TypeAlias = bool | Literal["auto"]

_PIECES_PER_THREAD, _MOST_PIECES = 4, 64  # of text, parsed at once: they keep threads busy, and take memory


def check_count(name: str, value: Any, least: int) -> int:
    """Return an argument that must be an integer from `least` up."""
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise TypeError(f"{name} must be an integer, not {value!r}")
    if not least <= int(value) < 2**63 - 1:
        raise ValueError(f"{name} must be from {least} to 2**63 - 2, not {value}")
    return int(value)


@attrs.frozen
class Options:
    """How to read a file. What is None or "auto" is left to the file."""

    n_features: int | None = None
    zero_based: Base = "auto"
    multilabel: bool = attrs.field(default=False, converter=bool)
    dtype: np.dtype[Any] = attrs.field(default="float64", converter=check_dtype)
    n_labels: int | None = None

    def __attrs_post_init__(self) -> None:
        if self.zero_based not in (True, False, "auto"):
            raise ValueError(f"zero_based must be True, False or 'auto', not {self.zero_based!r}")
        if self.n_labels is not None and not self.multilabel:
            raise ValueError("n_labels needs multilabel=True")
        for name in ("n_features", "n_labels"):
            if (count := getattr(self, name)) is not None:
                object.__setattr__(self, name, check_count(name, count, 0))

    def settled(self, readers: Sequence["Reader"]) -> "Options":
        """Return these options with nothing left open, for the text that `readers` have seen."""
        zero_based, width, labels = self.zero_based, self.n_features, self.n_labels
        if zero_based == "auto":
            zero_based = any(reader.zero_line for reader in readers)
        if width is None:
            width = max(max(reader.index_extent for reader in readers) - (not zero_based), 0)
        if labels is None and self.multilabel:
            labels = max(reader.label_extent for reader in readers)
        return attrs.evolve(self, zero_based=zero_based, n_features=width, n_labels=labels)

    def release(self, block: Block) -> LibsvmData:
        """Give the buffers of a block to Arrays, once these options are settled."""
        if not self.zero_based:
            block["X"].indices -= 1
        widths: Block = {"X": self.n_features, "y": self.n_labels}
        arrays: Block = {"qid": None}
        for name, part in block.items():
            if isinstance(part, Csr):
                part = Csr.of(part.data, part.indices, part.indptr, (part.shape[0], widths[name]))
            arrays[name] = Array._wrap(part if isinstance(part, Csr) else Dense(part))
        return LibsvmData(**arrays)


def _matrix(values: NDArray, indices: NDArray, ends: NDArray, is_sorted: bool) -> Csr:
    shape = len(ends), int(indices.max(initial=-1)) + 1
    matrix = Csr.of(values, indices, np.concatenate([[0], ends]), shape)
    return matrix if is_sorted else build.csr_from_coo(matrix.to_coo())


def _indicator(labels: NDArray, ends: NDArray, lines: NDArray) -> Csr:
    valid = (labels >= 0) & (labels < 2**53) & (labels == np.floor(labels))
    if not valid.all():
        at = int(valid.argmin())
        cause = "is not a non-negative integer, so multilabel=True has no column for it"
        raise LineError(int(lines[ends.searchsorted(at, "right")]), f"the label {labels[at]:g} {cause}")
    pattern = _matrix(np.ones(len(labels)), labels.astype(np.int64), ends, False)
    return pattern.with_data(np.ones(pattern.nnz))  # A label that is repeated counts once.


# The rows of a piece of text, whether each has a qid, the line of each from 1, and the count of lines.
_Parsed: TypeAlias = tuple[Block, NDArray, NDArray, int]


class Reader:
    """One pass over a text. It makes the checks that span lines, and notes what it has seen."""

    def __init__(self, options: Options) -> None:
        self.options = options
        self.bytes = self.lines = self.rows = 0
        self.zero_line: int | None = None  # the first with index 0
        self.top_line: int | None = None  # the first with index n_features
        self.list_line: int | None = None  # the first with several labels
        self.has_qid: bool | None = None
        self.index_extent = self.label_extent = 0
        self.why_one_based = "zero_based=False: pass zero_based=True if the file counts from 0"

    def _parse(self, piece: bytes, file_bytes: int) -> _Parsed | LineError:
        try:
            with np.errstate(all="ignore"):
                found = scan(piece, self.options.multilabel, self.options.dtype, file_bytes)
            lines, pair_ends, label_ends, has_qid, qid = found.rows.T
            y = _indicator(found.labels, label_ends, lines) if self.options.multilabel else found.labels
        except LineError as error:  # Returned, so that the first in the file wins on any number of threads.
            return error
        X = _matrix(found.values, found.indices, pair_ends, found.is_sorted)
        block = {"X": X, "y": y, "qid": qid} if has_qid.any() else {"X": X, "y": y}
        return block, has_qid != 0, lines, found.lines

    def _next_jobs(self, pieces: Iterator[bytes], at_once: int) -> list[tuple[Any, ...]]:
        group = list(islice(pieces, at_once))
        self.bytes += sum(map(len, group))
        return [(self._parse, piece, self.bytes) for piece in group]

    def _accept(self, parsed: Sequence[_Parsed | LineError]) -> Iterator[Block]:
        for piece in parsed:
            if isinstance(piece, LineError):
                raise piece.after(self.lines)
            block, has_qid, row_lines, lines = piece
            if len(row_lines):
                self._check(block["X"], block["y"], has_qid, row_lines + self.lines)
            self.lines += lines
            self.rows += len(row_lines)
            yield block

    def _check(self, X: Csr, y: NDArray | Csr, has_qid: NDArray, lines: NDArray) -> None:
        def first(x: Csr, where: NDArray) -> tuple[int, int]:
            at = int(where.argmax())
            return int(lines[x.indptr.searchsorted(at, "right") - 1]), int(x.indices[at])

        options = self.options
        if self.has_qid is None:
            self.has_qid = bool(has_qid[0])
        if (odd := has_qid != self.has_qid).any():
            own, earlier = ("no", "one") if self.has_qid else ("a", "none")
            raise LineError(
                int(lines[odd.argmax()]), f"this row has {own} qid, but earlier rows have {earlier}"
            )
        if self.zero_line is None and X.nnz and X.indices.min() == 0:
            self.zero_line = first(X, X.indices == 0)[0]
            if not options.zero_based:
                raise LineError(self.zero_line, f"index 0 cannot occur, given {self.why_one_based}")
        if (width := options.n_features) is not None:
            if X.shape[1] > (bound := width + (options.zero_based in (False, "auto"))):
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

    def blocks(self, pieces: Iterator[bytes], at_once: int) -> Iterator[Block]:
        """Yield the rows of some text, reading no more than `at_once` pieces ahead."""
        while jobs := self._next_jobs(pieces, at_once):
            yield from self._accept(pool.run(operator.call, jobs))

    def collect(self, pieces: Iterator[bytes]) -> LibsvmData:
        """Return all the rows of some text."""
        collector, at_once = Collector(), min(_PIECES_PER_THREAD * settings.current().threads, _MOST_PIECES)

        def advance(parsed: list[_Parsed | LineError]) -> list[tuple[Any, ...]]:
            for block in self._accept(parsed):
                collector.add(block)
            return self._next_jobs(pieces, at_once)

        # Storing and reading are serial, and cost about as much as parsing, so they run beside it.
        parsed: list[_Parsed | LineError] = []
        jobs = advance([self._parse(b"", 0)])  # No rows, but the fields that even an empty file has.
        while jobs or parsed:
            jobs, *parsed = pool.run(operator.call, [(advance, parsed), *jobs])
        return self.options.settled([self]).release(collector.finish())


def pieces_of(source: Source, size: int = CHUNK) -> Iterator[bytes]:
    """Return the text of a source in pieces of whole lines, unless it is in another format."""
    if (kind := sniff.format_of(source)) != sniff.LIBSVM:
        raise ValueError(f"offset 0: the file is in {kind} format, not LIBSVM: read it with load")
    return source.lines(size)


def read(source: Source, options: Options) -> LibsvmData:
    """Read all of an open source."""
    reader = Reader(options)
    found = reader.collect(pieces_of(source))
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
    options = Options(n_features, zero_based, multilabel, dtype, n_labels)
    with open_source(path, progress=progress) as source:
        return read(source, options)

"""Reading LIBSVM / svmlight files."""

import numbers
import re
from collections.abc import Iterator, Sequence
from typing import Any, Literal, TypeAlias

import attrs
import numpy as np
import numpy.typing as npt

from ..algorithms import build
from ..arrays import Array
from ..backends.libsvm import Labels, scan
from ..backends.tokens import LineError
from ..storage import Csr, Dense, NDArray, check_dtype
from . import sniff
from .libsvm_rows import Block, Collector, LibsvmData
from .pieces import Parser
from .source import File, Source, open_source

Base: TypeAlias = bool | Literal["auto"]

# The line that starts a file of the Extreme Classification Repository: rows, features and labels.
_COUNTS = re.compile(rb"\s*+([0-9]{1,18})[ \t]++([0-9]{1,18})[ \t]++([0-9]{1,18})[ \t]*+$", re.MULTILINE)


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
    weights: bool = attrs.field(default=False, converter=bool)
    counts: tuple[int, ...] = ()  # of rows, features and labels, where the file's first line declares them

    def __attrs_post_init__(self) -> None:
        if self.zero_based not in (True, False, "auto"):
            raise ValueError(f"zero_based must be True, False or 'auto', not {self.zero_based!r}")
        if self.n_labels is not None and not self.multilabel:
            raise ValueError("n_labels needs multilabel=True")
        if self.weights and self.multilabel:
            raise ValueError("weights=True cannot go with multilabel=True: label:weight has one label")
        for name in ("n_features", "n_labels"):
            if (count := getattr(self, name)) is not None:
                object.__setattr__(self, name, check_count(name, count, 0))

    @property
    def labels(self) -> Labels:
        return "list" if self.multilabel else "weighted" if self.weights else "single"

    def for_file(self, source: Source) -> "Options":
        """Check the start of a file, and return these options with any counts that it declares."""
        if (kind := sniff.format_of(source)) != sniff.LIBSVM:
            raise ValueError(f"offset 0: the file is in {kind} format, not LIBSVM: read it with load")
        if self.multilabel and sniff.lacks_labels(source.preview):
            source.warn("its rows are read as having no labels: for label:weight, pass weights=True")
        declared = _COUNTS.match(source.preview)
        if not declared or not (self.multilabel or sniff.has_libsvm_pairs(source.preview)):
            return self
        rows, width, labels = map(int, declared.groups())
        if not self.multilabel:
            raise LineError(1, "it holds the counts of rows, features and labels: pass multilabel=True")
        if not self.zero_based:
            raise LineError(1, "a file that starts with its counts has indices from 0, but zero_based=False")
        for name, count in (("n_features", width), ("n_labels", labels)):
            if (given := getattr(self, name)) is not None and given < count:
                raise LineError(1, f"it declares {name}={count}, but {given} was given")
        width_wanted, labels_wanted = self.n_features or width, self.n_labels or labels
        return Options(width_wanted, True, True, self.dtype, labels_wanted, counts=(rows, width, labels))

    def settled(self, readers: Sequence["Reader"]) -> "Options":
        """Return these options with nothing left open, for the text that `readers` have seen."""
        zero_based, width, labels = self.zero_based, self.n_features, self.n_labels
        if zero_based == "auto":
            zero_based = any(reader.zero_line or reader.options.counts for reader in readers)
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


def _weighted(numbers: NDArray, ends: NDArray) -> Block:
    """Split each row's label from its weight, which is 1 where it is left out."""
    counts = np.diff(ends, prepend=0)
    return {"y": numbers[ends - counts], "weight": np.where(counts == 2, numbers[ends - 1], 1.0)}


# The rows of a piece of text, whether each has a qid, and the line of each in the piece.
_Rows: TypeAlias = tuple[Block, NDArray, NDArray]


class Reader(Parser[_Rows, Block]):
    """One pass over a text. It makes the checks that span lines, and notes what it has seen."""

    def __init__(self, options: Options) -> None:
        super().__init__()
        self.options = options
        self.rows = 0
        self.zero_line: int | None = None  # the first with index 0
        self.top_line: int | None = None  # the first with index n_features
        self.list_line: int | None = None  # the first with several labels
        self.has_qid: bool | None = None
        self.index_extent, self.label_extent = options.counts[1:] or (0, 0)
        self.why_one_based = "zero_based=False: pass zero_based=True if the file counts from 0"

    def parse(self, piece: bytes, offset: int) -> tuple[_Rows, int]:
        options = self.options
        if options.counts and not offset and (declared := _COUNTS.match(piece)):
            piece = piece[: declared.start(1)] + piece[declared.end() :]
        with np.errstate(all="ignore"):
            found = scan(piece, options.labels, options.dtype, self.bytes)
        lines, pair_ends, label_ends, has_qid, qid = found.rows.T
        X = _matrix(found.values, found.indices, pair_ends, found.is_sorted)
        block: Block = {"X": X, "y": found.labels}
        if options.multilabel:
            block["y"] = _indicator(found.labels, label_ends, lines)
        if options.weights:
            block |= _weighted(found.labels, label_ends)
        if has_qid.any():
            block["qid"] = qid
        return (block, has_qid != 0, lines), found.lines

    def accept(self, parsed: _Rows) -> Block:
        block, has_qid, lines = parsed
        if len(lines):
            self._check(block["X"], block["y"], has_qid, lines + self.lines)
        self.rows += len(lines)
        return block

    def _check(self, X: Csr, y: NDArray | Csr, has_qid: NDArray, lines: NDArray) -> None:
        def first(x: Csr, where: NDArray) -> tuple[int, int]:
            at = int(where.argmax())
            return int(lines[x.indptr.searchsorted(at, "right") - 1]), int(x.indices[at])

        options = self.options
        if self.has_qid is None:
            self.has_qid = bool(has_qid[0])
        if (odd := has_qid != self.has_qid).any():
            own, earlier = ("no", "one") if self.has_qid else ("a", "none")
            cause = f"this row has {own} qid, but earlier rows have {earlier}"
            raise LineError(int(lines[odd.argmax()]), cause)
        for x, what, bound in zip((X, y), ("index", "label"), options.counts[1:], strict=False):
            if isinstance(x, Csr) and x.shape[1] > bound:
                line, found = first(x, x.indices >= bound)
                raise LineError(line, f"the {what} {found} is not below {bound}, the count in the first line")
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

    def collect(self, pieces: Iterator[bytes]) -> LibsvmData:
        """Return all the rows of some text."""
        collector = Collector()
        collector.add(self.accept(self.parse(b"", 0)[0]))  # No rows, but the fields that any file has.
        self.drain(pieces, collector.add)
        return self.options.settled([self]).release(collector.finish())


def check_file(*readers: Reader) -> None:
    """Make the checks that need a whole file, given the readers of its parts."""
    rows, declared = sum(reader.rows for reader in readers), readers[0].options.counts
    if declared and rows != declared[0]:
        raise LineError(1, f"it declares {declared[0]} rows, but {rows} follow: the file may be cut off")
    if readers[0].list_line and not any(reader.index_extent for reader in readers):
        raise LineError(readers[0].list_line, "the file has commas and no index:value pair, as CSV has")


def read(source: Source, options: Options) -> LibsvmData:
    """Read all of an open source."""
    with sniff.naming_other_formats(source):
        reader = Reader(options.for_file(source))
        found = reader.collect(source.lines())
        check_file(reader)
    return found


def read_libsvm(
    path: File,
    n_features: int | None = None,
    zero_based: Base = "auto",
    multilabel: bool = False,
    dtype: npt.DTypeLike = "float64",
    *,
    n_labels: int | None = None,
    weights: bool = False,
    progress: bool = True,
) -> LibsvmData:
    """Read a LIBSVM / svmlight file into ``.X`` (csr of `dtype`), ``.y`` (float64) and ``.qid``.

    With ``zero_based="auto"``, indices count from 0 if the file has an index 0, and otherwise from 1.
    Repeated indices add up. With `multilabel`, ``.y`` is a csr whose column ``j`` marks label ``j``.
    With `weights`, rows start with ``label:weight``, and ``.weight`` is float64.
    """
    options = Options(n_features, zero_based, multilabel, dtype, n_labels, weights)
    with open_source(path, progress=progress) as source:
        return read(source, options)

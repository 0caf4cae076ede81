"""LIBSVM files as row-blocked arrays, parsed on the workers."""

import glob
import operator
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import chain
from typing import IO, Any, NamedTuple

import attrs
import dask
import numpy as np
import numpy.typing as npt
from dask.task_spec import Task, TaskRef
from dask.utils import parse_bytes

from ...backends.tokens import LineError
from ...io import LibsvmData, sniff
from ...io.libsvm import Base, Options, Reader, check_count, check_file
from ...io.source import CHUNK, Path, open_source
from ...storage import Spec
from .blocks import fresh_name, row_blocked
from .workers import with_config


class _Span(NamedTuple):
    """The lines of a file that start within some bytes, or all of them, and how that file is read."""

    path: str
    bounds: tuple[int, int] | None
    options: Options


def _line_start(file: IO[bytes], offset: int) -> int:
    """Return the first offset from `offset` on that follows a line feed, or is an end of the file."""
    file.seek(min(max(offset - 1, 0), file.seek(0, os.SEEK_END)))
    while offset and (line := file.readline(CHUNK)) and not line.endswith(b"\n"):
        pass
    return file.tell()


@contextmanager
def _open_span(span: _Span) -> Iterator[Iterator[bytes]]:
    """Give the text of a span in pieces. Errors name the line in the whole file."""
    with open_source(span.path, progress=False) as source, sniff.naming_other_formats(source):
        if span.bounds is None:
            yield source.lines()
            return
        start, stop = (_line_start(source.file, offset) for offset in span.bounds)
        source.seek(start, stop)
        try:
            yield source.lines()
        except LineError as error:
            source.seek(0, start)
            before = sum(piece.count(b"\n") for piece in source.lines())
            source.seek(0)  # The start of the file tells what other format it may be in.
            raise error.after(before) from None


def _files(paths: Path | Iterable[Path]) -> Iterator[str]:
    for given in [paths] if isinstance(paths, str | os.PathLike) else paths:
        path = os.fspath(given)
        matches = [path] if os.path.exists(path) else sorted(glob.glob(path))
        if not matches:
            raise FileNotFoundError(f"read_libsvm: no file matches {path}")
        yield from map(os.path.abspath, matches)


def _spans(path: str, blocksize: int | None, options: Options) -> list[_Span]:
    size = os.path.getsize(path)
    with open_source(path, progress=False) as source:
        options = options.for_file(source)
        can_split = not source.is_compressed and "utf-8" in source.text.encoding
        if blocksize is None or size <= blocksize or not can_split:
            return [_Span(path, None, options)]
    return [_Span(path, (start, start + blocksize), options) for start in range(0, size, blocksize)]


def _survey(span: _Span) -> Reader:
    reader = Reader(span.options)
    with _open_span(span) as pieces:
        reader.drain(pieces, lambda block: None)
    return reader


def _surveyed(files: list[list[_Span]]) -> list[Reader]:
    """Have the workers read every span, and check each file as a whole."""
    survey = dask.delayed(with_config(_survey), name=fresh_name("survey"), traverse=False)
    readers = dask.compute(*([survey(span) for span in spans] for spans in files))
    for spans, own in zip(files, readers, strict=True):
        with _open_span(spans[0]):
            check_file(*own)
    return list(chain(*readers))


def _parse(span: _Span, settled: Options, rows: int) -> dict[str, Any]:
    reader = Reader(attrs.evolve(settled, counts=span.options.counts))
    with _open_span(span) as pieces:
        found = reader.collect(pieces)
    if reader.rows != rows:
        raise ValueError(f"{span.path}: the file has changed since read_libsvm counted its rows")
    return attrs.asdict(found, recurse=False)  # Dask knows the size of a dict, and so can spill it.


def read_libsvm(
    paths: Path | Iterable[Path],
    n_features: int | None = None,
    blocksize: int | str | None = "64 MiB",
    *,
    zero_based: Base = "auto",
    multilabel: bool = False,
    dtype: npt.DTypeLike = "float64",
    n_labels: int | None = None,
    weights: bool = False,
) -> LibsvmData:
    """Return the rows of files or glob patterns, in order, with Dask arrays as ``.X``, ``.y`` and ``.qid``.

    A block is the lines that start in `blocksize` bytes, or all of a compressed or UTF-16 file. This call
    has the workers read everything once, to count rows and to see whether any file has an index 0.
    """
    options = Options(n_features, zero_based, multilabel, dtype, n_labels, weights)
    if blocksize is not None:
        blocksize = check_count("blocksize", parse_bytes(blocksize), 1)
    files = [_spans(path, blocksize, options) for path in _files(paths)]
    if not files:
        raise ValueError("read_libsvm: paths is empty")
    spans, readers = list(chain(*files)), _surveyed(files)
    options = options.settled(readers)
    blocks = {k: reader.rows for k, reader in enumerate(readers) if reader.rows} or {0: 0}
    has_qid = readers[min(blocks)].has_qid
    for k in blocks:
        if readers[k].has_qid != has_qid:
            raise ValueError(f"{spans[k].path}: some rows have a qid, and others have none")

    name, parse = fresh_name("read_libsvm"), with_config(_parse)
    parsed = [Task((name, k), parse, spans[k], options, rows) for k, rows in blocks.items()]

    def field(attribute: str, like: Spec) -> Any:
        own, graph = fresh_name(attribute), {task.key: task for task in parsed}
        for k, task in enumerate(parsed):
            key = (own, k, *[0] * (like.ndim - 1))
            graph[key] = Task(key, operator.itemgetter(attribute), TaskRef(task.key))
        return row_blocked(own, graph, list(blocks.values()), like)

    labels = Spec((0, options.n_labels), np.float64, "csr") if multilabel else Spec((0,), np.float64)
    return LibsvmData(
        field("X", Spec((0, options.n_features), options.dtype, "csr")),
        field("y", labels),
        field("qid", Spec((0,), np.int64)) if has_qid else None,
        field("weight", Spec((0,), np.float64)) if weights else None,
    )

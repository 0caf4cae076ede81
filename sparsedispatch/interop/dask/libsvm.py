"""LIBSVM files as row-blocked arrays, parsed on the workers."""

import glob
import operator
import os
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import attrs
import dask
import numpy as np
import numpy.typing as npt
from dask.task_spec import Task, TaskRef
from dask.utils import parse_bytes

from ...io import LibsvmData, libsvm
from ...io.libsvm import Base, Options
from ...io.source import open_source
from ...storage import Spec
from .blocks import fresh_name, row_blocked
from .workers import with_config

Path = str | os.PathLike[str]


@attrs.frozen
class _Span:
    """The lines of a file that start within some bytes, or all of a file that cannot be split."""

    path: str
    bounds: tuple[int, int] | None

    def read(self, options: Options) -> LibsvmData:
        if self.bounds is not None:
            return libsvm.read_range(self.path, *self.bounds, options)
        with open_source(self.path, progress=False) as source:
            return libsvm.read(source, options)


class _Survey(NamedTuple):
    rows: int
    has_zero: bool
    width: int
    labels: int
    has_qid: bool


def _files(paths: Path | Iterable[Path]) -> Iterator[str]:
    for given in [paths] if isinstance(paths, str | os.PathLike) else paths:
        path = os.fspath(given)
        matches = [path] if os.path.exists(path) else sorted(glob.glob(path))
        if not matches:
            raise FileNotFoundError(f"read_libsvm: no file matches {path}")
        yield from map(os.path.abspath, matches)


def _spans(path: str, blocksize: int | None) -> list[_Span]:
    size = os.path.getsize(path)
    if blocksize is None or size <= blocksize or not libsvm.is_splittable(path):
        return [_Span(path, None)]
    return [_Span(path, (start, start + blocksize)) for start in range(0, size, blocksize)]


def _survey(span: _Span, options: Options) -> _Survey:
    if options.zero_based is None:  # Indices are read as written, since another span may hold the only 0.
        options = attrs.evolve(options, zero_based=True, n_features=None)
    found = span.read(options)
    rows, width = found.X.shape
    return _Survey(rows, not found.X.indices.all(), width, found.y.shape[-1], found.qid is not None)


def _settled(options: Options, surveys: list[_Survey]) -> Options:
    zero_based, width = options.zero_based, max((survey.width for survey in surveys), default=0)
    if zero_based is None:
        zero_based = any(survey.has_zero for survey in surveys)
        width = max(width - (not zero_based), 0)
    labels = max((survey.labels for survey in surveys), default=0) if options.multilabel else None
    width = width if options.n_features is None else options.n_features
    return attrs.evolve(options, zero_based=zero_based, n_features=width, n_labels=labels)


def _parse(span: _Span, options: Options, rows: int) -> tuple[Any, ...]:
    found = span.read(options)
    if len(found.X) != rows:
        raise ValueError(f"{span.path}: the file has changed since read_libsvm counted its rows")
    return found.X, found.y, found.qid


def read_libsvm(
    paths: Path | Iterable[Path],
    n_features: int | None = None,
    blocksize: int | str | None = "64 MiB",
    *,
    zero_based: Base = "auto",
    multilabel: bool = False,
    dtype: npt.DTypeLike = "float64",
    n_labels: int | None = None,
) -> LibsvmData:
    """Return the rows of files or glob patterns, in order, with Dask arrays as ``.X``, ``.y`` and ``.qid``.

    A block is the lines that start in `blocksize` bytes, or all of a compressed or UTF-16 file. This call
    has the workers read everything once, to count rows and to see whether any file has an index 0.
    """
    options = Options.of(n_features, zero_based, multilabel, dtype, n_labels)
    if blocksize is not None:
        blocksize = libsvm.check_count("blocksize", parse_bytes(blocksize), 1)
    spans = [span for path in _files(paths) for span in _spans(path, blocksize)]
    if not spans:
        raise ValueError("read_libsvm: paths is empty")
    survey = dask.delayed(with_config(_survey), name=fresh_name("survey"), traverse=False)
    surveys = list(dask.compute(*(survey(span, options) for span in spans)))
    options = _settled(options, surveys)
    blocks = [pair for pair in zip(spans, surveys, strict=True) if pair[1].rows] or [(spans[0], surveys[0])]
    for span, found in blocks:
        if found.has_qid != blocks[0][1].has_qid:
            raise ValueError(f"{span.path}: some rows have a qid, and others have none")

    name, parse = fresh_name("read_libsvm"), with_config(_parse)
    parsed = [Task((name, k), parse, span, options, found.rows) for k, (span, found) in enumerate(blocks)]

    def field(position: int, like: Spec) -> Any:
        own, graph = fresh_name(("X", "y", "qid")[position]), {task.key: task for task in parsed}
        for k, task in enumerate(parsed):
            key = (own, k, *[0] * (like.ndim - 1))
            graph[key] = Task(key, operator.getitem, TaskRef(task.key), position)
        return row_blocked(own, graph, [found.rows for _, found in blocks], like)

    labels = Spec((0, options.n_labels), np.float64, "csr") if multilabel else Spec((0,), np.float64)
    return LibsvmData(
        field(0, Spec((0, options.n_features), options.dtype, "csr")),
        field(1, labels),
        field(2, Spec((0,), np.int64)) if blocks[0][1].has_qid else None,
    )

"""Reading LIBSVM / svmlight files in batches."""

from __future__ import annotations  # Evaluating them would import numpy.random.

from collections.abc import Iterator

import numpy as np
import numpy.typing as npt

from ..algorithms.take import slice_rows, take_rows
from ..storage import Csr, NDArray
from . import sniff
from .libsvm import Base, Options, Reader, check_count, check_file
from .libsvm_rows import Block, Collector, LibsvmData
from .source import File, Source, name_of, open_source

_STREAM_CHUNK, _STREAM_PIECES = 1 << 18, 4  # A stream parses 1 MiB ahead, whatever the thread count.
_SHUFFLE_BATCHES = 64


def _take(block: Block, rows: NDArray) -> Block:
    return {name: take_rows(x, rows) if isinstance(x, Csr) else x[rows] for name, x in block.items()}


def _slice(block: Block, start: int, stop: int) -> Block:
    return {
        name: slice_rows(x, start, stop) if isinstance(x, Csr) else x[start:stop].copy()
        for name, x in block.items()
    }


def _batches(
    blocks: Iterator[Block], size: int, buffer: int, random: np.random.Generator | None
) -> Iterator[Block]:
    """Regroup rows. A shuffle fills the buffer exactly, so the order does not depend on how text was cut."""
    waiting = Collector()
    leaving = max(buffer // 2 // size, 1) * size
    for block in blocks:
        start, stop = 0, block["X"].shape[0]
        while stop - start >= (room := buffer - waiting.rows):
            full, start = _slice(block, start, start + room), start + room
            if waiting.rows:
                waiting.add(full)
                full, waiting = waiting.finish(), Collector()
            if random is None:
                yield full
            else:
                order = random.permutation(buffer)
                yield from (_take(full, order[at : at + size]) for at in range(0, leaving, size))
                waiting.add(_take(full, order[leaving:]))
        waiting.add(_slice(block, start, stop))
    rest = waiting.finish()
    order = np.arange(waiting.rows) if random is None else random.permutation(waiting.rows)
    yield from (_take(rest, order[at : at + size]) for at in range(0, waiting.rows, size))


def _blocks(reader: Reader, source: Source) -> Iterator[Block]:
    yield from reader.results(source.lines(_STREAM_CHUNK), _STREAM_PIECES)
    check_file(reader)


def _stream(
    path: File, options: Options, size: int, buffer: int, random: np.random.Generator | None, progress: bool
) -> Iterator[LibsvmData]:
    with open_source(path, progress) as source, sniff.naming_other_formats(source):
        options = options.for_file(source)
        reader = Reader(options)
        needs_labels = options.multilabel and options.n_labels is None
        if source.start is not None and (needs_labels or options.zero_based == "auto"):
            for _ in _blocks(reader, source):
                if not needs_labels and (reader.zero_line or reader.top_line):
                    break
            source.seek(source.start)
            reader = Reader(options.settled([reader]))
        elif needs_labels:
            raise ValueError("this stream cannot be read twice to count its labels: pass n_labels")
        if options.zero_based == "auto":
            reader.why_one_based = (
                "that earlier batches of this stream counted from 1: pass zero_based=True"
                if source.start is None
                else f"that n_features={options.n_features} also occurs as an index: n_features is too small"
            )
        for batch in _batches(_blocks(reader, source), size, buffer, random):
            if reader.options.zero_based == "auto":  # A pipe: the rows so far decide for the rest.
                reader.options = options.settled([reader])
            yield reader.options.release(batch)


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
    weights: bool = False,
    progress: bool = True,
) -> Iterator[LibsvmData]:
    """Yield what `read_libsvm` gives, `batch_size` rows at a time. The last batch may be shorter.

    `shuffle` draws rows from a buffer of `buffer_size` rows (64 batches by default), in an order that `seed`
    fixes. ``zero_based="auto"`` reads ahead to the first index that settles it, and `multilabel` without
    `n_labels` reads the whole file first: pass both to read once.
    """
    name_of(path, "read")
    size = check_count("batch_size", batch_size, 1)
    options = Options(
        check_count("n_features", n_features, 0), zero_based, multilabel, dtype, n_labels, weights
    )
    buffer = _SHUFFLE_BATCHES * size if buffer_size is None else check_count("buffer_size", buffer_size, 1)
    if not shuffle:
        return _stream(path, options, size, size, None, progress)
    return _stream(path, options, size, max(buffer, size), np.random.default_rng(seed), progress)

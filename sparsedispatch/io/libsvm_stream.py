"""Reading LIBSVM / svmlight files in batches."""

from __future__ import annotations  # Evaluating them would import numpy.random.

from collections.abc import Iterator

import attrs
import numpy as np
import numpy.typing as npt

from .libsvm import Base, Options, Reader, check_count, settle_source
from .libsvm_rows import Block, Collector, LibsvmData
from .source import File, name_of, open_source

_STREAM_CHUNK, _STREAM_PIECES = 1 << 18, 4  # A stream parses 1 MiB ahead, whatever the thread count.
_SHUFFLE_BATCHES = 64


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
        is_auto = options.zero_based is None
        if source.rewinds:
            options = settle_source(source, options, _STREAM_PIECES)
        elif options.multilabel and options.n_labels is None:
            raise ValueError("this stream cannot be read twice to count its labels: pass n_labels")
        reader = Reader(options)
        if is_auto:
            reader.why_one_based = (
                f"that n_features={options.n_features} also occurs as an index: n_features is too small"
                if source.rewinds
                else "that earlier batches of this stream counted from 1: pass zero_based=True"
            )
        for batch in _batches(reader.blocks(source, _STREAM_PIECES), options, size, buffer, random):
            if reader.options.zero_based is None:  # A pipe: the rows so far decide, and the rest must agree.
                reader.options = attrs.evolve(options, zero_based=reader.zero_line is not None)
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
    size = check_count("batch_size", batch_size, 1)
    options = Options.of(check_count("n_features", n_features, 0), zero_based, multilabel, dtype, n_labels)
    buffer = _SHUFFLE_BATCHES * size if buffer_size is None else check_count("buffer_size", buffer_size, 1)
    if not shuffle:
        return _stream(path, options, size, size, None, progress)
    return _stream(path, options, size, max(buffer, size), np.random.default_rng(seed), progress)

"""Parsing a text piece by piece on threads, with the same result and the same first error on any number."""

import operator
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from typing import Any, Generic, TypeVar

import numpy as np

from .. import settings
from ..backends import pool
from ..backends.tokens import LineError
from ..storage import NDArray

Parsed = TypeVar("Parsed")
Result = TypeVar("Result")

_PIECES_PER_THREAD, _MOST_PIECES = 4, 64  # that are parsed at once: they keep threads busy, and take memory


class Vector:
    """A vector that grows in place, so that a file takes little more memory than its result."""

    def __init__(self, dtype: np.dtype[Any]) -> None:
        self.buffer = np.empty(0, dtype)
        self.length = 0

    def extend(self, values: NDArray) -> None:
        if values.itemsize > self.buffer.itemsize:
            self.buffer = self.buffer.astype(values.dtype)
        start, self.length = self.length, self.length + len(values)
        if self.length > len(self.buffer):
            self.buffer.flags.writeable = False  # NumPy would zero the new part, and hold the GIL for it.
            self.buffer.resize(max(self.length, len(self.buffer) * 9 // 8), refcheck=False)
            self.buffer.flags.writeable = True
        self.buffer[start : self.length] = values

    def finish(self) -> NDArray:
        self.buffer.resize(self.length, refcheck=False)
        return self.buffer


class Parser(Generic[Parsed, Result]):
    """One pass over a text. ``bytes`` counts what has been read, and ``lines`` what has been accepted."""

    def __init__(self, lines: int = 0) -> None:
        self.bytes = 0
        self.lines = lines

    def parse(self, piece: bytes, offset: int) -> tuple[Parsed, int]:
        """Return what a piece holds, and its count of lines. Pieces come in any order, on any thread."""
        raise NotImplementedError

    def accept(self, parsed: Parsed) -> Result:
        """Check a piece against those before it. Pieces come in order."""
        raise NotImplementedError

    def _attempt(self, piece: bytes, offset: int) -> tuple[Parsed, int] | LineError:
        try:
            return self.parse(piece, offset)
        except LineError as error:  # Returned, so that the first in the file wins.
            return error

    def _next_jobs(self, pieces: Iterator[bytes], at_once: int) -> list[tuple[Any, ...]]:
        jobs = []
        for piece in islice(pieces, at_once):
            jobs.append((self._attempt, piece, self.bytes))
            self.bytes += len(piece)
        return jobs

    def _accepted(self, attempts: Sequence[tuple[Parsed, int] | LineError]) -> Iterator[Result]:
        for attempt in attempts:
            if isinstance(attempt, LineError):
                raise attempt.after(self.lines)
            yield self.accept(attempt[0])
            self.lines += attempt[1]

    def results(self, pieces: Iterator[bytes], at_once: int) -> Iterator[Result]:
        """Yield the result of each piece, reading no more than `at_once` ahead."""
        while jobs := self._next_jobs(pieces, at_once):
            yield from self._accepted(pool.run(operator.call, jobs))

    def drain(self, pieces: Iterator[bytes], store: Callable[[Result], object]) -> None:
        """Give the result of each piece to `store`, in order."""
        at_once = min(_PIECES_PER_THREAD * settings.current().threads, _MOST_PIECES)

        def advance(attempts: list[Any]) -> list[tuple[Any, ...]]:
            for result in self._accepted(attempts):
                store(result)
            return self._next_jobs(pieces, at_once)

        # Storing and reading are serial, and cost about as much as parsing, so they run beside it.
        attempts: list[Any] = []
        jobs = advance(attempts)
        while jobs or attempts:
            jobs, *attempts = pool.run(operator.call, [(advance, attempts), *jobs])

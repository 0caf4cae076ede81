"""Reading paths and open files: decompression, decoding, progress, and the file's name in every error."""

import io
import json
import os
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import IO, Any, TypeAlias, cast

Path: TypeAlias = str | os.PathLike[str]
File: TypeAlias = Path | bytes | os.PathLike[bytes] | IO[Any]

CHUNK = 1 << 20  # bytes that are read and parsed at a time
_HEAD = 1 << 16  # bytes that a format is recognised by
_SPOOL = 1 << 26  # bytes of a piped or compressed binary file that are held in memory, and not on disk
_PROGRESS_DELAY = 1.0  # seconds before a read counts as long


def name_of(file: File, method: str) -> str:
    """Return what messages call `file`, after checking that it is a path or has `method`."""
    if isinstance(file, str | bytes | os.PathLike):
        return os.fsdecode(file)
    if not hasattr(file, method):
        raise TypeError(f"expected a path or an open file, not {type(file).__name__}")
    name = getattr(file, "name", None)
    return os.fsdecode(name) if name and isinstance(name, str | bytes | os.PathLike) else "<open file>"


class Stream(io.BufferedIOBase):
    """A binary file over a function that reads. It can look ahead, even in a pipe, and counts its bytes."""

    def __init__(self, fetch: Callable[[int], bytes]) -> None:
        self._fetch = fetch
        self._ahead = b""
        self.offset = 0
        self.is_spent = False

    def readable(self) -> bool:
        return True

    def peek(self, size: int) -> bytes:
        while len(self._ahead) < size and (more := self._fetch(size)):
            self._ahead += more
        return self._ahead

    def read(self, size: Any = CHUNK) -> bytes:
        data = self._ahead or self._fetch(size)
        data, self._ahead = data[:size], data[size:]
        self.offset += len(data)
        self.is_spent = not data
        return data

    read1 = read


def lines(stream: Stream, encoding: str, size: int) -> Iterator[bytes]:
    """Yield text as UTF-8, in pieces of about `size` bytes that end in a line feed, whatever ended lines."""
    # Bytes that are not UTF-8, as in a Latin-1 comment, pass as they are.
    text = io.TextIOWrapper(stream, encoding, "surrogateescape")  # type: ignore[type-var]
    try:
        while piece := text.read(size) + text.readline():
            yield (piece if piece.endswith("\n") else piece + "\n").encode(errors="surrogateescape")
    except UnicodeError as error:
        cause = f"the {encoding.upper()} text is cut off or corrupt: {error}"
        raise ValueError(f"offset {stream.offset}: {cause}") from None


class Source:
    """An open input. ``head`` is the start of its contents, and ``preview`` is that as UTF-8 lines."""

    def __init__(self, file: IO[Any], name: str, cleanup: ExitStack, progress: bool) -> None:
        self._file = file
        self._cleanup = cleanup
        self._size: int | None = None
        self._bar: Any = None
        self.start: int | None = None  # None for a file that cannot be read twice
        with suppress(OSError, AttributeError):
            if file.seekable():
                self.start = file.tell()
                if isinstance(file, io.BufferedReader | io.BufferedRandom | io.FileIO | io.BytesIO):
                    self._size = file.seek(0, os.SEEK_END) - self.start
                    file.seek(self.start)
        if progress and getattr(sys.stderr, "isatty", bool)():
            from tqdm import tqdm

            style: dict[str, Any] = {"unit": "B", "unit_scale": True, "leave": False}
            bar = tqdm(desc=os.path.basename(name), total=self._size, delay=_PROGRESS_DELAY, **style)
            self._bar = cleanup.enter_context(bar)
        self._open()
        self.head = self._contents.peek(_HEAD)
        self.encoding = json.detect_encoding(self.head)  # As in JSON, text starts with ASCII or a BOM.
        self.preview = io.TextIOWrapper(io.BytesIO(self.head), self.encoding, "replace").read().encode()

    def _open(self) -> None:
        from xopen import xopen

        self._raw, self._contents = Stream(self._read_file), Stream(self._read_contents)
        with self._refusing_damage():
            self._unpacked: Any = xopen(cast(IO[bytes], self._raw), "rb", threads=0)
        self.is_compressed = self._unpacked is not self._raw

    @contextmanager
    def _refusing_damage(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # Each decompressor has errors of its own.
            if isinstance(error, io.UnsupportedOperation | MemoryError) or getattr(error, "errno", None):
                raise  # the system's failure, not the file's
            cause = f"the data is cut off or corrupt: {error}"
            if isinstance(error, UnicodeError):
                cause = f"the file is open as text, but cannot be decoded ({error}): open it with 'rb'"
            raise ValueError(f"past offset {self._contents.offset}: {cause}") from None

    def _read_file(self, size: int) -> bytes:
        data: bytes | str = self._file.read(size)
        if self._bar is not None:
            self._bar.update(len(data))
        return data.encode(errors="replace") if isinstance(data, str) else data

    def _read_contents(self, size: int) -> bytes:
        with self._refusing_damage():
            data: bytes = self._unpacked.read(size)
            if not data and not self._raw.is_spent:  # bz2 and lzma stop in silence at a damaged later stream.
                raise EOFError("what follows a compressed stream is not another one")
        return data

    def rewind(self) -> None:
        """Go back to ``start``."""
        assert self.start is not None
        self._file.seek(self.start)
        if self._bar is not None:
            self._bar.reset()
        self._open()

    def lines(self, size: int = CHUNK) -> Iterator[bytes]:
        """Return the contents as pieces of whole lines."""
        return lines(self._contents, self.encoding, size)

    def random_access(self) -> tuple[IO[bytes], int]:
        """Return the contents as a seekable file at offset 0, and their length."""
        if not self.is_compressed and self.start == 0 and self._size is not None:
            self._file.seek(0)
            return self._file, self._size
        copy = self._cleanup.enter_context(tempfile.SpooledTemporaryFile(_SPOOL))  # noqa: SIM115
        shutil.copyfileobj(self._contents, copy)
        copy.seek(0)
        return copy, self._contents.offset


@contextmanager
def open_source(file: File, progress: bool = True) -> Iterator[Source]:
    """Open `file` from where it stands, and put its name before any ValueError. An open file stays open."""
    name = name_of(file, "read")
    with ExitStack() as cleanup:
        is_path = isinstance(file, str | bytes | os.PathLike)
        try:
            stream: Any = cleanup.enter_context(open(name, "rb")) if is_path else file
            yield Source(stream, name, cleanup, progress)
        except ValueError as error:
            raise ValueError(f"{name}: {error}") from None

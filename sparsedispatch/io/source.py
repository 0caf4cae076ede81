"""Reading paths and open files: decompression by content, progress, and the file's name in every error."""

import bz2
import gzip
import io
import lzma
import os
import re
import sys
import tempfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import chain
from typing import IO, Any, TypeAlias

File: TypeAlias = str | bytes | os.PathLike[str] | os.PathLike[bytes] | IO[Any]

CHUNK = 1 << 20
_HEAD = 1 << 16
_PROGRESS_DELAY = 1.0  # seconds before a read counts as long
_COMPRESSIONS = {"gzip": rb"\x1f\x8b", "bzip2": rb"BZh[1-9]", "xz": rb"\xfd7zXZ\x00"}
_UNPACK_ERRORS = (EOFError, OSError, zlib.error, lzma.LZMAError)


def name_of(file: File, method: str) -> str:
    """Return what messages call `file`, after checking that it is a path or has `method`."""
    if isinstance(file, str | bytes | os.PathLike):
        return os.fsdecode(file)
    if not hasattr(file, method):
        raise TypeError(f"expected a path or an open file, not {type(file).__name__}")
    name = getattr(file, "name", None)
    return os.fsdecode(name) if name and isinstance(name, str | bytes | os.PathLike) else "<open file>"


def peek(chunks: Iterator[bytes], count: int) -> tuple[bytes, Iterator[bytes]]:
    """Return up to `count` bytes from the start of `chunks`, and all of `chunks` again."""
    head = b""
    while len(head) < count and (chunk := next(chunks, None)) is not None:
        head += chunk
    return head[:count], chain([head], chunks)


class _ChunkFile(io.RawIOBase):
    """Chunks as the file that `gzip` reads from."""

    def __init__(self, chunks: Iterator[bytes]) -> None:
        self.chunks = chunks
        self.current = io.BytesIO()

    def read(self, size: int = -1) -> bytes:
        while not (data := self.current.read(size)) and (chunk := next(self.chunks, None)) is not None:
            self.current = io.BytesIO(chunk)
        return data


def _gunzip(chunks: Iterator[bytes], size: int) -> Iterator[bytes]:
    with gzip.GzipFile(fileobj=_ChunkFile(chunks), mode="rb") as stream:
        while chunk := stream.read(size):
            yield chunk


def _unpack_streams(chunks: Iterator[bytes], start: Callable[[], Any], size: int) -> Iterator[bytes]:
    # BZ2File and LZMAFile take a damaged second stream for trailing junk, and return half a file.
    unpacker = start()
    for data in chunks:
        while data or not (unpacker.eof or unpacker.needs_input):
            if unpacker.eof:
                if not (data := data.lstrip(b"\0")):  # padding between streams
                    break
                unpacker = start()
            yield unpacker.decompress(data, size)
            data = unpacker.unused_data if unpacker.eof else b""
    if not unpacker.eof:
        raise EOFError("it ends before its end-of-stream marker")


def _checked(chunks: Iterator[bytes], what: str) -> Iterator[bytes]:
    offset = 0
    try:
        for chunk in chunks:
            offset += len(chunk)
            yield chunk
    except _UNPACK_ERRORS as error:
        if isinstance(error, io.UnsupportedOperation) or getattr(error, "errno", None) is not None:
            raise  # the system's failure, not the file's
        raise ValueError(
            f"past offset {offset} of the contents: {what} is cut off or corrupt: {error}"
        ) from None


class Source:
    """An open input. ``head`` is the start of its contents, and ``compression`` is how they were packed."""

    def __init__(self, stream: IO[Any], name: str, cleanup: ExitStack, chunk: int, progress: bool) -> None:
        self.name = name
        self._stream = stream
        self._cleanup = cleanup
        self._chunk = chunk
        self._taken = 0
        self._start: int | None = None
        self._size: int | None = None
        self._bar: Any = None
        self.compression: str | None = None
        with suppress(OSError, AttributeError):
            if stream.seekable():
                self._start = stream.tell()
                if isinstance(stream, io.BufferedReader | io.BufferedRandom | io.FileIO | io.BytesIO):
                    self._size = stream.seek(0, os.SEEK_END) - self._start
                    stream.seek(self._start)
        if progress and getattr(sys.stderr, "isatty", bool)():
            from tqdm import tqdm

            style: dict[str, Any] = {"unit": "B", "unit_scale": True, "leave": False}
            bar = tqdm(desc=os.path.basename(name), total=self._size, delay=_PROGRESS_DELAY, **style)
            self._bar = cleanup.enter_context(bar)
        self.head, unread = peek(self._contents(), _HEAD)
        self._unread: Iterator[bytes] | None = unread

    @property
    def rewinds(self) -> bool:
        """Whether `chunks` may be called more than once."""
        return self._start is not None

    def _read(self) -> bytes | str:
        try:
            chunk: bytes | str = self._stream.read(self._chunk)
        except UnicodeError as error:
            cause = f"the file is open as text, but cannot be decoded ({error}): open it with 'rb'"
            raise ValueError(f"past offset {self._taken}: {cause}") from None
        self._taken += len(chunk)
        return chunk

    def _raw(self) -> Iterator[bytes]:
        while chunk := self._read():
            if self._bar is not None:
                self._bar.update(len(chunk))
            yield chunk.encode(errors="replace") if isinstance(chunk, str) else chunk

    def _contents(self) -> Iterator[bytes]:
        magic, chunks = peek(_checked(self._raw(), "the data"), 6)
        self.compression = next((kind for kind, mark in _COMPRESSIONS.items() if re.match(mark, magic)), None)
        if self.compression is None:
            return chunks
        if self.compression == "gzip":
            chunks = _gunzip(chunks, self._chunk)
        else:
            start = bz2.BZ2Decompressor if self.compression == "bzip2" else lzma.LZMADecompressor
            chunks = _unpack_streams(chunks, start, self._chunk)
        return _checked(chunks, f"the {self.compression} data")

    def chunks(self) -> Iterator[bytes]:
        """Return the decompressed contents from their start."""
        unread, self._unread = self._unread, None
        if unread is not None:
            return unread
        assert self._start is not None
        self._stream.seek(self._start)
        if self._bar is not None:
            self._bar.update(-self._taken)
        self._taken = 0
        return self._contents()

    def random_access(self) -> tuple[IO[bytes], int]:
        """Return the contents as a seekable file at offset 0, and their length."""
        if self.compression is None and self._start == 0 and self._size is not None:
            self._stream.seek(0)
            return self._stream, self._size
        copy = self._cleanup.enter_context(tempfile.SpooledTemporaryFile(64 * CHUNK))  # noqa: SIM115
        size = sum(map(copy.write, self.chunks()))
        copy.seek(0)
        return copy, size


@contextmanager
def naming(name: str) -> Iterator[None]:
    """Put a file's name before the message of any ValueError in the block."""
    try:
        yield
    except ValueError as error:
        raise ValueError(f"{name}: {error}") from None


@contextmanager
def open_source(file: File, chunk: int = CHUNK, progress: bool = True) -> Iterator[Source]:
    """Open `file` for a reader. An open file is read from where it stands, and is left open."""
    name = name_of(file, "read")
    with ExitStack() as cleanup, naming(name):
        is_path = isinstance(file, str | bytes | os.PathLike)
        stream: Any = cleanup.enter_context(open(name, "rb")) if is_path else file
        yield Source(stream, name, cleanup, chunk, progress)

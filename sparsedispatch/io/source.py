"""Reading paths and open files: decompression, decoding, progress, and the file's name in every error."""

import errno
import io
import json
import os
import shutil
import sys
import tempfile
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import IO, Any, TypeAlias, cast

from ..core.callsite import user_frame
from ..errors import format_bytes

Path: TypeAlias = str | os.PathLike[str]
File: TypeAlias = Path | bytes | os.PathLike[bytes] | IO[Any]

CHUNK = 1 << 20  # bytes that are read and parsed at a time
_HEAD = 1 << 16  # bytes that a format is recognised by
_SPOOL = 1 << 26  # bytes of a piped or compressed binary file that are held in memory, and not on disk
_MOST_CAUSE = 400  # characters of another library's message
# Real data unpacks to 3 to 50 times its size, and a file of one repeated line to 500 times or far more.
FREE_EXPANSION, MOST_EXPANSION = 1 << 26, 200  # bytes that any file may unpack to, and a ratio beyond them
_FREE_BINARY = 1 << 30  # the same bytes for a binary format, whose zeros pack as well and are not parsed
MOST_LINE = 1 << 27  # characters: some six million index:value pairs
_PROGRESS_DELAY = 1.0  # seconds before a read counts as long


def name_of(file: File, method: str) -> str:
    """Return what messages call `file`, after checking that it is a path or has `method`."""
    if isinstance(file, str | bytes | os.PathLike):
        return os.fsdecode(file)
    if not hasattr(file, method):
        raise TypeError(f"expected a path or an open file, not {type(file).__name__}")
    name = getattr(file, "name", None)
    return os.fsdecode(name) if name and isinstance(name, str | bytes | os.PathLike) else "<open file>"


@contextmanager
def refusing_damage(place: Callable[[], str], what: str = "the file") -> Iterator[None]:
    """Turn whatever the contents of a file make a library raise into a ValueError with a place."""
    try:
        yield
    except Exception as error:  # Each library has errors of its own.
        is_system = getattr(error, "errno", None) not in (None, errno.EINVAL)  # That is a corrupt offset.
        if is_system or isinstance(error, io.UnsupportedOperation | ImportError | MemoryError):
            raise
        cause = " ".join(str(error).split())[:_MOST_CAUSE]
        if type(error) is not ValueError:
            cause = f"{what} is cut off or corrupt ({cause or type(error).__name__})"
        raise ValueError(f"{place()}: {cause}") from None


class _Stream(io.BufferedIOBase):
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


class Source:
    """An open input. ``head`` is the start of its contents, and ``start`` is None if it cannot `seek`."""

    def __init__(self, file: IO[Any], name: str, cleanup: ExitStack, progress: bool) -> None:
        self.file, self.name, self._cleanup = file, name, cleanup
        self.start: int | None = None
        self._size: int | None = None
        with suppress(OSError, AttributeError):
            if file.seekable():
                self.start = file.tell()
                if isinstance(file, io.BufferedReader | io.BufferedRandom | io.FileIO | io.BytesIO):
                    self._size = file.seek(0, os.SEEK_END) - self.start
                    file.seek(self.start)
        self._bar: Any = None
        if progress and getattr(sys.stderr, "isatty", bool)():
            from tqdm import tqdm

            style: dict[str, Any] = {"unit": "B", "unit_scale": True, "leave": False}
            bar = tqdm(desc=os.path.basename(name), total=self._size, delay=_PROGRESS_DELAY, **style)
            self._bar = cleanup.enter_context(bar)
        self._open(sys.maxsize)

    def _open(self, length: int) -> None:
        from xopen import xopen

        self._left, self._free = length, FREE_EXPANSION
        self._raw = cast(Any, _Stream(self._read_file))
        self._contents = cast(Any, _Stream(self._read_contents))
        with refusing_damage(self._place):
            self._unpacked: Any = xopen(self._raw, "rb", threads=0)
            self.head = self._contents.peek(_HEAD)
        self.is_compressed = self._unpacked is not self._raw
        # Bytes that are not UTF-8, as in a Latin-1 comment, pass as they are.
        self.text = io.TextIOWrapper(self._contents, json.detect_encoding(self.head), "surrogateescape")
        self._preview: bytes | None = None

    def _place(self) -> str:
        return f"past offset {self._contents.offset}"

    def _read_file(self, size: int) -> bytes:
        try:
            data: bytes | str = self.file.read(min(size, self._left))
        except UnicodeError as error:
            raise ValueError(f"the file is open as text, but is not ({error}): open it with 'rb'") from None
        self._left -= len(data)
        if self._bar is not None:
            self._bar.update(len(data))
        return data.encode(errors="replace") if isinstance(data, str) else data

    def _read_contents(self, size: int) -> bytes:
        data: bytes = self._unpacked.read(size)
        if not data and not self._raw.is_spent:  # bz2 and lzma stop in silence at a damaged later stream.
            raise EOFError("what follows a compressed stream is not another one")
        if self._contents.offset > self._free + MOST_EXPANSION * self._raw.offset:
            limit = f"over {MOST_EXPANSION} times its size, which is the limit"
            raise ValueError(f"the file unpacks to {limit}: if you trust it, unpack it first")
        return data

    def _read_lines(self, size: int) -> bytes:
        with refusing_damage(self._place, f"the {self.text.encoding.upper()} text"):
            piece, rest = self.text.read(size), self.text.readline(MOST_LINE)
            if len(rest) == MOST_LINE:
                raise ValueError(f"a line is longer than the limit of {format_bytes(MOST_LINE)}")
        piece += rest
        return (piece + "\n" if piece and piece[-1] != "\n" else piece).encode(errors="surrogateescape")

    def warn(self, message: str) -> None:
        """Tell the user, at their own line, of a doubt about this file."""
        warnings.warn(f"{self.name}: {message}", UserWarning, stacklevel=user_frame()[1])

    def seek(self, start: int, stop: int = sys.maxsize) -> None:
        """Take the bytes of the file from `start` to `stop` as all of it."""
        self.file.seek(start)
        if self._bar is not None:
            self._bar.reset()
        self._open(stop - start)

    @property
    def preview(self) -> bytes:
        """The first of the pieces that `lines` gives."""
        if self._preview is None:
            self._preview = self._read_lines(_HEAD)
        return self._preview

    def lines(self, size: int = CHUNK) -> Iterator[bytes]:
        """Yield UTF-8 in pieces of about `size` bytes that end in a line feed, whatever ended lines."""
        piece = self.preview
        while piece:
            yield piece
            piece = self._read_lines(size)

    def random_access(self) -> tuple[Any, int]:
        """Return the contents as a seekable file at offset 0, and their length."""
        if not self.is_compressed and self.start == 0 and self._size is not None:
            self.file.seek(0)
            return self.file, self._size
        self._free = _FREE_BINARY
        copy = self._cleanup.enter_context(tempfile.SpooledTemporaryFile(_SPOOL))  # noqa: SIM115
        with refusing_damage(self._place):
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

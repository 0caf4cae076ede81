"""Writing files whole or not at all."""

import errno
import io
import os
import re
import stat
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import IO, Any, cast

from ..arrays import asarray
from ..autograd import warn_leaving
from ..storage import Storage
from .source import File, name_of

_COMPRESSIONS: dict[str, Any] = {".gz": "gz", ".bz2": "bz2", ".xz": "xz", ".zst": "zst"}
_MOST_LINKS = 40  # that Linux follows in one path
_LEVEL = 6  # of compression: what the gzip and xz programs use


def suffix_of(file: File) -> str:
    """Return the suffix that names the format of an output, in lower case: ``.mtx`` for ``a.MTX.gz``."""
    stem, suffix = os.path.splitext(name_of(file, "write").lower())
    return os.path.splitext(stem)[1] if suffix in _COMPRESSIONS else suffix


class _Forward(io.RawIOBase):
    """A stream that only appends, so that `zipfile` does not seek in one that merely claims it can."""

    def __init__(self, stream: IO[Any]) -> None:
        self.stream = stream
        self.is_text = isinstance(stream, io.TextIOBase)

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        rest = data.decode() if self.is_text else data
        # An unbuffered file takes what fits, and only the next write says that the disk is full.
        while rest and (written := self.stream.write(rest)) and isinstance(self.stream, io.RawIOBase):
            rest = rest[written:]
        return len(data)


def _sync_folder(folder: str) -> None:
    with suppress(OSError):  # Windows and some network file systems cannot, and the file is whole anyway.
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def _descriptor(path: str) -> int | None:
    """Return the open file of this process that a path such as /dev/stdout names, maybe through links."""
    own_folders = re.compile(rf"/dev/fd|/proc/{os.getpid()}(/task/\d+)?/fd")
    for _ in range(_MOST_LINKS):
        folder, name = os.path.split(path)
        if name.isdecimal() and own_folders.fullmatch(os.path.realpath(folder)):
            return int(name)
        if not os.path.islink(path):
            break
        path = os.path.join(folder, os.readlink(path))
    return None


@contextmanager
def _replacing(path: str) -> Iterator[IO[bytes]]:
    if (descriptor := _descriptor(path)) is not None:
        for printed in filter(None, (sys.stdout, sys.stderr)):
            printed.flush()
        # Opening the path would empty a file behind it, and lose the place that the shell writes at next.
        with open(descriptor, "wb", closefd=False) as stream:
            yield cast(IO[bytes], _Forward(stream))  # One that is open to append ignores seeks.
        return
    mode = os.stat(path).st_mode if os.path.exists(path) else None
    if path.endswith(os.sep) or (mode is not None and not stat.S_ISREG(mode)):
        with open(path, "wb") as stream:  # A pipe or device must not be replaced, and a folder raises.
            yield stream
        return
    if mode is not None and not os.access(path, os.W_OK):
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))
    target = os.path.realpath(path)  # A symbolic link stays one.
    folder, name = os.path.split(target)
    draft = os.path.join(folder, f".{name[:40]}.{os.urandom(6).hex()}.tmp")
    try:
        with open(draft, "xb") as stream:
            if mode is not None:
                with suppress(OSError):  # Some file systems have no permissions.
                    os.chmod(draft, stat.S_IMODE(mode))
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
        os.replace(draft, target)
    except BaseException:
        with suppress(OSError):
            os.unlink(draft)
        raise
    _sync_folder(folder)


@contextmanager
def open_sink(file: File, binary: bool = False) -> Iterator[IO[bytes]]:
    """Open `file` for a writer. A path is compressed as its suffix says, and replaced only on success."""
    from xopen import xopen

    name = name_of(file, "write")
    stream: Any
    if not isinstance(file, str | bytes | os.PathLike):
        stream = _Forward(file)
        if binary and stream.is_text:
            raise TypeError(f"{name} is open as text, but this format is binary: open it with 'wb'")
        yield stream
        return
    try:
        with ExitStack() as stack:
            stream = stack.enter_context(_replacing(name))
            if packing := _COMPRESSIONS.get(os.path.splitext(name)[1].lower()):
                stream = _Forward(stack.enter_context(xopen(stream, "wb", _LEVEL, threads=0, format=packing)))
            yield stream
    except OSError as error:
        if error.errno is None:
            raise
        raise OSError(error.errno, error.strerror, name) from None  # the user's name, not the draft's


def storage_to_write(value: Any, writer: str) -> Storage:
    """Return the storage of an array for a file, with a warning if that takes it off the tape."""
    array = asarray(value)
    warn_leaving(array, writer)
    return array._storage

"""The members of a ``.npz``, read without pickle and without trust in their headers."""

import math
import struct
import tokenize
import warnings
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import IO

import numpy as np

from ..algorithms.guard import EXPLICIT
from ..storage import NDArray
from .source import Source

# The most that a byte of each method can expand to. NumPy writes no others.
_EXPANSION = {zipfile.ZIP_STORED: 1, zipfile.ZIP_DEFLATED: 1032}
_DAMAGE = (
    *(zipfile.BadZipFile, zlib.error, struct.error, EOFError, RuntimeError, OverflowError),
    *(ValueError, TypeError, SyntaxError, tokenize.TokenError),  # from a .npy header, which is Python text
)


class Archive:
    """An open ``.npz``. ``where`` is the place that an error is about."""

    def __init__(self, stream: IO[bytes], size: int) -> None:
        self._size = size
        try:
            self._zip = zipfile.ZipFile(stream)
        except (*_DAMAGE, OSError) as error:
            cause = "the zip directory at the end is missing or damaged, so the file is cut off or corrupt"
            raise ValueError(f"offset {size}: {cause} ({error})") from None
        self._unread = {info.filename.removesuffix(".npy"): info for info in self._zip.infolist()}
        self.names = list(self._unread)
        self.where = "offset 0"

    def take(self, name: str) -> NDArray:
        """Read a member. Each is given once, so that memory follows the size of the file."""
        info = self._unread.pop(name, None)
        if info is None:
            raise ValueError(f"the member {name!r} is {'used twice' if name in self.names else 'missing'}")
        self.where = f"offset {info.header_offset} (member {name!r})"
        if info.compress_type not in _EXPANSION:
            raise ValueError(f"zip compression method {info.compress_type} is not one that NumPy writes")
        if (
            not 0 <= info.header_offset <= self._size - info.compress_size
            or info.file_size > info.compress_size * _EXPANSION[info.compress_type]
        ):
            raise ValueError(f"the zip directory claims {info.file_size} bytes, more than the file holds")
        with self._zip.open(info) as member, warnings.catch_warnings(action="ignore"):
            is_short = np.lib.format.read_magic(member) == (1, 0)
            header = np.lib.format.read_array_header_1_0 if is_short else np.lib.format.read_array_header_2_0
            shape, _, dtype = header(member)
            if dtype.hasobject:
                raise ValueError("it holds pickled objects, which are never opened")
            # An exact match also makes the read reach the member's end, where its checksum is tested.
            claimed, held = math.prod(shape) * dtype.itemsize, info.file_size - member.tell()
            if claimed != held or not dtype.itemsize:
                raise ValueError(f"the header claims {claimed} bytes for shape {shape}, but {held} follow")
            EXPLICIT.reserve(claimed, f"the member {name!r}")
            member.seek(0)
            return np.lib.format.read_array(member, allow_pickle=False)


@contextmanager
def open_archive(source: Source) -> Iterator[Archive]:
    """Open a ``.npz``, and turn whatever its contents break in the block into a ValueError with a place."""
    archive = Archive(*source.random_access())
    try:
        yield archive
    except _DAMAGE as error:
        cause = " ".join(str(error).split()) or "the member is cut off"
        raise ValueError(f"{archive.where}: {cause[:400]}") from None


def write(stream: IO[bytes], members: Mapping[str, NDArray]) -> None:
    """Write an uncompressed ``.npz``. It has no time stamps, so equal members give equal bytes."""
    with zipfile.ZipFile(stream, "w") as archive:
        for name, values in members.items():
            with archive.open(zipfile.ZipInfo(f"{name}.npy"), "w", force_zip64=True) as member:
                np.lib.format.write_array(member, values, allow_pickle=False)

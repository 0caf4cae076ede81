"""The members of a ``.npz``, read without pickle and without trust in their headers."""

import math
import zipfile
from collections.abc import Mapping
from typing import IO

import numpy as np

from ..storage import NDArray
from .assemble import check_expansion
from .source import refusing_damage

# The most that a byte of each method can expand to. NumPy writes no others.
_EXPANSION = {zipfile.ZIP_STORED: 1, zipfile.ZIP_DEFLATED: 1032}


class Archive:
    """An open ``.npz``. ``where`` is the place that an error is about."""

    def __init__(self, stream: IO[bytes], size: int) -> None:
        self._size = size
        with refusing_damage(lambda: f"offset {size}", "the zip directory at the end"):
            self._zip = zipfile.ZipFile(stream)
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
        with self._zip.open(info) as member:
            is_short = np.lib.format.read_magic(member) == (1, 0)
            header = np.lib.format.read_array_header_1_0 if is_short else np.lib.format.read_array_header_2_0
            shape, _, dtype = header(member)
            if dtype.hasobject:
                raise ValueError("it holds pickled objects, which are never opened")
            # An exact match also makes the read reach the member's end, where its checksum is tested.
            claimed, held = math.prod(shape) * dtype.itemsize, info.file_size - member.tell()
            if claimed != held or not dtype.itemsize:
                raise ValueError(f"the header claims {claimed} bytes for shape {shape}, but {held} follow")
            check_expansion(claimed, info.compress_size, "it")
            member.seek(0)
            return np.lib.format.read_array(member, allow_pickle=False)


def write(stream: IO[bytes], members: Mapping[str, NDArray]) -> None:
    """Write an uncompressed ``.npz``. It has no time stamps, so equal members give equal bytes."""
    with zipfile.ZipFile(stream, "w") as archive:
        for name, values in members.items():
            with archive.open(zipfile.ZipInfo(f"{name}.npy"), "w", force_zip64=True) as member:
                np.lib.format.write_array(member, values, allow_pickle=False)

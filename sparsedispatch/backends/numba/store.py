"""Machine code on disk. A file says what it was compiled from, and anything else in its place is a miss."""

import functools
import hashlib
import os
import pickle
import re
import sys
import uuid
from contextlib import suppress
from pathlib import Path
from types import FunctionType
from typing import Any

import llvmlite
import numba

from .internals import dumps

_RELATIVE_IMPORT = re.compile(r"^from (\.+)([\w.]*) import (\([^)]*|.*)", re.MULTILINE)
_SEAL_BYTES = hashlib.sha256().digest_size


@functools.cache
def _read_module(path: Path) -> tuple[bytes, list[Path]]:
    """Return the digest of a source file, and the modules that it imports by a relative name."""
    source, candidates = path.read_bytes(), []
    for dots, module, names in _RELATIVE_IMPORT.findall(source.decode()):
        base = path.parents[len(dots) - 1].joinpath(*module.split("."))
        candidates += [base / name for name in re.findall(r"\w+", names)] + ([base] if module else [])
    files = [candidate.with_suffix(".py") for candidate in candidates]
    return hashlib.sha256(source).digest(), [file for file in files if file.is_file()]


def _source_stamp(path: Path) -> list[bytes]:
    """Return the digests of all the source that a kernel in this file can inline."""
    files = [path]
    for file in files:
        files += [imported for imported in _read_module(file)[1] if imported not in files]
    return [_read_module(file)[0] for file in files]


def short_digest(content: bytes) -> str:
    """Return a few characters that tell contents apart in a name."""
    return hashlib.sha256(content).hexdigest()[:16]


class CodeFiles:
    """A file for each specialisation of a kernel, with no index, so that processes can save at once."""

    def __init__(self, function: FunctionType, folder: str) -> None:
        source = Path(function.__code__.co_filename)
        self.folder = Path(folder)
        self.name = f"{source.stem}.{function.__name__}"
        self.identity = function.__qualname__, sys.implementation.cache_tag
        self.stamp = _source_stamp(source), numba.__version__, llvmlite.__version__

    def _path(self, key: object) -> Path:
        return self.folder / f"{self.name}-{short_digest(repr((self.identity, key)).encode())}.nbc"

    def _seal(self, key: object, payload: bytes) -> bytes:
        return hashlib.sha256(repr((self.identity, self.stamp, key)).encode() + payload).digest()

    def load(self, key: object) -> Any:
        """Return the code for `key`, or None if it is absent, damaged, out of date or another kernel's."""
        try:
            content = self._path(key).read_bytes()
        except OSError:
            return None
        seal, payload = content[:_SEAL_BYTES], content[_SEAL_BYTES:]
        return pickle.loads(payload) if seal == self._seal(key, payload) else None

    def save(self, key: object, code: object) -> None:
        """Keep the code if the disk takes all of it."""
        payload, partial = dumps(code), self.folder / f"{uuid.uuid4().hex}.tmp"
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            partial.write_bytes(self._seal(key, payload) + payload)
            os.replace(partial, self._path(key))
        except OSError:
            with suppress(OSError):
                partial.unlink()

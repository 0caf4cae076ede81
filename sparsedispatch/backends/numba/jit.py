"""The decorators that compile kernels."""

import functools
import hashlib
import os
import pickle
import re
import zlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, ParamSpec, TypeVar, cast

import numba
from llvmlite import ir
from numba.core import caching, serialize
from numba.core.compiler_lock import global_compiler_lock
from numba.core.runtime import rtsys
from numba.extending import intrinsic, register_jitable

P = ParamSpec("P")
R = TypeVar("R")

# NumPy's error model gives inf and nan where Python's raises. No fastmath: it assumes them away.
# Nothing calls a kernel through a C pointer, and leaving that wrapper out shortens every compile.
_OPTIONS: dict[str, Any] = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
_RELATIVE_IMPORT = re.compile(r"^from (\.+)([\w.]*) import (\([^)]*|.*)", re.MULTILINE)

if hasattr(os, "register_at_fork"):
    # A child forked while another thread compiles would wait for that thread for ever.
    os.register_at_fork(
        before=global_compiler_lock.acquire,
        after_in_parent=global_compiler_lock.release,
        after_in_child=global_compiler_lock.release,
    )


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


class _CheckedCode(caching.CompileResultCacheImpl):  # type: ignore[misc]
    """Machine code stored with a checksum, as running a damaged copy would crash the process."""

    def reduce(self, result: Any) -> tuple[int, bytes]:
        payload = serialize.dumps(super().reduce(result))
        return zlib.crc32(payload), payload

    def rebuild(self, context: Any, stored: tuple[int, bytes]) -> Any:
        checksum, payload = stored
        return super().rebuild(context, pickle.loads(payload)) if zlib.crc32(payload) == checksum else None


class _Cache(caching.FunctionCache):  # type: ignore[misc]
    """A disk cache in which every failure is a miss, and the next save mends the damage."""

    _impl_class = _CheckedCode

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        # Numba's own stamp covers the kernel's file alone, and misses a change to a callee in another.
        stamp = _source_stamp(Path(function.__code__.co_filename))
        self._cache_file = caching.IndexDataCacheFile(self.cache_path, self._impl.filename_base, stamp)

    def load_overload(self, signature: Any, context: Any) -> Any:
        try:
            # Numba would first import all that it can compile, which triples the wait for a first call.
            rtsys.initialize(context)
            result = self._load_overload(signature, context)
        except Exception:  # A damaged pickle can raise anything.
            with suppress(OSError):
                self.flush()
            return None
        # Two processes that save different specialisations at once can pick the same file name.
        if result is not None and isinstance(signature, tuple) and result.signature.args != signature:
            return None
        return result

    def save_overload(self, signature: Any, result: Any) -> None:
        with suppress(Exception):
            super().save_overload(signature, result)


def kernel(function: Callable[P, R]) -> Callable[P, R]:
    """Compile `function` at its first call with each set of types. A broken cache costs only time."""
    compiled = numba.njit(**_OPTIONS)(function)
    with suppress(RuntimeError, OSError):  # No cache folder can be written.
        compiled._cache = _Cache(function)
    return cast(Callable[P, R], compiled)


def inline(function: Callable[P, R]) -> Callable[P, R]:
    """Make `function` callable from kernels."""
    return cast(Callable[P, R], register_jitable(inline="always", error_model="numpy")(function))


def helper(function: Callable[P, R]) -> Callable[P, R]:
    """Like `inline`, but left to LLVM: far quicker to compile when a kernel calls it in several places."""
    options = {"forceinline": True, "error_model": "numpy", "no_cfunc_wrapper": True}
    return cast(Callable[P, R], register_jitable(**options)(function))


@intrinsic  # type: ignore[untyped-decorator]
def if_negative(typing: Any, value: Any) -> Any:
    """Return the mask -1 if an integer is negative, else 0, for choices that a branch would mispredict.

    An empty piece of assembly hides the mask from LLVM, which would turn its uses back into branches.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        word = ir.IntType(64)
        return builder.asm(
            ir.FunctionType(word, [word]), "", "=r,0", [builder.ashr(*arguments, word(63))], False
        )

    return numba.int64(numba.int64), generate

"""Answering with NumPy while another process compiles, so that a first run is not much slower than the next.

Only a primitive whose forms give the same bits does this. Its kernel goes to the disk cache, where a later
call or a later run finds it.
"""

import atexit
import os
import subprocess
import sys
import threading
from collections.abc import Callable, Hashable
from contextlib import suppress
from contextvars import ContextVar
from time import perf_counter
from typing import TypeVar

from ..interrupts import held_at_fork

R = TypeVar("R")

SWITCH = "SPARSEDISPATCH_BACKGROUND_COMPILE"
# NumPy's forms need several times the memory of their result, which matters from this many elements.
MOST_ELEMENTS = 1 << 24
# Seconds that a process may spend in NumPy's forms before it waits for the compiler instead. A call that
# has been seen before is probably in a loop, where a kernel soon pays for itself.
seconds_left = {"new": 3.0, "repeated": 0.25}

# Whether a kernel that is not in the cache raises `NotCompiled`, and does not compile.
enabled: ContextVar[bool] = ContextVar("sparsedispatch_deferral", default=False)

# Finding a kernel missing takes half a millisecond, so a loop of shorter calls looks only this often.
_SECONDS_BETWEEN_LOOKS = 0.02
missed: dict[Hashable, float] = {}  # when each kind of call last found its kernel missing

_seen: set[Hashable] = set()
_requested: set[bytes] = set()
_compiler: "subprocess.Popen[bytes] | None" = None
_sending = threading.RLock()  # so that threads share one compiler
held_at_fork.append(_sending)


class NotCompiled(Exception):
    """A kernel has no machine code yet. Its one argument asks `numba.compiler` for that."""


def _start_compiler() -> "subprocess.Popen[bytes]":
    # It may outlive us by some seconds, so it must hold none of our streams open.
    return subprocess.Popen(
        [sys.executable, "-P", "-m", f"{__package__}.numba.compiler"],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        env={**os.environ, "PYTHONPATH": os.pathsep.join(map(str, sys.path))},
    )


def _send(request: bytes) -> None:
    global _compiler
    if _compiler is None or _compiler.poll() is not None:  # It ends when idle, and is not a fork's child.
        _compiler = _start_compiler()
    assert _compiler.stdin is not None
    _compiler.stdin.write(request)
    _compiler.stdin.flush()
    _requested.add(request)


@atexit.register
def _let_go() -> None:
    """Leave the compiler to finish what it was asked for."""
    if _compiler is not None and _compiler.stdin is not None:
        _compiler.returncode = 0
        with suppress(OSError):
            _compiler.stdin.close()


def is_too_soon(alike: Hashable) -> bool:
    """Tell whether such a call has just found its kernel missing, and NumPy may answer without a new look."""
    if (when := missed.get(alike)) is None:
        return False
    if perf_counter() - when < _SECONDS_BETWEEN_LOOKS and seconds_left["repeated"] > 0:
        return True
    missed.pop(alike, None)
    return False


def answer(
    request: bytes, call: Hashable, alike: Hashable, stand_in: Callable[[], R], wait: Callable[[], R]
) -> R:
    """Have a kernel compiled elsewhere and return ``stand_in()``, or else return ``wait()``."""
    kind = "repeated" if call in _seen else "new"
    # In a frozen program, sys.executable is the program itself.
    if seconds_left[kind] <= 0 or os.environ.get(SWITCH) == "0" or getattr(sys, "frozen", False):
        return wait()
    start = perf_counter()
    try:
        with _sending:
            if request not in _requested:
                _send(request)
    except OSError:
        return wait()
    _seen.add(call)
    missed[alike] = start
    try:
        return stand_in()
    finally:
        seconds_left[kind] -= perf_counter() - start

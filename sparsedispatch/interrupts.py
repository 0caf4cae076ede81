"""Steps that neither Ctrl-C nor a fork may leave half done."""

import _signal  # type: ignore[import-not-found]
import importlib
import os
import threading
from types import FrameType, ModuleType
from typing import Any


class uninterrupted:
    """Hold Ctrl-C back until the block ends. Entering costs some microseconds, and blocks may nest."""

    __slots__ = ("_handler", "_pending")

    def __enter__(self) -> None:
        self._handler: Any = None
        self._pending: tuple[int, FrameType | None] | None = None
        # Python runs handlers on the main thread alone, and one that is not Python's raises nothing.
        # The wrappers in `signal` try each handler as an enum, which costs more than a small write.
        is_main = threading.current_thread() is threading.main_thread()
        if is_main and callable(_signal.getsignal(_signal.SIGINT)):
            self._handler = _signal.signal(_signal.SIGINT, self._hold)

    def _hold(self, number: int, frame: FrameType | None) -> None:
        self._pending = number, frame

    def __exit__(self, *error: object) -> None:
        if self._handler is not None:
            _signal.signal(_signal.SIGINT, self._handler)
            if self._pending is not None:
                self._handler(*self._pending)


_importing = threading.RLock()
# A child would wait for ever on a lock that another thread held at the fork. They are taken in this order.
held_at_fork: list[Any] = [_importing]


def import_whole(name: str) -> ModuleType:
    """Import a large module late. One whose import was cut short could never be imported again."""
    with uninterrupted(), _importing:
        return importlib.import_module(name)


def _before_fork() -> None:
    for lock in held_at_fork:
        lock.acquire()


def _after_fork() -> None:
    for lock in held_at_fork[::-1]:
        lock.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork)

"""Interpreters: the ways in which a resolved call is carried out.

Each thread or task has a stack of them. At the bottom is the one that runs kernels, or else a planner. Above
it stand layers, such as the tape's, which do their part and hand the call down.
"""

import copy
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from ..storage import Storage
from . import run
from .call import Call
from .resolve import Resolved, resolve

_listeners: list[Callable[[Call], None]] = []


class Interpreter:
    """The interpreter that runs calls, and the base of the others."""

    decisions: dict[Hashable, Resolved] = {}  # noqa: RUF012 (the cache of all that resolve alike)
    runs_plain = False  # a plain call that nobody watches may pass it by, and go straight to NumPy

    def resolve(self, *call: Any) -> Resolved:
        """Decide a call that is not among `decisions`. The arguments are those of the function `resolve`."""
        return resolve(*call)

    def evaluate(self, call: Call) -> Any:
        """Return a call's result."""
        for listener in _listeners[:] if _listeners else ():
            listener(call)
        return run.evaluate(call)

    def write(self, calls: Sequence[Call], then: Callable[[], None] | None) -> None:
        """Write each call's result to its ``into``, all or none, and call `then` as part of that."""
        for listener in _listeners[:] if _listeners else ():
            for call in calls:
                listener(call)
        run.write(calls, then)

    def adopt(self, storage: Storage) -> None:
        """Hear of an array that was built from the user's own data."""

    def need_values(self, storage: Storage) -> None:
        """Hear that every element of an array is about to leave the library, and raise if it cannot."""

    def changing(self, owner: object, *names: str) -> None:
        """Hear that these attributes of a user's object are about to be assigned."""

    def onto(self, bottom: "Interpreter") -> "Interpreter":
        """Return this stack's layers over another bottom."""
        return bottom


class Layer(Interpreter):
    """An interpreter that hands everything down. A subclass overrides what it takes part in."""

    def __init__(self, below: Interpreter) -> None:
        self.below = below
        self.decisions = below.decisions

    def resolve(self, *call: Any) -> Resolved:
        return self.below.resolve(*call)

    def evaluate(self, call: Call) -> Any:
        return self.below.evaluate(call)

    def write(self, calls: Sequence[Call], then: Callable[[], None] | None) -> None:
        self.below.write(calls, then)

    def adopt(self, storage: Storage) -> None:
        self.below.adopt(storage)

    def need_values(self, storage: Storage) -> None:
        self.below.need_values(storage)

    def changing(self, owner: object, *names: str) -> None:
        self.below.changing(owner, *names)

    def onto(self, bottom: Interpreter) -> Interpreter:
        layer = copy.copy(self)
        layer.below, layer.runs_plain = self.below.onto(bottom), False
        return layer


RUN = Interpreter()
RUN.runs_plain = True
_top: ContextVar[Interpreter] = ContextVar("sparsedispatch_interpreter", default=RUN)
current: Callable[[], Interpreter] = _top.get


@contextmanager
def using(interpreter: Interpreter) -> Iterator[None]:
    """Make this the top of the stack within a block."""
    token = _top.set(interpreter)
    try:
        yield
    finally:
        _top.reset(token)


@contextmanager
def listening(listener: Callable[[Call], None]) -> Iterator[None]:
    """Within a block, tell `listener` of each call that any thread is about to run."""
    _listeners.append(listener)
    try:
        RUN.runs_plain = False
        yield
    finally:
        _listeners.remove(listener)
        RUN.runs_plain = not _listeners


class Restorable:
    """The base of objects with state, such as optimizers. A plan undoes assignments to their attributes."""

    __slots__ = ()

    def __setattr__(self, name: str, value: Any) -> None:
        if (top := current()) is not RUN and hasattr(self, name):
            top.changing(self, name)
        super().__setattr__(name, value)

"""Events, and the traces that collect them."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeAlias

import attrs

from ..errors import format_bytes
from ..storage import Spec
from .decision import Mode, call_text


@attrs.frozen
class Event:
    """One call: what it took and gave, how it ran, what it made dense, and where it was made."""

    op: str
    inputs: tuple[Spec, ...]
    output: Spec
    mode: Mode
    reason: str
    densified_bytes: int
    seconds: float
    filename: str
    lineno: int
    advice: str = ""  # the way out, for a fallback

    @property
    def is_fallback(self) -> bool:
        """Whether the call was a Fallback, or filled in its sparse result."""
        return self.mode is Mode.Fallback or self.densified_bytes > 0

    @property
    def site(self) -> str:
        """The call site, as ``file.py:12``."""
        return f"{os.path.basename(self.filename)}:{self.lineno}"

    def __str__(self) -> str:
        line = f"{self.mode} {call_text(self.op, self.inputs)} -> {self.output.stype} at {self.site}"
        cost = f" Made {format_bytes(self.densified_bytes)} dense. {self.advice}" if self.is_fallback else ""
        return f"{line}: {self.reason}.{cost}"


def text_table(rows: Sequence[Sequence[str]]) -> str:
    """Return rows of cells as aligned text."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


@attrs.frozen(repr=False, eq=False)
class Trace:
    """The calls made within ``with trace()``. It prints as a table."""

    events: list[Event] = attrs.Factory(list)

    @property
    def fallbacks(self) -> list[Event]:
        """The events that made something dense."""
        return [event for event in self.events if event.is_fallback]

    def __repr__(self) -> str:
        rows = [("where", "mode", "call", "result", "made dense", "time")]
        for event in self.events:
            made_dense = format_bytes(event.densified_bytes) if event.is_fallback else ""
            call, time = call_text(event.op, event.inputs), f"{event.seconds * 1e3:.3f} ms"
            rows.append((event.site, event.mode, call, str(event.output), made_dense, time))
        total = format_bytes(sum(event.densified_bytes for event in self.events))
        summary = f"calls: {len(self.events)}, fallbacks: {len(self.fallbacks)}, made dense: {total}"
        return f"{text_table(rows)}\n{summary}"


Sink: TypeAlias = Callable[[Event], None]

local_sinks: ContextVar[tuple[Sink, ...]] = ContextVar("sparsedispatch_sinks", default=())
process_sinks: list[Sink] = []  # told of the calls of every thread


@contextmanager
def trace() -> Iterator[Trace]:
    """Collect an event for each call that this thread or task makes within the block."""
    collected = Trace()
    token = local_sinks.set((*local_sinks.get(), collected.events.append))
    try:
        yield collected
    finally:
        local_sinks.reset(token)

"""Events, and the traces that collect them."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING, TypeAlias

import attrs

from .. import markup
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
    advice: str = ""  # the way out, for a fallback or a note
    backend: str = "numpy"  # "numba" or "triton" if a kernel of that back end ran
    backward: bool = False  # a gradient's formula made the call, and the line is that of the forward call

    if not TYPE_CHECKING:

        def __getattr__(self, name):
            """A field that a pickle from an earlier release lacks has its default."""
            if name not in (fields := attrs.fields_dict(type(self))):
                raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")
            return fields[name].default

    @property
    def is_fallback(self) -> bool:
        """Whether the call was a Fallback, or filled in its sparse result."""
        return self.mode is Mode.Fallback or self.densified_bytes > 0

    @property
    def site(self) -> str:
        """The call site, as ``file.py:12``."""
        return f"{os.path.basename(self.filename)}:{self.lineno}"

    @property
    def where(self) -> str:
        """The call site, marked if the call is part of backward."""
        return f"{self.site} (backward)" if self.backward else self.site

    def __str__(self) -> str:
        return self._line("Made")

    def _line(self, verb: str) -> str:
        line = f"{self.mode} {call_text(self.op, self.inputs)} -> {self.output.stype} at {self.where}"
        if not self.is_fallback:
            return f"{line}: {self.reason}. {self.advice}".rstrip()
        return f"{line}: {self.reason}. {verb} {format_bytes(self.densified_bytes)} dense. {self.advice}"


def text_table(rows: Sequence[Sequence[str]]) -> str:
    """Return rows of cells as aligned text."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def advice_lines(events: Iterable[Event]) -> list[str]:
    """Return a line for each different piece of advice."""
    return list(dict.fromkeys(f"{e.where}: {e.reason}. {e.advice}" for e in events if e.advice))


@attrs.frozen(repr=False, eq=False)
class Trace:
    """The calls made within ``with trace()``. It prints as a table."""

    events: list[Event] = attrs.Factory(list)

    @property
    def fallbacks(self) -> list[Event]:
        """The events that made something dense."""
        return [event for event in self.events if event.is_fallback]

    def _rows(self) -> list[tuple[str, ...]]:
        rows: list[tuple[str, ...]] = [("where", "mode", "call", "result", "made dense", "time")]
        for event in self.events:
            made_dense = format_bytes(event.densified_bytes) if event.is_fallback else ""
            call, time = call_text(event.op, event.inputs), f"{event.seconds * 1e3:.3f} ms"
            rows.append((event.where, event.mode, call, str(event.output), made_dense, time))
        return rows

    def _summary(self) -> str:
        total = format_bytes(sum(event.densified_bytes for event in self.events))
        return f"calls: {len(self.events)}, fallbacks: {len(self.fallbacks)}, made dense: {total}"

    def __repr__(self) -> str:
        notes = advice_lines(event for event in self.events if not event.is_fallback)
        return "\n".join((text_table(self._rows()), self._summary(), *notes))

    def _repr_html_(self) -> str:
        return markup.render("calls.html", rows=self._rows(), events=self.events, summary=self._summary())


Sink: TypeAlias = Callable[[Event], None]

local_sinks: ContextVar[tuple[Sink, ...]] = ContextVar("sparsedispatch_sinks", default=())
process_sinks: list[Sink] = []  # told of the calls of every thread
refusal_sinks: list[Callable[[Event, int], None]] = []  # told of refused calls, and the bytes they asked for


def publish(event: Event) -> None:
    """Hand the event of a finished call to the traces and profiles that are open."""
    for sink in (*local_sinks.get(), *process_sinks):
        sink(event)


def refuse(event: Callable[[], Event], nbytes: int) -> None:
    """Announce a call that the fallback policy or ``densify_limit`` is about to refuse."""
    for sink in tuple(refusal_sinks):
        sink(event(), nbytes)


@contextmanager
def trace() -> Iterator[Trace]:
    """Collect an event for each call that this thread or task makes within the block."""
    collected = Trace()
    token = local_sinks.set((*local_sinks.get(), collected.events.append))
    try:
        yield collected
    finally:
        local_sinks.reset(token)

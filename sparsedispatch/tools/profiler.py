"""Totals of a real run by call site and over time. Its memory does not grow with the number of calls."""

import os
import sys
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from time import perf_counter
from typing import Any

import attrs
import psutil

from ..core import events
from ..core.advice import SELECT_FEWER
from ..core.callsite import call_site
from ..core.decision import Mode, call_text
from ..core.events import Event, text_table
from ..errors import format_bytes

SLICES = 240  # of the timeline; when they run out, each becomes twice as long
_SHOWN_SITES = 25  # in the text table, beside all that have a note
_SHOWN_LEFT = 10  # of the lines whose calls were left to SciPy
_SHOWN_OPERATORS = 4  # for one site
_FIGURES = "calls", "seconds", "fallbacks", "densified_bytes", "refused", "refused_bytes"
_SAMPLE_SECONDS = 1e-3  # between readings of memory, at least: each takes some 20 us


def format_seconds(seconds: float) -> str:
    return f"{seconds:.2f} s" if seconds >= 1 else f"{seconds * 1e3:.{2 if seconds < 0.01 else 0}f} ms"


def _resident_bytes(process: psutil.Process) -> tuple[int, int]:
    """Return a process's resident memory now, and at its highest so far."""
    memory = process.memory_info()
    if sys.platform == "win32":
        return memory.rss, memory.peak_wset
    import resource  # psutil knows the peak on Windows alone.

    unit = 1 if sys.platform == "darwin" else 1024
    return memory.rss, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit


@attrs.define
class Group:
    """The calls of one operator in one mode at one line. `example` is the one that made most dense."""

    example: Event
    calls: int = 0
    seconds: float = 0.0
    fallbacks: int = 0
    densified_bytes: int = 0
    refused: int = 0
    refused_bytes: int = 0  # the most that a refused call asked for

    @property
    def note(self) -> str:
        """What these calls made dense and why, and the way out. It is empty for sound calls."""
        event = self.example
        costs = []
        if self.calls > self.refused and event.is_fallback:
            costs.append(f"made {format_bytes(self.densified_bytes)} dense")
        if self.refused:
            costs.append(f"was refused {format_bytes(self.refused_bytes)}")
        if not costs:
            return f"{event.reason}. {event.advice}" if event.advice else ""
        advice = event.advice or SELECT_FEWER
        call = call_text(event.op, event.inputs) + (", in backward," if event.backward else "")
        return f"{call} {' and '.join(costs)}: {event.reason}. {advice}"


@attrs.frozen
class Site:
    """One line of the user's code."""

    filename: str
    lineno: int
    groups: list[Group]

    def total(self, name: str) -> Any:
        return sum(getattr(group, name) for group in self.groups)

    @property
    def name(self) -> str:
        return self.groups[0].example.site

    @property
    def notes(self) -> list[str]:
        return [group.note for group in self.groups if group.note]

    def row(self) -> tuple[str, ...]:
        """Return this line's cells in the table of sites."""
        costs = []
        if made := self.total("densified_bytes"):
            costs.append(format_bytes(made))
        if self.total("refused"):
            costs.append(f"{format_bytes(self.total('refused_bytes'))} refused")
        calls, time = f"{self.total('calls'):,}", format_seconds(self.total("seconds"))
        fallbacks = f"{self.total('fallbacks'):,}" if self.total("fallbacks") else ""
        examples = [group.example for group in self.groups]
        names = list(dict.fromkeys("backward" if event.backward else event.op for event in examples))
        shown = names if len(names) <= _SHOWN_OPERATORS else [*names[:_SHOWN_OPERATORS], "..."]
        return self.name, calls, time, fallbacks, ", ".join(costs), ", ".join(shown)


@attrs.define
class Left:
    """The calls of one method of SciPy's sparse classes at one line, which the accelerator left to it."""

    filename: str
    lineno: int
    method: str
    calls: int = 0
    seconds: float = 0.0

    def row(self) -> tuple[str, ...]:
        site = f"{os.path.basename(self.filename)}:{self.lineno}"
        return site, f"{self.calls:,}", format_seconds(self.seconds), self.method


@attrs.define
class Slice:
    """A stretch of the run: the seconds spent in each mode, and the most resident memory seen."""

    seconds: dict[str, float] = attrs.Factory(lambda: dict.fromkeys(map(str, Mode), 0.0))
    resident_bytes: int = 0
    refused: int = 0

    def join(self, later: "Slice") -> "Slice":
        seconds = {mode: spent + later.seconds[mode] for mode, spent in self.seconds.items()}
        return Slice(seconds, max(self.resident_bytes, later.resident_bytes), self.refused + later.refused)


class Profile:
    """What `profiling` collects. A call that fills in its sparse result counts as a Fallback."""

    def __init__(self, scipy: bool = False) -> None:
        self.scipy = scipy
        self.seconds = 0.0
        self.slices: list[Slice] = []
        self.slice_seconds = 1e-4
        self._groups: dict[tuple[str, int, str, Mode, bool, bool], Group] = {}
        self._left: dict[tuple[str, int, str], Left] = {}
        self._lock = threading.RLock()  # A signal handler or a finalizer may make a call within ours.
        self._process = psutil.Process()
        self._start = perf_counter()
        self._highest = _resident_bytes(self._process)[1]
        self._sampled = 0.0
        self._sample(0.0, 0.0)

    def _entry(self, event: Event) -> Group:
        """Count a call, and return its group."""
        key = event.filename, event.lineno, event.op, event.mode, event.is_fallback, event.backward
        group = self._groups.get(key) or self._groups.setdefault(key, Group(event))
        if event.densified_bytes > group.example.densified_bytes:
            group.example = event
        group.calls += 1
        group.fallbacks += event.is_fallback
        return group

    def _span(self, start: float, end: float) -> range:
        """Return the numbers of the slices that a stretch of time touches."""
        while end >= SLICES * self.slice_seconds:
            self.slices = list(map(Slice.join, self.slices[::2], [*self.slices[1::2], Slice()]))
            self.slice_seconds *= 2
        last = int(end / self.slice_seconds)
        while len(self.slices) <= last:
            self.slices.append(Slice())
        return range(int(start / self.slice_seconds), last + 1)

    def _sample(self, start: float, end: float) -> None:
        """Read the memory in use. A new high since the last reading is put within the call just made."""
        now, highest = _resident_bytes(self._process)
        span = self._span(start, end)
        readings = [(span[-1], now), (span[len(span) // 2], highest if highest > self._highest else 0)]
        for number, nbytes in readings:
            self.slices[number].resident_bytes = max(self.slices[number].resident_bytes, nbytes)
        self._highest, self._sampled = highest, end

    def add(self, event: Event) -> None:
        if os.getpid() != self._process.pid:  # A forked child's counts are lost, and its lock may be held.
            return
        end = perf_counter() - self._start
        start = max(end - event.seconds, 0.0)
        mode = Mode.Fallback if event.is_fallback else event.mode
        with self._lock:
            group = self._entry(event)
            group.seconds += event.seconds
            group.densified_bytes += event.densified_bytes
            for number in self._span(start, end):
                width = self.slice_seconds
                overlap = min(end, (number + 1) * width) - max(start, number * width)
                self.slices[number].seconds[mode] += max(overlap, 0.0)
            if end - self._sampled >= max(self.slice_seconds / 2, _SAMPLE_SECONDS):
                self._sample(start, end)

    def refuse(self, event: Event, nbytes: int) -> None:
        if os.getpid() == self._process.pid:
            with self._lock:
                group = self._entry(event)
                group.refused += 1
                group.refused_bytes = max(group.refused_bytes, nbytes)
                now = perf_counter() - self._start
                number = self._span(now, now)[0]
                self.slices[number].refused += 1

    def leave(self, method: str, seconds: float) -> None:
        if os.getpid() == self._process.pid:
            key = (*call_site(), method)
            with self._lock:
                left = self._left.get(key) or self._left.setdefault(key, Left(*key))
                left.calls += 1
                left.seconds += seconds

    def stop(self) -> None:
        with self._lock:
            self.seconds = perf_counter() - self._start
            self._sample(self.seconds, self.seconds)

    @property
    def sites(self) -> list[Site]:
        """The lines that made calls: first those that asked for most dense bytes, then the slowest."""
        lines: dict[tuple[str, int], list[Group]] = {}
        with self._lock:
            for key, group in self._groups.items():
                lines.setdefault(key[:2], []).append(group)
        sites = [Site(*line, sorted(groups, key=lambda c: -c.seconds)) for line, groups in lines.items()]
        return sorted(
            sites, key=lambda s: (-s.total("densified_bytes") - s.total("refused_bytes"), -s.total("seconds"))
        )

    def total(self, name: str) -> Any:
        """Return the sum of an attribute of `Group`."""
        return sum(site.total(name) for site in self.sites)

    @property
    def peak_resident_bytes(self) -> int:
        return max(part.resident_bytes for part in self.slices)

    def rows(self, sites: list[Site]) -> list[tuple[str, ...]]:
        """Return a heading, and a row for each of `sites`."""
        return [("where", "calls", "time", "fallbacks", "made dense", "operators"), *map(Site.row, sites)]

    @property
    def left(self) -> list[Left]:
        """What was left to SciPy, the slowest first."""
        with self._lock:
            return sorted(self._left.values(), key=lambda left: -left.seconds)

    @property
    def seconds_left(self) -> float:
        return sum(left.seconds for left in self.left)

    def rows_left(self) -> list[tuple[str, ...]]:
        """Return a heading, and a row for each of the slowest in `left`."""
        return [("where", "calls", "time", "left to SciPy"), *map(Left.row, self.left[:_SHOWN_LEFT])]

    def __str__(self) -> str:
        sites = self.sites
        shown = [site for rank, site in enumerate(sites) if rank < _SHOWN_SITES or site.notes]
        lines = [text_table(self.rows(shown))]
        if len(shown) < len(sites):
            lines.append(f"and {len(sites) - len(shown)} faster lines without fallbacks")
        lines.append(
            f"calls: {self.total('calls'):,}, fallbacks: {self.total('fallbacks'):,}, "
            f"made dense: {format_bytes(self.total('densified_bytes'))}, "
            f"in calls: {format_seconds(self.total('seconds'))} of {format_seconds(self.seconds)}"
        )
        if self.scipy:
            lines[-1] += f", left to SciPy: {format_seconds(self.seconds_left)}"
            lines[-1:-1] = [text_table(self.rows_left())] if self.left else []
        lines += [f"{site.name}: {note}" for site in sites for note in site.notes]
        return "\n".join(lines)

    def as_json(self) -> dict[str, Any]:
        """Return everything, in the form that docs/dense-copies.md describes."""

        def operator(group: Group) -> dict[str, Any]:
            event = group.example
            return {
                **{name: getattr(event, name) for name in ("op", "mode", "reason", "advice", "backward")},
                "inputs": list(map(str, event.inputs)),
                "output": str(event.output),
                **{name: getattr(group, name) for name in _FIGURES},
            }

        left = {"seconds": self.seconds_left, "sites": list(map(attrs.asdict, self.left))}
        return {
            "version": 1,
            **{name: self.total(name) for name in _FIGURES},
            "wall_seconds": self.seconds,
            "peak_resident_bytes": self.peak_resident_bytes,
            "sites": [
                {"site": site.name, "filename": site.filename, "lineno": site.lineno}
                | {name: site.total(name) for name in _FIGURES}
                | {"operators": list(map(operator, site.groups))}
                for site in self.sites
            ],
            **({"left_to_scipy": left} if self.scipy else {}),
            "timeline": {"slice_seconds": self.slice_seconds, "slices": list(map(attrs.asdict, self.slices))},
        }


@contextmanager
def profiling(scipy: bool = False) -> Iterator[Profile]:
    """Collect the calls that every thread of this process makes within the block.

    With `scipy` the accelerator is on, and the calls that it leaves are timed too.
    """
    accelerating: AbstractContextManager[None] = nullcontext()
    if scipy:
        from ..interop.scipy.patches import timing  # before the clock starts, and only for those who ask

        accelerating = timing(lambda method, seconds: profile.leave(method, seconds))
    profile = Profile(scipy)
    events.process_sinks.append(profile.add)
    events.refusal_sinks.append(profile.refuse)
    try:
        with accelerating:
            yield profile
    finally:
        events.process_sinks.remove(profile.add)
        events.refusal_sinks.remove(profile.refuse)
        profile.stop()

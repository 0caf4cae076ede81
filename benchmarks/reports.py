"""The reports. Each measures, and returns a section of Markdown."""

import os
import platform
import re
import subprocess
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from .agreement import agree
from .cases import Case, nbytes
from .libraries import OURS
from .measure import BEHIND, Timing, Worker, best, level_with
from .publish import standing
from .workloads import VARIANTS, FileSource, NotApplicable, Source

_OPTIONS = {"sweep": ["--summary"]}


def table(header, rows) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join("| " + " | ".join(cells) + " |" for cells in lines)


def duration(seconds: float) -> str:
    if seconds >= 0.9995:
        return f"{seconds:.2f} s"
    return f"{seconds * 1e3:.3g} ms" if seconds >= 0.9995e-3 else f"{seconds * 1e6:.3g} µs"


def marked(text: str, is_met: bool) -> str:
    return text if is_met else f"**{text}**"


def _cell(timing: Timing) -> str:
    return duration(timing.seconds) if timing.seconds else timing.note.partition(":")[0]


@dataclass
class Row:
    """One case in every library."""

    case: Case
    timings: dict[str, Timing]
    result_bytes: int = 0
    traffic: int | None = None

    @property
    def fastest_peer(self) -> str | None:
        timed = [name for name, timing in self.timings.items() if name != OURS and timing.seconds]
        return min(timed, key=lambda name: self.timings[name].seconds, default=None)

    @property
    def speed(self) -> float | None:
        ours, peer = self.timings[OURS].seconds, self.fastest_peer
        return self.timings[peer].seconds / ours if ours and peer else None


class Session(ExitStack):
    """The workers of one run, and what went wrong in it."""

    def __init__(self, modules: dict[str, str], cases: list[Case], threads: int, budget: float) -> None:
        super().__init__()
        self.cases, self.threads, self.budget = cases, threads, budget
        self.workers = {name: self.enter_context(Worker(module, threads)) for name, module in modules.items()}
        self.source = Source()
        self.problems: list[str] = []
        self._rows: dict[str, Row] = {}

    def compare(self, case: Case, source: Source, label: str, budget: float, names=None) -> Row:
        """Time a case in each library, and check each result against ours."""
        operands = case.inputs(source)
        row, ours = Row(case, {}), None
        for name in [name for name in names or self.workers if name in self.workers]:
            timing = self.workers[name].time(case.operation, operands, budget, trace=name == OURS)
            result, timing.result = timing.result, None
            if name == OURS and result is not None:
                ours, row.result_bytes = result, nbytes(result)
                row.traffic = case.traffic(result, *operands) if case.traffic and names is None else None
            elif ours is not None and result is not None and not agree(ours, result):
                timing = Timing(note="disagrees")
            if timing.note == "disagrees" or timing.note.startswith("failed"):
                self.problems.append(f"{case.name}, {label}: {name} {timing.note}")
            row.timings[name] = timing
        cells = ", ".join(f"{name} {_cell(timing)}" for name, timing in row.timings.items())
        print(f"{case.name}, {label}: {cells}", file=sys.stderr, flush=True)
        return row

    def rows(self) -> list[Row]:
        """Return the main comparison, which several reports share."""
        for case in self.cases:
            if case.name not in self._rows:
                self._rows[case.name] = self.compare(case, self.source, "main", self.budget)
        return list(self._rows.values())


def hardware(session: Session) -> str:
    processor = platform.processor() or platform.machine()
    with suppress(OSError, TypeError):
        processor = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())[1]
    versions = [f"{name} {worker.version or 'missing'}" for name, worker in session.workers.items()]
    return (
        f"{processor}, {os.cpu_count()} CPUs, {session.threads} threads for each library, "
        f"{platform.system()}, Python {platform.python_version()}, NumPy {np.__version__}.\n"
        f"{', '.join(versions)}."
    )


def main(session: Session) -> str:
    rows = session.rows()
    lines = [
        [row.case.title, *map(_cell, row.timings.values()), f"{row.speed:.1f}x" if row.speed else "-"]
        for row in rows
    ]
    header = ["case", *session.workers, "over the fastest peer"]
    counts = Counter(standing(row.speed) for row in rows if row.speed)
    summary = f"Ahead in {counts['ahead']}, level in {counts['level']} and behind in {counts['behind']}."
    return f"{hardware(session)}\n\n{table(header, lines)}\n\n{summary}"


def _against_scipy(session: Session, sources, budget: float) -> str:
    """Tabulate our speed over SciPy's, with a row for each case and a column for each source."""
    cases = [case for case in session.cases if case.varied]
    header, lines, misses, count = ["case"], [[case.title] for case in cases], 0, 0
    for label, source in sources:
        header.append(label)
        for case, line in zip(cases, lines, strict=True):
            try:
                timings = session.compare(case, source, label, budget, (OURS, "SciPy")).timings.values()
            except NotApplicable:
                line.append("-")
                continue
            if notes := [_cell(timing) for timing in timings if not timing.seconds]:
                line.append(notes[0])
                continue
            ours, scipy = (timing.seconds for timing in timings)
            is_met = ours <= level_with(scipy)
            misses, count = misses + (not is_met), count + 1
            line.append(marked(f"{scipy / ours:.{1 if scipy > ours else 2}f}x", is_met))
    return f"{table(header, lines)}\n\n{misses} of {count} are behind."


def variants(session: Session) -> str:
    sources = ((label, Source(pattern, 0.5)) for label, pattern in VARIANTS.items())
    return _against_scipy(session, sources, session.budget / 6)


def real(session: Session, folder: Path) -> str:
    paths = sorted(folder.glob("*.mtx*"), key=lambda path: -path.stat().st_size)
    sources = ((path.name.partition(".")[0], FileSource(path)) for path in paths)
    return _against_scipy(session, sources, session.budget / 20)


def _bandwidth(threads: int) -> float:
    """Return the bytes a second that a copy far larger than the cache reads and writes."""
    sources, targets = (np.array_split(np.ones(1 << 25), threads) for _ in range(2))
    with ThreadPoolExecutor(threads) as pool:
        return (2 << 28) / best(lambda: list(pool.map(np.copyto, targets, sources)), 0.5)


def resources(session: Session) -> str:
    rows = [row for row in session.rows() if row.timings[OURS].seconds]
    bandwidth, tenth, lines = _bandwidth(session.threads), Source(scale=0.1), []
    for row in rows:
        if not row.case.scales:
            continue
        ours, peer = row.timings[OURS], row.fastest_peer
        small = session.compare(row.case, tenth, "a tenth", session.budget / 4, (OURS, peer)).timings
        growth = {name: row.timings[name].seconds / t.seconds for name, t in small.items() if t.seconds}
        own, shared = growth.get(OURS, np.nan), growth.get(peer, 0)
        lines.append([
            row.case.title,
            f"{own:.1f}x",
            f"{shared:.1f}x ({peer})" if shared else "-",
            f"{ours.peak / 1e6:.1f} MB",
            f"{row.result_bytes / 1e6:.1f} MB",
            f"{row.traffic / ours.seconds / bandwidth:.0%}" if row.traffic else "-",
        ])  # fmt: skip
    header = ["case", "time for 10x the entries", "fastest peer", "peak memory", "result", "of the bandwidth"]
    return f"{table(header, lines)}\n\nA large copy reads and writes {bandwidth / 1e9:.0f} GB/s."


def of_program(module: str, session: Session) -> str:
    """Return what another benchmark prints. Its tables are Markdown, or else aligned text."""
    command = [sys.executable, "-m", f"{__package__}.{module}", *_OPTIONS.get(module, ())]
    done = subprocess.run(command, stdout=subprocess.PIPE, text=True)
    text = done.stdout.strip("\n")
    if done.returncode not in (0, BEHIND):
        session.problems.append(f"{module} ended with status {done.returncode}")
    return text if text.startswith("|") else f"```text\n{text}\n```"

"""The thread pool that runs ``nogil`` kernels, and the splitting of work for it.

Numba's ``parallel=True`` is avoided: its workqueue layer aborts on concurrent calls, and GNU OpenMP kills
a forked child. Results must not depend on the thread count. So where parts are independent, split with
`part_count`; where they are summed afterwards, split by the data alone.
"""

import os
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from queue import SimpleQueue
from typing import Any

import numpy as np

from .. import settings
from ..interrupts import uninterrupted
from ..storage import NDArray
from . import blas, deferral

# Elements of work below which another thread costs more to wake than it saves.
GRAIN = 1 << 16
_PARTS_PER_THREAD = 4  # so that a thread that the system delays holds up little


class _Job:
    """Parts of one call, which the caller and any idle workers take in turn."""

    def __init__(self, function: Callable[..., Any], parts: Sequence[tuple[Any, ...]]) -> None:
        # A worker that wakes after the call has ended finds this empty, and keeps no operand alive.
        self.waiting = [(number, function, arguments) for number, arguments in enumerate(parts)][::-1]
        self.results: list[Any] = [None] * len(parts)
        self.errors: dict[int, Exception] = {}
        self.visits: list[threading.Lock] = []  # each held by a worker for as long as it takes part
        self.may_defer = deferral.enabled.get()

    def work(self) -> None:
        while self.waiting:
            try:
                number, function, arguments = self.waiting.pop()
            except IndexError:
                return
            try:
                self.results[number] = function(*arguments)
            except Exception as error:
                self.errors[number] = error

    def help(self) -> None:
        deferral.enabled.set(self.may_defer)
        visit = threading.Lock()
        with visit:
            self.visits.append(visit)
            self.work()

    def end(self) -> None:
        """Drop the parts that have not begun, and wait for the others. It may be called again."""
        self.waiting.clear()
        for visit in self.visits:
            with visit:
                pass


class _Pool:
    def __init__(self) -> None:
        self.jobs: SimpleQueue[_Job] = SimpleQueue()
        self.workers = 0
        self.lock = threading.Lock()

    def offer(self, job: _Job, helpers: int) -> None:
        if self.workers < helpers:
            self.grow(helpers)
        for _ in range(min(helpers, self.workers)):
            self.jobs.put(job)

    def grow(self, workers: int) -> None:
        # If no thread is to be had, the caller does the work.
        with uninterrupted(), self.lock, suppress(RuntimeError):
            blas.shorten_spin()
            while self.workers < workers:
                threading.Thread(target=self.serve, name="sparsedispatch", daemon=True).start()
                self.workers += 1

    def serve(self) -> None:
        with np.errstate(all="ignore"):
            while True:
                self.jobs.get().help()


_pool = _Pool()


def _renew() -> None:
    global _pool
    _pool = _Pool()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renew)


def run(function: Callable[..., Any], parts: Sequence[tuple[Any, ...]]) -> list[Any]:
    """Return ``[function(*arguments) for arguments in parts]``, computed on up to ``threads`` threads.

    However the call ends, Ctrl-C included, no part runs after it.
    """
    helpers = min(settings.current().threads, len(parts)) - 1
    if helpers <= 0:
        return [function(*arguments) for arguments in parts]
    job = _Job(function, parts)
    try:
        _pool.offer(job, helpers)
        job.work()
        job.end()
    except BaseException:
        with uninterrupted():
            job.end()
        raise
    results, errors, job.results, job.errors = job.results, job.errors, [], {}
    if errors:
        raise errors.pop(min(errors))
    return results


def part_count(work: int) -> int:
    """Return how many independent parts `work` elements are worth."""
    threads = settings.current().threads
    parts = 1 if threads == 1 else max(1, min(work // GRAIN, threads * _PARTS_PER_THREAD))
    return parts - parts % min(parts, threads)  # An odd part would leave the other threads idle.


def split_range(length: int, parts: int) -> list[tuple[int, int]]:
    """Cut ``range(length)`` into `parts` even ``(start, stop)`` ranges."""
    return [(length * part // parts, length * (part + 1) // parts) for part in range(parts)]


def split_rows(indptr: NDArray, parts: int) -> list[tuple[int, int]]:
    """Cut the rows into `parts` ``(start, stop)`` ranges with about as many stored entries in each."""
    rows = len(indptr) - 1
    if parts == 1:
        return [(0, rows)]
    stored = int(indptr[-1])
    # In indptr's own type, or searchsorted would convert all of indptr.
    targets = np.array([stored * part // parts for part in range(1, parts)], indptr.dtype)
    cuts = [0, *indptr.searchsorted(targets).tolist(), rows]
    return [(cuts[part], cuts[part + 1]) for part in range(parts)]


def over_range(function: Callable[..., Any], length: int, work: int, *arguments: Any) -> list[Any]:
    """Call ``function(*arguments, start, stop)`` over ``range(length)``, in as many parts as pay."""
    if work < 2 * GRAIN:
        return [function(*arguments, 0, length)]
    ranges = split_range(length, min(part_count(work), max(length, 1)))
    return run(function, [(*arguments, *part) for part in ranges])


def over_rows(function: Callable[..., Any], indptr: NDArray, work: int, *arguments: Any) -> list[Any]:
    """Call ``function(*arguments, start, stop)`` over the rows of a csr, in as many even parts as pay."""
    if work < 2 * GRAIN:
        return [function(*arguments, 0, len(indptr) - 1)]
    return run(function, [(*arguments, *rows) for rows in split_rows(indptr, part_count(work))])

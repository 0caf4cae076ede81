"""The thread pool that runs ``nogil`` kernels, and the splitting of work for it.

Numba's ``parallel=True`` is avoided: its workqueue layer aborts on concurrent calls, and GNU OpenMP kills
a forked child. Results must not depend on the thread count. So where parts are independent, split with
`part_count`; where they are summed afterwards, split by the data alone.
"""

import os
import threading
from collections.abc import Callable, Sequence
from queue import SimpleQueue
from typing import Any

import numpy as np

from .. import settings
from ..storage import NDArray

# Elements of work below which another thread costs more to wake than it saves.
GRAIN = 1 << 16
_PARTS_PER_THREAD = 4  # so that a thread that the system delays holds up little


class _Job:
    """Parts of one call, which the caller and any idle workers take in turn."""

    def __init__(self, function: Callable[..., Any], parts: Sequence[tuple[Any, ...]]) -> None:
        self.function = function
        self.waiting = list(enumerate(parts))[::-1]
        self.results: list[Any] = [None] * len(parts)
        self.finished: SimpleQueue[BaseException | None] = SimpleQueue()

    def work(self) -> None:
        while True:
            try:
                number, arguments = self.waiting.pop()
            except IndexError:
                return
            try:
                self.results[number] = self.function(*arguments)
            except BaseException as error:
                self.finished.put(error)
            else:
                self.finished.put(None)


class _Pool:
    def __init__(self) -> None:
        self.jobs: SimpleQueue[_Job] = SimpleQueue()
        self.workers = 0
        self.lock = threading.Lock()

    def offer(self, job: _Job, helpers: int) -> None:
        with self.lock:
            while self.workers < helpers:
                try:
                    threading.Thread(target=self.serve, name="sparsedispatch", daemon=True).start()
                except RuntimeError:  # No thread is to be had: the caller does the work.
                    break
                self.workers += 1
        for _ in range(min(helpers, self.workers)):
            self.jobs.put(job)

    def serve(self) -> None:
        with np.errstate(all="ignore"):
            while True:
                self.jobs.get().work()


_pool = _Pool()


def _renew() -> None:
    global _pool
    _pool = _Pool()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renew)


def run(function: Callable[..., Any], parts: Sequence[tuple[Any, ...]]) -> list[Any]:
    """Return ``[function(*arguments) for arguments in parts]``, computed on up to ``threads`` threads."""
    helpers = min(settings.current().threads, len(parts)) - 1
    if helpers <= 0:
        return [function(*arguments) for arguments in parts]
    job = _Job(function, parts)
    _pool.offer(job, helpers)
    job.work()
    for error in [job.finished.get() for _ in parts]:
        if error is not None:
            raise error
    results, job.results = job.results, []  # A worker that wakes late must not keep them alive.
    del job.function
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

"""Timing one library in a process of its own."""

import functools
import importlib
import multiprocessing
import os
import time
import tracemalloc
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np

from .libraries import Stateful

BEHIND = 3  # the exit status of a benchmark that ran well, and found us behind
# A small call moves to compiled code once it is hot, which takes at most this many calls or this long.
_HOT_CALLS, _HOT_SECONDS = 2500, 0.12
_LONG = 0.5  # seconds, from which a call is repeated less
_MOST_SPIN = 0.2  # seconds for which OpenMP's idle threads keep a core busy


def level_with(seconds: float) -> float:
    """Return the longest time that is not behind a peer's: 10% or 10 µs more."""
    return max(1.1 * seconds, seconds + 10e-6)


@dataclass
class Timing:
    """What became of one case in one library."""

    seconds: float | None = None  # the best call
    first: float = 0.0  # the first call
    peak: int = 0  # bytes that one call allocates at once, as far as Python traces them
    result: Any = None
    note: str = ""  # why there is no time


def best(call, budget: float, least: int = 5) -> float:
    """Return the shortest of repeated calls. A wait for the compiler does not use up the budget."""
    shortest, calls = float("inf"), 0
    while True:
        start = time.perf_counter()
        call()
        shortest, calls = min(shortest, time.perf_counter() - start), calls + 1
        spent = calls * shortest
        if spent >= budget and (calls >= _HOT_CALLS or spent >= _HOT_SECONDS) and calls >= least:
            return shortest


def peak_bytes(call) -> int:
    """Return the most that a call allocates at once, as far as Python traces it."""
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def _load(module: str, threads: int, environment: dict[str, str]) -> str | None:
    os.environ.update(environment)
    np.seterr(all="ignore")
    try:
        library = importlib.import_module(module)
    except ImportError:
        return None
    library.set_threads(threads)
    return library.VERSION


def _offers(module: str, operation: str) -> bool:
    return operation in importlib.import_module(module).OPERATIONS


def _time(module: str, operation: str, operands: tuple, budget: float, trace: bool) -> Timing:
    library = importlib.import_module(module)
    function, converted = library.OPERATIONS[operation], [library.convert(x) for x in operands]
    is_stateful = isinstance(function, Stateful)
    call = function.prepare(*converted) if is_stateful else functools.partial(function, *converted)
    start = time.perf_counter()
    result = call()
    timing = Timing(first=time.perf_counter() - start)
    if budget and is_stateful:  # Later steps write to the same table.
        timing.result = library.export(result).copy()
    del result
    timing.seconds = best(call, budget, 2 if timing.first > _LONG else 5) if budget else timing.first
    if (
        budget and not is_stateful
    ):  # Only now, as the first calls may have run other code than the timed ones.
        timing.result = library.export(call())
    if trace:
        timing.peak = peak_bytes(call)
    return timing


class Worker:
    """The process of one library. `version` is None when the library is not installed."""

    def __init__(self, module: str, threads: int, **environment: str) -> None:
        self.module = module
        self._process = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
        self.version = self._process.submit(_load, module, threads, environment).result()

    def __enter__(self) -> "Worker":
        return self

    def __exit__(self, *error: object) -> None:
        self._process.shutdown()

    def time(self, operation: str, operands: tuple, budget: float, trace: bool = False) -> Timing:
        """Time an operation for `budget` seconds. With none, call it once and keep no result."""
        if self.version is None:
            return Timing(note="missing")
        try:
            if not self._process.submit(_offers, self.module, operation).result():
                return Timing(note="-")
            timing = self._process.submit(_time, self.module, operation, operands, budget, trace).result()
        except Exception as error:  # One library's failure must not cost the whole run.
            return Timing(note=f"failed: {type(error).__name__}: {str(error)[:200]}")
        if self.module.endswith("mkl"):
            time.sleep(_MOST_SPIN)
        return timing

"""Putting the table on SciPy's classes, and taking it off again."""

import contextlib
import functools
import inspect
import math
import numbers
import operator
import sys
import threading
from collections.abc import Callable, Iterator
from time import perf_counter
from types import FrameType
from typing import Any, TypeAlias

import numpy as np

from ... import settings
from ...core import interpreter
from ...errors import FallbackError
from .table import KNOWN, TABLE, Declined, Entry, Matrix

Method: TypeAlias = Callable[..., Any]
Timer: TypeAlias = Callable[[str, float], None]

# An absent entry times nan is 0 in SciPy, and SciPy has no limit.
_AS_SCIPY = {"assume_finite": True, "densify_limit": math.inf, "fallback": "raise", "keep_sparse": False}
# Whatever our operators refuse, SciPy answers or refuses in its own words.
_REFUSALS = (Declined, ArithmeticError, FallbackError, LookupError, MemoryError, TypeError, ValueError)
# Python passes over frames of a file with such a name when it looks for the line that a warning is about.
_UNSEEN = "<sparsedispatch.interop.scipy, which warnings pass over as they do importlib._bootstrap>"
_INHERITED = object()
_TINY = 2000  # stored entries, below which even measuring a call would cost a noticeable part of it

_lock = threading.RLock()
_requests: dict[object, float | None] = {}  # the `min_stored` of `install` and of each open block
_timers: list[Timer] = []
_replaced: dict[tuple[type, str], tuple[Method, Any]] = {}  # our method, and what the class itself held


class _Functions:
    """The functions in the modules that define a class of SciPy's, as they were when we wrapped it.

    Whoever replaces one, as a mock or another accelerator does, expects SciPy's methods to go on calling it.
    """

    def __init__(self, kind: type) -> None:
        self._held = []
        for module in filter(None, map(inspect.getmodule, kind.__mro__[:-1])):
            if names := [name for name, value in vars(module).items() if inspect.isroutine(value)]:
                read = operator.attrgetter(*names)
                self._held.append((read, module, read(module)))

    def are_in_place(self) -> bool:
        return all(read(module) == functions for read, module, functions in self._held)


class _Clock(threading.local):
    taken = 0.0  # the seconds that this thread has spent in calls that we took
    is_timing = False


_clock = _Clock()


def _is_our_call(frame: FrameType | None) -> bool:
    """Tell whether our own kernels or conversions, and not a user, stand behind a call of SciPy."""
    while frame is not None:
        module = str(frame.f_globals.get("__name__"))
        if module != __name__ and not module.startswith("scipy."):
            return module.startswith("sparsedispatch.") and not module.startswith("sparsedispatch.cli.")
        frame = frame.f_back
    return False


def _take(entry: Entry, original: Method, matrix: Matrix, /, *args: Any, **kwargs: Any) -> Any:
    """Return our answer to a call, or NotImplemented."""
    if not _requests or (entry.is_ours and type(matrix) not in KNOWN) or _is_our_call(sys._getframe(1)):
        return NotImplemented
    start = perf_counter()
    if entry.is_ours:
        try:
            with (
                settings.override(**_AS_SCIPY),
                interpreter.using(interpreter.RUN),
                np.errstate(divide="ignore", over="ignore", invalid="ignore"),
            ):
                result = entry.run(matrix, *args, **kwargs)
        except _REFUSALS:
            return NotImplemented
    else:
        result = entry.run(original, matrix, *args, **kwargs)
    _clock.taken += perf_counter() - start
    return result


def _standing_for(kind: type, name: str, original: Method, method: Method) -> Method:
    """Give a wrapper the help of SciPy's method, a name that pickles, and no place in SciPy's warnings."""
    method.__code__ = method.__code__.replace(co_filename=_UNSEEN, co_name=name)
    functools.update_wrapper(method, original)
    method.__module__, method.__qualname__ = kind.__module__, f"{kind.__name__}.{name}"
    return method


def _accelerated(original: Method, entry: Entry, min_stored: float | None, theirs: _Functions) -> Method:
    measure, least = (entry.gain, entry.least) if min_stored is None else (entry.size, min_stored)
    floor = _TINY if min_stored is None and entry.is_ours else 0

    def method(*args: Any, **kwargs: Any) -> Any:  # With `self` apart, passing a call on takes twice as long.
        try:
            is_large = args[0].data.size >= floor and measure(args[0], args[1:], kwargs) >= least
            is_large = is_large and (not entry.is_ours or theirs.are_in_place())
        except (AttributeError, LookupError, TypeError, ValueError):  # SciPy will say what is wrong.
            is_large = False
        if is_large and (result := _take(entry, original, *args, **kwargs)) is not NotImplemented:
            return result
        return original(*args, **kwargs) if kwargs else original(*args)

    return method


def _timed(original: Method, name: str) -> Method:
    def method(*args: Any, **kwargs: Any) -> Any:
        if _clock.is_timing or _is_our_call(sys._getframe(1)):
            return original(*args, **kwargs)
        start, taken, _clock.is_timing = perf_counter(), _clock.taken, True
        try:
            return original(*args, **kwargs)
        finally:
            _clock.is_timing = False
            seconds = perf_counter() - start - (_clock.taken - taken)
            for timer in tuple(_timers):
                timer(name, seconds)

    return method


def _public_methods() -> list[tuple[type, str]]:
    return [(kind, name) for kind in KNOWN for name in dir(kind) if name[0] != "_" or name.endswith("__")]


def _update() -> None:
    """Give SciPy's classes the methods that the requests in force call for."""
    for (kind, name), (ours, theirs) in _replaced.items():
        if vars(kind).get(name) is ours:  # Else someone has replaced it since.
            delattr(kind, name) if theirs is _INHERITED else setattr(kind, name, theirs)
    _replaced.clear()
    if not _requests:
        return
    min_stored = next((given for given in reversed(_requests.values()) if given is not None), None)
    functions = {kind: _Functions(kind) for kind in {kind for kind, _ in TABLE}}
    for kind, name in dict.fromkeys([*TABLE, *(_public_methods() if _timers else ())]):
        method: Any = inspect.getattr_static(kind, name, None)
        if not inspect.isfunction(method):  # This release of SciPy lacks it, or it is a property.
            continue
        if _timers:
            method = _standing_for(kind, name, method, _timed(method, f"{kind.__name__}.{name}"))
        if (kind, name) in TABLE:
            taking = _accelerated(method, TABLE[kind, name], min_stored, functions[kind])
            method = _standing_for(kind, name, method, taking)
        _replaced[kind, name] = method, vars(kind).get(name, _INHERITED)
        setattr(kind, name, method)


def _begin(request: object, min_stored: Any) -> None:
    if isinstance(min_stored, bool) or not isinstance(min_stored, numbers.Real | None):
        raise TypeError(f"min_stored must be a number of stored entries, not {min_stored!r}")
    least = None if min_stored is None else float(min_stored)
    if least is not None and not least >= 0:
        raise ValueError(f"min_stored must be 0 or more, not {min_stored}")
    with _lock:
        _requests.pop(request, None)
        _requests[request] = least
        _update()


def _end(request: object) -> None:
    with _lock:
        _requests.pop(request, None)
        _update()


def install(min_stored: int | None = None) -> None:
    """Run SciPy's large sparse calls on our kernels, in every thread, until `uninstall`.

    `min_stored` is the number of stored entries from which calls are taken; 0 takes all that can be. By
    default, a call is taken if we expect to be faster.
    """
    _begin(install, min_stored)


def uninstall() -> None:
    """End `install`. SciPy's classes are as they were, once no `accelerated` block is open."""
    _end(install)


@contextlib.contextmanager
def accelerated(min_stored: int | None = None) -> Iterator[None]:
    """Like `install`, for the length of a block. Blocks nest, and the latest `min_stored` holds."""
    request = object()
    try:
        _begin(request, min_stored)
        yield
    finally:
        _end(request)


@contextlib.contextmanager
def timing(timer: Timer) -> Iterator[None]:
    """Accelerate a block, and tell `timer` the name and the seconds of each call that is left to SciPy."""
    _timers.append(timer)
    try:
        with accelerated():
            yield
    finally:
        _timers.remove(timer)
        _end(None)

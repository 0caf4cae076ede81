"""Putting the call's name into errors that NumPy or a kernel raised."""

import functools
import re
from collections.abc import Callable
from typing import ParamSpec, TypeVar

from numpy.exceptions import AxisError

from ..errors import DensifyError

P = ParamSpec("P")
R = TypeVar("R")

_KINDS = (AxisError, DensifyError, IndexError, OverflowError, TypeError, ValueError)
_BINDER = re.compile(r"^[\w.<>]+\(\) (?=missing|takes|got)")  # Python names the private function


def with_context(error: Exception, context: str) -> Exception:
    """Return an error of the same class that starts with `context`, or else `error` with it as a note."""
    own = type(error)
    if str(error).startswith(f"{context}: "):
        return error
    # NumPy's private classes, such as that of a ufunc without a loop, are caught by their bases.
    is_private = own.__module__.startswith("numpy._")
    for kind in _KINDS:
        if own is kind or (is_private and isinstance(error, kind)):
            renamed: Exception = kind(f"{context}: {_BINDER.sub('', str(error))}")
            for note in getattr(error, "__notes__", ()):
                renamed.add_note(note)
            return renamed.with_traceback(error.__traceback__)
    if not own.__module__.startswith("sparsedispatch."):  # Ours name their call already.
        error.add_note(f"In {context}.")
    return error


def named(context: str) -> Callable[[Callable[P, R]], Callable[P, R]]:
    """Make the errors of a function start with `context`."""

    def decorate(function: Callable[P, R]) -> Callable[P, R]:
        @functools.wraps(function)
        def call(*args: P.args, **kwargs: P.kwargs) -> R:
            try:
                return function(*args, **kwargs)
            except Exception as error:
                raise with_context(error, context) from None

        return call

    return decorate

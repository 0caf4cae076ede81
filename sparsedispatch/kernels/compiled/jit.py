"""The decorators that compile kernels."""

import functools
import os
import pickle
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar, cast

import numba
from numba.core.compiler_lock import global_compiler_lock
from numba.extending import register_jitable

P = ParamSpec("P")
R = TypeVar("R")

# NumPy's error model gives inf and nan where Python's raises. No fastmath: it assumes them away.
_OPTIONS: dict[str, Any] = {"nogil": True, "error_model": "numpy"}

if hasattr(os, "register_at_fork"):
    # A child forked while another thread compiles would wait for that thread for ever.
    os.register_at_fork(
        before=global_compiler_lock.acquire,
        after_in_parent=global_compiler_lock.release,
        after_in_child=global_compiler_lock.release,
    )


def kernel(function: Callable[P, R]) -> Callable[P, R]:
    """Compile `function` at its first call with each set of types. A broken cache costs only time."""
    try:
        compiled = numba.njit(cache=True, **_OPTIONS)(function)
    except (RuntimeError, OSError):  # No cache folder can be written.
        compiled = numba.njit(**_OPTIONS)(function)

    @functools.wraps(function)
    def call(*arguments: Any) -> Any:
        nonlocal compiled
        try:
            return compiled(*arguments)
        except (OSError, EOFError, pickle.UnpicklingError):  # Only the cache raises these, before the run.
            compiled = numba.njit(**_OPTIONS)(function)
            return compiled(*arguments)

    return cast(Callable[P, R], call)


def inline(function: Callable[P, R]) -> Callable[P, R]:
    """Make `function` callable from kernels."""
    return cast(Callable[P, R], register_jitable(inline="always", error_model="numpy")(function))

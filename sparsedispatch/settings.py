"""Process-wide defaults, and overrides that are local to a thread or task."""

import math
import numbers
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from typing import Any, Literal, TypedDict, Unpack, cast, get_args

import attrs
import numpy as np

from . import machine

Policy = Literal["log", "ignore", "warn", "raise"]


@attrs.frozen
class Settings:
    """The settings in force for one call."""

    fallback: Policy
    densify_limit: float
    assume_finite: bool
    threads: int
    keep_sparse: bool = False


class Changes(TypedDict, total=False):
    """The settings that users may change."""

    fallback: Policy
    densify_limit: float
    assume_finite: bool
    threads: int
    keep_sparse: bool


@attrs.define
class _Scope:
    """Overrides, with their merge onto the defaults that were current when it was last read."""

    changes: dict[str, Any]
    base: Settings
    merged: Settings


_defaults = Settings("log", machine.usable_memory() // 4, False, machine.usable_cpus())
_scope: ContextVar[_Scope | None] = ContextVar("sparsedispatch_settings", default=None)


def current() -> Settings:
    """Return the settings in force in this thread or task."""
    scope = _scope.get()
    if scope is None:
        return _defaults
    if scope.base is not _defaults:
        scope.merged, scope.base = attrs.evolve(_defaults, **scope.changes), _defaults
    return scope.merged


def _checked(name: str, value: Any) -> Any:
    if name not in Changes.__annotations__:
        raise TypeError(f"unknown setting {name!r}; the settings are {', '.join(Changes.__annotations__)}")
    is_flag = isinstance(value, bool | np.bool_)
    if name == "fallback":
        if value not in get_args(Policy):
            raise ValueError(f"fallback must be one of {get_args(Policy)}, not {value!r}")
        return value
    if name == "threads":
        if is_flag or not isinstance(value, numbers.Integral):
            raise TypeError(f"threads must be an integer, not {value!r}")
        if int(value) < 1:
            raise ValueError(f"threads must be at least 1, not {value}")
        return int(value)
    if name == "densify_limit":
        if is_flag or not isinstance(value, numbers.Real):
            raise TypeError(f"densify_limit must be a number of bytes (math.inf for none), not {value!r}")
        if not float(value) >= 0:
            raise ValueError(f"densify_limit must be 0 or more bytes, not {value}")
        return math.inf if math.isinf(value) else int(float(value))
    if not is_flag:
        raise TypeError(f"{name} must be True or False, not {value!r}")
    return bool(value)


@contextmanager
def override(**changes: Any) -> Iterator[None]:
    """Apply trusted changes within a block."""
    outer = _scope.get()
    changes = {**outer.changes, **changes} if outer else changes
    token = _scope.set(_Scope(changes, _defaults, attrs.evolve(_defaults, **changes)))
    try:
        yield
    finally:
        _scope.reset(token)


def config(**changes: Unpack[Changes]) -> AbstractContextManager[None]:
    """Change settings within a ``with`` block, for this thread or task alone."""
    return override(**{name: _checked(name, value) for name, value in changes.items()})


def set_config(**changes: Unpack[Changes]) -> None:
    """Change the defaults of the whole process."""
    global _defaults
    _defaults = attrs.evolve(_defaults, **{name: _checked(name, value) for name, value in changes.items()})


def get_config() -> Changes:
    """Return the settings in force, in the form that ``config`` and ``set_config`` take."""
    return cast(Changes, attrs.asdict(current()))

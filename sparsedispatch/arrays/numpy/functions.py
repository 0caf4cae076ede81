"""``__array_function__``: NumPy's functions as our operators, and every other as a fallback."""

import functools
import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias, TypeVar

import numpy as np

from ... import ops
from ...core.operator import Operator
from .fallback import check_out, fall_back, store

Function: TypeAlias = Callable[..., Any]
F = TypeVar("F", bound=Function)

_WRITERS = frozenset((np.copyto, np.place, np.put, np.put_along_axis, np.putmask))
_UNSET = inspect.signature(np.sum).parameters["keepdims"].default  # what NumPy passes on for "not given"
_NOT_TAKEN = "no sparse kernel takes these arguments"
_compositions: dict[Function, Function] = {}


def composes(*functions: Function) -> Callable[[F], F]:
    """Declare what answers these NumPy functions when they are given an Array.

    It gets NumPy's required arguments by position, and the others by NumPy's names; ``out=`` is handled for
    it. The call falls back if it returns NotImplemented, or lacks an argument that is not at its default.
    """

    def register(composition: F) -> F:
        _compositions.update(dict.fromkeys(functions, composition))
        return composition

    return register


def as_written(*functions: Any) -> None:
    """Declare that NumPy's own code answers these, as it uses only attributes and other functions."""
    _compositions.update({function: inspect.unwrap(function) for function in functions})


class _Signature(NamedTuple):
    positional: tuple[str, ...]
    required: tuple[str, ...]  # those of them that have no default
    defaults: Mapping[str, Any]
    keywords: frozenset[str]


@functools.lru_cache(maxsize=1024)
def _signature(function: Function) -> _Signature | None:
    try:
        parameters = inspect.signature(function).parameters.values()
    except ValueError:  # Before NumPy 2.4, those written in C have none.
        return None
    if any(p.kind is p.VAR_POSITIONAL for p in parameters):
        return None
    positional = [p for p in parameters if p.kind < p.VAR_POSITIONAL]
    return _Signature(
        tuple(p.name for p in positional),
        tuple(p.name for p in positional if p.default is p.empty),
        {p.name: p.default for p in parameters if p.default is not p.empty},
        frozenset(p.name for p in parameters if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)),
    )


def is_default(key: str, value: Any, defaults: Mapping[str, Any]) -> bool:
    """Compare an argument, which may be an array, with its default."""
    return key in defaults and (value is defaults[key] or (isinstance(value, str) and value == defaults[key]))


def call_ours(
    name: str, ours: Function, args: Sequence[Any], named: Mapping[str, Any], defaults: Mapping[str, Any]
) -> Any:
    """Call an operator or a composition with NumPy's arguments. NotImplemented if it cannot take them."""
    accepted = _signature(ours.bind if isinstance(ours, Operator) else ours)
    passed = {}
    for key, value in named.items():
        if key == "out" or value is _UNSET or (key == "where" and value is True):
            continue
        if accepted is None or key in accepted.keywords:
            passed[key] = value
        elif not is_default(key, value, defaults):
            return NotImplemented
    if accepted is not None and len(args) > len(accepted.positional):
        return NotImplemented
    result, out = ours(*args, **passed), named.get("out")
    if out is None or result is NotImplemented:
        return result
    # Each function has its own rule for an `out` of another dtype: a sum, for one, accumulates in it.
    if getattr(out, "dtype", None) != result.dtype:
        return NotImplemented
    check_out(name, result.shape, result.dtype, out, "no")
    return store(name, result, out)


def _ours(function: Function) -> Function | None:
    found = getattr(ops, function.__name__, None)  # In the registry, a user's operator may have the name.
    is_same = isinstance(found, Operator) and getattr(np, function.__name__, None) is function
    return _compositions.get(function, found if is_same else None)


@functools.lru_cache(maxsize=1024)
def _as_given(function: Function, count: int) -> Function | None:
    """Return what answers a function, if it takes this many arguments as they are, and they are all."""
    ours, signature = _ours(function), _signature(function)
    required = 3 if function is np.where else signature and len(signature.required)
    if ours is None or count != required:
        return None
    accepted = _signature(ours.bind if isinstance(ours, Operator) else ours)
    return ours if accepted is None or count <= len(accepted.positional) else None


def _name(function: Function) -> str:
    module = getattr(function, "__module__", None) or "numpy"
    return f"{module}.{function.__name__}".removeprefix("numpy.")


def call_function(function: Function, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """Run a NumPy function that was given an Array."""
    if not kwargs and (ours := _as_given(function, len(args))) is not None:
        if (result := ours(*args)) is not NotImplemented:
            return result
        return fall_back(_name(function), _NOT_TAKEN, function, args, kwargs, function in _WRITERS)
    name = _name(function)
    required, named, signature = args, dict(kwargs), _signature(function)
    if signature is not None and len(args) <= len(signature.positional) and function is not np.where:
        named.update(zip(signature.positional, args, strict=False))
        required = [named.pop(key) for key in signature.required]
    reason = "there is no operator for this NumPy function"
    if (ours := _ours(function)) is not None:
        result = call_ours(name, ours, required, named, signature.defaults if signature else {})
        if result is not NotImplemented:
            return result
        reason = _NOT_TAKEN
    if named.get("out") is not None:  # It may have come by position.
        args, kwargs = required, named
    return fall_back(name, reason, function, args, kwargs, function in _WRITERS)


def array_function(self: Any, function: Function, types: Iterable[Any], args: Any, kwargs: Any) -> Any:
    """The method ``__array_function__``. It yields to the arrays of other libraries."""
    for kind in types:
        if kind.__array_function__ not in _KNOWN:
            return NotImplemented
    return call_function(function, args, kwargs)


_KNOWN = array_function, np.ndarray.__array_function__

"""``__array_function__``: NumPy's functions as our operators, and every other as a fallback."""

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias, TypeVar

import numpy as np

from ... import ops
from ...core.operator import Operator
from .fallback import check_out, fall_back, store

Function: TypeAlias = Callable[..., Any]
F = TypeVar("F", bound=Function)

_WRITERS = frozenset((np.copyto, np.fill_diagonal, np.place, np.put, np.put_along_axis, np.putmask))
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


class _Signature(NamedTuple):
    positional: tuple[str, ...]
    required: int  # how many of those have no default
    defaults: Mapping[str, Any]
    keywords: frozenset[str]


@functools.lru_cache(maxsize=1024)
def _signature(function: Function) -> _Signature | None:
    try:
        parameters = inspect.signature(function).parameters.values()
    except ValueError:  # Before NumPy 2.4, those written in C have none.
        return None
    positional = [p for p in parameters if p.kind < p.VAR_POSITIONAL]
    if any(p.kind is p.VAR_POSITIONAL for p in parameters):
        return None
    return _Signature(
        tuple(p.name for p in positional),
        sum(p.default is p.empty for p in positional),
        {p.name: p.default for p in parameters if p.default is not p.empty},
        frozenset(p.name for p in parameters if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)),
    )


def _by_name(function: Function, args: Sequence[Any], kwargs: Mapping[str, Any]) -> tuple[Any, Any]:
    """Return a call with its required arguments by position, and those that have a default by name."""
    signature = _signature(function)
    if signature is None or len(args) > len(signature.positional) or function is np.where:
        return args, dict(kwargs)
    named = {**dict(zip(signature.positional, args, strict=False)), **kwargs}
    return [named.pop(name) for name in signature.positional[: signature.required]], named


def is_default(value: Any, default: Any) -> bool:
    """Compare an argument, which may be an array, with its default."""
    return value is default or (isinstance(value, str) and value == default)


def call_ours(
    name: str, ours: Function, args: Sequence[Any], named: Mapping[str, Any], defaults: Mapping[str, Any]
) -> Any:
    """Call an operator or a composition with NumPy's arguments. NotImplemented if it cannot take them."""
    accepted = _signature(ours.bind if isinstance(ours, Operator) else ours)
    passed = {}
    for key, value in named.items():
        if key == "out" or type(value).__name__ == "_NoValueType" or (key == "where" and value is True):
            continue
        if accepted is None or key in accepted.keywords:
            passed[key] = value
        elif key not in defaults or not is_default(value, defaults[key]):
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
    if function in _compositions:
        return _compositions[function]
    name = function.__name__
    found = getattr(ops, name, None)  # not the registry, where a user's operator may mean something else
    return found if isinstance(found, Operator) and getattr(np, name, None) is function else None


def _public_name(function: Function) -> str:
    module = getattr(function, "__module__", None) or "numpy"
    return f"{module}.{function.__name__}".removeprefix("numpy.")


def call_function(function: Function, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """Run a NumPy function that was given an Array."""
    name, ours = _public_name(function), _ours(function)
    required, named = _by_name(function, args, kwargs)
    reason = "there is no operator for this NumPy function"
    if ours is not None:
        signature = _signature(function)
        result = call_ours(name, ours, required, named, signature.defaults if signature else {})
        if result is not NotImplemented:
            return result
        reason = "no sparse kernel takes these arguments"
    if named.get("out") is not None:  # It may have come by position.
        args, kwargs = required, named
    return fall_back(name, reason, function, args, kwargs, function in _WRITERS)

"""The one entry point. `apply` resolves a call, and hands it to the current interpreter."""

import functools
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import attrs
import numpy as np

from .. import settings
from ..storage import Storage
from .call import Call
from .decision import Description, Scalar, call_text
from .declaration import Declaration
from .handle import Handle, to_operand, to_storage
from .interpreter import Interpreter, current
from .naming import with_context
from .run import check_target

if TYPE_CHECKING:
    from .handle import Array

_MOST_DECISIONS = 4096  # A cache that passes this is emptied, as a program's shapes may never repeat.


def apply(
    op: Declaration,
    operands: Sequence[Any],
    params: Mapping[str, Any],
    stype: str | None = None,
    into: Sequence[Any] = (),
    computed: list[Any] | None = None,
) -> "Array":
    """Call `op`, and return an Array.

    With `into`, the result is written to its first Array, which keeps its storage type and dtype and is
    returned. Several Arrays in `into` are the leading operands, which ``op.update`` changes together.
    The calls for the parts of a `MultiOperator` share one list in `computed`.
    """
    interpreter = current()
    call = _resolved_call(interpreter, op, operands, params, stype, into)
    if into:
        interpreter.write((call,), None)
    elif computed is not None:
        call.computed = computed
    result: Array = into[0] if into else interpreter.evaluate(call)
    return result


def apply_together(
    writes: Iterable[tuple[Declaration, Sequence[Any], Mapping[str, Any], Sequence[Handle]]],
    then: Callable[[], None] | None = None,
) -> None:
    """Apply each ``(op, operands, params, into)`` and call `then`: all of that happens, or none of it."""
    interpreter = current()
    calls = [
        _resolved_call(interpreter, op, operands, params, None, into) for op, operands, params, into in writes
    ]
    interpreter.write(calls, then)


def _resolved_call(
    interpreter: Interpreter,
    op: Declaration,
    operands: Sequence[Any],
    params: Mapping[str, Any],
    stype: str | None,
    into: Sequence[Any],
) -> Call:
    """Take the operands in, and find the call's decision by a key of all that it depends on."""
    now = settings.current()
    values: list[Any] = []
    key: list[Hashable] = [op, stype, now.assume_finite]
    for operand in operands:
        value = operand._storage if isinstance(operand, Handle) else _take_in(op, operand, len(values))
        key.append(value.key if isinstance(value, Storage) else _exactly(value))
        values.append(value)
    if params:
        key += [(name, _exactly(value)) for name, value in params.items() if name not in op.opaque]
    if into:
        stype = _target_stype(op, into, stype)
        key.append((into[0]._storage.key, operands[0] is into[0]))
    try:
        resolved = interpreter.decisions[tuple(key)]
    except (KeyError, TypeError):  # The second is for an unhashable parameter.
        resolved = None
    if resolved is None:
        decisive = {name: value for name, value in params.items() if name not in op.opaque}
        in_place = bool(into) and operands[0] is into[0]
        inputs = tuple(map(describe, values))
        try:
            resolved = interpreter.resolve(op, inputs, decisive, stype, in_place)
            if into and resolved.out is not None and not resolved.upper_bound:
                check_target(resolved.out, into[0]._storage)
        except Exception as error:
            raise with_context(error, call_text(op.name, inputs)) from None
        if len(interpreter.decisions) >= _MOST_DECISIONS:
            interpreter.decisions.clear()
        with suppress(TypeError):
            interpreter.decisions[tuple(key)] = resolved

    call = Call(resolved, values, params, now, operands)
    if into:
        target = into[0]
        call.into = into
        # A node refers to the storage of its value, which is therefore replaced and not overwritten.
        call.in_place = operands[0] is target and (target._node is None or target._node.is_leaf)
    return call


@functools.cache
def _equal_is_same(kind: type) -> bool:
    """Tell whether equal values of this type always act alike. 0.0 and -0.0 do not, nor (1,) and (1.0,)."""
    is_ours = kind.__module__.startswith("sparsedispatch.")
    return is_ours or kind in (bool, int, str, type(None)) or issubclass(kind, np.dtype)


def _exactly(value: Any) -> Hashable:
    """Return a key for a scalar or a parameter. Text tells 0.0 from -0.0, and finds nan again."""
    kind: Any = type(value)
    if _equal_is_same(kind):
        return kind, value
    return (kind, repr(value)) if isinstance(value, float | complex | np.number) else (value, repr(value))


def _take_in(op: Declaration, operand: Any, position: int) -> Storage | Scalar:
    try:
        return to_operand(operand) if op.scalars else to_storage(operand)
    except Exception as error:
        raise with_context(error, f"{op.name}, operand {position + 1} ({type(operand).__name__})") from None


def describe(value: Storage | Scalar) -> Description:
    """Return what a rule may know of an operand: all of its Spec but the stored count."""
    return attrs.evolve(value.spec, nnz=None) if isinstance(value, Storage) else value


def _target_stype(op: Declaration, into: Sequence[Any], requested: str | None) -> str:
    for target in into:
        if not isinstance(target, Handle):
            raise TypeError(f"{op.name}: out must be an Array, not {type(target).__name__}")
    stype: str = into[0]._storage.stype
    if requested not in (None, stype):
        raise ValueError(f"{op.name}: stype is {requested!r}, but the array written to is {stype}")
    return stype

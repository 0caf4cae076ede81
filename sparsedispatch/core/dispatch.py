"""The one entry point. `apply` resolves a call, and hands it to the current interpreter."""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy import asarray, generic, ndarray  # Attributes of numpy are slow to look up.

from .. import settings
from ..storage import Dense, Storage
from .call import Call, is_watched
from .decision import Choice, Scalar, call_text, describe
from .declaration import Declaration
from .handle import PYTHON_SCALARS, Handle, to_operand, to_storage, wrap, wrap_dense
from .interpreter import Interpreter, current
from .naming import with_context
from .resolve import Resolved
from .run import apart, check_target, on_dense, update_directly

if TYPE_CHECKING:
    from .handle import Array

_MOST_DECISIONS = 4096  # A cache that passes this is emptied, as a program's shapes may never repeat.
_SMALL = 1 << 16  # elements of an operand, below which no operator's dense function leaves NumPy
_NUMBERS = frozenset(map(np.dtype, "?bhilqBHILQefdgFDG"))
_SCALARS = PYTHON_SCALARS | {dtype.type for dtype in _NUMBERS}
# The types whose equal values always act alike. 0.0 and -0.0 do not, nor (1,) and (1.0,).
_alike_if_equal: set[type] = {bool, int, str, type(None)}


def apply(
    op: Declaration,
    operands: Sequence[Any],
    params: Mapping[str, Any],
    stype: str | None = None,
    into: Sequence[Any] = (),
    shared: list[Any] | None = None,
) -> "Array":
    """Call `op`, and return an Array.

    With `into`, the result is written to its first Array, which keeps its storage type and dtype and is
    returned. Several Arrays in `into` are the leading operands, which ``op.update`` changes together.

    Calls that belong together pass one list as `shared`. Writes wait in it for `apply_together`, and the
    parts of a `MultiOperator` keep their results in it.
    """
    # This is all the overhead of a small call, so it is one function, with loops for comprehensions.
    interpreter = current()
    direct = op.direct
    if direct is not None and interpreter.runs_plain and stype is None and shared is None:
        # On small dense operands the decision is always to call NumPy, which makes its own checks.
        arrays: tuple[Any, ...] = ()  # the operands as NumPy takes them
        for operand in operands:
            if isinstance(operand, Handle):
                operand = operand._storage
                if type(operand) is not Dense or (operand := operand.data).size >= _SMALL:
                    break
            elif type(operand) is ndarray:
                if operand.dtype not in _NUMBERS or operand.size >= _SMALL:
                    break
            elif type(operand) not in _SCALARS or not op.scalars:
                break
            arrays += (operand,)
        else:
            if is_watched():
                pass
            elif not into:
                try:
                    found = direct(*arrays, **params) if params else direct(*arrays)
                except Exception:  # It is raised again below, with the call's name.
                    found = None
                if type(found) is ndarray:
                    if found.base is None and found is not arrays[0]:
                        return wrap_dense(found)
                    if isinstance(operands[0], Handle):  # A view of an ndarray is borrowed, below.
                        return wrap(apart(Dense(found), (operands[0]._storage,)))
                elif isinstance(found, generic):
                    return wrap_dense(asarray(found))
            elif into[0] is operands[0] and not params and update_directly(op, into[0], arrays):
                return into[0]  # type: ignore[no-any-return]

    in_force = settings.current()
    key: tuple[Any, ...] = (op, stype, in_force.assume_finite, in_force.keep_sparse)
    values: list[Any] = []  # storages and scalars
    for operand in operands:
        if isinstance(operand, Handle):
            value: Any = operand._storage
        elif op.scalars and type(operand) in _SCALARS:
            value = operand
        else:
            value = _take_in(op, operand, len(values))
        values.append(value)
        kind = type(value)
        if kind is Dense:
            key += (value.shape, value.data.dtype)
        elif kind in _SCALARS or not isinstance(value, Storage):
            # Past 63 bits, the dtype that NumPy gives an int depends on its value.
            key += (kind, kind is int and value.bit_length() > 63 and value)
        else:
            key += value.key
    if params:
        for name, value in params.items():
            if name not in op.opaque:
                key += (name, type(value), value if type(value) in _alike_if_equal else _with_text(value))
    if into:
        stype = _target_stype(op, into, stype)
        key += (operands[0] is into[0], into[0]._storage.key)
    try:
        resolved = interpreter.decisions.get(key)
    except TypeError:  # an unhashable parameter
        resolved = None
    if resolved is None:
        resolved = _decide(interpreter, key, op, values, params, stype, into, operands)

    if resolved.is_plain and interpreter.runs_plain and not into and not is_watched():
        return on_dense(resolved, values, params)
    call = Call(resolved, values, params, in_force, operands)
    if not into:
        if shared is not None:
            call.computed = shared
        return interpreter.evaluate(call)  # type: ignore[no-any-return]
    call.into = into
    result: Array = into[0]
    # A node refers to the storage of its value, which is therefore replaced and not overwritten.
    call.in_place = operands[0] is result and (result._node is None or result._node.is_leaf)
    if shared is None:
        interpreter.write((call,), None)
    else:
        shared.append(call)
    return result


def apply_together(
    writes: Iterable[tuple[Declaration, Sequence[Any], Mapping[str, Any], Sequence[Handle]]],
    then: Callable[[], None] | None = None,
) -> None:
    """Apply each ``(op, operands, params, into)`` and call `then`: all of that happens, or none of it."""
    calls: list[Call] = []
    for op, operands, params, into in writes:
        apply(op, operands, params, None, into, calls)
    current().write(calls, then)


def _decide(
    interpreter: Interpreter,
    key: tuple[Any, ...],
    op: Declaration,
    values: Sequence[Any],
    params: Mapping[str, Any],
    stype: str | None,
    into: Sequence[Handle],
    operands: Sequence[Any],
) -> Resolved:
    """Find the decision of a call that depends on the values of scalars, or make a new one.

    `key` leaves those out, as a loop may change them each time and a plain call does not depend on them. Any
    other call with scalars is kept under a longer key.
    """
    decisions = interpreter.decisions
    exact: tuple[Any, ...] = (key,)
    for value in values:
        if not isinstance(value, Storage):
            exact += (str(value),)
    try:
        return decisions[exact]
    except (KeyError, TypeError):
        pass
    decisive = {name: value for name, value in params.items() if name not in op.opaque}
    in_place = bool(into) and operands[0] is into[0]
    inputs = tuple(map(describe, values))
    try:
        resolved = interpreter.resolve(op, inputs, decisive, stype, in_place)
        if into and resolved.out is not None and not resolved.upper_bound:
            check_target(resolved.out, into[0]._storage)
    except Exception as error:
        raise with_context(error, call_text(op.name, inputs)) from None
    if len(decisions) >= _MOST_DECISIONS:
        decisions.clear()
    with suppress(TypeError):
        is_blind = resolved.is_plain and not isinstance(op.dense, Choice)  # A choice may look at a scalar.
        decisions[key if is_blind or len(exact) == 1 else exact] = resolved
    return resolved


def _with_text(value: Any) -> Hashable:
    """Return the key of a parameter that equality may not tell from another."""
    if isinstance(value, np.dtype) or type(value).__module__.startswith("sparsedispatch."):
        _alike_if_equal.add(type(value))
        return value  # type: ignore[no-any-return]
    return repr(value) if type(value) in _SCALARS else (value, repr(value))


def _take_in(op: Declaration, operand: Any, position: int) -> Storage | Scalar:
    try:
        return to_operand(operand) if op.scalars else to_storage(operand)
    except Exception as error:
        raise with_context(error, f"{op.name}, operand {position + 1} ({type(operand).__name__})") from None


def _target_stype(op: Declaration, into: Sequence[Any], requested: str | None) -> str:
    for target in into:
        if not isinstance(target, Handle):
            raise TypeError(f"{op.name}: out must be an Array, not {type(target).__name__}")
    stype: str = into[0]._storage.stype
    if requested not in (None, stype):
        raise ValueError(f"{op.name}: stype is {requested!r}, but the array written to is {stype}")
    return stype

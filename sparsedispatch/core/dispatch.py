"""The one entry point. Running, recording and planning a call all go through `apply`."""

from collections.abc import Hashable, Mapping, Sequence
from contextlib import suppress
from time import perf_counter
from typing import TYPE_CHECKING, Any

import numpy as np

from .. import settings
from ..algorithms import convert
from ..algorithms.guard import EXPLICIT
from ..storage import Dense, Spec, Storage, build
from . import hooks
from .call import Call, is_watched
from .decision import Description, Mode, Scalar, can_hold
from .handle import Handle, to_operand, to_storage, wrap
from .naming import with_context
from .resolve import Resolved, resolve

if TYPE_CHECKING:
    from .handle import Array
    from .operator import Operator

_CACHE_SIZE = 4096
_cache: dict[Hashable, Resolved] = {}


def apply(
    op: "Operator",
    operands: Sequence[Any],
    params: Mapping[str, Any],
    stype: str | None = None,
    into: Sequence[Any] = (),
    computed: list[Any] | None = None,
) -> "Array":
    """Call `op`, and return an Array.

    With `into`, the result is written to its first Array, which keeps its storage type and dtype and is
    returned. Several Arrays in `into` are the leading operands, which ``op.update`` changes together.
    """
    now = settings.current()
    values: list[Any] = []
    key: list[Any] = [op, now.assume_finite, now.in_backward]
    on_tape = False
    for operand in operands:
        if isinstance(operand, Handle):
            value: Any = operand._storage
            on_tape = on_tape or operand._node is not None
        else:
            value = _take_in(op, operand, len(values))
            if not isinstance(value, Storage):
                key.append((type(value), repr(value)))  # The text tells 0.0 from -0.0, and finds nan.
                values.append(value)
                continue
        key += (value.stype, value.shape, value.dtype, value.transposed)
        values.append(value)
    in_place = False
    if into:
        stype, in_place = _target_stype(op, into, stype), operands[0] is into[0]
    key += (stype, in_place)
    if params:
        key += [(name, value, repr(value)) for name, value in params.items()]

    planner = hooks.planner.get()  # A plan bypasses the cache, whose keys leave the device out.
    try:
        resolved = None if planner is not None else _cache.get(tuple(key))
    except TypeError:  # an unhashable parameter
        resolved = None
    if resolved is None:
        resolved = resolve(op, tuple(map(describe, values)), params, stype, in_place)
        if planner is None:
            _remember(tuple(key), resolved)

    recorder = hooks.recorder.get() if on_tape else None
    if into:
        return _write(resolved, operands, values, params, into, recorder)
    if planner is not None:
        result = planner.step(resolved, values, params, ())
    else:
        result = _run(Call(resolved, values, params, now), computed=computed)
    array: Array = Handle._result_type._wrap(result)
    if recorder is not None:
        array._node = recorder(op, _handles(operands, values), params, result, resolved.from_dense)
    return array


def _take_in(op: "Operator", operand: Any, position: int) -> Storage | Scalar:
    try:
        return to_operand(operand) if op.scalars else to_storage(operand)
    except Exception as error:
        raise with_context(error, f"{op.name}, operand {position + 1} ({type(operand).__name__})") from None


def describe(value: Storage | Scalar) -> Description:
    """Return what a rule may know of an operand."""
    if isinstance(value, hooks.Planned):
        return Spec(value.shape, value.dtype, value.stype, None, value.spec.device, value.transposed)
    if isinstance(value, Storage):
        return Spec(value.shape, value.dtype, value.stype, transposed=value.transposed)
    return value


def _remember(key: Hashable, resolved: Resolved) -> None:
    if len(_cache) >= _CACHE_SIZE:
        _cache.clear()
    with suppress(TypeError):
        _cache[key] = resolved


def _handles(operands: Sequence[Any], values: Sequence[Any]) -> list[Any]:
    return [
        wrap(value) if isinstance(value, Storage) and not isinstance(operand, Handle) else operand
        for operand, value in zip(operands, values, strict=True)
    ]


def _run(
    call: Call, target: Storage | None = None, in_place: bool = False, computed: list[Any] | None = None
) -> Storage:
    """Compute a call's result. It gets the dtype of `target`, and may be `target` itself if `in_place`."""
    resolved, values = call.resolved, call.operands
    op, mode = resolved.op, resolved.decision.mode
    watched = is_watched()
    start = perf_counter() if watched else 0.0
    try:
        if mode is Mode.Fallback:
            call.densify(resolved.densified_bytes, "a dense copy")
        elif in_place and target is not None and op.update and op.update(call, *values, **call.params):
            if watched:
                call.publish(target.spec, perf_counter() - start)
            return target
        if resolved.dense_result_bytes:
            call.reserve(resolved.dense_result_bytes, "a dense result")
        elif call.settings.sparse_size:
            call.reserve(call.gradient_bytes, "the dense gradient of a sparse array")
        if computed:
            found: Any = tuple(computed)
        elif mode is Mode.FComputeEx:
            found = resolved.kernel(call, *values, **call.params)
        else:
            arrays = [convert.to_dense(v) if isinstance(v, Storage) else v for v in values]
            found = resolved.kernel(*arrays, **call.params)
        if computed is not None and isinstance(found, tuple):
            computed[:], found = found, found[call.params["part"]]
        result = found if isinstance(found, Storage) else Dense(build.as_values(found))
        if result.stype != resolved.decision.stype or result.transposed:
            result = _conform(call, result)
        if target is not None:
            _check_target(result.shape, result.dtype, target)
            if result.dtype != target.dtype:
                result = result.with_data(result.data.astype(target.dtype))
    except Exception as error:
        raise with_context(error, str(resolved)) from None

    # A result that views an operand's values must not see, or pass on, a later write.
    data = result.data
    for value in values:
        if isinstance(value, Storage) and (
            data is value.data or (data.base is not None and np.may_share_memory(data, value.data))
        ):
            result = result.cut_from(value)
            break
    if watched:
        call.publish(result.spec, perf_counter() - start)
    return result


def _conform(call: Call, result: Storage) -> Storage:
    """Cast a result to the storage that was decided."""
    resolved = call.resolved
    if result.transposed and resolved.out is not None and resolved.out.transposed:
        return result
    stype = resolved.decision.stype
    if not can_hold(stype, result.shape):  # Only a user's operator has a shape that was not known.
        if resolved.requested is not None:
            raise ValueError(f"{stype} storage cannot hold shape {result.shape}")
        stype = "dense"
    # The limit is for sparse calls: a cast of dense operands is refused only if it cannot fit.
    return convert.to_stype(result, stype, EXPLICIT if resolved.decision.mode is Mode.FCompute else call)


def _target_stype(op: "Operator", into: Sequence[Any], requested: str | None) -> str:
    for target in into:
        if not isinstance(target, Handle):
            raise TypeError(f"{op.name}: out must be an Array, not {type(target).__name__}")
    stype: str = into[0]._storage.stype
    if requested not in (None, stype):
        raise ValueError(f"{op.name}: stype is {requested!r}, but the array written to is {stype}")
    return stype


def _check_target(shape: tuple[int, ...], dtype: np.dtype[Any], target: Storage) -> None:
    if shape != target.shape:
        raise ValueError(f"the result has shape {shape}, and cannot be written to one of {target.shape}")
    if not np.can_cast(dtype, target.dtype, "same_kind"):
        raise TypeError(
            f"cannot cast the result from {dtype} to {target.dtype} with casting rule 'same_kind'"
        )


def _write(
    resolved: Resolved,
    operands: Sequence[Any],
    values: list[Any],
    params: Mapping[str, Any],
    into: Sequence["Array"],
    recorder: hooks.Recorder | None,
) -> "Array":
    """Run a call whose result goes into an existing Array. A refused call leaves it as it was."""
    target = into[0]
    if resolved.out is not None and not resolved.upper_bound:
        try:
            _check_target(resolved.out.shape, resolved.out.dtype, target._storage)
        except Exception as error:
            raise with_context(error, str(resolved)) from None
    is_leaf = target._node is not None and target._node.is_leaf
    if is_leaf and recorder is not None:
        if any(isinstance(x, Handle) and x is not target and x._node is not None for x in operands):
            raise RuntimeError(
                f"{resolved}: an array with attach_grad cannot take recorded values in place. "
                "Write a = a + b in place of a += b, or move the update out of sd.record()."
            )
        recorder = None

    # The tape keeps the storage of what it recorded, so such a value is replaced, not overwritten.
    in_place = operands[0] is target and recorder is None and (is_leaf or target._node is None)
    if (planner := hooks.planner.get()) is not None:
        result = planner.step(resolved, values, params, [handle._storage for handle in into], in_place)
    else:
        result = _run(Call(resolved, values, params, settings.current()), target._storage, in_place)

    node = target._node if is_leaf else None
    if recorder is not None:
        before = wrap(target._storage)
        before._node, before._version = target._node, target._version
        inputs = [before if handle is target else handle for handle in _handles(operands, values)]
        node = recorder(resolved.op, inputs, params, result, resolved.from_dense)
    for handle in into:
        hooks.before_change(handle, "_storage", "_version", "_node")
        handle._version += 1
        handle._built = None
    target._storage, target._node = result, node
    return target

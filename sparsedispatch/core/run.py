"""Running a resolved call: its limits, its kernel, and the storage that its result must have."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from ..algorithms import convert
from ..algorithms.guard import EXPLICIT
from ..interrupts import uninterrupted
from ..storage import Dense, Spec, Storage, as_values, read_only
from .call import Call, is_watched
from .decision import Mode, can_hold
from .declaration import Commit
from .handle import Handle, wrap
from .naming import with_context


def evaluate(call: Call) -> Any:
    """Return a call's result as a new Array or, for external code, as whatever that returns."""
    kind = call.resolved.op.kind
    work = _external if kind == "external" else _result
    if kind == "constructor" or not is_watched():
        return work(call)
    result = call.timed(partial(work, call))
    call.publish(_shown(result))
    return result


def _shown(result: Any) -> Spec:
    """Describe a result for its event. Of several, the first stands for all."""
    first = result[0] if isinstance(result, tuple | list) and result else result
    if isinstance(first, Handle):
        return first._storage.spec
    is_numeric = isinstance(first, np.ndarray | np.generic) and first.dtype.kind in "biufc"
    return Dense(np.asarray(first if is_numeric else False)).spec


def _external(call: Call) -> Any:
    if call.resolved.decision.mode is Mode.Fallback:
        try:
            call.densify(call.resolved.densified_bytes, "a dense copy")
        except MemoryError as error:
            raise with_context(error, str(call.resolved)) from None
    operands = (x for x in call.operands if isinstance(x, Storage))
    arrays = (read_only(convert.to_dense(x)) if x.stype == "dense" else convert.to_dense(x) for x in operands)
    return call.resolved.kernel(*arrays, **call.params)


def _result(call: Call) -> Handle:
    return wrap(_compute(call))


def _compute(call: Call) -> Storage:
    """Run a call's kernel, within the limits."""
    resolved, operands = call.resolved, call.operands
    mode = resolved.decision.mode
    try:
        if mode is Mode.Fallback:
            call.densify(resolved.densified_bytes, "a dense copy")
        if resolved.dense_result_bytes:
            call.reserve(resolved.dense_result_bytes, "a dense result")
        elif call.origin:
            call.reserve(call.limited_bytes, "the dense gradient of a sparse array")
        if call.computed:
            found: Any = tuple(call.computed)
        elif mode is Mode.FComputeEx:
            found = resolved.kernel(call, *operands, **call.params)
        else:
            arrays = [convert.to_dense(x) if isinstance(x, Storage) else x for x in operands]
            found = resolved.kernel(*arrays, **call.params)
        if call.computed is not None and isinstance(found, tuple):
            call.computed[:] = found
            found = found[call.params["part"]]
        result = found if isinstance(found, Storage) else Dense(as_values(found))
        if result.stype != resolved.decision.stype or result.transposed:
            result = _conform(call, result)
        if call.into:
            target = call.into[0]._storage
            check_target(result, target)
            if result.dtype != target.dtype:
                result = result.with_data(result.data.astype(target.dtype))
    except Exception as error:
        raise with_context(error, str(resolved)) from None

    # A result that views an operand's values must not see, or pass on, a later write.
    data = result.data
    for x in operands:
        if isinstance(x, Storage) and (
            data is x.data or (data.base is not None and np.may_share_memory(data, x.data))
        ):
            return result.cut_from(x)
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


def check_target(result: Storage | Spec, target: Storage) -> None:
    """Refuse a result that NumPy would not write to this array."""
    if result.shape != target.shape:
        raise ValueError(
            f"the result has shape {result.shape}, and cannot be written to one of {target.shape}"
        )
    if not np.can_cast(result.dtype, target.dtype, "same_kind"):
        raise TypeError(
            f"cannot cast the result from {result.dtype} to {target.dtype} with casting rule 'same_kind'"
        )


def write(calls: Sequence[Call], then: Callable[[], None] | None) -> None:
    """Write each call's result to its targets, and then call `then`. If one call is refused, none writes."""
    watched = is_watched()
    commits = [call.timed(partial(_stage, call)) if watched else _stage(call) for call in calls]
    with uninterrupted():
        for call, commit in zip(calls, commits, strict=True):
            replacements = call.timed(commit) if watched else commit()
            for array, storage in zip(call.into, replacements or (), strict=False):
                array._storage = storage
            for array in call.into:
                array._count_write()
        if then is not None:
            then()
    for call in calls if watched else ():
        call.publish(call.into[0]._storage.spec)


def _stage(call: Call) -> Commit:
    """Do all of a write that may be refused."""
    resolved, update = call.resolved, call.resolved.op.update
    if call.in_place and update is not None and resolved.decision.mode is not Mode.Fallback:
        try:
            staged = update(call, *call.operands, **call.params)
        except Exception as error:
            raise with_context(error, str(resolved)) from None
        if staged:
            return staged if callable(staged) else lambda: None
    result = _compute(call)
    return lambda: [result]

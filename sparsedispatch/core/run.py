"""Running a resolved call: its limits, its kernel, and the storage that its result must have."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import zip_longest
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy import may_share_memory, ndarray, ufunc  # Attributes of numpy are slow to look up.

from ..algorithms import convert
from ..algorithms.guard import EXPLICIT
from ..errors import FallbackError, FallbackWarning
from ..interrupts import uninterrupted
from ..storage import Dense, Spec, Storage, as_values, read_only
from .call import Call, is_watched
from .decision import Mode, call_text, can_hold, describe
from .declaration import Commit, Declaration
from .detours import ByKernel
from .handle import Handle, to_operand, wrap
from .naming import with_context
from .resolve import Resolved

if TYPE_CHECKING:
    from .handle import Array

_FALLBACK = Mode.Fallback  # An enum's members are slow to look up.
# Up to this size a dense write is one NumPy call on one thread, and so needs no `uninterrupted`, which would
# cost several times as much as the write.
_ONE_STEP = 1 << 14
# What an update raises before it writes. After a write NumPy can only report a floating-point error.
_REFUSALS = (IndexError, TypeError, ValueError, OverflowError, MemoryError, FallbackError, FallbackWarning)


def evaluate(call: Call) -> Any:
    """Return a call's result as a new Array or, for external code, as whatever that returns."""
    kind = call.resolved.op.kind
    run = _external if kind == "external" else _result
    if kind == "constructor" or not is_watched():
        return run(call)
    result = call.timed(partial(run, call))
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


def _result(call: Call) -> "Array":
    if not call.resolved.is_plain or (call.origin and call.limited_bytes):
        return wrap(_compute(call))
    return on_dense(call.resolved, call.operands, call.params)


def on_dense(resolved: Resolved, operands: Sequence[Any], params: Mapping[str, Any]) -> "Array":
    """Run a plain call on its storages and scalars."""
    kernel, arrays = resolved.kernel, [x.data if isinstance(x, Storage) else x for x in operands]
    try:
        found = kernel(*arrays, **params) if params else kernel(*arrays)
    except Exception as error:
        raise with_context(error, call_text(resolved.op.name, tuple(map(describe, operands)))) from None
    if type(found) is not ndarray:
        return wrap(apart(found, operands) if isinstance(found, Storage) else Dense(np.array(found)))
    return wrap(Dense(found) if type(kernel) is ufunc else apart(Dense(found), operands))


def apart(result: Storage, operands: Sequence[Any]) -> Storage:
    """Keep a result that views an operand's values from seeing, or passing on, a later write."""
    data = result.data
    is_view = data.base is not None
    for x in operands:
        if isinstance(x, Storage) and (data is x.data or (is_view and may_share_memory(data, x.data))):
            return result.cut_from(x)
    return result


def _compute(call: Call) -> Storage:
    """Run a call's kernel, within the limits."""
    resolved, operands = call.resolved, call.operands
    try:
        if resolved.decision.mode is _FALLBACK:
            call.densify(resolved.densified_bytes, "a dense copy")
        if resolved.dense_result_bytes:
            call.reserve(resolved.dense_result_bytes, "a dense result")
        elif call.origin:
            call.reserve(call.limited_bytes, "the dense gradient of a sparse array")
        if call.computed:
            found: Any = tuple(call.computed)
        elif resolved.on_storages:
            found = resolved.kernel(call, *operands, **call.params)
        elif resolved.in_fallback:
            found = resolved.in_fallback(call, *operands, **call.params)
        else:
            arrays = [convert.to_dense(x) if isinstance(x, Storage) else x for x in operands]
            is_limited = call.origin is not None and call.origin.allowed_bytes is not None
            guard = {"guard": call} if is_limited and isinstance(resolved.kernel, ByKernel) else {}
            found = resolved.kernel(*arrays, **guard, **call.params)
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
    return apart(result, operands)


def _conform(call: Call, result: Storage) -> Storage:
    """Cast a result to the storage that was decided."""
    resolved = call.resolved
    stype = resolved.decision.stype
    if result.transposed and result.stype == stype and resolved.out is not None and resolved.out.transposed:
        return result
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


def update_directly(op: Declaration, target: Any, arrays: Sequence[Any]) -> bool:
    """Write a ufunc's result over its first operand, which is small and dense. False if that was not done."""
    if op.update is None or type(op.direct) is not ufunc or not isinstance(target, Handle):
        return False
    if target._node is not None and not target._node.is_leaf:
        return False
    target._version += 1
    target._buffers = None
    values = target._storage.begin_write()
    try:
        op.direct(values, arrays[1], out=values)
    except Exception as error:
        if _is_refusal(error):
            target._version -= 1
            return False
        inputs = tuple(describe(to_operand(x)) for x in arrays)
        raise with_context(error, call_text(op.name, inputs)) from None
    return True


def _is_refusal(error: BaseException) -> bool:
    """Tell whether an update that raised this has written nothing."""
    return isinstance(error, _REFUSALS) and np.geterrcall() is None


def write(calls: Sequence[Call], then: Callable[[], None] | None) -> None:
    """Write each call's result to its targets, and then call `then`. If one call is refused, none writes."""
    watched = is_watched()
    if len(calls) == 1 and then is None and not watched and _is_one_step(call := calls[0]):
        _commit(call, _stage(call))
        return
    stage = (lambda call: call.timed(partial(_stage, call))) if watched else _stage
    # Ctrl-C may end what only computes a result, but not an update, which may write as it goes.
    commits = [None if _updates(call) else stage(call) for call in calls]
    with uninterrupted():
        staged = [commit or stage(call) for call, commit in zip(calls, commits, strict=True)]
        for call, commit in zip(calls, staged, strict=True):
            _commit(call, partial(call.timed, commit) if watched else commit)
        if then is not None:
            then()
    for call in calls if watched else ():
        call.publish(call.into[0]._storage.spec)


def _updates(call: Call) -> bool:
    """Tell whether the operator's `update` is asked to write in place."""
    resolved = call.resolved
    return call.in_place and resolved.op.update is not None and resolved.decision.mode is not _FALLBACK


def _is_one_step(call: Call) -> bool:
    if len(call.into) > 1:
        return False
    return not _updates(call) or (call.resolved.is_plain and call.into[0]._storage.data.size <= _ONE_STEP)


def _written() -> None:
    """The commit of an update that has written already."""


def _stage(call: Call) -> Commit:
    """Do all of a write that may be refused."""
    update = call.resolved.op.update
    if update is not None and _updates(call):
        target = call.into[0]
        # Counted first, so that no way out of here leaves new values under the old count.
        target._version += 1
        target._buffers = None
        try:
            staged = update(call, *call.operands, **call.params)
        except BaseException as error:
            if _is_refusal(error):
                target._version -= 1
            else:
                target._storage.wrote(None)
            if isinstance(error, Exception):
                raise with_context(error, str(call.resolved)) from None
            raise
        if staged is True:
            return _written
        target._version -= 1
        if staged:
            return staged
    result = _compute(call)
    return lambda: [result]


def _commit(call: Call, commit: Commit) -> None:
    if commit is not _written:
        try:
            replacements = commit() or ()
        except BaseException:
            for array in call.into:
                array._storage.wrote(None)
                array._set_storage(array._storage)
            raise
        for array, storage in zip_longest(call.into, replacements):
            array._set_storage(storage or array._storage)

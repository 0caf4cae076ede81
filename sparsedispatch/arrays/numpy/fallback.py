"""What NumPy's protocols share: the fallback for a call with no operator, and writing to ``out=``."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from ... import ops
from ...algorithms import convert
from ...core import hooks
from ...core.decision import ALL_DENSE
from ...core.handle import Handle, to_storage, wrap
from ...core.nests import leaves, map_leaves
from ...core.operator import Operator
from ...core.outside import on_dense_copies
from ...storage import Dense, NDArray, Storage, foreign, read_only


def is_recorded(value: Any) -> bool:
    """Tell whether a gradient could flow back through `value`, and the tape is running."""
    return (
        isinstance(value, Handle)
        and value._node is not None
        and value._storage.dtype.kind in "fc"
        and hooks.recorder.get() is not None
    )


def refuse_recorded(name: str, values: Iterable[Any]) -> None:
    """Refuse to write recorded values to an ndarray, which could not pass their gradient on."""
    if any(map(is_recorded, values)):
        raise RuntimeError(
            f"{name}: a NumPy array cannot take recorded values, as their gradient would be lost. "
            "Write a = a + x in place of a += x, or pass x through sd.stop_gradient."
        )


def check_out(name: str, shape: tuple[int, ...], dtype: np.dtype[Any], out: Any, casting: Any) -> None:
    """Check that a result of this shape and dtype can be written to `out`."""
    if not isinstance(out, Handle | np.ndarray):
        raise TypeError(f"{name}: out must be an Array or a NumPy array, not {type(out).__name__}")
    target: Any = out
    if isinstance(out, np.ndarray) and not out.flags.writeable:
        raise ValueError(f"{name}: the output array is read-only")
    if shape != target.shape:
        raise ValueError(
            f"{name}: the result has shape {shape}, and cannot be written to one of {target.shape}"
        )
    if not np.can_cast(dtype, target.dtype, casting):
        raise TypeError(
            f"{name}: cannot cast the result from {dtype} to {target.dtype} with casting rule {casting!r}"
        )


def store(name: str, result: Any, out: Any) -> Any:
    """Write an Array to `out`, which `check_out` has passed, and return `out`."""
    if result.dtype != out.dtype:
        result = ops.astype(result, out.dtype)
    if result.shape != out.shape:
        result = ops.broadcast_to(result, out.shape)
    if isinstance(out, Handle):
        return ops.copy(result, out=out)
    refuse_recorded(name, [result])
    hooks.need_values(result._storage)
    if result.stype == "dense":
        out[...] = result.to_numpy()
    else:
        out[...] = 0
        convert.scatter(out, result._storage)
    return out


def _as_result(value: Any, storages: Sequence[Storage], given: Sequence[NDArray]) -> Any:
    """Return a NumPy result as an Array, which knows whose memory it views."""
    if not (type(value) is np.ndarray or isinstance(value, np.generic)) or value.dtype.kind not in "biufc":
        return value
    result = to_storage(value)
    if any(np.may_share_memory(result.data, array) for array in given):
        return wrap(result)  # borrowed
    result = Dense(result.data)
    viewed = (x for x in storages if isinstance(x, Dense) and np.may_share_memory(result.data, x.data))
    source = next(viewed, None)
    return wrap(result if source is None else result.cut_from(source))


def _without_gradient(name: str, result: Any, operands: Sequence[Handle]) -> Any:
    """Put a result on the tape, so that a backward pass through it fails, and loses no gradient."""
    recorder = hooks.recorder.get()
    if recorder is not None and isinstance(result, Handle) and any(map(is_recorded, operands)):
        op = Operator(name=name, dense=np.asarray, describe=None, rule=lambda *operands: ALL_DENSE)
        result._node = recorder(op, operands, {}, result._storage, True)
    return result


def fall_back(
    name: str,
    reason: str,
    function: Callable[..., Any],
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    writes: bool = False,
) -> Any:
    """Call NumPy on read-only dense copies, and return its arrays as Arrays.

    An Array given as ``out=`` is the one thing that may be written. A function that `writes` to another
    argument can only succeed if that is an ndarray.
    """
    operands: dict[int, Handle] = {}
    given: list[NDArray] = []
    for _, value in leaves((args, kwargs)):
        if isinstance(value, Handle):
            operands[id(value)] = value
        elif isinstance(value, foreign.RowSparse) or foreign.is_scipy(value):
            operands[id(value)] = wrap(to_storage(value))
        elif isinstance(value, np.ndarray):
            given.append(value)
    out = kwargs.get("out")
    targets = [target for _, target in leaves(out) if target is not None]
    handles = list(operands.values())
    storages = [handle._storage for handle in handles]
    if writes or any(isinstance(target, np.ndarray) for target in targets):
        refuse_recorded(name, handles)
    written: dict[int, Any] = {}  # the caller's `out`, by the id of the ndarray that NumPy gets for it

    def run(arrays: list[NDArray]) -> Any:
        copies = dict(zip(operands, map(read_only, arrays), strict=True))

        def writable(target: Any) -> Any:
            array = copies[id(target)].copy() if isinstance(target, Handle) else target
            written[id(array)] = array, target
            return array

        dense_args, dense_kwargs = map_leaves(lambda value: copies.get(id(value), value), (args, kwargs))
        if targets:
            dense_kwargs = {**dense_kwargs, "out": map_leaves(writable, out)}
        return function(*dense_args, **dense_kwargs)

    def finish(value: Any) -> Any:
        _, target = written.get(id(value), (None, None))
        if isinstance(target, np.ndarray):
            return target
        result = _without_gradient(name, _as_result(value, storages, given), handles)
        return result if target is None else store(name, result, target)

    return map_leaves(finish, on_dense_copies(name, reason, storages, run, pure=not (given or targets)))

"""What NumPy's protocols share: the fallback for a call with no operator, and writing to ``out=``."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from ... import autograd, ops
from ...algorithms import convert
from ...core import interpreter
from ...core.boundary import on_dense_copies
from ...core.handle import Handle, to_storage, wrap
from ...core.nests import leaves, map_leaves
from ...storage import Dense, NDArray, Storage, foreign, read_only


def check_out(name: str, shape: tuple[int, ...], dtype: np.dtype[Any], out: Any, casting: Any) -> None:
    """Check that a result of this shape and dtype can be written to `out`."""
    if not issubclass(type(out), Handle | np.ndarray):
        raise TypeError(f"{name}: out must be an Array or a NumPy array, not {type(out).__name__}")
    if isinstance(out, np.ndarray) and not out.flags.writeable:
        raise ValueError(f"{name}: the output array is read-only")
    if shape != out.shape:
        raise ValueError(f"{name}: the result has shape {shape}, and cannot be written to one of {out.shape}")
    if not np.can_cast(dtype, out.dtype, casting):
        raise TypeError(f"{name}: cannot cast the result from {dtype} to {out.dtype} with rule {casting!r}")


def store(name: str, result: Any, out: Any) -> Any:
    """Write an Array to `out`, which `check_out` has passed, and return `out`."""
    if result.dtype != out.dtype:
        result = ops.astype(result, out.dtype)
    if result.shape != out.shape:
        result = ops.broadcast_to(result, out.shape)
    if isinstance(out, Handle):
        return ops.copy(result, out=out)
    autograd.check_written(name, [result])
    interpreter.current().need_values(result._storage)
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
        autograd.check_written(name, handles)
    written: dict[int, Any] = {}  # the caller's `out`, by the id of the ndarray or Array that stands for it

    def run(arrays: list[NDArray]) -> Any:
        copies = dict(zip(operands, map(read_only, arrays), strict=True))

        def writable(target: Any) -> Any:
            array = copies[id(target)].copy() if isinstance(target, Handle) else target
            written[id(array)] = array, target
            return array

        dense_args, dense_kwargs = map_leaves(lambda value: copies.get(id(value), value), (args, kwargs))
        if targets:
            dense_kwargs = {**dense_kwargs, "out": map_leaves(writable, out)}
        return map_leaves(take_in, function(*dense_args, **dense_kwargs))

    def take_in(value: Any) -> Any:
        _, target = written.get(id(value), (None, None))
        result = target if isinstance(target, np.ndarray) else _as_result(value, storages, given)
        written[id(result)] = result, target
        return result

    def finish(result: Any) -> Any:
        _, target = written.get(id(result), (None, None))
        return store(name, result, target) if isinstance(target, Handle) else result

    return map_leaves(finish, on_dense_copies(name, reason, handles, run, pure=not (given or targets)))

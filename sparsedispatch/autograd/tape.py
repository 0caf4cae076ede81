"""The record of calls that backward walks. Each Array points at the node that made it."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any, NamedTuple

import attrs
import numpy as np

from .. import ops
from ..algorithms.finite import unbroadcast
from ..core import hooks
from ..core.callsite import call_site
from ..core.handle import Handle, wrap
from ..core.operator import Operator
from ..storage import Storage, check_stype

REQUESTS = ("write", "add", "null")


@attrs.define(eq=False)
class Leaf:
    """An Array's request for a gradient, and the gradient itself."""

    req: str
    stype: str | None = None
    stored_only: bool = False
    grad: Any = None
    writes: int = 0  # how often `grad` was set, so that an optimizer can tell a new one
    is_leaf = True

    def set(self, grad: Any) -> None:
        hooks.before_change(self, "grad", "writes")
        self.grad = grad
        self.writes += 1


class Watch(NamedTuple):
    """An operand's values, which are as they were recorded while `owner` has this count of writes."""

    position: int
    storage: Storage
    owner: Handle
    version: int


@attrs.define(eq=False)
class Node:
    """One recorded call."""

    op: Operator
    inputs: list[Any]  # Arrays and scalars
    watches: list[Watch]  # one for each Array
    sources: "list[Node | Leaf | None]"  # where each operand's gradient goes
    params: Mapping[str, Any]
    out: Storage  # not the Array, which points back here
    stored_only: bool
    site: tuple[str, int]
    viewed: Watch | None  # the leaf whose values the result views
    is_leaf = False


def _snapshot(operand: Any) -> Any:
    """Copy borrowed values: their owner could change them before backward, and we could not tell."""
    if not isinstance(operand, Handle) or not operand._storage.memory.borrowed:
        return operand
    if (planner := hooks.planner.get()) is not None:
        return wrap(planner.create(operand._storage.spec))
    storage = operand._storage
    values = unbroadcast(storage.data).copy()
    if values.shape != storage.data.shape:
        values = np.broadcast_to(values, storage.data.shape)
    return wrap(storage.with_data(values))


def _watch(position: int, x: Handle) -> Watch:
    """Watch an operand itself or, if it is a recorded view of a leaf, that leaf.

    Were the tape to hold ``w.reshape(...)``, each step would copy the table to spare that view. There is no
    need: once `w` is written, backward through the view is refused.
    """
    node = x._node
    if isinstance(node, Node) and (leaf := node.viewed) and leaf.owner._version == leaf.version:
        return Watch(position, node.out, leaf.owner, leaf.version)
    return Watch(position, x._storage, x, x._version)


def _viewed(op: Operator, watches: Sequence[Watch], result: Storage) -> Watch | None:
    first = watches[0]
    if first.storage.memory is not result.memory or result.memory.borrowed or op is ops.stop_gradient:
        return None
    return first if isinstance(first.owner._node, Leaf) and not isinstance(result, hooks.Planned) else None


def _record(
    op: Operator,
    operands: Sequence[Any],
    params: Mapping[str, Any],
    result: Storage,
    from_dense: bool = False,
) -> Node:
    sources = [x._node if isinstance(x, Handle) else None for x in operands]
    inputs = [_snapshot(x) for x in operands]
    stored_only = False
    # A result that was cast from dense has lost its zeros, so its pattern says nothing of the gradient.
    if result.stype != "dense" and op.pattern_suffices is not None and not from_dense:
        flags = [
            source.stored_only if source is not None and x.dtype.kind in "fc" else None
            for source, x in zip(sources, inputs, strict=True)
        ]
        stored_only = op.pattern_suffices(flags, result, *inputs, **params)
    watches = [_watch(position, x) for position, x in enumerate(operands) if isinstance(x, Handle)]
    for position, storage, owner, _ in watches:
        if owner is not operands[position]:
            inputs[position] = wrap(storage)
    viewed = _viewed(op, watches, result)
    out = result.alias() if viewed else result
    return Node(op, inputs, watches, sources, params, out, stored_only, call_site(), viewed)


@contextmanager
def _recording(recorder: hooks.Recorder | None) -> Iterator[None]:
    token = hooks.recorder.set(recorder)
    try:
        yield
    finally:
        hooks.recorder.reset(token)


def record() -> AbstractContextManager[None]:
    """Record the calls that this thread or task makes within the block, for ``backward``."""
    return _recording(_record)


def pause() -> AbstractContextManager[None]:
    """Record nothing within the block."""
    return _recording(None)


def attach(x: Handle, req: str, stype: str | None, stored_only: bool) -> None:
    """Make `x` a leaf with this request, or a constant if the request is ``"null"``."""
    storage = x._storage
    if req not in REQUESTS:
        raise ValueError(f"attach_grad: req must be one of {REQUESTS}, not {req!r}")
    if req != "null" and storage.dtype.kind != "f":
        raise TypeError(f"attach_grad: only real floating-point arrays have gradients, not {storage.dtype}")
    if stype is not None:
        check_stype(stype, storage.shape)
    if stored_only and storage.stype == "dense":
        raise ValueError("attach_grad: stored_only needs a sparse array, and this one is dense")
    hooks.before_change(x, "_node")
    if isinstance(leaf := x._node, Leaf):
        # Calls that are already recorded follow the new request, unless they rely on the old stored_only.
        is_kept = req != "null" and leaf.stored_only == bool(stored_only)
        hooks.before_change(leaf, "req", "stype")
        leaf.req, leaf.stype = req if is_kept else "null", stype
        leaf.set(None)
        if is_kept:
            return
    x._node = None if req == "null" else Leaf(req, stype, bool(stored_only))


def check_leaving(x: Handle, name: str) -> None:
    """Refuse to hand a recorded value to NumPy, whose result backward would take for a constant."""
    if x._node is not None and x._storage.dtype.kind in "fc" and hooks.recorder.get() is not None:
        raise RuntimeError(
            f"{name} has no gradient, and its operand ({x._storage.spec}) is being recorded. Use an sd "
            "operator (a SciPy matrix on the left needs sd.asarray), or leave the tape with "
            "x.to_numpy()."
        )

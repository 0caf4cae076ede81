"""The record of calls that backward walks. Each Array points at the node that made it."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import attrs
import numpy as np

from ..core import hooks
from ..core.callsite import call_site
from ..core.handle import Handle, wrap
from ..core.operator import Operator
from ..kernels.finite import unbroadcast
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


@attrs.define(eq=False)
class Node:
    """One recorded call."""

    op: Operator
    inputs: list[Any]  # Arrays and scalars
    versions: list[int]
    sources: "list[Node | Leaf | None]"  # where each operand's gradient goes
    params: Mapping[str, Any]
    out: Storage  # not the Array, which points back here
    stored_only: bool
    site: tuple[str, int]
    is_leaf = False


def _snapshot(operand: Any) -> Any:
    """Copy borrowed values: their owner could change them before backward, and we could not tell."""
    if not isinstance(operand, Handle) or not operand._storage.memory.borrowed:
        return operand
    if hooks.planner.get() is not None:
        return operand
    storage = operand._storage
    values = unbroadcast(storage.data).copy()
    if values.shape != storage.data.shape:
        values = np.broadcast_to(values, storage.data.shape)
    return wrap(storage.with_data(values))


def _record(op: Operator, operands: Sequence[Any], params: Mapping[str, Any], result: Storage) -> Node:
    sources = [x._node if isinstance(x, Handle) else None for x in operands]
    inputs = [_snapshot(x) for x in operands]
    stored_only = False
    if result.stype != "dense" and op.stored_only is not None:
        flags = [
            source.stored_only if source is not None and x.dtype.kind in "fc" else None
            for source, x in zip(sources, inputs, strict=True)
        ]
        stored_only = op.stored_only(flags, result, *inputs, **params)
    versions = [x._version if isinstance(x, Handle) else 0 for x in inputs]
    return Node(op, inputs, versions, sources, params, result, stored_only, call_site())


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
    if req == "null":
        if isinstance(x._node, Leaf):  # Calls that are already recorded must not write to it either.
            hooks.before_change(x._node, "req")
            x._node.req = req
        x._node = None
    elif isinstance(x._node, Leaf):
        leaf = x._node
        hooks.before_change(leaf, "req", "stype", "stored_only")
        leaf.req, leaf.stype, leaf.stored_only = req, stype, bool(stored_only)
        leaf.set(None)
    else:
        x._node = Leaf(req, stype, bool(stored_only))

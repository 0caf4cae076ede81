"""The record of calls that backward walks. Each Array points at the node that made it."""

import itertools
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any, NamedTuple

import attrs
import numpy as np

from ..algorithms.finite import unbroadcast
from ..core.boundary import constructor
from ..core.call import Call
from ..core.callsite import call_site
from ..core.declaration import Declaration
from ..core.handle import Handle, wrap
from ..core.interpreter import Layer, Restorable, current, using
from ..core.nests import leaves
from ..storage import Spec, Storage, check_stype

REQUESTS = ("write", "add", "null")


@attrs.define(eq=False, on_setattr=attrs.setters.NO_OP)
class Leaf(Restorable):
    """An Array's request for a gradient, and the gradient itself."""

    req: str
    stype: str | None = None
    stored_only: bool = False
    grad: Any = None
    writes: int = 0  # how often `grad` was set
    is_leaf = True

    @property
    def stamp(self) -> tuple[int, int]:
        """What tells the present gradient from any earlier one, and from itself before a write in place."""
        return self.writes, self.grad._version

    def set(self, grad: Any) -> None:
        self.grad = grad
        self.writes += 1


class Watch(NamedTuple):
    """How backward tells that an operand has changed: `owner` is no longer at this count of writes."""

    position: int
    storage: Storage
    owner: Handle
    version: int


@attrs.define(eq=False)
class Node:
    """One recorded call."""

    op: Declaration
    inputs: list[Any]  # Arrays and scalars
    watches: list[Watch]  # one for each Array
    sources: "list[Node | Leaf | None]"  # where each operand's gradient goes
    params: Mapping[str, Any]
    out: Storage  # not the Array, which points back here
    stored_only: bool  # the result's gradient is needed at its stored positions alone
    site: tuple[str, int]
    viewed: Watch | None  # the leaf whose values the result views
    number: int = attrs.field(factory=itertools.count().__next__)  # greater than those of its sources
    is_leaf = False

    def __str__(self) -> str:
        return f"{self.op.name} at {os.path.basename(self.site[0])}:{self.site[1]}"


@constructor
def _kept(spec: Spec, storage: Storage) -> Storage:
    values, shape = unbroadcast(storage.data).copy(), storage.data.shape
    return storage.with_data(values if values.shape == shape else np.broadcast_to(values, shape))


def _snapshot(operand: Any) -> Any:
    """Copy borrowed values: their owner could change them before backward, and we could not tell."""
    if not isinstance(operand, Handle) or not operand._storage.borrowed:
        return operand
    return _kept(operand._storage.spec, storage=operand._storage)


def _watch(position: int, x: Handle) -> Watch:
    """Return the watch on an operand. For a recorded view of a leaf, such as ``w.T``, it is on the leaf.

    Writes are copy-on-write, so if the tape held such a view, every optimizer step would copy all of `w` to
    keep the view's values. The tape holds an alias instead, which the step overwrites. Nothing reads the
    new values, as backward refuses to pass through a leaf that was written.
    """
    node = x._node
    if isinstance(node, Node) and (leaf := node.viewed) and leaf.owner._version == leaf.version:
        return Watch(position, node.out, leaf.owner, leaf.version)
    return Watch(position, x._storage, x, x._version)


def make_node(
    op: Declaration, operands: Sequence[Any], params: Mapping[str, Any], result: Storage, from_dense: bool
) -> Node:
    """Return the record of a call. `from_dense` says that its result was computed dense, and then cast."""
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
    first = watches[0]
    is_view = first.storage.same_memory(result) and result.has_values and not result.borrowed
    viewed = first if is_view and request_of(first.owner) and op.grads != (None,) else None
    out = result.alias() if viewed else result
    return Node(op, inputs, watches, sources, params, out, stored_only, call_site(), viewed)


def _arguments(call: Call) -> list[Any]:
    """Return a call's operands as Arrays and scalars."""
    return [
        wrap(value) if isinstance(value, Storage) and not isinstance(given, Handle) else given
        for given, value in zip(call.given, call.operands, strict=True)
    ]


def _is_on_tape(value: Any) -> bool:
    return isinstance(value, Handle) and value._node is not None


def _record(call: Call, inputs: Sequence[Any], result: Handle) -> None:
    result._node = make_node(call.resolved.op, inputs, call.params, result._storage, call.resolved.from_dense)


class Recorder(Layer):
    """The interpreter within ``sd.record()``. It gives a node to each result of an operand that has one."""

    def evaluate(self, call: Call) -> Any:
        result, op = self.below.evaluate(call), call.resolved.op
        if op.kind == "external":
            # It has no gradient. On the tape, it makes backward fail where it would else drop one.
            for _, array in leaves(result if any(map(is_recorded, call.given)) else ()):
                if isinstance(array, Handle):
                    array._node = make_node(op, _arguments(call), {}, array._storage, True)
        elif any(map(_is_on_tape, call.given)):
            _record(call, _arguments(call), result)
        return result

    def write(self, calls: Sequence[Call], then: Callable[[], None] | None) -> None:
        recorded = [(call, inputs) for call in calls if (inputs := _before_write(call))]

        def finish() -> None:
            for call, inputs in recorded:
                _record(call, inputs, call.into[0])
            if then is not None:
                then()

        self.below.write(calls, finish if recorded else then)


def _before_write(call: Call) -> list[Any]:
    """Return the operands of a write as they are before it, or nothing if the write is not to be recorded."""
    target = call.into[0]
    on_tape = [x for x in call.given if _is_on_tape(x)]
    is_leaf = isinstance(target._node, Leaf)
    if is_leaf and any(x is not target for x in on_tape):
        raise RuntimeError(
            f"{call.resolved}: an array with attach_grad cannot take recorded values in place. "
            "Write a = a + b in place of a += b, or move the update out of sd.record()."
        )
    if is_leaf or not on_tape:
        return []
    call.in_place = False  # The tape keeps the old storage, so that is replaced and not overwritten.
    before = wrap(target._storage)
    before._node, before._version = target._node, target._version
    return [before if x is target else x for x in _arguments(call)]


def is_recording() -> bool:
    """Tell whether this thread or task is within ``sd.record()``. A `Recorder` is always the top layer."""
    return isinstance(current(), Recorder)


@contextmanager
def record() -> Iterator[None]:
    """Record the calls that this thread or task makes within the block, for ``backward``."""
    with using(current() if is_recording() else Recorder(current())):
        yield


def pause() -> AbstractContextManager[None]:
    """Record nothing within the block."""
    top = current()
    return using(top.below if isinstance(top, Recorder) else top)


def request_of(x: Handle) -> Leaf | None:
    """Return the request for a gradient that `attach` has put on `x`, if any."""
    return x._node if isinstance(x._node, Leaf) else None


def check_trainable(x: Handle, name: str) -> None:
    """Refuse an array that has no gradient of its own, and could not be given one."""
    if x._storage.dtype.kind != "f":
        raise TypeError(f"{name} must be real floating-point, not {x._storage.dtype}")
    if isinstance(x._node, Node):
        raise ValueError(f"{name} is the result of a recorded call: call attach_grad() on it to train it")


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
    current().changing(x, "_node")
    if leaf := request_of(x):
        # Calls that are already recorded follow the new request, unless they rely on the old stored_only.
        is_kept = req != "null" and leaf.stored_only == bool(stored_only)
        leaf.req, leaf.stype = req if is_kept else "null", stype
        leaf.set(None)
        if is_kept:
            return
    x._node = None if req == "null" else Leaf(req, stype, bool(stored_only))


def is_recorded(value: Any) -> bool:
    """Tell whether a gradient could flow back through `value`, and the tape is running."""
    return _is_on_tape(value) and value._storage.dtype.kind in "fc" and is_recording()


def check_written(name: str, values: Iterable[Any]) -> None:
    """Refuse to write recorded values to an ndarray, which could not pass their gradient on."""
    if any(map(is_recorded, values)):
        raise RuntimeError(
            f"{name}: a NumPy array cannot take recorded values, as their gradient would be lost. "
            "Write a = a + x in place of a += x, or pass x through sd.stop_gradient."
        )


def check_leaving(x: Handle, name: str) -> None:
    """Refuse to hand a recorded value to NumPy, whose result backward would take for a constant."""
    if is_recorded(x):
        raise RuntimeError(
            f"{name} has no gradient, and its operand ({x._storage.spec}) is being recorded. Use an sd "
            "operator (a SciPy matrix on the left needs sd.asarray), or leave the tape with "
            "x.to_numpy()."
        )

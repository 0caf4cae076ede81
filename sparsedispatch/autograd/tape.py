"""The record of calls that backward walks. Each Array points at the node that made it."""

import itertools
import os
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any, NamedTuple

import attrs
import numpy as np

from ..backends.views import unbroadcast
from ..core.boundary import constructor
from ..core.call import Call
from ..core.callsite import call_site, user_frame
from ..core.decision import is_sparse
from ..core.declaration import Declaration, Unread
from ..core.dispatch import apply
from ..core.handle import Handle, wrap
from ..core.interpreter import Layer, current, using
from ..core.nests import leaves
from ..ops.storage import eliminate_zeros
from ..storage import Dense, Spec, Storage
from .requests import Leaf, lasting_request

WORTH_FREEING = 1 << 15  # elements, below which a stand-in for an unread value saves less than it costs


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
    site: tuple[str, int]
    flows: bool  # a gradient that reaches the result goes on to some leaf
    feeds_rows: bool  # which rows that gradient stores may decide which rows a leaf's does
    stored_only: bool = False  # the result's gradient is needed at its stored positions alone
    widened: Any = None  # if so, an equal Array that also stores the zeros that `eliminate_zeros` dropped
    viewed: Watch | None = None  # the leaf whose values the result views
    number: int = attrs.field(factory=itertools.count().__next__)  # greater than those of its sources
    is_leaf = False

    def __str__(self) -> str:
        return f"{self.op.name} at {os.path.basename(self.site[0])}:{self.site[1]}"


@constructor
def _kept(spec: Spec, storage: Storage) -> Storage:
    values, shape = unbroadcast(storage.data).copy(), storage.data.shape
    return storage.with_data(values if values.shape == shape else np.broadcast_to(values, shape))


def _held(position: int, x: Handle) -> tuple[Handle, Watch]:
    """Return what the tape keeps of an operand, and the watch on it.

    Borrowed values are copied: their owner could change them before backward, and we could not tell.

    For a recorded view of a leaf, such as ``w.T``, the watch is on the leaf. Writes are copy-on-write, so
    if the tape held such a view, every optimizer step would copy all of `w` to keep the view's values. The
    tape holds an alias instead, which the step overwrites. Nothing reads the new values, as backward
    refuses to pass through a leaf that was written.
    """
    node, storage = x._node, x._storage
    if isinstance(node, Node) and (leaf := node.viewed) and leaf.owner._version == leaf.version:
        return wrap(node.out), Watch(position, node.out, leaf.owner, leaf.version)
    kept = _kept(storage.spec, storage=storage) if storage.borrowed else x
    return kept, Watch(position, storage, x, x._version)


def has_formula(op: Declaration, position: int) -> bool:
    """Tell whether an operand's gradient may be other than zero. One that is not declared is an error."""
    return not isinstance(op.grads, tuple) or position >= len(op.grads) or op.grads[position] is not None


def _sums_over_rows(op: Declaration, operands: Sequence[Any], x: Storage, result: Storage) -> bool:
    """Tell whether all the result's rows add to each element of a dense gradient, as for a layer's weight."""
    return (
        x.shape[:1] != result.shape[:1] and type(op.dense) is np.ufunc and not any(map(is_sparse, operands))
    )


def _keep_to_pattern(node: Node, suffices: Callable[..., bool]) -> None:
    """Note whether the gradient of a sparse result is needed on its pattern alone, and on which pattern.

    The zeros that `eliminate_zeros` drops have a gradient too. So for backward, it and the calls that hand
    its pattern on are run as if those were kept, which costs what was stored before.
    """
    pairs = zip(node.sources, node.inputs, strict=True)
    flags = [source.stored_only if source and x.dtype.kind in "fc" else None for source, x in pairs]
    node.stored_only = suffices(flags, node.out, *node.inputs, **node.params)
    if not node.stored_only:
        return
    wider = {
        k: source.widened for k, source in enumerate(node.sources) if source and source.widened is not None
    }
    if node.op is eliminate_zeros:
        node.widened = wider[0] if wider else wrap(node.inputs[0]._storage.view())
    elif wider:
        everywhere = [False if k in wider else flag for k, flag in enumerate(flags)]
        if not suffices(everywhere, node.out, *node.inputs, **node.params):  # The pattern is an operand's.
            node.inputs = [wider.get(k, x) for k, x in enumerate(node.inputs)]
            with pause():
                node.widened = apply(node.op, node.inputs, node.params, node.out.stype)


def make_node(
    op: Declaration, operands: Sequence[Any], params: Mapping[str, Any], result: Storage, from_dense: bool
) -> Node:
    """Return the record of a call. `from_dense` says that its result was computed dense, and then cast."""
    inputs, watches, flows, feeds_rows = list(operands), [], False, False
    sources: list[Node | Leaf | None] = [None] * len(inputs)
    for position, x in enumerate(operands):
        if isinstance(x, Handle):
            source = sources[position] = x._node
            inputs[position], watch = _held(position, x)
            watches.append(watch)
            if source is not None and source.flows:
                flows = flows or has_formula(op, position)
                if not feeds_rows and (isinstance(source, Leaf) or source.feeds_rows):
                    feeds_rows = not _sums_over_rows(op, operands, watch.storage, result)
    flows = flows and result.dtype.kind in "fc"
    node = Node(op, inputs, watches, sources, params, result, call_site(), flows, feeds_rows)
    # A result that was cast from dense has lost its zeros, so its pattern says nothing of the gradient.
    if result.stype != "dense" and op.pattern_suffices is not None and not from_dense:
        _keep_to_pattern(node, op.pattern_suffices)
    first = watches[0]
    is_view = first.storage.same_memory(result) and result.has_values and not result.borrowed
    if is_view and flows and lasting_request(first.owner):
        node.viewed, node.out = first, result.alias()
    return node


def _stand_in(x: Storage) -> Storage:
    """Return an array of the same shape and dtype that takes no memory. It is nan, so that a use shows."""
    return Dense(np.ndarray(x.shape, x.dtype, np.array(np.nan, x.dtype), strides=(0,) * x.ndim))


def _let_go(node: Node) -> None:
    """Replace the large intermediate values that backward will not read."""
    if node.viewed or node.out.stype != "dense" or any(x.storage.stype != "dense" for x in node.watches):
        return
    if Unread.RESULT in node.op.unread and node.out.size >= WORTH_FREEING and node.out.dtype.kind == "f":
        node.out = _stand_in(node.out)
    for watch in node.watches[:]:
        source, x = node.sources[watch.position], watch.storage
        is_unread = (Unread.OTHERS if watch.position else Unread.FIRST) in node.op.unread
        is_intermediate = type(source) is Node and source.flows and not source.viewed
        if is_unread and is_intermediate and x.size >= WORTH_FREEING:
            node.inputs[watch.position] = wrap(_stand_in(x))
            node.watches.remove(watch)


def _arguments(call: Call) -> list[Any]:
    """Return a call's operands as Arrays and scalars."""
    return [
        wrap(value) if isinstance(value, Storage) and not isinstance(given, Handle) else given
        for given, value in zip(call.given, call.operands, strict=True)
    ]


def _is_on_tape(value: Any) -> bool:
    return isinstance(value, Handle) and value._node is not None


def _is_constant_float(value: Any) -> bool:
    if isinstance(value, Handle):
        return value._node is None and value._storage.dtype.kind == "f"
    return isinstance(value, float | np.floating)


class Recorder(Layer):
    """The interpreter within ``sd.record()``. It gives a node to each result of an operand that has one."""

    read_at: tuple[str, int] | None = None  # where a recorded value last became Python numbers

    def warn_of_reading(self) -> None:
        """Say that numbers which were read from the tape may be coming back as constants."""
        if (site := self.read_at) is not None:
            self.read_at = None
            warnings.warn(
                f"a recorded value became Python numbers at {os.path.basename(site[0])}:{site[1]}, and no "
                "gradient flows through those. Compute with the Array itself or, if they are only looked at, "
                "read them from sd.stop_gradient(x).",
                stacklevel=user_frame()[1],
            )

    def _record(self, call: Call, inputs: Sequence[Any], result: Handle) -> None:
        resolved = call.resolved
        result._node = make_node(resolved.op, inputs, call.params, result._storage, resolved.from_dense)

    def evaluate(self, call: Call) -> Any:
        result, op = self.below.evaluate(call), call.resolved.op
        if op.kind == "external":
            # It has no gradient. On the tape, it makes backward fail where it would else drop one.
            for _, array in leaves(result if any(map(is_recorded, call.given)) else ()):
                if isinstance(array, Handle):
                    array._node = make_node(op, _arguments(call), {}, array._storage, True)
        elif any(map(_is_on_tape, call.given)):
            inputs = _arguments(call)
            self._record(call, inputs, result)
            if max(result._storage.size, result._node.watches[0].storage.size) >= WORTH_FREEING:
                _let_go(result._node)
            if self.read_at and result._node.flows and any(map(_is_constant_float, inputs)):
                self.warn_of_reading()
        return result

    def write(self, calls: Sequence[Call], then: Callable[[], None] | None) -> None:
        recorded = [(call, inputs) for call in calls if (inputs := _before_write(call))]
        if self.read_at and any(_is_constant_float(x) for _, inputs in recorded for x in inputs):
            self.warn_of_reading()

        def finish() -> None:
            for call, inputs in recorded:
                self._record(call, inputs, call.into[0])
            if then is not None:
                then()

        self.below.write(calls, finish if recorded else then)


def _before_write(call: Call) -> list[Any]:
    """Return the operands of a write as they are before it, or nothing if the write is not to be recorded."""
    target = call.into[0]
    if lasting_request(target):
        if any(x is not target and is_recorded(x) for x in call.given):
            raise RuntimeError(
                f"{call.resolved}: an array with attach_grad cannot take recorded values in place. "
                "Write a = a + b in place of a += b, or move the update out of sd.record()."
            )
        return []
    if not any(map(_is_on_tape, call.given)):
        return []
    call.in_place = False  # The tape keeps the old storage, so that is replaced and not overwritten.
    before = wrap(target._storage)
    before._node, before._version = target._node, target._version
    return [before if x is target else x for x in _arguments(call)]


def recorder() -> Recorder | None:
    """Return the tape, if this thread or task is within ``sd.record()``. It is always the top layer."""
    top = current()
    return top if isinstance(top, Recorder) else None


@contextmanager
def record() -> Iterator[None]:
    """Record the calls that this thread or task makes within the block, for ``backward``."""
    with using(recorder() or Recorder(current())):
        yield


def pause() -> AbstractContextManager[None]:
    """Record nothing within the block."""
    top = current()
    return using(top.below if isinstance(top, Recorder) else top)


def is_recorded(value: Any) -> bool:
    """Tell whether a gradient could flow back through `value`, and the tape is running."""
    return _is_on_tape(value) and value._node.flows and recorder() is not None


def needs_whole_gradient(value: Any) -> bool:
    """Tell whether `value` is recorded, and its gradient is wanted where it stores nothing too."""
    return is_recorded(value) and not value._node.stored_only

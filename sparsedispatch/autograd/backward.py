"""The backward pass. It runs ordinary operators, so its calls are inferred, logged, limited and planned."""

import functools
import threading
from collections import defaultdict
from collections.abc import Callable, Collection
from operator import attrgetter
from typing import Any

import numpy as np

from .. import ops, settings
from ..backends.updates import working_dtype
from ..core.boundary import zeros
from ..core.decision import broadcast_shapes
from ..core.fills import dense_copy, is_filled
from ..core.handle import as_array, wrap
from ..core.interpreter import current, using
from ..core.operator import PerOperand
from ..interrupts import held_at_fork, uninterrupted
from ..ops.elementwise.gradients import masked_like
from ..ops.fill.gradients import project
from ..storage import Dense, Spec, Storage
from .formulas import FormulaCalls
from .requests import Leaf
from .sums import Sum
from .tape import Node, pause, recorder

_HALF = np.dtype(np.float16)
_adding = threading.RLock()  # so that threads that add to one gradient lose none of their parts
held_at_fork.insert(0, _adding)  # first, as its holder may go on to import and compile


def live_behind(root: Node, wanted: Callable[[Leaf], bool]) -> dict[Node | Leaf, Any]:
    """Return the wanted leaves behind `root` and the nodes that lead to them, each after its sources.

    A leaf maps to its Array. The walk keeps its own stack, as a tape may be far deeper than Python's.
    """
    nodes, stack = {root}, [root]
    while stack:
        for source in stack.pop().sources:
            if type(source) is Node and source not in nodes:
                nodes.add(source)
                stack.append(source)
    live: dict[Node | Leaf, Any] = {}
    for node in sorted(nodes, key=attrgetter("number")):
        for position, source in enumerate(node.sources):
            if isinstance(source, Leaf) and wanted(source):
                live[source] = node.inputs[position]
        if not live.keys().isdisjoint(node.sources):
            live[node] = None
    return live


def _formula(node: Node, position: int) -> Any:
    op = node.op
    if op.grads is None:
        raise RuntimeError(
            f"backward: {node} has no gradient. Register it with grads=, or stop it with sd.stop_gradient."
        )
    if isinstance(op.grads, PerOperand):
        return functools.partial(op.grads.formula, position)
    if position >= len(op.grads):
        raise RuntimeError(f"backward: {node} declares no gradient for operand {position + 1}")
    return op.grads[position]


def _operands(node: Node, intact: Collection[tuple[Storage, int]]) -> list[Any]:
    """Return a call's operands as they were recorded."""
    inputs = list(node.inputs)
    for position, storage, owner, version in node.watches:
        if (storage, version) not in intact:
            raise RuntimeError(
                f"backward: operand {position + 1} of {node} was changed in place after it was "
                "recorded. Record the computation again, or change a copy."
            )
        if inputs[position] is owner:
            inputs[position] = owner if owner._version == version else wrap(storage)
        elif inputs[position]._storage is storage:  # A formula's view would make the tape's alias a holder.
            inputs[position] = wrap(storage.alias())
    return inputs


def _fit(grad: Any, value: Any, source: Node | Leaf, origin: Node | Leaf) -> Any:
    """Give a gradient the shape of `value`, by summing over broadcast axes, and the wanted positions.

    The gradient of float16 is float32 until the end, as in float16 ``2048 + 1`` is 2048.
    """
    have, want = grad._storage, value._storage
    if have.shape == want.shape and have.dtype == want.dtype != _HALF and not source.stored_only:
        return dense_copy(grad)
    if have.dtype == _HALF:
        grad = ops.astype(grad, np.float32)
    if grad.shape != value.shape:
        try:
            shape = broadcast_shapes(grad.shape, value.shape)
        except ValueError:
            found = f"the gradient from {origin} has shape {grad.shape}"
            raise ValueError(f"backward: {found}, for an operand of {value.shape}") from None
        if grad.ndim < len(shape):  # A csr cannot be broadcast to more axes, but can be reshaped.
            grad = ops.reshape(grad, (1,) * (len(shape) - grad.ndim) + grad.shape)
        if shape != grad.shape:
            grad = ops.broadcast_to(grad, shape)
        extra = len(shape) - value.ndim
        ones = tuple(axis for axis, length in enumerate(value.shape) if length != shape[extra + axis])
        if extra:
            grad = ops.sum(grad, axis=tuple(range(extra)))
        if ones:
            grad = ops.sum(grad, axis=ones, keepdims=True)
    if not source.stored_only:
        grad = dense_copy(grad)
    elif is_filled(value):
        grad = project(value, grad)
    else:
        grad = masked_like(grad, value if source.widened is None else source.widened)
    return rounded(grad, working_dtype(value.dtype))


def rounded(grad: Any, dtype: np.dtype[Any]) -> Any:
    """Return a gradient in this dtype."""
    return grad if grad.dtype == dtype else ops.astype(grad, dtype)


def zero_gradient(value: Any, stored_only: bool) -> Any:
    """Return the gradient of a leaf that nothing flowed to, at no cost in its size."""
    nothing = zeros(Spec(value.shape, value.dtype, "row_sparse" if value.ndim else "dense", nnz=0))
    return masked_like(nothing, value) if stored_only else nothing


def _head(root: Any, head: Any) -> Any:
    if head is None:
        ones = wrap(Dense(np.ones((), working_dtype(root.dtype))))
        return ops.broadcast_to(ones, root.shape) if root.ndim else ones
    head = as_array(head)
    if head.shape != root.shape:
        raise ValueError(f"backward: the head has shape {head.shape}, but the array has {root.shape}")
    if head.dtype.kind == "c":
        raise TypeError(f"backward: the head must be real, not {head.dtype}")
    return ops.copy(head) if head._storage.borrowed else head


def _step(
    node: Node, live: Collection[Any], pending: dict[Any, Sum], intact: Collection[Any], calls: FormulaCalls
) -> None:
    """Pass one node's gradient on to its operands."""
    out, inputs = wrap(node.out) if node.widened is None else node.widened, None
    calls.origin.site = node.site
    calls.limit_like(out, *node.inputs)
    grad = pending.pop(node).total()
    for position, source in enumerate(node.sources):
        if source is None or source not in live or not source.flows:
            continue
        value = node.inputs[position]._storage
        if (kind := value.dtype.kind) not in "fc" or (formula := _formula(node, position)) is None:
            continue
        if "c" in (kind, node.out.dtype.kind):
            raise TypeError(f"backward: {node} has complex values, and gradients are real only")
        operands = inputs = inputs or _operands(node, intact)
        masks = node.op.masked_grads
        if source.stored_only and position < len(masks) and (masked := masks[position]):
            formula = masked
            if source.widened is not None:
                operands = [*inputs[:position], source.widened, *inputs[position + 1 :]]
        if (part := formula(grad, out, *operands, **node.params)) is not None:
            part = _fit(as_array(part), inputs[position], source, node)
            # A user's formula may return an Array that it keeps.
            is_own = node.op.kind == "built-in" and id(part) not in map(id, (grad, out, *operands))
            calls.causes.passed(node, source, part)
            pending[source].add(part, is_own)
            if part.stype == "row_sparse" and type(source) is Node and not source.feeds_rows:
                # So large a head is likely to reach most rows, and dense calls are then the quicker.
                pending[source].is_full |= grad.stype == value.stype == "dense" and grad.size >= value.size


def gradients(root: Any, head: Any, wanted: Callable[[Leaf], bool]) -> dict[Leaf, tuple[Any, np.dtype[Any]]]:
    """Return, for each wanted leaf behind `root`, its gradient and the dtype to round that to."""
    if settings.current().keep_sparse:  # A formula that takes csr_fill results asks for them itself.
        with settings.override(keep_sparse=False):
            return gradients(root, head, wanted)
    node = root._node
    if node is None:
        raise RuntimeError(
            "backward: this array was not recorded. Compute it within `with sd.record():`, from an array "
            "on which attach_grad() was called, and do not change it in place afterwards."
        )
    if root.dtype.kind not in "fb":
        raise TypeError(f"backward: an array of {root.dtype} has no gradient; it must be real floating-point")
    live = live_behind(node, wanted) if isinstance(node, Node) else {node: root}
    order = [step for step in reversed(live) if isinstance(step, Node)]
    # A recorded write, as in ``y += f(y)``, holds the old `y`, which the calls before it can therefore use.
    intact = {(w.storage, w.version) for step in order for w in step.watches if w.owner._version == w.version}
    with pause(), using(calls := FormulaCalls(current())), np.errstate(all="ignore"):
        head = _head(root, head)
        pending: dict[Any, Sum] = defaultdict(Sum)
        if root.dtype.kind == "f":  # A comparison is piecewise constant, so nothing flows from it.
            pending[node].add(_fit(head, root, node, node), False)
        for step in order:
            if step in pending:
                _step(step, live, pending, intact, calls)
        found = {}
        for leaf, value in live.items():
            if isinstance(leaf, Leaf):
                calls.limit_like(value)
                if leaf in pending:
                    total = calls.causes.total(leaf, pending.pop(leaf), calls.origin)
                else:
                    total = zero_gradient(value, leaf.stored_only)
                found[leaf] = total, value.dtype
        return found


def _accumulated(leaf: Leaf, grad: Any) -> Any:
    """Return `grad` plus what an ``"add"`` request holds. The running sum for float16 is float32."""
    if leaf.req != "add" or leaf.grad is None:
        return grad
    stamp, earlier = leaf.unrounded or (None, None)
    return ops.add(earlier if stamp == leaf.stamp else leaf.grad, grad)


def backward(root: Any, head: Any = None) -> None:
    """Set or add to the gradient of every leaf behind `root`. A pass that fails changes none."""
    found = gradients(root, head, lambda leaf: leaf.req != "null")
    finished = []
    with pause(), _adding:
        for leaf, (part, dtype) in found.items():
            total = _accumulated(leaf, part)
            grad = rounded(total, dtype)
            if leaf.stype not in (None, grad.stype):
                grad = ops.cast_storage(grad, leaf.stype)
            # Two leaves may get one Array, as from a + b, and a write to one must not reach the other.
            finished.append((leaf, wrap(grad._storage.view()), total))
        with uninterrupted():
            for leaf, grad, total in finished:
                leaf.set(grad)
                if leaf.req == "add" and total.dtype != grad.dtype:
                    leaf.unrounded = leaf.stamp, total
    if tape := recorder():
        tape.read_at = None  # What was read belongs to the pass that has just ended.

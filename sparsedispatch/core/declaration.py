"""The record that declares an operator: all that running, planning and differentiating it need."""

import enum
import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, NamedTuple, TypeAlias

import attrs
import numpy as np

from ..storage import Storage
from .decision import ALL_DENSE, Choice, Decision, Description, Layout, Rule, is_sparse
from .sharing import NOTHING, Sharing

Bound: TypeAlias = tuple[Sequence[Any], dict[str, Any]]
Gradient: TypeAlias = Callable[..., Any]
Kernel: TypeAlias = Callable[..., Storage | tuple[Storage, ...]]
# Finishes a write that can no longer be refused. It may return storages to replace the targets' own.
Commit: TypeAlias = Callable[[], Sequence[Storage] | None]


def one_operand(x: Any, /) -> Bound:
    return (x,), {}


@attrs.frozen
class PerOperand:
    """The gradients of any number of operands: ``formula(position, grad, out, *inputs, **params)``."""

    formula: Gradient


class Unread(enum.Flag):
    """The values of a dense call of which its gradients use only the shape and dtype."""

    NOTHING = 0
    FIRST = enum.auto()  # operand
    OTHERS = enum.auto()
    RESULT = enum.auto()
    OPERANDS = FIRST | OTHERS
    ALL = OPERANDS | RESULT


class FillIn(NamedTuple):
    """Why an operator's sparse result can fill in where nan is not the cause, and what to do about it."""

    reason: str
    way_out: str
    bound: Callable[..., int] | None = None  # for plans: ``bound(out, *descriptions, **params)``, in bytes


@attrs.frozen
class also_dense:
    """Marks a rule that decides all-dense calls too, as their result can be sparse."""

    rule: Rule


def _complete(given: Rule | also_dense) -> Rule:
    """Return a rule that answers for all operands, and takes ``stype`` whether or not it needs that."""
    rule = given.rule if isinstance(given, also_dense) else given
    takes_stype = functools.cache(lambda: "stype" in inspect.signature(rule).parameters)

    @functools.wraps(rule)
    def complete(*operands: Description, stype: str | None = None, **params: Any) -> Decision:
        if rule is given and not any(map(is_sparse, operands)):
            return ALL_DENSE
        decision = rule(*operands, stype=stype, **params) if takes_stype() else rule(*operands, **params)
        if not isinstance(decision, Decision):
            raise TypeError(f"the storage rule must return a Decision, not {decision!r}")
        return decision

    return complete


@attrs.frozen(eq=False, repr=False, kw_only=True)
class Declaration:
    """The fields of an `Operator`."""

    name: str
    summary: str = ""
    # A constructor has no operands and makes no event. External code returns any value, not just an array.
    kind: Literal["built-in", "registered", "constructor", "external"] = "built-in"
    # The public signature. Splits the arguments into array operands and hashable parameters, which every
    # function below takes as ``*operands, **params``. It reads no data, as operands may be Specs.
    bind: Callable[..., Bound] = one_operand
    # Whether scalar operands stay scalars, for NumPy's promotion rules, or become 0-d arrays.
    scalars: bool = False
    # Parameters that only `dense`, `kernel` and `update` are given. No decision depends on their values.
    opaque: tuple[str, ...] = ()
    # Typical ``(args, kwargs)`` around some 4 x 4 arrays, for `infer` on bare storage types.
    example: Callable[..., Bound] | None = None

    # Over descriptions: checks the call, and gives the result's shape and dtype. None when unknown.
    describe: Callable[..., Layout] | None
    # Over descriptions, of which one at least is sparse. A parameter called ``stype`` gets the request.
    rule: Rule = attrs.field(converter=_complete)
    # ``nnz_bound(out, *descriptions, **params)`` bounds the elements that a sparse result stores.
    nnz_bound: Callable[..., int] | None = None
    # The buffers that the result shares with operands, or ``shares(out, *descriptions, **params)``.
    shares: Sharing | Callable[..., Sharing] = NOTHING
    fill_in: FillIn | None = None

    # Over ndarrays: FCompute, Fallback, and the reference for the kernel.
    dense: Callable[..., Any] | Choice
    # The NumPy call that `dense` makes for small arrays, if that refuses all that `describe` does and views
    # no operand but the first. `apply` makes it with no decision, unless it raises or returns None.
    direct: Callable[..., Any] | None = attrs.field(
        default=attrs.Factory(lambda op: op.dense if type(op.dense) is np.ufunc else None, takes_self=True)
    )
    # FComputeEx: ``kernel(call, *storages, **params)``. A mapping is keyed by the operands' storage types.
    kernel: Kernel | Choice | Mapping[tuple[str, ...], Kernel] | None = None
    # Over descriptions that are not on the CPU: the kernel for their device, or None. With None, a call whose
    # later operands are dense is a Fallback that runs `kernel` on host copies of those.
    on_device: Callable[..., Kernel | None] | None = None
    # ``in_fallback(out, *descriptions, **params)``: a kernel that gives a Fallback's dense result sooner
    # than `dense` does on dense copies, or None. The call is reported and limited all the same.
    in_fallback: Callable[..., Kernel | None] | None = None
    # Absent entries of the first operand take no part, so a Fallback makes only the others dense.
    keeps_pattern: bool = False
    # ``on_fill(op, layout, *descriptions, **params)`` gives the `Route` of a call with csr_fill storage.
    # `about_pattern` in its place refuses such calls.
    on_fill: Any = None
    # In place: ``update(call, *storages, **params)`` writes to the leading operands and returns True, or
    # returns a `Commit` that will. After False, the result is computed as usual and replaces the first.
    update: Callable[..., bool | Commit] | None = None

    # ``formula(grad, out, *inputs, **params)`` for each operand, over Arrays. None in place of a formula,
    # or returned by one, is a zero gradient. None in place of them all makes backward an error.
    grads: Sequence[Gradient | None] | PerOperand | None = None
    # What the tape need not keep. A layer ``relu(x @ w + b)`` makes three arrays, and backward reads one.
    unread: Unread = Unread.NOTHING
    # Formulas that stand in for `grads` when an operand wants its gradient masked to its own pattern.
    masked_grads: Sequence[Gradient | None] = ()
    # ``pattern_suffices(flags, out, *inputs, **params)``: whether backward needs the sparse result's
    # gradient on its pattern alone. An operand's flag says the same of it, and is None if it needs none.
    pattern_suffices: Callable[..., bool] | None = None

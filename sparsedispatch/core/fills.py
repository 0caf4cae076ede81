"""How an operator takes part in calls with csr_fill storage.

Its own rule and kernel never see that storage, whose absent entries they would read as zeros. Its ``on_fill``
gives a `Route` for the calls that it can make without a dense copy. In any other, the operands are made
dense, and that is a Fallback.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, TypeAlias

import attrs

from ..storage import FILLED, FillKind, Spec
from .decision import Decision, Description, Layout, Mode, stype_of
from .declaration import Declaration, FillIn, Gradient, Kernel, PerOperand, also_dense
from .sharing import NOTHING, Sharing

Gradients: TypeAlias = Sequence[Gradient | None] | PerOperand | None


def is_filled(operand: Any) -> bool:
    """Tell whether a description, a storage, an Array or a scalar is csr_fill."""
    return stype_of(operand) == FILLED


def refusal(name: str) -> TypeError:
    """Return the error of a call that would take the absent entries of a csr_fill for zeros."""
    return TypeError(
        f"{name} is about stored entries, and the absent ones of a csr_fill are not zeros. Use "
        '.tostype("csr") to store every element that is not zero, or .tostype("dense").'
    )


@attrs.frozen
class about_pattern:
    """The ``on_fill`` of an operator that reads the pattern of its leading `operands`, or of all."""

    operands: int | None = None


def stand_ins(inputs: Sequence[Any], stype: str = "csr") -> tuple[Any, ...]:
    """Describe the operands with each csr_fill as the csr of its entries, or as its dense copy."""
    changes: dict[str, Any] = {"stype": stype} if stype == "csr" else {"stype": stype, "transposed": False}
    return tuple(attrs.evolve(x, **changes) if is_filled(x) else x for x in inputs)


def wrapped(grads: Gradients, wrapper: Callable[[Gradient], Gradient]) -> Gradients:
    """Return an operator's gradients with `wrapper` applied to each formula."""
    if isinstance(grads, PerOperand):
        formula = grads.formula
        return PerOperand(lambda at, *values, **params: wrapper(partial(formula, at))(*values, **params))
    return grads and tuple(formula and wrapper(formula) for formula in grads)


def dense_copy(value: Any) -> Any:
    """Return a csr_fill Array as a dense one, by a call that is reported, and anything else as it is."""
    return value.copy(stype="dense") if is_filled(value) else value


def on_dense_copies(formula: Gradient) -> Gradient:
    """Return a gradient formula that takes csr_fill Arrays, from one that does not."""
    return lambda *values, **params: formula(*map(dense_copy, values), **params)


def _taking_fills(op: Declaration, **changes: Any) -> Declaration:
    """Return `op` without all that would read a csr_fill as a csr, and with these fields."""
    safe: dict[str, Any] = {
        "update": None,
        "on_device": None,
        "shares": NOTHING,
        "grads": wrapped(op.grads, on_dense_copies),
        "masked_grads": wrapped(op.masked_grads, on_dense_copies),
        "pattern_suffices": None,
    }
    return attrs.evolve(op, **safe | changes)


def _through_dense(op: Declaration) -> Declaration:
    """Return `op` as it is for a call with a csr_fill operand that has no route."""

    def rule(*inputs: Description, stype: str | None = None, **params: Any) -> Decision:
        ruled = op.rule(*stand_ins(inputs, "dense"), stype="csr" if stype == FILLED else stype, **params)
        reason = "no kernel can do this with the fill of a csr_fill" if op.describe else ""
        return Decision(Mode.Fallback, ruled.stype, reason or op.rule(*stand_ins(inputs), **params).reason)

    own = op.describe
    describe = own and (lambda *inputs, **params: own(*stand_ins(inputs, "dense"), **params))
    return _taking_fills(op, rule=rule, describe=describe, fill_in=None)


def as_csr(op: Declaration) -> Declaration:
    """Return `op` as it is for a call whose csr result becomes a csr_fill, with a fill of 0."""
    return _taking_fills(
        op, rule=also_dense(lambda *inputs, **params: op.rule(*inputs, stype="csr", **params))
    )


@attrs.frozen
class Route:
    """How one call runs. The fields from `kernel` on replace those of the operator's declaration."""

    stype: str
    reason: str
    kernel: Kernel
    fill_kind: FillKind = "scalar"
    transposed: bool = False
    shares: Sharing = NOTHING
    fill_in: FillIn | None = None
    # By default, what the operator declares for the csr of each operand's entries.
    nnz_bound: Callable[..., int] | None = None
    # By default, the operator's own formulas on dense copies.
    grads: Gradients = None
    masked_grads: Sequence[Gradient | None] = ()
    # For a csr_fill result, whether backward needs no more than the projection of its gradient.
    pattern_suffices: Callable[..., bool] | None = None

    def declaration(self, op: Declaration) -> Declaration:
        """Return `op` as it is for this call."""
        decision = Decision(Mode.FComputeEx, self.stype, self.reason)

        def describe(*inputs: Description, **params: Any) -> Layout:
            layout = _layout(op, inputs, params)
            return layout._replace(transposed=self.transposed, fill_kind=self.fill_kind)

        def nnz_bound(out: Spec, *inputs: Description, **params: Any) -> int:
            bound = self.nnz_bound or op.nnz_bound
            return bound(*stand_ins((out, *inputs)), **params) if bound else out.size

        return _taking_fills(
            op,
            describe=describe,
            rule=lambda *inputs, **params: decision,
            nnz_bound=nnz_bound,
            shares=self.shares,
            fill_in=self.fill_in,
            kernel=self.kernel,
            grads=self.grads or wrapped(op.grads, on_dense_copies),
            masked_grads=self.masked_grads,
            pattern_suffices=self.pattern_suffices,
        )


def _layout(op: Declaration, inputs: Sequence[Description], params: Mapping[str, Any]) -> Layout:
    assert op.describe is not None
    return op.describe(*stand_ins(inputs), **params)


def route(
    op: Declaration, inputs: Sequence[Description], params: Mapping[str, Any], requested: str | None
) -> Route | None:
    """Return the route of a call, if it has one that can give the storage asked for."""
    if not callable(op.on_fill):
        return None
    layout = _layout(op, inputs, params)
    if layout.explicit:  # A conversion that was asked for by name gives any storage.
        params = {**params, "stype": requested}
    found: Route | None = op.on_fill(op, layout, *inputs, **params)
    return None if found and found.stype == FILLED and requested not in (None, FILLED) else found


def for_fills(
    op: Declaration, inputs: Sequence[Description], params: Mapping[str, Any], requested: str | None
) -> Declaration | None:
    """Return `op` as it is for a call with csr_fill storage. None without a route or such an operand."""
    reads = about_pattern(1) if op.keeps_pattern else op.on_fill
    if isinstance(reads, about_pattern) and any(map(is_filled, inputs[: reads.operands])):
        raise refusal("this call")
    if found := route(op, inputs, params, requested):
        return found.declaration(op)
    return _through_dense(op) if any(map(is_filled, inputs)) else None

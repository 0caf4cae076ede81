"""What the gradients of csr_fill routes share.

If no call before a csr_fill needs its gradient element by element, backward carries the projection of that
gradient instead, which is a csr_fill too: see `algorithms.fill.projection`. Any other is dense.
"""

from collections.abc import Callable, Sequence
from typing import Any

from ... import settings
from ...algorithms.fill import projection
from ...core.decision import Decision, Layout, Mode, is_sparse
from ...core.declaration import Declaration
from ...core.fills import Gradients, Route, is_filled, on_dense_copies, wrapped
from ...core.operator import Gradient, Operator, PerOperand
from ...core.sharing import Sharing
from ...storage import FILLED, Spec, Storage


def private(name: str, describe: Callable[..., Layout], on_fill: Callable[..., Route]) -> Operator:
    """Return an operator that is always given a csr_fill. Calls of it are traced and planned like any."""
    return Operator(
        name=name,
        bind=lambda *operands, **params: (operands, params),
        describe=describe,
        rule=lambda *operands, **params: Decision(Mode.Fallback, "dense"),
        dense=lambda *operands, **params: NotImplemented,
        on_fill=on_fill,
    )


def projector(name: str, kernel: Callable[..., Storage]) -> Operator:
    """Return the operator of ``kernel(call, like, *others, **params)``, a projection onto `like`."""

    def describe(like: Spec, *others: Spec, **params: Any) -> Layout:
        return Layout(like.shape, others[0].dtype)

    def route(op: Declaration, out: Layout, like: Spec, *others: Spec, **params: Any) -> Route:
        return Route(
            FILLED,
            "the gradient is kept at the stored entries, and as a mean over the absent ones",
            lambda *given, **params: kernel(*given, **params).astype(out.dtype),
            like.fill_kind,
            like.transposed,
            Sharing(pattern=0, may_view=1),
            nnz_bound=lambda out, like, *others, **params: like.stored,
        )

    return private(name, describe, route)


project = projector("project", lambda call, like, grad: projection.of_array(grad, like, call))


def keeping_sparse(formula: Gradient) -> Gradient:
    """Return a formula whose calls give csr_fill where they would be fallbacks."""

    def gradient(*values: Any, **params: Any) -> Any:
        with settings.override(keep_sparse=True):
            return formula(*values, **params)

    return gradient


def _formula_at(grads: Gradients, position: int) -> Any:
    assert grads is not None
    if isinstance(grads, PerOperand):
        return lambda *values, **params: grads.formula(position, *values, **params)
    return grads[position]


def projecting(op: Declaration, formulas: Gradients, count: int) -> Gradients:
    """Return the gradients of a csr_fill result: `formulas` for a projected head, and else those of `op`."""

    def choose(position: int) -> Gradient:
        projected = keeping_sparse(_formula_at(formulas, position))
        whole = on_dense_copies(_formula_at(op.grads, position))
        return lambda grad, *values, **params: (projected if is_filled(grad) else whole)(
            grad, *values, **params
        )

    return op.grads and [_formula_at(op.grads, position) and choose(position) for position in range(count)]


def as_they_are(op: Declaration) -> Gradients:
    """Return the gradients of an operator whose formulas take csr_fill Arrays."""
    return wrapped(op.grads, keeping_sparse)


def matrices_agree(flags: Sequence[bool | None], out: Any, *inputs: Any, **params: Any) -> bool:
    """The projection suffices unless a sparse matrix among the operands wants all of its gradient."""
    return not any(
        flag is False and is_sparse(x) and x.shape == out.shape for flag, x in zip(flags, inputs, strict=True)
    )


def all_agree(flags: Sequence[bool | None], *values: Any, **params: Any) -> bool:
    """The projection suffices unless an operand wants all of its gradient."""
    return False not in flags

"""How the calls that gradient formulas make differ from a user's own."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any

from .. import settings
from ..core.call import Call, Origin
from ..core.decision import Mode, can_hold, is_sparse, stype_of
from ..core.interpreter import Interpreter, Layer
from ..core.resolve import Resolved
from ..ops.elementwise.ufuncs import divide, multiply
from .notes import Causes

_WAY_OUT = (
    "This call is part of backward. If the gradient of a sparse array is needed only where it "
    "stores something, use attach_grad(stored_only=True)."
)
_WHY_LIMITED = "the gradient of a sparse array is that of its dense equal"
_decisions: dict[Hashable, Resolved] = {}


class FormulaCalls(Layer):
    """The interpreter of one backward pass."""

    def __init__(self, below: Interpreter) -> None:
        super().__init__(below)
        self.decisions = _decisions
        self.origin = Origin(_WAY_OUT, why_limited=_WHY_LIMITED)
        self.causes = Causes()

    def limit_like(self, *values: Any) -> None:
        """If one of `values` is large and sparse, limit results that outgrow them all, in dense calls too."""
        self.origin.allowed_bytes = None
        for x in values:
            if is_sparse(x) and x.size * x.dtype.itemsize > max(settings.current().densify_limit, x.nbytes):
                self.origin.allowed_bytes = max(getattr(value, "nbytes", 0) for value in values)
        self.runs_plain = self.below.runs_plain and self.origin.allowed_bytes is None

    def resolve(self, *call: Any) -> Resolved:
        """A sparse array that a dense one scales stays sparse, as if ``stype=`` had asked for that."""
        op, inputs, params, stype, in_place = call
        resolved = self.below.resolve(*call)
        if op in (multiply, divide) and stype is None and resolved.decision.mode is Mode.Fallback:
            sparse = "csr" if "csr" in map(stype_of, inputs) else "row_sparse"
            if resolved.out is not None and can_hold(sparse, resolved.out.shape):
                kept = self.below.resolve(op, inputs, params, sparse, in_place)
                return resolved if kept.decision.mode is Mode.Fallback else kept
        return resolved

    def evaluate(self, call: Call) -> Any:
        call.origin = self.origin
        return self.below.evaluate(call)

    def write(self, calls: Sequence[Call], then: Callable[[], None] | None) -> None:
        for call in calls:
            call.origin = self.origin
        self.below.write(calls, then)

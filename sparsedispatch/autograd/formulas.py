"""How the calls that gradient formulas make differ from a user's own."""

import math
from collections.abc import Hashable
from typing import Any

from .. import settings
from ..core.call import Call, Origin
from ..core.decision import Mode, can_hold, stype_of
from ..core.interpreter import Interpreter, Layer
from ..core.resolve import Resolved
from ..ops.elementwise.ufuncs import divide, multiply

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

    def limit_like(self, value: Any) -> None:
        """Put the gradient of a large sparse `value` under the limit, though dense calls may give it."""
        self.origin.limited_size = math.inf
        if stype_of(value) != "dense":
            limit = max(settings.current().densify_limit, value.nbytes)
            if value.size * value.dtype.itemsize > limit:
                self.origin.limited_size = value.size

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

"""Which buffers a result shares with its operands, as far as descriptions tell.

An operator that is not named here is taken to allocate its whole result, which can only raise a plan's
peak. The generated tests hold every claim made here to the buffers of real calls.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

from ..core.decision import Description, Mode, shape_of
from ..core.resolve import Resolved
from ..ops.elementwise.rule import ElementwiseRule
from ..storage import Spec

_DENSE_VIEWS = {"broadcast_to", "expand_dims", "squeeze", "transpose"}
_UNCHANGED = {"cast_storage", "stop_gradient"}
# Whether these copy depends on strides or data. A view keeps its whole operand alive.
_MAYBE_VIEWS = {
    *_DENSE_VIEWS,
    *_UNCHANGED,
    *("astype", "diagonal", "eliminate_zeros", "getitem", "imag", "real", "reshape", "stored_values"),
}
# The operand whose pattern the result takes.
_PATTERNS = {"astype": 0, "copy": 0, "with_data": 0, "sparse_mask": 1, "sampled_matmul": 2}


class Sharing(NamedTuple):
    """Positions of operands."""

    values: int | None = None  # the result views this one's values
    pattern: int | None = None  # and this one's indices
    may_view: int | None = None  # or it may view any buffer of this one


def _pattern_source(resolved: Resolved, inputs: Sequence[Description], out: Spec) -> int | None:
    if resolved.decision.mode is not Mode.FComputeEx or out.stype == "dense":
        return None
    sparse = [k for k, x in enumerate(inputs) if isinstance(x, Spec) and x.stype != "dense"]
    position = _PATTERNS.get(resolved.op.name)
    if isinstance(resolved.op.rule, ElementwiseRule) and len(sparse) == 1:
        position = sparse[0]
    source = None if position is None else inputs[position]
    is_alike = isinstance(source, Spec) and _arrangement(source) == _arrangement(out)
    return position if is_alike else None


def _arrangement(x: Spec) -> tuple[Any, ...]:
    return x.stype, x.shape, x.transposed


def sharing(resolved: Resolved, inputs: Sequence[Description], out: Spec) -> Sharing:
    """Return what the result `out` of a call shares."""
    name, x = resolved.op.name, inputs[0]
    pattern = _pattern_source(resolved, inputs, out)
    if name == "with_data":
        return Sharing(pattern=pattern, may_view=1)
    if not isinstance(x, Spec) or resolved.decision.mode is Mode.Fallback:
        return Sharing()
    if name in _UNCHANGED and _arrangement(x) == _arrangement(out):
        return Sharing(0, 0)
    if name in _DENSE_VIEWS and x.stype == out.stype == "dense":
        return Sharing(0, 0)
    is_flip = name == "transpose" and resolved.params.get("axes") in (None, (1, 0))
    if is_flip and x.stype == out.stype == "csr" and x.transposed != out.transposed:
        return Sharing(0, 0)
    if name == "stored_values" and out.stype == "dense" and not x.transposed:
        return Sharing(0)
    # Indexing by an array copies, unless it is 0-d.
    may_view = name in _MAYBE_VIEWS and not any(map(shape_of, inputs[1:]))
    return Sharing(pattern=pattern, may_view=0 if may_view else None)


def overwrites(resolved: Resolved) -> bool:
    """Tell whether a call that is allowed to write into its first operand does so."""
    target, *others = (x for x in resolved.inputs if isinstance(x, Spec))
    if resolved.op.update is None or resolved.decision.mode is Mode.Fallback or target.stype != "dense":
        return False
    if isinstance(resolved.op.rule, ElementwiseRule):
        return not resolved.params and all(x.stype == "dense" or x.shape == target.shape for x in others)
    return True

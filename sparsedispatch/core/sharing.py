"""How an operator declares which buffers its result shares with its operands.

An operator that declares nothing is taken to allocate its whole result, which can only raise a plan's peak.
The generated tests hold every declaration to the buffers of real calls.
"""

from typing import Any, NamedTuple

from ..storage import Spec


class Sharing(NamedTuple):
    """What a result shares, as far as descriptions tell. The numbers are positions of operands."""

    values: int | None = None  # the result views this one's values
    pattern: int | None = None  # it has this one's indices, if it has its storage type and shape
    may_view: int | None = None  # it may view any buffer of this one: that depends on strides or data
    in_place: bool = True  # the operator's `update`, if it has one, accepts these operands


NOTHING = Sharing()
VIEW = Sharing(values=0, pattern=0)
MAY_VIEW = Sharing(may_view=0)


def is_alike(a: Spec, b: Spec) -> bool:
    """Tell whether two arrays could have the same indices."""
    return (a.stype, a.shape, a.transposed) == (b.stype, b.shape, b.transposed)


def view_if_dense(out: Spec, x: Spec, **params: Any) -> Sharing:
    """Declare that NumPy gives a view of a dense operand, and that a sparse one may be viewed."""
    return VIEW if x.stype == out.stype == "dense" else MAY_VIEW


def view_if_alike(out: Spec, x: Spec, **params: Any) -> Sharing:
    """Declare that the result is the operand itself, unless it has to be converted."""
    return VIEW if is_alike(x, out) else MAY_VIEW

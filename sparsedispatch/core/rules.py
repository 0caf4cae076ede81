"""Rules that many operators share. A rule sees descriptions, never data.

A rule that answers FComputeEx says that a sparse kernel could give that storage. Whether the operator has
one, for those operands and that device, is checked afterwards, and the call is a Fallback if not.
"""

from typing import Any

import attrs

from .decision import ALL_DENSE, Decision, Description, Mode, is_sparse, stype_of


def all_dense(*operands: Description) -> bool:
    """Tell whether no operand is sparse."""
    return not any(map(is_sparse, operands))


@attrs.frozen
class allow_dense_input:
    """The rule of a binary operator that maps two zeros to zero.

    A flag says that the result is zero wherever the other operand is, whatever this side holds.
    """

    lhs_dense_ok: bool = True
    rhs_dense_ok: bool = True

    def __call__(self, lhs: Description, rhs: Description, **params: Any) -> Decision:
        left, right = stype_of(lhs), stype_of(rhs)
        if left == right == "dense":
            return ALL_DENSE
        if left == right:
            return Decision(Mode.FComputeEx, left, f"both operands are {left}")
        # The sparser format leads: csr over anything, row_sparse over dense.
        left_leads = left == "csr" or right == "dense"
        stype, other = (left, right) if left_leads else (right, left)
        side, allowed = ("right", self.rhs_dense_ok) if left_leads else ("left", self.lhs_dense_ok)
        if allowed:
            return Decision(Mode.FComputeEx, stype, f"the operator accepts a {other} {side} operand")
        reason = f"a {other} {side} operand may give non-zeros where the {stype} one stores nothing"
        return Decision(Mode.Fallback, "dense", reason)


@attrs.frozen
class same_storage:
    """The rule of an operator whose result has the storage type of its first operand."""

    reason: str = "the result keeps the first operand's storage"

    def __call__(self, *operands: Description, **params: Any) -> Decision:
        if all_dense(*operands):
            return ALL_DENSE
        return Decision(Mode.FComputeEx, stype_of(operands[0]), self.reason)


@attrs.frozen
class dense_result:
    """The rule of an operator whose result is dense, such as a reduction."""

    reason: str = "the dense result is computed from the stored entries"

    def __call__(self, *operands: Description, **params: Any) -> Decision:
        return ALL_DENSE if all_dense(*operands) else Decision(Mode.FComputeEx, "dense", self.reason)

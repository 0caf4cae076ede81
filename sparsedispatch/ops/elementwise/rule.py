"""What descriptions say of an element-wise call: its result, its decision and its stored count."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import attrs
import numpy as np

from ... import settings
from ...core.decision import Decision, Description, Layout, Mode, can_hold, shape_of
from ...storage import NDArray, Shape, Spec, broadcast_shapes, check_dtype


def _on_zeros(
    function: Callable[..., Any], operands: tuple[Description, ...], count: int, **params: Any
) -> NDArray:
    with np.errstate(all="ignore"):
        values = (np.zeros(count, x.dtype) if isinstance(x, Spec) else x for x in operands)
        return np.asarray(function(*values, **params))


def describe(function: Callable[..., Any], *operands: Description, **params: Any) -> Layout:
    """Broadcast the shapes, and ask the function itself for the dtype."""
    shape = broadcast_shapes(*map(shape_of, operands))
    # On one element NumPy also refuses what it would for any, such as an integer to a negative power.
    dtype = check_dtype(_on_zeros(function, operands, int(0 not in shape), **params).dtype)
    specs = [x for x in operands if isinstance(x, Spec)]
    return Layout(shape, dtype, transposed=len(specs) == 1 and specs[0].transposed)


def dense_outcome(specs: Sequence[Spec], stype: str | None, shape: Shape) -> Decision:
    """Decide a call with sparse operands and a dense result.

    It counts as a dense copy unless a dense operand is as large, which shows that the caller can afford it.
    """
    if not any(x.stype == "dense" and x.shape == shape for x in specs):
        return Decision(Mode.Fallback, "dense", "the result is dense, and larger than any dense operand")
    if stype not in (None, "dense"):
        return Decision(Mode.Fallback, "dense", "the dense operand fills in the result")
    return Decision(Mode.FComputeEx, "dense", "stored entries are applied over the dense operand")


def sparse_outcome(natural: str, stype: str | None, shape: Shape, reason: str) -> Decision:
    """Decide a call whose result can be sparse, given the storage type that was asked for."""
    if stype == "dense":
        return Decision(Mode.Fallback, "dense", "a dense result was asked for")
    if not can_hold(natural, shape):
        return Decision(Mode.Fallback, "dense", f"{natural} storage cannot hold shape {shape}")
    return Decision(Mode.FComputeEx, stype or natural, reason)


@attrs.frozen
class ElementwiseRule:
    """The rule of an element-wise function. Whether it keeps zeros is worked out by calling it.

    `scaled` lists the positions of a binary function where a zero gives zero, unless the other operand
    makes it nan: both for a product, and the numerator for a quotient.
    """

    name: str
    function: Callable[..., Any]
    scaled: tuple[int, ...] = ()

    def __call__(self, *operands: Description, stype: str | None = None, **params: Any) -> Decision:
        specs = [x for x in operands if isinstance(x, Spec)]
        kinds = {x.stype for x in specs}
        if self.scaled and len(kinds) == 2 and ("dense" in kinds or len(self.scaled) == 2):
            return self._scaling(specs[0], specs[1], stype)
        shape = broadcast_shapes(*(x.shape for x in specs))
        if "dense" in kinds:
            if "csr" in kinds and len(shape) != 2 and sum(x.stype != "dense" for x in specs) > 1:
                return Decision(Mode.Fallback, "dense", f"no kernel merges csr patterns in {len(shape)} axes")
            return dense_outcome(specs, stype, shape)

        shown = f"{self.name}({', '.join('0' if isinstance(x, Spec) else str(x) for x in operands)})"
        try:
            at_zero = _on_zeros(self.function, operands, 1, **params)[0]
        except ValueError:  # Only an empty array gets here, as `describe` has tried all others.
            at_zero = np.nan
        if at_zero != 0:
            return Decision(Mode.Fallback, "dense", f"{shown} is {at_zero}, so absent entries fill in")
        return sparse_outcome("csr" if "csr" in kinds else "row_sparse", stype, shape, f"{shown} is 0")

    def _scaling(self, lhs: Spec, rhs: Spec, stype: str | None) -> Decision:
        lead, other = (rhs, lhs) if lhs.stype == "dense" or rhs.stype == "csr" else (lhs, rhs)
        shape, is_product = broadcast_shapes(lhs.shape, rhs.shape), len(self.scaled) == 2
        if lead is rhs and not is_product:
            reason = "the sparse divisor has absent entries, and x / 0 is not 0"
            return Decision(Mode.Fallback, "dense", reason)
        is_row = lead.stype == "csr" and lead.shape[0] == 1 and lead.shape == shape
        broadcasts = other.stype == "dense" and (other.shape != shape or is_row)
        trusts = is_product and settings.current().assume_finite
        if not (broadcasts or stype not in (None, "dense") or trusts):
            danger = "nan, and 0 * nan is nan" if is_product else "0 or nan, and 0 / 0 is nan"
            return Decision(Mode.Fallback, "dense", f"the {other.stype} operand may hold {danger}")
        if stype == "dense" and other.stype == "dense" and other.shape == shape:
            return Decision(Mode.Fallback, "dense", "a dense result was asked for")
        reason = f"stored entries are scaled, and the {other.stype} operand is checked for what makes nan"
        if trusts:
            reason = "stored entries are scaled, and assume_finite rules out 0 * nan"
        return sparse_outcome(lead.stype, stype, shape, reason)


def stored_when_broadcast(x: Spec, out: Spec) -> int:
    """Bound the elements that `x` stores, once broadcast to the shape of `out` and cast to its storage."""
    shape = (1,) * (out.ndim - x.ndim) + x.shape
    if out.stype == "csr" or not x.size:
        return x.stored * (out.size // max(x.size, 1))
    rows = x.stored if x.stype == "csr" else -(-x.stored // math.prod(shape[1:]))  # rounded up
    return min(rows, shape[0]) * (out.size // shape[0])


def stored(scaled: tuple[int, ...], out: Spec, *operands: Description, **params: Any) -> int:
    """Bound a sparse result: an intersection for a product of finite values, else a union."""
    counts = [stored_when_broadcast(x, out) for x in operands if isinstance(x, Spec) and x.stype != "dense"]
    return min(counts) if scaled else sum(counts)

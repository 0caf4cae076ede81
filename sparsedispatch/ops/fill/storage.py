"""The routes of casts, copies, transposes and masks, and the operators that take a csr_fill apart."""

from typing import Any

import numpy as np

from ...algorithms import build, convert
from ...algorithms.fill import elementwise
from ...algorithms.guard import EXPLICIT
from ...core.call import Call
from ...core.decision import Layout
from ...core.declaration import Declaration
from ...core.fills import Route, is_filled, refusal
from ...core.sharing import MAY_VIEW, VIEW, Sharing
from ...storage import FILLED, Dense, Filled, Spec, Storage, check_stype, fill_kind
from .gradients import all_agree, as_they_are, private

_REASON = "the fill goes with the stored entries"


def cast(op: Declaration, out: Layout, x: Spec, stype: str) -> Route | None:
    """Convert from or to csr_fill."""
    if x.stype == "dense":
        return None
    is_lazy = check_stype(stype) == FILLED and x.transposed
    return Route(
        stype,
        "the conversion was asked for by name",
        lambda call, x, **params: elementwise.to_stype(elementwise.as_filled(x, EXPLICIT), stype, EXPLICIT),
        x.fill_kind,
        is_lazy,
        MAY_VIEW,
        nnz_bound=None if stype == FILLED else lambda out, x: out.size,
        grads=op.grads,
        pattern_suffices=all_agree if stype == FILLED else None,
    )


def alike(op: Declaration, out: Layout, x: Spec, **params: Any) -> Route | None:
    """Run an operator that keeps or casts the values by its own kernel: `Filled.with_data` casts the fill."""
    if not is_filled(x):
        return None
    assert callable(op.kernel)
    shares = op.shares if isinstance(op.shares, Sharing) else VIEW
    return Route(
        FILLED,
        _REASON,
        op.kernel,
        x.fill_kind,
        x.transposed,
        shares,
        grads=op.grads,
        pattern_suffices=all_agree,
    )


def zeros(op: Declaration, out: Layout, x: Spec, **params: Any) -> Route:
    """Store nothing, with a fill of 0."""
    return Route(
        FILLED,
        "zeros store nothing",
        lambda call, x, **params: build.zeros(out.shape, out.dtype, FILLED, call),
    )


def transpose(op: Declaration, out: Layout, a: Spec, axes: tuple[int, ...] | None = None) -> Route | None:
    """Transpose lazily."""
    if not is_filled(a):
        return None
    flips = axes is None or axes[0] % 2 == 1
    return Route(
        FILLED,
        _REASON,
        lambda call, a, **params: a.T if flips else a,
        fill_kind(a.fill_shape[::-1] if flips else a.fill_shape),
        a.transposed != flips,
        VIEW,
        nnz_bound=lambda out, a, **params: a.stored,
        grads=op.grads,
        pattern_suffices=all_agree,
    )


def _masked(call: Call, x: Filled, mask: Storage) -> Storage:
    pattern = convert.to_csr(mask, call)
    values = elementwise.values_at(*elementwise.built(x, call), pattern)
    return (mask if mask.stype == "row_sparse" else pattern).with_data(values.reshape(mask.data.shape))


def mask(op: Declaration, out: Layout, x: Spec, mask: Spec) -> Route | None:
    """Read a csr_fill where a mask stores something."""
    if is_filled(mask):
        raise refusal("the mask")
    if not is_filled(x) or x.shape != mask.shape or mask.stype == "dense":
        return None
    reason = "x is read where the mask stores something"
    shares = Sharing(pattern=1, may_view=0)
    return Route(
        mask.stype,
        reason,
        _masked,
        shares=shares,
        grads=as_they_are(op),
        pattern_suffices=op.pattern_suffices,
    )


fill_value = private(
    "fill_value",
    lambda x: Layout(x.fill_shape, x.dtype),
    lambda op, out, x: Route("dense", "the fill is read as it is", lambda call, x: Dense(np.array(x.fill))),
)

stored_entries = private(
    "stored_entries",
    lambda x: Layout(x.shape, x.dtype),
    lambda op, out, x: Route(
        "csr",
        "the fill is left out",
        lambda call, x: x.entries,
        transposed=x.transposed,
        shares=VIEW,
        nnz_bound=lambda out, x: x.stored,
    ),
)

"""Reporting a row_sparse result whose whole rows are mostly zeros that the operands did not store."""

from collections.abc import Callable
from typing import Any

from ...algorithms.guard import Guard, Padding
from ...core.call import Call
from ...core.operator import FillIn
from ...storage import Spec


def all_stored(out: Any, *operands: Any, **params: Any) -> int:
    """Count the elements that storages, or their descriptions, hold."""
    return sum(x.stored if isinstance(x, Spec) else x.nnz for x in operands)


def guard_of(call: Call, held: Callable[..., int | None] = all_stored) -> Guard:
    """Return the guard of a call that may pad. Rows that were asked for by name are not reported."""
    out = call.out
    if out.stype != "row_sparse" or out.ndim < 2 or call.resolved.requested is not None:
        return call
    count = held(out, *call.operands, **call.params)
    return call if count is None else Padding(call, count)


def may_pad(held: Callable[..., int | None] = all_stored) -> FillIn:
    """Declare an operator whose kernel uses `guard_of`. ``held(out, *operands, **params)`` may be None."""

    def bound(out: Spec, *operands: Spec, **params: Any) -> int:
        count = held(out, *operands, **params) if out.stype == "row_sparse" and out.ndim > 1 else None
        return 0 if count is None else Padding.counted(out.stored, out.dtype.itemsize, count)

    return FillIn(
        "the result is row_sparse, and the whole rows that it stores are mostly zeros",
        'Keep to two axes and ask for stype="csr", or ask for stype="row_sparse" if you mean to store them.',
        bound,
    )

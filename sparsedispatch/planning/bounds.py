"""The result of a planned call, with an upper bound on what it stores."""

import math
from typing import Any, NamedTuple

import attrs
import numpy as np

from ..core.callsite import call_site
from ..core.decision import Description, Layout, Mode, can_hold, device_of, shape_of
from ..core.resolve import Resolved
from ..errors import PlanError
from ..ops.elementwise import rule as elementwise
from ..storage import Spec, Storage, broadcast_shapes
from .ledger import Planned


class Outcome(NamedTuple):
    """A call's result as it is computed, and as it is returned once cast to the storage decided on."""

    computed: Spec
    returned: Spec
    explicit: bool


def bounded(spec: Spec, stored: int) -> Spec:
    """Return `spec` with a stored count that its storage type can have, and that is at least `stored`."""
    width = max(math.prod(spec.shape[1:]), 1) if spec.stype == "row_sparse" else 1
    stored = spec.size if spec.stype == "dense" else -(-stored // width) * width
    return attrs.evolve(spec, nnz=min(stored, spec.size))


def counted(index: Storage) -> Spec:
    """Describe an index. A real mask stands as a sparse one that stores just its true elements."""
    if isinstance(index, Planned) or index.dtype != bool or not index.ndim:
        return index.spec
    stype = "row_sparse" if index.stype == "dense" else index.stype
    return attrs.evolve(index.spec, stype=stype, nnz=np.count_nonzero(index.data))


def _try_out(resolved: Resolved) -> Layout:
    """Describe a user's operator that has no ``result=``, if on small arrays it is element-wise."""
    samples = [
        np.ones([min(length, 2) for length in x.shape], x.dtype) if isinstance(x, Spec) else x
        for x in resolved.inputs
    ]
    dense: Any = resolved.op.dense
    cause = None
    try:
        with np.errstate(all="ignore"):
            found = dense(*samples, **resolved.params)
        if found.shape == broadcast_shapes(*map(shape_of, samples)):
            return Layout(broadcast_shapes(*map(shape_of, resolved.inputs)), found.dtype)
    except Exception as error:
        cause = error
    filename, lineno = call_site()
    raise PlanError(
        f"{filename}:{lineno} calls {resolved}, which is not element-wise, so a plan cannot tell its "
        "result's shape. Give sd.register a result= function."
    ) from cause


def outcome(resolved: Resolved, inputs: tuple[Description, ...]) -> Outcome:
    """Bound a call's result for finite data, given `inputs` that carry their stored counts."""
    op, decision, params = resolved.op, resolved.decision, resolved.params
    # With the counts, a shape that depends on data has a closer bound than `resolved.out` could give.
    layout = op.describe(*inputs, **params) if op.describe else _try_out(resolved)

    def stored_as(stype: str) -> Spec:
        stype = stype if can_hold(stype, layout.shape) else "dense"
        is_lazy = resolved.out is not None and resolved.out.transposed and stype == resolved.out.stype
        return Spec(layout.shape, layout.dtype, stype, None, device_of(inputs), is_lazy, layout.fill_kind)

    ruled = op.rule(*resolved.inputs, stype=resolved.requested, **params)
    natural = stored_as("dense" if ruled.mode is Mode.Fallback else ruled.stype)
    stored = natural.size
    if natural.stype != "dense":
        if op.nnz_bound is not None:
            stored = op.nnz_bound(natural, *inputs, **params)
        elif op.describe is None and decision.mode is not Mode.FCompute:
            stored = elementwise.stored((), natural, *inputs)
    natural, returned = bounded(natural, stored), stored_as(decision.stype)
    returned = bounded(returned, elementwise.stored_when_broadcast(natural, returned) if natural.ndim else 1)
    computed = bounded(stored_as("dense"), 0) if decision.mode is Mode.Fallback else natural
    return Outcome(computed, returned, layout.explicit)

"""The routes of reductions, and of the operators that rescale by one."""

from typing import Any

import numpy as np

from ...algorithms.fill.elementwise import as_filled
from ...algorithms.fill.statistics import Reducer
from ...core.call import Call
from ...core.decision import Layout, Mode
from ...core.declaration import Declaration
from ...core.fills import Route, is_filled, refusal, stand_ins
from ...core.sharing import Sharing
from ...storage import FILLED, Dense, Filled, Shape, Spec, Storage, broadcast_shapes, fill_kind
from ..reductions.axes import Axis, reduced, result_shape
from .gradients import all_agree, as_they_are


def _one_axis(axes: Shape) -> int | None:
    return axes[0] if len(axes) == 1 else None


def reduction(op: Declaration, out: Layout, x: Spec, *others: Spec, **params: Any) -> Route | None:
    """Reduce by the method of `Reducer` that has the operator's name."""
    name, axes = op.name.removeprefix("nan"), reduced(params["axis"], x.ndim)
    if not (is_filled(x) and axes and hasattr(Reducer, name)):
        return None
    if op.rule(*stand_ins((x, *others)), **params).mode is Mode.Fallback:
        return None
    options: dict[str, Any] = {key: params[key] for key in ("ddof", "ord") if key in params}
    if name == "square_sum":
        options["cast"] = "dtype" in params

    @np.errstate(all="ignore")
    def kernel(call: Call, x: Filled, **params: Any) -> Dense:
        assert callable(op.dense)
        if not x.size:
            return Dense(np.asarray(op.dense(np.empty(x.shape, x.dtype), **params)))
        reducer = Reducer(_one_axis(axes), call, skip_nan=name != op.name)
        numbers = np.asarray(getattr(reducer, name)(x, out.dtype, **options)).astype(out.dtype)
        if "initial" in params:  # NumPy joins it to each number, as to the one element of an axis.
            params |= {"axis": -1, "keepdims": False}
            numbers = op.dense(numbers[..., None], **params).astype(out.dtype)
        return Dense(numbers.reshape(out.shape))

    reason = "the dense result is computed from the stored entries and the fill"
    return Route("dense", reason, kernel, grads=as_they_are(op))


def rescaling(
    op: Declaration, out: Layout, x: Spec, axis: Axis, stored_only: bool = False, **params: Any
) -> Route | None:
    """Rescale by one number for each row or column, if the fill can take those up."""
    if stored_only and is_filled(x):
        raise refusal("stored_only=True")
    axes = reduced(axis, x.ndim)
    if stored_only or x.ndim != 2 or not axes or not x.size:
        return None
    fill = broadcast_shapes(x.fill_shape, result_shape(x.shape, axes, True))
    if 1 not in fill:
        return None

    @np.errstate(all="ignore")
    def kernel(call: Call, x: Storage, **_: Any) -> Storage:
        found: Filled = getattr(Reducer(_one_axis(axes), call), op.name)(
            as_filled(x, call), out.dtype, **params
        )
        return found.astype(out.dtype)

    return Route(
        FILLED,
        "the stored entries and the fill are rescaled",
        kernel,
        fill_kind(fill),
        x.transposed,
        Sharing(pattern=0),
        nnz_bound=lambda out, x, **params: x.stored,
        grads=as_they_are(op),
        pattern_suffices=all_agree,
    )

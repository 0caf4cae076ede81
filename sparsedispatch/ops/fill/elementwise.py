"""The route of element-wise functions."""

from collections.abc import Callable
from functools import partial
from typing import Any

from ...algorithms.fill.elementwise import combine
from ...core.decision import Description, Layout, is_sparse
from ...core.declaration import Declaration
from ...core.fills import Gradients, Route, wrapped
from ...core.operator import Gradient
from ...core.sharing import Sharing
from ...storage import FILLED, Spec, broadcast_shapes, fill_kind
from .gradients import matrices_agree, projecting


def _on_fills(formula: Gradient) -> Gradient:
    """Give a formula its sparse matrices as csr_fill, so that none of its calls fills one in."""

    def gradient(grad: Any, *values: Any, **params: Any) -> Any:
        params.pop("dtype", None)
        values = tuple(
            x.tostype(FILLED) if is_sparse(x) and x.stype != FILLED and x.shape == grad.shape else x
            for x in values
        )
        return formula(grad, *values, **params)

    return gradient


def route(
    function: Callable[..., Any],
    formulas: Gradients,
    op: Declaration,
    out: Layout,
    /,
    *inputs: Description,
    **params: Any,
) -> Route | None:
    """Apply `function` to the stored entries and to the fills, if these broadcast to a row or a column.

    `formulas` are its gradients, as they would be written for dense arrays.
    """
    arrays = {position: x for position, x in enumerate(inputs) if isinstance(x, Spec)}
    matrices = {position: x for position, x in arrays.items() if is_sparse(x) and x.shape == out.shape}
    fill = broadcast_shapes(*(x.fill_shape if k in matrices else x.shape for k, x in arrays.items()))
    if len(out.shape) != 2 or not matrices or (len(fill) == 2 and 1 not in fill):
        return None
    bound = partial(function, **params) if params else function
    first = next(iter(matrices))
    declared = op.shares(Spec(out.shape, out.dtype), *inputs, **params) if callable(op.shares) else op.shares
    return Route(
        FILLED,
        "the function is applied to the stored entries, and once to the fill",
        lambda call, *operands, **params: combine(bound, operands, out.shape, call),
        fill_kind(fill),
        all(x.transposed for x in matrices.values()),
        Sharing(pattern=first if len(matrices) == 1 else None, may_view=declared.may_view),
        nnz_bound=lambda out, *counted, **params: sum(counted[position].stored for position in matrices),
        grads=projecting(op, wrapped(formulas, _on_fills), len(inputs)),
        pattern_suffices=matrices_agree,
    )

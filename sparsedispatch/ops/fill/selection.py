"""The routes of selections and of concatenation."""

from collections.abc import Callable, Sequence
from typing import Any

from ...algorithms.fill import projection, selection
from ...algorithms.fill.elementwise import as_filled
from ...algorithms.indexing.selection import Selection
from ...core.call import Call
from ...core.decision import Layout, is_sparse
from ...core.declaration import Declaration, FillIn
from ...core.fills import Route, is_filled, stand_ins, wrapped
from ...core.operator import Gradient
from ...core.sharing import MAY_VIEW
from ...storage import FILLED, Dense, Shape, Spec, Storage, fill_kind
from .gradients import all_agree, projecting, projector
from .storage import stored_entries

_project_block = projector(
    "project_block",
    lambda call, like, grad, *indices, key: projection.of_block(
        grad, key.select(like.shape, *indices), like, call
    ),
)


def _is_block(frame: Selection, indices: Sequence[Spec]) -> bool:
    """Tell whether a 2-D selection takes some rows by some columns, and keeps the axes in their order."""
    if len(frame.indexed) == 2:
        height, width = frame.shape
        return [index.shape for index in indices] in ([(height, 1), (1, width)], [(height, 1), (width,)])
    return all((frame.at if axis in frame.indexed else frame.result_axis(axis)) == axis for axis in (0, 1))


def _as_of_entries(formula: Gradient) -> Gradient:
    """A selection's formula asks only for the storage type in which its gradient is cheapest."""
    return lambda grad, out, x, *indices, **params: formula(grad, out, stored_entries(x), *indices, **params)


def _block_gradient(grad: Any, out: Any, x: Any, *indices: Any, key: Any) -> Any:
    return _project_block(x, grad, *indices, key=key)


def read(op: Declaration, out: Layout, x: Spec, *indices: Spec, key: Any, last: bool = False) -> Route | None:
    """Select a block as a csr_fill, or a row, a column or named elements as a dense array."""
    has_sparse_ids = any(is_filled(index) or (is_sparse(index) and index.dtype != bool) for index in indices)
    if not is_filled(x) or has_sparse_ids or last:
        return None
    frame, natural = key.frame(x.shape, *indices), op.rule(*stand_ins((x, *indices)), key=key).stype
    if natural == "csr" and _is_block(frame, indices):
        fill = {"scalar": (), "row": (1, frame.shape[1]), "column": (frame.shape[0], 1)}[x.fill_kind]
        return Route(
            FILLED,
            "the stored entries in the selection are kept, with their part of the fill",
            lambda call, x, *indices, key: selection.block(x, key.select(x.shape, *indices), call),
            fill_kind(fill),
            shares=MAY_VIEW,
            grads=projecting(op, [_block_gradient] * (1 + len(indices)), 1 + len(indices)),
            pattern_suffices=all_agree,
        )
    if natural != "dense" and len(frame.shape) > 2:
        return None

    def kernel(call: Call, x: Any, *indices: Storage, key: Any) -> Dense:
        return Dense(selection.elements(x, key.select(x.shape, *indices), natural, call))

    return Route("dense", "the named elements are looked up", kernel, grads=wrapped(op.grads, _as_of_entries))


def join(
    arranged: Callable[..., tuple[list[Shape], int]],
    op: Declaration,
    out: Layout,
    *arrays: Spec,
    **params: Any,
) -> Route | None:
    """Concatenate sparse matrices, if all fills lie across the axis or none does."""
    shapes, axis = arranged(arrays, params)
    if not all(
        is_sparse(x) and x.ndim == 2 and x.shape == shape for x, shape in zip(arrays, shapes, strict=True)
    ):
        return None
    across = ("row", "column")[axis]
    crossing = [x.fill_kind == across for x in arrays]
    if any(crossing) != all(crossing):
        return None
    keeps_fill = any(crossing) or len(arrays) == 1  # Dask joins lone chunks along each axis in turn.
    fill = arrays[0].fill_shape if keeps_fill else ((out.shape[0], 1), (1, out.shape[1]))[axis]
    differing = FillIn(
        f"the arrays' fills differ, and the result has one {across} for a fill",
        "Join the arrays before the calls that give them a fill.",
    )

    def kernel(call: Call, *parts: Storage, **params: Any) -> Storage:
        return selection.join([as_filled(x, call).astype(out.dtype) for x in parts], axis, out.shape, call)

    return Route(
        FILLED,
        "the stored entries are joined, and so are the fills",
        kernel,
        fill_kind(fill),
        fill_in=differing,
        grads=projecting(op, op.grads, len(arrays)),
        pattern_suffices=all_agree,
    )

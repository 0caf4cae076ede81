"""What descriptions say of a product: its result, its decision and its stored count."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ...algorithms.products.shapes import dot_shape, product_shape
from ...core.decision import Decision, Layout, Mode
from ...storage import Spec
from ..elementwise.rule import stored_when_broadcast
from ..storage import values_shape


def describe_matmul(a: Spec, b: Spec) -> Layout:
    return Layout(product_shape(a.shape, b.shape), np.promote_types(a.dtype, b.dtype))


def describe_dot(a: Spec, b: Spec) -> Layout:
    return Layout(dot_shape(a.shape, b.shape), np.promote_types(a.dtype, b.dtype))


def describe_matrices(a: Spec, b: Spec) -> Layout:
    if a.ndim != 2 or b.ndim != 2:
        raise ValueError(f"both factors must be matrices, but have shapes {a.shape} and {b.shape}")
    return describe_matmul(a, b)


def describe_sampled(a: Spec, b: Spec, mask: Spec) -> Layout:
    layout = describe_matrices(a, b)
    if mask.shape != layout.shape:
        raise ValueError(f"the mask has shape {mask.shape}, but the product has {layout.shape}")
    return layout


SUMMED_DENSE = Decision(Mode.FComputeEx, "dense", "the dense product is summed from the stored entries")


def decide_matmul(a: Spec, b: Spec) -> Decision:
    if a.stype == b.stype == "csr":
        return Decision(Mode.FComputeEx, "csr", "only entries that both factors lead to are stored")
    if a.ndim > 1 and (a.transposed or a.stype == "row_sparse"):
        reason = "only the rows in which the left factor stores something are computed"
        return Decision(Mode.FComputeEx, "row_sparse", reason)
    return SUMMED_DENSE


def decide_dot(a: Spec, b: Spec) -> Decision:
    if a.ndim and b.ndim:
        return decide_matmul(a, b)
    return Decision(Mode.FComputeEx, (a if a.ndim else b).stype, "a 0-d factor scales the stored entries")


def decide_sampled(a: Spec, b: Spec, mask: Spec) -> Decision:
    return Decision(Mode.FComputeEx, mask.stype, "the product is computed where the mask stores something")


def _stored(out: Spec, a: Spec, b: Spec, rows_are_lefts: bool) -> int:
    """Bound a product of finite factors. Its first axis may be that of `a`, whose empty rows stay empty."""
    if not out.size:
        return 0
    used = values_shape(a)[0] if a.stype == "row_sparse" else min(a.shape[0], a.stored)
    rows = used if rows_are_lefts and a.stype != "dense" else out.shape[0]
    width = math.prod(out.shape[1:])
    if out.stype == b.stype == "csr" and a.ndim == 2:
        width = min(width, b.stored)
    return rows * width


def stored_in_matmul(out: Spec, a: Spec, b: Spec) -> int:
    return _stored(out, a, b, a.ndim >= max(b.ndim, 2) and a.shape[0] == out.shape[0])


def stored_in_dot(out: Spec, a: Spec, b: Spec) -> int:
    if a.ndim and b.ndim:
        return _stored(out, a, b, a.ndim > 1 and b.ndim <= 2)
    return stored_when_broadcast(a if a.ndim else b, out)


def stored_as(out: Spec, entries: int) -> int:
    """Bound a result that has so many entries as a csr, and may be cast to row_sparse."""
    return min(entries * (1 if out.stype == "csr" else out.shape[1]), out.size)


def all_stored_only(flags: Sequence[bool | None], *values: Any, **params: Any) -> bool:
    """Stored entries reach only what the result stores, so their gradients need no more of its own."""
    return False not in flags


def pattern_suffices(flags: Sequence[bool | None], out: Any, a: Any, b: Any) -> bool:
    return a.stype == b.stype == "csr" and all_stored_only(flags)

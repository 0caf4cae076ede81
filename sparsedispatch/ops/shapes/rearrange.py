"""Operators that give the same elements another shape."""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from ...algorithms.shapes import rearrange
from ...core.call import Call
from ...core.decision import Decision, Layout, Mode
from ...core.operator import Bound, Operator, Unread, declare
from ...core.sharing import MAY_VIEW, VIEW, Sharing, view_if_dense
from ...storage import Dense, NDArray, Shape, Sparse, Spec, Storage, check_shape
from ..elementwise.rule import sparse_outcome, stored_when_broadcast
from ..fill import storage as on_fill
from ..storage import inherited, pass_through
from . import padding


def _integers(value: Any) -> tuple[int, ...]:
    """Return one integer, or a sequence of them, as a tuple."""
    return tuple(map(operator.index, value if type(value) is tuple or np.iterable(value) else (value,)))


def _permutation(ndim: int, axes: tuple[int, ...] | None) -> tuple[int, ...]:
    if axes is None:
        return tuple(range(ndim - 1, -1, -1))
    if len(axes) != ndim:
        raise ValueError(f"axes don't match array: {axes} for {ndim} axes")
    return normalize_axis_tuple(axes, ndim)


def _describe_transpose(a: Spec, axes: tuple[int, ...] | None = None) -> Layout:
    order = _permutation(a.ndim, axes)
    is_lazy = a.stype == "csr" and order == (1, 0) and not a.transposed
    return Layout(tuple(a.shape[axis] for axis in order), a.dtype, is_lazy)


def _transpose_rule(a: Spec, axes: tuple[int, ...] | None = None, stype: str | None = None) -> Decision:
    if _permutation(a.ndim, axes)[0] == 0:
        return sparse_outcome(a.stype, stype, a.shape, "the rows stay rows")
    if a.ndim == 2:
        reason = "a csr is transposed lazily" if a.stype == "csr" else "the stored rows become columns"
        return sparse_outcome("csr", stype, a.shape[::-1], reason)
    if stype == "row_sparse":
        return Decision(Mode.FComputeEx, stype, "the stored rows are spread over every row")
    return Decision(Mode.Fallback, "dense", "row_sparse storage is sparse along its first axis alone")


def _transpose_gradient(grad: Any, out: Any, a: Any, axes: tuple[int, ...] | None = None) -> Any:
    order = _permutation(a.ndim, axes)
    back = sorted(range(a.ndim), key=order.__getitem__)
    return transpose(grad, back, stype=grad.stype if a.ndim > 2 else None)


def _stored_by_transpose(out: Spec, a: Spec, axes: tuple[int, ...] | None = None) -> int:
    if out.stype == "row_sparse" and a.stype == "row_sparse" and _permutation(a.ndim, axes)[0]:
        return out.size if a.stored else 0
    return a.stored if out.stype in ("csr", a.stype) else a.stored * math.prod(out.shape[1:])


def _transpose_sharing(out: Spec, a: Spec, axes: tuple[int, ...] | None = None) -> Sharing:
    is_lazy = a.stype == out.stype == "csr" and a.transposed != out.transposed and axes in (None, (1, 0))
    return VIEW if is_lazy else view_if_dense(out, a)


transpose = declare(
    Operator(
        name="transpose",
        summary="`a` with its axes reversed or permuted. That of a csr is lazy.",
        bind=lambda a, axes=None: ((a,), {} if axes is None else {"axes": _integers(axes)}),
        dense=np.transpose,
        direct=lambda a, axes=None: a.transpose(axes),
        describe=_describe_transpose,
        rule=_transpose_rule,
        kernel=lambda call, a, axes=None: rearrange.transpose(a, _permutation(a.ndim, axes), call),
        on_fill=on_fill.transpose,
        nnz_bound=_stored_by_transpose,
        shares=_transpose_sharing,
        grads=(_transpose_gradient,),
        unread=Unread.ALL,
        pattern_suffices=inherited,
    )
)


def stored_when_reshaped(out: Spec, a: Spec, order: str = "C", **params: Any) -> int:
    """Bound what `a` stores in the shape and storage of `out`."""
    width = math.prod(out.shape[1:])
    if out.stype == "csr" or not a.size:
        return a.stored
    if a.stype != "row_sparse" or order == "F":
        return a.stored * width
    old_width = math.prod(a.shape[1:])
    # An old row starts at worst this far into a new one.
    reached = -(-(width - math.gcd(width, old_width) + old_width) // width)
    return a.stored_rows * reached * width


def reshape_gradient(grad: Any, a: Any, order: str = "C") -> Any:
    """Return a gradient in the shape of `a`. A sparse one for a csr is csr: its rows may be too long."""
    stype = None
    if grad.stype != "dense" and a.ndim:
        stype = "csr" if a.ndim == 2 and "csr" in (a.stype, grad.stype) else "row_sparse"
    return grad if grad.shape == a.shape else reshape(grad, a.shape, order, stype=stype)


def _reshaping(name: str, new_shape: Callable[..., Shape], **fields: Any) -> Operator:
    """Declare an operator that reshapes to ``new_shape(shape, **params)``."""

    def rule(a: Spec, stype: str | None = None, **params: Any) -> Decision:
        if not (shape := new_shape(a.shape, **params)):
            return Decision(Mode.FComputeEx, "dense", "the only element is read")
        is_one_row = shape[0] == 1 < min(a.shape[0], shape[-1])  # As row_sparse, it would all be stored.
        natural = "csr" if len(shape) == 2 and (a.stype == "csr" or is_one_row) else "row_sparse"
        return sparse_outcome(natural, stype, shape, "stored entries move to their new positions")

    def kernel(call: Call, a: Sparse, order: str = "C", copy: bool | None = None, **params: Any) -> Storage:
        result = rearrange.reshape(a, call.out.shape, order, call.out.stype, padding.guard_of(call))
        return result.copy() if copy else result

    return declare(
        Operator(
            name=name,
            describe=lambda a, **params: Layout(new_shape(a.shape, **params), a.dtype),
            rule=rule,
            kernel=kernel,
            nnz_bound=stored_when_reshaped,
            fill_in=padding.may_pad(),
            grads=(lambda grad, out, a, order="C", **params: reshape_gradient(grad, a, order),),
            unread=Unread.ALL,
            pattern_suffices=inherited,
            **fields,
        )
    )


def _is_fortran(a: Any) -> bool:
    storage = getattr(a, "_storage", None)
    values = storage.data if isinstance(storage, Dense) else a
    return isinstance(values, np.ndarray) and values.flags.fnc


def _reshape_arguments(a: Any, /, shape: Any, order: str | None = "C", *, copy: bool | None = None) -> Bound:
    letter = "C" if order is None else str(order).upper()
    if letter not in ("C", "F", "A"):
        raise ValueError(f"order must be 'C', 'F' or 'A', not {order!r}")
    if letter == "A":  # Settled here, as the gradient must go back in the same order.
        letter = "F" if _is_fortran(a) else "C"
    params = {"shape": _integers(shape), "order": letter}
    return (a,), params if copy is None else {**params, "copy": bool(copy)}


def _reshaped(old: Shape, shape: tuple[int, ...], **params: Any) -> Shape:
    unknown = sum(length < 0 for length in shape)
    if unknown > 1:
        raise ValueError("can only specify one unknown dimension")
    size, known = math.prod(old), math.prod(length for length in shape if length >= 0)
    if (not known or size % known) if unknown else size != known:
        raise ValueError(f"cannot reshape array of size {size} into shape {shape}")
    return check_shape([size // known if length < 0 else length for length in shape])


def _reshape(a: NDArray, shape: tuple[int, ...], **options: Any) -> NDArray:
    return a.reshape(shape, **options)


reshape = _reshaping(
    "reshape",
    _reshaped,
    summary="The elements of `a` in another shape. A csr becomes row_sparse unless the shape is 2-D.",
    bind=_reshape_arguments,
    dense=_reshape,
    direct=_reshape,
    shares=MAY_VIEW,
    example=lambda a: ((a, (2, 8)), {}),
)


def _expanded(old: Shape, axis: tuple[int, ...]) -> Shape:
    ndim = len(old) + len(axis)
    new, lengths = normalize_axis_tuple(axis, ndim), iter(old)
    return tuple(1 if position in new else next(lengths) for position in range(ndim))


expand_dims = _reshaping(
    "expand_dims",
    _expanded,
    summary="`a` with new axes of length one.",
    bind=lambda a, axis: ((a,), {"axis": _integers(axis)}),
    dense=np.expand_dims,
    shares=view_if_dense,
    example=lambda a: ((a, 1), {}),
)


def _squeezed(old: Shape, axis: tuple[int, ...] | None = None) -> Shape:
    if axis is None:
        return tuple(length for length in old if length != 1)
    if not old and axis in ((0,), (-1,)):  # NumPy lets these two pass for a 0-d array.
        return ()
    dropped = normalize_axis_tuple(axis, len(old))
    if any(old[position] != 1 for position in dropped):
        raise ValueError("cannot select an axis to squeeze out which has size not equal to one")
    return tuple(length for position, length in enumerate(old) if position not in dropped)


squeeze = _reshaping(
    "squeeze",
    _squeezed,
    summary="`a` without axes of length one.",
    bind=lambda a, axis=None: ((a,), {} if axis is None else {"axis": _integers(axis)}),
    dense=lambda a, axis=None: a.reshape(_squeezed(a.shape, axis)),
    shares=view_if_dense,
)


def _describe_broadcast(array: Spec, shape: Shape) -> Layout:
    pairs = zip(array.shape[::-1], shape[::-1], strict=False)
    if array.ndim > len(shape) or any(length not in (1, wanted) for length, wanted in pairs):
        raise ValueError(f"shape {array.shape} could not be broadcast to {shape}")
    return Layout(shape, array.dtype)


def _broadcast_rule(array: Spec, shape: Shape, stype: str | None = None) -> Decision:
    natural = "csr" if (array.ndim, len(shape)) == (1, 2) and array.size > 1 else array.stype
    return sparse_outcome(stype or natural, stype, shape, "stored entries are repeated")


def _held_when_broadcast(out: Spec, array: Any, shape: Shape) -> int:
    return padding.all_stored(out, array) * (out.size // max(array.size, 1))


def _broadcast(call: Call, array: Sparse, shape: Shape) -> Storage:
    return rearrange.broadcast_to(array, shape, call.out.stype, padding.guard_of(call, _held_when_broadcast))


broadcast_to = declare(
    Operator(
        name="broadcast_to",
        summary="`array` repeated to fill `shape`. For a dense one this is a view, and takes no memory.",
        bind=lambda array, shape, subok=False: ((array,), {"shape": check_shape(shape)}),
        dense=np.broadcast_to,
        describe=_describe_broadcast,
        rule=_broadcast_rule,
        kernel=_broadcast,
        fill_in=padding.may_pad(_held_when_broadcast),
        nnz_bound=lambda out, array, shape: stored_when_broadcast(array, out),
        shares=view_if_dense,
        grads=(pass_through,),
        pattern_suffices=inherited,
        example=lambda array: ((array, (4, 4)), {}),
    )
)

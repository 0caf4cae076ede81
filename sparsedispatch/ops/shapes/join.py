"""Operators that join arrays along an axis."""

import math
import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeAlias, cast

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from ...algorithms import convert
from ...algorithms.guard import Guard
from ...algorithms.shapes import join, rearrange
from ...core.call import Call
from ...core.decision import Decision, Layout, Mode
from ...core.handle import PYTHON_SCALARS, to_storage
from ...core.operator import Bound, Operator, PerOperand, Unread, declare
from ...storage import Csc, Dense, Shape, Sparse, Spec, Storage, check_dtype
from ..elementwise.rule import sparse_outcome
from ..fill import selection as on_fill
from . import padding
from .rearrange import reshape_gradient, stored_when_reshaped

# From the operands' shapes and the parameters: the shapes in which they are joined, and the axis.
Arrangement: TypeAlias = Callable[..., tuple[list[Shape], int]]


def _bound(arrays: Any, dtype: Any, casting: str, **params: Any) -> Bound:
    if not hasattr(arrays, "__getitem__") or isinstance(arrays, dict):
        raise TypeError(f"the arrays to join must be a sequence, not {type(arrays).__name__}")
    operands = tuple(arrays)
    if not operands:
        raise ValueError("need at least one array to concatenate")
    return operands, {**params, "dtype": None if dtype is None else check_dtype(dtype), "casting": casting}


def _joined_shape(shapes: list[Shape], axis: int) -> Shape:
    first = shapes[0]
    for position, shape in enumerate(shapes):
        if len(shape) != len(first):
            raise ValueError(
                f"all the arrays must have the same number of dimensions, but the one at index 0 has "
                f"{len(first)} and the one at index {position} has {len(shape)}"
            )
        if shape[:axis] != first[:axis] or shape[axis + 1 :] != first[axis + 1 :]:
            raise ValueError(
                f"the shapes must match except along axis {axis}, but the array at index 0 has {first} "
                f"and the one at index {position} has {shape}"
            )
    return (*first[:axis], sum(shape[axis] for shape in shapes), *first[axis + 1 :])


def _as_part(x: Storage, shape: Shape, out: Spec, guard: Guard) -> Any:
    """Return an operand in the shape, dtype and storage in which it is joined."""
    if isinstance(x, Sparse):
        x = rearrange.reshape(x, shape, "C", out.stype, guard)
    else:
        x = Dense(x.data.reshape(shape))
    return convert.to_stype(x, out.stype, guard).astype(out.dtype)


def _joining(name: str, arrange: Arrangement, **fields: Any) -> Operator:
    def arranged(arrays: Sequence[Any], params: dict[str, Any]) -> tuple[list[Shape], int]:
        return arrange([x.shape for x in arrays], params.get("axis"))

    def describe(*arrays: Spec, dtype: Any, casting: Any, **params: Any) -> Layout:
        shape = _joined_shape(*arranged(arrays, params))
        samples = [np.empty(0, kind) for kind in dict.fromkeys(x.dtype for x in arrays)]
        return Layout(shape, np.concatenate(samples, dtype=dtype, casting=casting).dtype)

    def rule(*arrays: Spec, stype: str | None = None, **params: Any) -> Decision:
        kinds = {x.stype for x in arrays}
        if "dense" in kinds and stype is None:
            return Decision(Mode.Fallback, "dense", "one of the arrays is dense")
        shape = _joined_shape(*arranged(arrays, params))
        # Vectors that stand as rows would be stored whole in a row_sparse. One that has rows already stays.
        are_vectors = {x.ndim for x in arrays if x.stype != "dense"} == {1}
        natural = "csr" if len(shape) == 2 and ("csr" in kinds or are_vectors) else "row_sparse"
        return sparse_outcome(natural, stype, shape, "the stored entries are joined")

    def kernel(call: Call, *arrays: Storage, **params: Any) -> Storage:
        (shapes, axis), out, guard = arranged(arrays, params), call.out, padding.guard_of(call)
        if out.stype == "csr" and all(x.transposed for x in arrays):  # Only the result's transpose is built.
            flipped = [cast(Csc, x).T.astype(out.dtype) for x in arrays]
            return join.join_csr(flipped, 1 - axis, out.shape[::-1], guard).T
        parts = [_as_part(x, shape, out, guard) for x, shape in zip(arrays, shapes, strict=True)]
        if out.stype == "csr":
            return join.join_csr(parts, axis, out.shape, guard)
        return join.join_rows(parts, axis, out.shape, guard)

    def stored(out: Spec, *arrays: Spec, **params: Any) -> int:
        shapes, axis = arranged(arrays, params)
        count = 0
        for x, shape in zip(arrays, shapes, strict=True):
            own = min(stored_when_reshaped(Spec(shape, x.dtype, out.stype), x), x.size)
            if out.stype == "row_sparse" and axis:  # Its rows are as long as the result's.
                rows = -(-own // math.prod(shape[1:])) if x.size else shape[0]
                own = rows * math.prod(out.shape[1:])
            count += own
        return count

    def gradient(position: int, grad: Any, out: Any, *arrays: Any, **params: Any) -> Any:
        shapes, axis = arranged(arrays, params)
        start = sum(shape[axis] for shape in shapes[:position])
        own = grad[(*[slice(None)] * axis, slice(start, start + shapes[position][axis]))]
        return reshape_gradient(own, arrays[position])

    function = getattr(np, name)
    return declare(
        Operator(
            name=name,
            dense=lambda *arrays, **params: function(arrays, **params),
            describe=describe,
            rule=rule,
            kernel=kernel,
            on_fill=partial(on_fill.join, arranged),
            nnz_bound=stored,
            fill_in=padding.may_pad(),
            grads=PerOperand(gradient),
            unread=Unread.ALL,
            pattern_suffices=lambda flags, *values, **params: False not in flags,
            example=lambda a, b: (([a, b],), {}),
            **fields,
        )
    )


def _dtype_of(x: Any) -> Any:
    return x.dtype if hasattr(x, "dtype") else to_storage(x).dtype


def _concatenate_arguments(
    arrays: Any, /, axis: int | None = 0, *, dtype: Any = None, casting: str = "same_kind"
) -> Bound:
    operands, params = _bound(arrays, dtype, casting, axis=None if axis is None else operator.index(axis))
    if axis is None and any(type(x) in PYTHON_SCALARS for x in operands):
        # Python's numbers, which only this form takes, adapt to the arrays' dtype.
        kinds = (x if type(x) in PYTHON_SCALARS else _dtype_of(x) for x in operands)
        nothing = np.empty(0, np.result_type(*kinds))
        operands = [
            np.concatenate((nothing, x), None, dtype=dtype, casting=params["casting"])
            if type(x) in PYTHON_SCALARS
            else x
            for x in operands
        ]
    return operands, params


def _stack_arguments(tup: Any, *, dtype: Any = None, casting: str = "same_kind") -> Bound:
    return _bound(tup, dtype, casting)


def _as_given(shapes: list[Shape], axis: int | None) -> tuple[list[Shape], int]:
    if axis is None:
        return [(math.prod(shape),) for shape in shapes], 0
    if not shapes[0]:
        raise ValueError("zero-dimensional arrays cannot be concatenated")
    return shapes, normalize_axis_index(axis, len(shapes[0]))


def _below(shapes: list[Shape], axis: None) -> tuple[list[Shape], int]:
    return [(1,) * (2 - len(shape)) + shape for shape in shapes], 0


def _beside(shapes: list[Shape], axis: None) -> tuple[list[Shape], int]:
    return [shape or (1,) for shape in shapes], int(len(shapes[0]) > 1)


concatenate = _joining(
    "concatenate",
    _as_given,
    summary="The arrays, joined along an axis. Sparse ones keep their storage, and give csr if mixed.",
    bind=_concatenate_arguments,
)
vstack = _joining(
    "vstack",
    _below,
    summary="The arrays, one below the other. Sparse vectors become the rows of a csr.",
    bind=_stack_arguments,
)
hstack = _joining(
    "hstack", _beside, summary="The arrays, side by side, or end to end if 1-D.", bind=_stack_arguments
)

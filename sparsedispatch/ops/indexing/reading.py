"""Operators that read a part of an array, and the one that puts their gradients back."""

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ...algorithms.guard import EXPLICIT
from ...algorithms.indexing import entries, keyed
from ...algorithms.indexing.keys import Along, Key, Pick, Subscript, Take, check_ids, is_mask
from ...algorithms.indexing.selection import Selection
from ...algorithms.indexing.values import check_fits
from ...core.call import Call
from ...core.decision import ALL_DENSE, Decision, Layout, Mode
from ...core.operator import Bound, MultiOperator, Operator, PerOperand, also_dense, declare
from ...core.rules import all_dense
from ...core.sharing import MAY_VIEW, Sharing
from ...storage import Dense, NDArray, Shape, Spec, Storage, check_shape, check_stype
from ..storage import inherited
from .subscripts import Split, check_mode, decide, split


def depends_on_data(key: Key, indices: tuple[Spec, ...]) -> bool:
    """Tell whether a mask makes the selection's shape an upper bound."""
    return isinstance(key, Subscript) and any(map(is_mask, indices))


def stored_rows(x: Spec) -> int:
    """Bound the rows in which `x` stores anything."""
    width = math.prod(x.shape[1:]) if x.stype != "csr" else 1
    return min(-(-x.stored // max(width, 1)), x.shape[0])


def _describe(x: Spec, *indices: Spec, key: Key, last: bool = False) -> Layout:
    return Layout(key.frame(x.shape, *indices).shape, x.dtype, upper_bound=depends_on_data(key, indices))


def _rule(x: Spec, *indices: Spec, key: Key, last: bool = False) -> Decision:
    frame = key.frame(x.shape, *indices)
    pairs = isinstance(key, Subscript) and len(frame.indexed) > 1 and frame.indexed[0] == 0
    if x.stype == "dense" or not frame.shape or pairs or isinstance(key, Pick | Along):
        return decide(key, indices, "dense", "the named elements are looked up")
    stype = "csr" if x.stype == "csr" and len(frame.shape) == 2 else "row_sparse"
    return decide(key, indices, stype, "the stored entries in the selection are kept")


def _stored(out: Spec, x: Spec, *indices: Spec, key: Key, last: bool = False) -> int:
    """Bound a selection, in which every id may name the fullest row or column."""
    frame = key.frame(x.shape, *indices)
    repeats = 1 if len(indices) == 1 and depends_on_data(key, indices) else math.prod(frame.block)
    if x.stype != "dense" and out.stype == "row_sparse" and x.stype == out.stype:
        if frame.result_axis(0) == 0:
            return min(out.size, stored_rows(x) * math.prod(out.shape[1:]))
        if frame.indexed == [0] and frame.at == 0 and frame.block:
            return min(out.size, stored_rows(x) * repeats * math.prod(out.shape[1:]))
        return out.size
    width = math.prod(out.shape[1:]) if out.stype == "row_sparse" else 1
    return min(out.size, x.stored * repeats * width)


def _sharing(out: Spec, x: Spec, *indices: Spec, key: Key, last: bool = False) -> Sharing:
    """Slices may give a view. Indexing by an array copies, unless that array is 0-d."""
    return MAY_VIEW if isinstance(key, Subscript) and not any(index.ndim for index in indices) else Sharing()


def _gradient_storage(grad: Any, x: Any, frame: Selection, key: Key) -> str:
    """Return the storage in which a gradient costs what was selected."""
    if not x.ndim:
        return "dense"
    if x.stype == "csr":
        whole_rows = frame.axes[1] == range(x.shape[1]) and grad.stype == "dense"
        return "row_sparse" if whole_rows or (x.transposed and x.shape[0] > x.shape[1]) else "csr"
    if isinstance(key, Pick | Along) and key.axis is not None:
        every_row = key.axis % x.ndim != 0
    else:
        every_row = not frame.indexed and len(frame.axes[0]) == x.shape[0]
        # As in ``csr @ w[:, None]``, where the head has only some of the rows.
        every_row = every_row and not (grad.stype == "row_sparse" and frame.result_axis(0) == 0)
    return "dense" if every_row and x.stype == "dense" else "row_sparse"


def _gradient(position: int, grad: Any, out: Any, x: Any, *indices: Any, key: Key, last: bool = False) -> Any:
    if position:
        return None
    frame = key.frame(x.shape, *(index.spec for index in indices))
    return scatter_add(grad, Split(key, indices), x.shape, _gradient_storage(grad, x, frame, key))


def _keeps_entries(flags: Sequence[bool | None], out: Any, x: Any, *indices: Any, key: Key, **_: Any) -> bool:
    """Tell whether the result stores every selected entry of an `x` that wants no gradient elsewhere."""
    if not flags[0] or keyed.has_sparse_ids(key, indices):
        return False
    return _rule(x.spec, *(index.spec for index in indices), key=key).stype != "dense"


def _read_dense(x: NDArray, *indices: NDArray, key: Key, last: bool = False) -> NDArray:
    return keyed.read(Dense(x), key, [*map(Dense, indices)], "dense", EXPLICIT, last).data


def _read(call: Call, x: Storage, *indices: Storage, key: Key, last: bool = False) -> Storage:
    stype = call.out.stype if x.stype != "dense" else "dense"
    if call.resolved.requested is not None:  # Computed as if unasked, and then cast.
        stype = _rule(x.spec, *(index.spec for index in indices), key=key).stype
    return keyed.read(x, key, indices, stype, call, last)


def _reader(name: str, summary: str, bind: Callable[..., Bound], example: Callable[..., Bound]) -> Operator:
    return declare(
        Operator(
            name=name,
            summary=summary,
            bind=bind,
            dense=_read_dense,
            describe=_describe,
            rule=_rule,
            kernel=_read,
            nnz_bound=_stored,
            shares=_sharing,
            grads=PerOperand(_gradient),
            pattern_suffices=_keeps_entries,
            example=example,
        )
    )


def _ids(*shape: int) -> Spec:
    return Spec(shape, "int64")


def _getitem_arguments(x: Any, key: Any, /) -> Bound:
    found, indices, last = split(key)
    return (x, *indices), {"key": found, "last": True} if last else {"key": found}


def _axis(axis: Any) -> int | None:
    return None if axis is None else operator.index(axis)


def _take_arguments(x: Any, indices: Any, axis: int | None = None, mode: str = "raise") -> Bound:
    return (x, indices), {"key": Take(_axis(axis), check_mode(mode))}


def _pick_arguments(x: Any, index: Any, axis: int = -1, keepdims: bool = False, mode: str = "clip") -> Bound:
    return (x, index), {"key": Pick(operator.index(axis), bool(keepdims), check_mode(mode))}


def _along_arguments(arr: Any, indices: Any, axis: int | None = -1) -> Bound:
    return (arr, indices), {"key": Along(_axis(axis))}


getitem = _reader(
    "getitem",
    "`x[key]`, with all of NumPy's indexing. Paired ids, as in `x[rows, cols]`, give a dense result.",
    _getitem_arguments,
    lambda x: ((x, slice(1, 3)), {}),
)
take = _reader(
    "take",
    "The items of `x` at `indices` along an axis, or in the flattened array.",
    _take_arguments,
    lambda x: ((x, _ids(2)), {"axis": 0}),
)
pick = _reader(
    "pick",
    "One element along `axis` for each position of the other axes.",
    _pick_arguments,
    lambda x: ((x, _ids(4)), {}),
)
take_along_axis = _reader(
    "take_along_axis",
    "The elements that `indices` names along `axis`, for each position of the other axes.",
    _along_arguments,
    lambda x: ((x, _ids(4, 2)), {}),
)


def _scatter_arguments(values: Any, key: Any, shape: Any, storage: str = "row_sparse") -> Bound:
    found, indices, _ = split(key)
    shape = check_shape(shape)
    return (values, *indices), {"key": found, "shape": shape, "storage": check_stype(storage, shape)}


def _describe_scatter(values: Spec, *indices: Spec, key: Key, shape: Shape, storage: str) -> Layout:
    frame = key.frame(shape, *indices)
    if not depends_on_data(key, indices):
        check_fits(values.shape, frame.shape)
    return Layout(shape, values.dtype)


def _scatter_rule(values: Spec, *indices: Spec, key: Key, shape: Shape, storage: str) -> Decision:
    if all_dense(values, *indices):
        return Decision(Mode.FCompute, storage, ALL_DENSE.reason)
    return decide(key, indices, storage, "the stored values are added up at their positions")


def written(out: Spec, value: Spec, *indices: Spec, key: Key, **_: Any) -> int:
    """Bound the elements that `out` stores for a value that is broadcast to a selection."""
    frame = key.frame(out.shape, *indices)
    count = value.stored * -(-math.prod(frame.shape) // max(value.size, 1))
    if keyed.has_sparse_ids(key, indices):  # The pass for id 0 may store zeros.
        count *= 2
    if out.stype == "csr":
        return min(count, out.size)
    span = frame.axes[0]
    rows = min(count, out.shape[0], math.prod(frame.block) if span is None else len(span))
    if value.stype == "row_sparse" and value.shape == frame.shape and frame.result_axis(0) == 0:
        rows = min(rows, stored_rows(value))
    return rows * math.prod(out.shape[1:])


def _scatter(call: Any, values: Storage, *indices: Storage, key: Key, shape: Shape, storage: str) -> Storage:
    return keyed.scatter(shape, key, indices, values, storage, call)


scatter_add = declare(
    Operator(
        name="scatter_add",
        summary="Zeros of `shape` with `values` added at `key`: the gradient of every selection.",
        bind=_scatter_arguments,
        dense=lambda *arrays, **params: _scatter(EXPLICIT, *map(Dense, arrays), **params),
        describe=_describe_scatter,
        rule=also_dense(_scatter_rule),
        kernel=_scatter,
        nnz_bound=written,
        grads=PerOperand(
            lambda position, grad, out, values, *indices, key, **_: (
                None if position else getitem(grad, Split(key, indices))
            )
        ),
        example=lambda x: ((x, _ids(4), (8, 4)), {}),
    )
)


def _retain_arguments(x: Any, rows: Any) -> Bound:
    return (x, rows), {}


def check_rows(x: Spec, index: Spec) -> None:
    """Refuse row ids that are no numbers, and an array that has no rows."""
    if not x.ndim:
        raise ValueError("a 0-d array has no rows")
    check_ids(index)


def _describe_retain(x: Spec, rows: Spec) -> Layout:
    check_rows(x, rows)
    return Layout(x.shape, x.dtype)


retain: Operator = declare(
    Operator(
        name="retain",
        summary="A row_sparse of the shape of `x`, with the named rows of `x` and zeros elsewhere.",
        bind=_retain_arguments,
        dense=lambda x, rows: keyed.retain(Dense(x), Dense(rows), EXPLICIT),
        describe=_describe_retain,
        rule=also_dense(
            lambda x, rows: Decision(Mode.FComputeEx, "row_sparse", "only the named rows are stored")
        ),
        kernel=lambda call, x, rows: keyed.retain(x, rows, call),
        nnz_bound=lambda out, x, rows: (
            min(rows.stored + 1, rows.size, stored_rows(x)) * math.prod(x.shape[1:])
        ),
        grads=(lambda grad, out, x, rows: retain(grad, rows), None),
        pattern_suffices=inherited,
        example=lambda x: ((x, _ids(2)), {}),
    )
)


def _describe_nonzero(x: Spec, part: int) -> Layout:
    if not x.ndim:
        raise ValueError("calling nonzero on a 0-d array is not allowed: give it an axis first")
    return Layout((min(x.stored, 2**63 - 1),), np.dtype(np.intp), upper_bound=True)


nonzero = declare(
    MultiOperator(
        name="nonzero",
        summary="The coordinates of the non-zero elements in row-major order, as one Array for each axis.",
        dense=lambda x, part: tuple(map(np.ascontiguousarray, x.nonzero())),
        describe=_describe_nonzero,
        rule=lambda x, part: Decision(Mode.FComputeEx, "dense", "only stored entries can be non-zero"),
        kernel=lambda call, x, part: tuple(Dense(np.array(axis)) for axis in entries.non_zeros(x)[0]),
        parts=lambda x: max(len(x.shape) if hasattr(x, "shape") else np.ndim(x), 1),
        grads=(None,),
    )
)

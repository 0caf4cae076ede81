"""Operators that read a part of an array, and the one that puts their gradients back."""

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ...algorithms import build, convert, ids, merge
from ...algorithms.guard import EXPLICIT, Guard
from ...algorithms.indexing import read, write
from ...algorithms.indexing.selection import Selection, grid_axes
from ...algorithms.indexing.values import check_broadcasts
from ...core.decision import ALL_DENSE, Choice, Decision, Layout, Mode
from ...core.detours import ByKernel
from ...core.operator import Bound, MultiOperator, Operator, PerOperand, Unread, also_dense, declare
from ...core.rules import all_dense
from ...core.sharing import MAY_VIEW, Sharing
from ...storage import Csr, Dense, NDArray, Shape, Spec, Storage, check_shape, check_stype, coo
from ..fill import selection as on_fill
from ..shapes import padding
from ..storage import inherited
from . import matrices
from .keys import ARRAY, Along, Key, Pick, Subscript, Take, check_ids, is_mask
from .sparse_ids import decide, has_sparse_ids, read_by_sparse_ids, write_by_sparse_ids
from .subscripts import Split, split

_BY_ROWS = Subscript((ARRAY,)), Take(0, "raise")
_FEW = 1 << 14  # elements, for which a call to a kernel costs more than it gains


def depends_on_data(key: Key, indices: tuple[Spec, ...]) -> bool:
    """Tell whether a mask makes the selection's shape an upper bound."""
    return isinstance(key, Subscript) and any(map(is_mask, indices))


def _describe(x: Spec, *indices: Spec, key: Key, last: bool = False) -> Layout:
    return Layout(key.frame(x.shape, *indices).shape, x.dtype, upper_bound=depends_on_data(key, indices))


def _grid(key: Key, frame: Selection, indices: Sequence[Any]) -> Sequence[int]:
    """Return what `Selection.grid` will be, once a subscript's ids have been read."""
    has_ids = all(index.stype == "dense" and not is_mask(index) for index in indices)
    is_crossed = has_ids and isinstance(key, Subscript) and len(frame.indexed) > 1
    return grid_axes([index.shape for index in indices]) if is_crossed else ()


def _rows_land(key: Key, frame: Selection, indices: Sequence[Any]) -> int | None:
    """Return the result axis that runs over the source's rows and nothing else, if there is one."""
    grid = _grid(key, frame, indices) if 0 in frame.indexed else ()
    return frame.at + grid[0] if grid else frame.landing(0)


def _rule(x: Spec, *indices: Spec, key: Key, last: bool = False) -> Decision:
    frame = key.frame(x.shape, *indices)
    pairs = isinstance(key, Subscript) and len(frame.indexed) > 1 and frame.indexed[0] == 0
    pairs = pairs and not _grid(key, frame, indices)
    if x.stype == "dense" or not frame.shape or pairs or isinstance(key, Pick | Along):
        return decide(key, indices, "dense", "the named elements are looked up")
    is_csr = len(frame.shape) == 2 and (x.stype == "csr" or _rows_land(key, frame, indices) == 1)
    return decide(
        key, indices, "csr" if is_csr else "row_sparse", "the stored entries in the selection are kept"
    )


def _held(out: Spec, x: Spec, *indices: Spec, key: Key, last: bool = False) -> int | None:
    """Count what may be moved into padded rows. The rows of a row_sparse are whole already, if they lead."""
    frame = key.frame(x.shape, *indices)
    is_one_row = not (frame.block if 0 in frame.indexed else 0 in frame.dims)
    if x.stype != "csr" and (is_one_row or _rows_land(key, frame, indices) == 0):
        return None
    return padding.all_stored(out, x, *indices)


def _stored(out: Spec, x: Spec, *indices: Spec, key: Key, last: bool = False) -> int:
    """Bound a selection, in which every id may name the fullest row or column."""
    frame = key.frame(x.shape, *indices)
    repeats = 1 if len(indices) == 1 and depends_on_data(key, indices) else math.prod(frame.block)
    if x.stype != "dense" and out.stype == "row_sparse" and x.stype == out.stype:
        if frame.result_axis(0) == 0:
            return min(out.size, x.stored_rows * math.prod(out.shape[1:]))
        if frame.indexed == [0] and frame.at == 0 and frame.block:
            return min(out.size, x.stored_rows * repeats * math.prod(out.shape[1:]))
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


def _stored_gradient(grad: Any, out: Any, x: Any, *indices: Any, key: Key, last: bool = False) -> Any:
    """Single elements of a row_sparse matrix may lie in every row, so their gradient stores no whole rows."""
    if x.stype == "row_sparse" and x.ndim == 2 and out.stype == "dense" and len(x) < out.size * x.shape[1]:
        return scatter_add(grad, Split(key, indices), x.shape, "csr")
    return _gradient(0, grad, out, x, *indices, key=key)


def _keeps_entries(flags: Sequence[bool | None], out: Any, x: Any, *indices: Any, key: Key, **_: Any) -> bool:
    """Tell whether the result stores every selected entry of an `x` that wants no gradient elsewhere."""
    if not flags[0] or has_sparse_ids(key, indices):
        return False
    return _rule(x.spec, *(index.spec for index in indices), key=key).stype != "dense"


def read_by_key(
    guard: Guard, x: Storage, *indices: Storage, key: Key, stype: str, last: bool = False
) -> Storage:
    """Return the part of `x` that a key selects. With `last`, it is zero where an id comes again later."""
    if isinstance(x, Csr) and matrices.flags_entries(x, indices, key):
        return Dense(merge.select(x, indices[0].data).data)
    selection = key.select(x.shape, *indices)
    shape = selection.shape
    if isinstance(x, Dense) and 0 in x.data.strides:  # The head of a sum, say. It stays a broadcast view.
        selection = selection.without_repeats(x.data.strides)
    result = read.read(x, selection, stype, guard)
    for lost in selection.overwritten() if last else ():
        result = write.cleared(result, lost, guard)
    return result if selection.shape == shape else Dense(np.broadcast_to(result.data, shape))


def _choose_kernel(
    out: Spec, x: Spec, *indices: Spec, key: Key, last: bool = False
) -> Callable[..., Storage]:
    stype = _rule(x, *indices, key=key).stype  # A storage type that was asked for is a cast of this one.
    if x.stype != "dense" and not last and (kernel := matrices.choose(x, indices, key)):
        return kernel
    reader: Callable[..., Storage] = read_by_sparse_ids if has_sparse_ids(key, indices) else read_by_key
    if out.stype != "row_sparse" or out.ndim < 2 or _held(out, x, *indices, key=key) is None:
        return functools.partial(reader, stype=stype)
    return lambda call, *operands, **params: reader(padding.guard_of(call), *operands, stype=stype, **params)


def _read_directly(x: NDArray, *indices: NDArray, key: Key, last: bool = False) -> Any:
    """Return slices, or a few rows by their ids, as NumPy does. None for any other selection."""
    if isinstance(key, Subscript) and not indices:
        return x[tuple([slice(*item) if type(item) is tuple else item for item in key.items])]
    is_few = key in _BY_ROWS and x.ndim and x.size < _FEW and indices[0].size * x.size < _FEW * len(x)
    return x.take(indices[0], 0) if is_few and indices[0].dtype.kind == "i" and not last else None


def _read_dense(*arrays: NDArray, **params: Any) -> Any:
    if (found := _read_directly(*arrays, **params)) is not None:
        return found
    return read_by_key(EXPLICIT, *map(Dense, arrays), stype="dense", **params).data


def _choose_dense(out: Spec, x: Spec, *indices: Spec, key: Key, last: bool = False) -> Callable[..., NDArray]:
    if isinstance(key, Subscript) and key.is_one_mask(x.shape, *indices):
        return lambda x, mask, **params: x[mask]  # NumPy lists no coordinates for it.
    return _read_dense


def _reader(name: str, summary: str, bind: Callable[..., Bound], example: Callable[..., Bound]) -> Operator:
    return declare(
        Operator(
            name=name,
            summary=summary,
            bind=bind,
            dense=Choice(_choose_dense),
            direct=_read_directly,
            describe=_describe,
            rule=_rule,
            kernel=Choice(_choose_kernel),
            on_fill=on_fill.read,
            nnz_bound=_stored,
            fill_in=padding.may_pad(_held),
            shares=_sharing,
            grads=PerOperand(_gradient),
            unread=Unread.FIRST | Unread.RESULT,  # The ids are read, and may be floats.
            masked_grads=(_stored_gradient,),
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
    return (x, indices), {"key": Take(_axis(axis), ids.check_mode(mode))}


def _pick_arguments(x: Any, index: Any, axis: int = -1, keepdims: bool = False, mode: str = "clip") -> Bound:
    return (x, index), {"key": Pick(operator.index(axis), bool(keepdims), ids.check_mode(mode))}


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
        check_broadcasts(values.shape, frame.shape)
    return Layout(shape, values.dtype)


def _scatter_rule(values: Spec, *indices: Spec, key: Key, shape: Shape, storage: str) -> Decision:
    if all_dense(values, *indices):
        return Decision(Mode.FCompute, storage, ALL_DENSE.reason)
    return decide(key, indices, storage, "the stored values are added up at their positions")


def written(out: Spec, value: Spec, *indices: Spec, key: Key, **_: Any) -> int:
    """Bound the elements that `out` stores for a value that is broadcast to a selection."""
    frame = key.frame(out.shape, *indices)
    count = value.stored * -(-math.prod(frame.shape) // max(value.size, 1))
    if has_sparse_ids(key, indices):  # The pass for id 0 may store zeros.
        count *= 2
    if out.stype == "csr":
        return min(count, out.size)
    rows = min(count, out.shape[0], frame.count(0))
    if value.stype == "row_sparse" and value.shape == frame.shape and frame.result_axis(0) == 0:
        rows = min(rows, value.stored_rows)
    return rows * math.prod(out.shape[1:])


def _scatter(
    guard: Guard, values: Storage, *indices: Storage, key: Key, shape: Shape, storage: str
) -> Storage:
    if not shape and isinstance(key, Take):  # NumPy takes from a 0-d array as from a 1-D one.
        return Dense(_scatter(guard, values, *indices, key=key, shape=(1,), storage=storage).data.reshape(()))
    if has_sparse_ids(key, indices):
        zeros = build.zeros(shape, values.dtype, storage, guard)
        return write_by_sparse_ids(guard, zeros, indices[0], values, key, add=True)
    return write.added_to_zeros(shape, key.select(shape, *indices), values, storage, guard)


scatter_add = declare(
    Operator(
        name="scatter_add",
        summary="Zeros of `shape` with `values` added at `key`: the gradient of every selection.",
        bind=_scatter_arguments,
        dense=ByKernel(_scatter),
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


def check_row_ids(x: Spec, index: Spec) -> None:
    """Refuse row ids that are no numbers, and an array that has no rows."""
    if not x.ndim:
        raise ValueError("a 0-d array has no rows")
    check_ids(index)


def _describe_retain(x: Spec, rows: Spec) -> Layout:
    check_row_ids(x, rows)
    return Layout(x.shape, x.dtype)


def _retain(guard: Guard, x: Storage, rows: Storage) -> Storage:
    named = rows.data if rows.nnz == rows.size else np.append(rows.data, rows.dtype.type(0))
    return read.retain(x, coo.distinct(ids.in_bounds(named, x.shape[0], 0)), guard)


def _held_by_csr(out: Spec, x: Any, rows: Any) -> int | None:
    return padding.all_stored(out, x) if x.stype == "csr" else None


retain: Operator = declare(
    Operator(
        name="retain",
        summary="A row_sparse of the shape of `x`, with the named rows of `x` and zeros elsewhere.",
        bind=lambda x, rows: ((x, rows), {}),
        dense=ByKernel(_retain),
        describe=_describe_retain,
        rule=also_dense(
            lambda x, rows: Decision(Mode.FComputeEx, "row_sparse", "only the named rows are stored")
        ),
        kernel=lambda call, x, rows: _retain(padding.guard_of(call, _held_by_csr), x, rows),
        fill_in=padding.may_pad(_held_by_csr),
        nnz_bound=lambda out, x, rows: (
            min(rows.stored + 1, rows.size, x.stored_rows) * math.prod(x.shape[1:])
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
        kernel=lambda call, x, part: tuple(
            Dense(np.ascontiguousarray(axis)) for axis in convert.non_zeros(x).coords
        ),
        parts=lambda x: max(len(x.shape) if hasattr(x, "shape") else np.ndim(x), 1),
        grads=(None,),
    )
)

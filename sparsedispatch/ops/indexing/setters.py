"""Operators that replace, or add to, a part of an array."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ...algorithms.guard import EXPLICIT, Guard
from ...algorithms.indexing import pattern, points
from ...algorithms.indexing.selection import Selection
from ...algorithms.indexing.values import check_broadcasts, in_dtype
from ...algorithms.indexing.write import write, write_masked
from ...core.decision import Decision, Layout, is_sparse
from ...core.operator import Bound, Commit, FillIn, Operator, PerOperand, declare
from ...storage import Csr, Dense, NDArray, Spec, Storage
from ..elementwise.gradients import masked_like
from .getters import check_row_ids, depends_on_data, getitem, written
from .keys import Key, Subscript, Take
from .matrices import flags_entries
from .sparse_ids import decide, has_sparse_ids, write_by_sparse_ids
from .subscripts import Split, split

_ROWS = Take(0)


def _describe(x: Spec, *others: Spec, key: Key) -> Layout:
    indices, value = others[:-1], others[-1]
    frame = key.frame(x.shape, *indices)
    if not depends_on_data(key, indices):
        check_broadcasts(value.shape, frame.shape)
    if isinstance(key, Subscript) and value.ndim > 1 and key.is_one_mask(x.shape, *indices):
        raise TypeError(f"assignment by a boolean mask needs a 0-d or 1-D value, not a {value.ndim}-D one")
    if isinstance(key, Subscript) and value.ndim and not frame.shape and ... not in key.items:
        raise ValueError("setting an array element with a sequence")
    return Layout(x.shape, x.dtype)


def _describe_rows(old: Spec, index: Spec, new: Spec, key: Key) -> Layout:
    check_row_ids(old, index)
    if index.ndim > 1:
        raise ValueError(f"index must be 1-D, not of shape {index.shape}")
    return _describe(old, index, new, key=key)


def _rule(x: Spec, *others: Spec, key: Key) -> Decision:
    return decide(key, others[:-1], x.stype, "the result keeps the first operand's storage")


def _stored(out: Spec, x: Spec, *others: Spec, key: Key) -> int:
    if out.stype != x.stype:
        return out.size
    return min(out.size, x.stored + written(out, others[-1], *others[:-1], key=key))


def _write(
    guard: Guard, x: Storage, *others: Storage, key: Key, add: bool, in_place: bool = False
) -> Storage:
    *indices, value = others
    if has_sparse_ids(key, indices):
        return write_by_sparse_ids(guard, x, indices[0], value, key, add, in_place)
    if (
        isinstance(key, Subscript)
        and key.is_one_mask(x.shape, *indices)
        and not any(map(is_sparse, (x, *others)))
    ):
        return write_masked(x, indices[0].data, value, in_place)
    if isinstance(x, Csr) and flags_entries(x, indices, key) and value.stype == "dense" and value.size == 1:
        return points.set_flagged(x, indices[0].data, in_dtype(value, x.dtype).data.reshape(()), in_place)
    return _write_selected(guard, x, key.select(x.shape, *indices), value, add, in_place)


def _write_selected(
    guard: Guard, x: Storage, selection: Selection, value: Storage, add: bool, in_place: bool
) -> Storage:
    check_broadcasts(value.shape, selection.shape)
    guard.fill_in(pattern.fill_in(x, selection, value, guard))
    return write(x, selection, value, guard, add=add, in_place=in_place)


def _write_dense(*arrays: NDArray, key: Key, add: bool) -> NDArray:
    return _write(EXPLICIT, *map(Dense, arrays), key=key, add=add).data


def in_place_of(x: Storage, result: Storage) -> bool | Commit:
    """Return what an update gives once it has its result, which is `x` itself if the pattern could stay."""
    return result is x or (lambda: [result])


def _update(guard: Guard, x: Storage, *others: Storage, key: Key, add: bool) -> bool | Commit:
    """Write to `x` itself, or tell that this is not worth a try."""
    *indices, value = others
    if has_sparse_ids(key, indices) and (add or x.stype != "dense"):
        return False
    if x.stype == "dense":
        return _write(guard, x, *others, key=key, add=add, in_place=True) is x
    if flags_entries(x, indices, key):
        return in_place_of(x, _write(guard, x, *others, key=key, add=add, in_place=True))
    selection = key.select(x.shape, *indices)
    if isinstance(x, Csr) and not add:
        if selection.is_empty or not points.suits(x, selection, value):
            return False
        return in_place_of(x, _write_selected(guard, x, selection, value, add, True))
    if not pattern.may_be_stored(x, selection, value):
        return False
    return write(x, selection, value, guard, add=add, in_place=True) is x


def _gradient(position: int, grad: Any, out: Any, x: Any, *others: Any, key: Key, add: bool) -> Any:
    indices = others[:-1]
    if position == 0:
        return grad if add else setitem(grad, Split(key, indices), 0)
    if position < len(others):
        return None
    part = getitem(grad, Split(key, indices, last=not add))
    if not depends_on_data(key, indices):
        return part
    # A plan knows only a bound of the axis that a mask makes, so that axis is fitted to the value here.
    frame, value = key.frame(x.shape, *(index.spec for index in indices)), others[-1]
    axis = frame.at + len(frame.block) - 1
    length = ((1,) * part.ndim + value.shape)[value.ndim + axis]
    if length == 1:
        return part.sum(axis=axis, keepdims=True)
    return getitem(part, (*[slice(None)] * axis, slice(length)))


def _stored_gradient(grad: Any, out: Any, x: Any, *others: Any, key: Key, add: bool) -> Any:
    return _gradient(0, masked_like(grad, x), out, x, *others, key=key, add=add)


def _keeps_entries(flags: Sequence[bool | None], out: Any, *operands: Any, key: Key) -> bool:
    """Tell whether the result stores every entry that wants a gradient. A cast value loses its zeros."""
    is_kept = flags[-1] is None or (flags[-1] and operands[-1].stype == out.stype)
    return bool(flags[0] is not False and is_kept and not has_sparse_ids(key, operands[1:-1]))


def _writer(
    name: str, summary: str, bind: Callable[..., Bound], describe: Callable[..., Layout], add: bool = False
) -> Operator:
    return declare(
        Operator(
            name=name,
            summary=summary,
            bind=bind,
            dense=functools.partial(_write_dense, add=add),
            describe=describe,
            rule=_rule,
            kernel=functools.partial(_write, add=add),
            update=functools.partial(_update, add=add),
            nnz_bound=_stored,
            fill_in=FillIn(
                "the value is repeated over positions that were not stored, or adds rows of mostly zeros",
                'Write to fewer positions, or call .tostype("dense") first.',
            ),
            grads=PerOperand(functools.partial(_gradient, add=add)),
            masked_grads=(functools.partial(_stored_gradient, add=add),),
            pattern_suffices=_keeps_entries,
            example=lambda x, value: ((x, Spec((4,), "int64"), value), {}),
        )
    )


def _in_dtype_of(x: Any, value: Any) -> Any:
    """Convert Python's numbers as assignment does: straight to the dtype, refusing what it cannot hold."""
    if isinstance(value, bool | int | float | complex | list | tuple) and hasattr(x, "dtype"):
        return np.array(value, x.dtype)
    return value


def _setitem_arguments(x: Any, key: Any, value: Any, /) -> Bound:
    found, indices, _ = split(key)
    if isinstance(value, np.generic) and not indices and hasattr(x, "dtype"):
        # Under a key without arrays NumPy refuses a scalar, such as nan, that a signed integer cannot hold.
        value, scalar = np.empty((), x.dtype), value
        value[()] = scalar
    return (x, *indices, _in_dtype_of(x, value)), {"key": found}


setitem = _writer(
    "setitem",
    "`x[key] = value`, with all of NumPy's indexing. `x` keeps its storage type and dtype.",
    _setitem_arguments,
    _describe,
)
index_copy = _writer(
    "index_copy",
    "`old` with row `index[i]` replaced by `new[i]`. Of repeated ids the last wins.",
    lambda old, index, new: ((old, index, _in_dtype_of(old, new)), {"key": _ROWS}),
    _describe_rows,
)
index_add = _writer(
    "index_add",
    "`old` with `new[i]` added to row `index[i]`. Repeated ids add up.",
    lambda old, index, new: ((old, index, new), {"key": _ROWS}),
    _describe_rows,
    add=True,
)

"""Declaring an element-wise operator from its NumPy function and its derivatives."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ...algorithms import elementwise, finite, large
from ...backends import pool
from ...backends.gather import add_rows, gather_rows
from ...backends.strided import is_heard
from ...core.call import Call
from ...core.decision import Choice, Description, device_of, is_sparse, shape_of
from ...core.operator import Bound, Gradient, MultiOperator, Operator, PerOperand, Unread
from ...core.sharing import Sharing
from ...storage import FILLED, Dense, Rows, Sparse, Spec, Storage, check_dtype
from ..fill import elementwise as on_fill
from . import rule
from .gradients import at_stored, everywhere

# The functions that cannot fail halfway, and so may write straight into their first operand.
_SAFE_IN_PLACE = (np.add, np.subtract, np.multiply, np.divide)


def _arguments(*operands: Any, dtype: Any = None) -> Bound:
    return operands, {} if dtype is None else {"dtype": check_dtype(dtype)}


def unary_arguments(x: Any, /, *, dtype: Any = None) -> Bound:
    return (x,), {} if dtype is None else {"dtype": check_dtype(dtype)}


def _binary_arguments(x1: Any, x2: Any, /, *, dtype: Any = None) -> Bound:
    return (x1, x2), {} if dtype is None else {"dtype": check_dtype(dtype)}


def _is_sum(function: Callable[..., Any], out: Spec, operands: Sequence[Description]) -> bool:
    """Tell whether a call adds or subtracts a dense array and a built sparse matrix of the result's shape."""
    arrays = [x for x in operands if isinstance(x, Spec)]
    if function not in (np.add, np.subtract) or len(arrays) != 2 or out.ndim != 2:
        return False
    return [(x.shape, x.transposed) for x in arrays if is_sparse(x)] == [(out.shape, False)]


def _algorithm(
    function: Callable[..., Any], scaled: tuple[int, ...], out: Spec, operands: Sequence[Description]
) -> elementwise.Algorithm:
    sparse = [x for x in operands if isinstance(x, Spec) and is_sparse(x)]
    is_pair = [shape_of(x) for x in operands] == [out.shape] * 2  # so nothing is broadcast
    if out.stype == "dense":
        return elementwise.sum_with_dense if _is_sum(function, out, operands) else elementwise.into_dense
    if sum(isinstance(x, Spec) for x in operands) == 1:
        return elementwise.on_stored
    if is_pair and len(sparse) == 2:
        return elementwise.pair_on_intersection if scaled else elementwise.pair_on_union
    if not scaled:
        is_two = [x.shape for x in operands if isinstance(x, Spec)] == [out.shape] * 2 and len(sparse) == 2
        return elementwise.pair_with_scalars if is_two else elementwise.on_union
    # A complex product may round differently with its factors swapped.
    is_plain = isinstance(function, np.ufunc) and out.dtype.kind != "c" and out.stype == "csr"
    spans = [x.shape for x in sparse] == [out.shape]
    return elementwise.scale_entries if is_plain and spans else elementwise.on_intersection


def _for_operands(function: Callable[..., Any], operands: Sequence[Description]) -> Callable[..., Any]:
    return function.ufunc if isinstance(function, elementwise.Folded) and len(operands) == 2 else function


def _choose_kernel(
    function: Callable[..., Any], scaled: tuple[int, ...], out: Spec, *operands: Description, **params: Any
) -> Callable[..., Storage]:
    """Return the sparse kernel for these operands and this result, so that a cached call tests no types."""
    bound = functools.partial(function, **params) if params else _for_operands(function, operands)
    algorithm = _algorithm(bound, scaled, out, operands)
    are_lazy = all(
        x.transposed and x.shape == out.shape for x in operands if isinstance(x, Spec) and is_sparse(x)
    )
    if are_lazy and out.stype == "csr" and not out.transposed:  # One transpose is built: that of the result.
        flipped = Spec(out.shape[::-1], out.dtype, out.stype)
        return lambda call, *storages, **params: elementwise.transposed(
            algorithm, bound, storages, flipped, call
        )
    return lambda call, *storages, **params: algorithm(bound, storages, out, call)


def _fallback_kernel(
    function: Callable[..., Any], out: Spec, *operands: Description, **params: Any
) -> Callable[..., Storage] | None:
    """Fill in without a copy of the one sparse operand. Complex products round by the layout of theirs."""
    function = _for_operands(function, operands)
    specs = [x for x in operands if isinstance(x, Spec)]
    sparse = [x for x in specs if is_sparse(x)]
    if (
        params
        or not isinstance(function, np.ufunc)
        or [x.shape for x in sparse] != [out.shape]
        or not out.size
    ):
        return None
    is_real = not any(np.result_type(getattr(x, "dtype", type(x))).kind == "c" for x in (out, *operands))
    if not is_real or sparse[0].stype == FILLED or device_of(operands) != "cpu":
        return None
    is_sum = _is_sum(function, out, operands)
    algorithm = elementwise.sum_with_dense if is_sum else elementwise.filling_in
    if not is_sum and out.size < 2 * pool.GRAIN:  # A small copy costs less than the steps that spare it.
        return None
    return lambda call, *storages: algorithm(function, storages, out, call)


def _update(ufunc: np.ufunc, call: Call, target: Storage, other: Any, **params: Any) -> bool:
    """Write into a dense target. Adding a sparse array touches, and checks, only what it stores."""
    if params or not isinstance(target, Dense):
        return False
    if not isinstance(other, Sparse):
        large.update(ufunc, target.begin_write(), other.data if isinstance(other, Storage) else other)
        return True
    if ufunc not in (np.add, np.subtract) or other.shape != target.shape:
        return False
    if isinstance(other, Rows) and ufunc is np.add and target.known_finite is None and not is_heard():
        add_rows(target.begin_write(), other.indices.astype(np.intp), other.data)  # No sum is looked at.
        return True
    if isinstance(other, Rows):
        places: Any = other.indices
        before = gather_rows(target.data, places)
    else:
        places = tuple(other.to_coo().coords)
        before = target.data[places]
    after = ufunc(before, other.data).astype(target.dtype, copy=False)
    target.begin_write()[places] = after
    target.wrote(finite.scan(after))
    return True


def _sharing(may_view: int | None, out: Spec, *operands: Any, **params: Any) -> Sharing:
    """A result has the pattern of its only sparse operand. `_update` takes no broadcast sparse one."""
    sparse = [position for position, x in enumerate(operands) if is_sparse(x)]
    in_place = not params and all(operands[position].shape == out.shape for position in sparse)
    return Sharing(pattern=sparse[0] if len(sparse) == 1 else None, may_view=may_view, in_place=in_place)


def _pattern_suffices(
    scaled: tuple[int, ...], flags: Sequence[bool | None], out: Any, *inputs: Any, **params: Any
) -> bool:
    """Operands that want stored positions alone pass that on, and a dense factor needs no others."""
    return all(
        flag is not False or (scaled and not is_sparse(x)) for flag, x in zip(flags, inputs, strict=True)
    )


def operator(
    name: str,
    function: Callable[..., Any],
    grads: Sequence[Gradient | None] | PerOperand | None,
    scaled: tuple[int, ...] = (),
    linear: bool = False,
    may_view: int | None = None,
    **fields: Any,
) -> Operator:
    """Build an element-wise operator. The gradients of a `linear` one do not read the operands."""
    fields["on_fill"] = functools.partial(on_fill.route, function, grads)
    if linear:
        fields["unread"] = Unread.ALL
    elif isinstance(grads, Sequence):
        fields["masked_grads"] = [one and at_stored(k, one, bool(scaled)) for k, one in enumerate(grads)]
        grads = tuple(formula and everywhere(formula, bool(scaled)) for formula in grads)
    kind = MultiOperator if "parts" in fields else Operator
    return kind(
        name=name,
        dense=function,
        describe=functools.partial(rule.describe, function),
        rule=rule.ElementwiseRule(name, function, scaled),
        kernel=Choice(functools.partial(_choose_kernel, function, scaled)),
        in_fallback=functools.partial(_fallback_kernel, function),
        update=functools.partial(_update, function) if function in _SAFE_IN_PLACE else None,
        nnz_bound=functools.partial(rule.stored, scaled),
        shares=functools.partial(_sharing, may_view),
        grads=grads,
        pattern_suffices=functools.partial(_pattern_suffices, scaled),
        scalars=True,
        **fields,
    )


def from_ufunc(ufunc: np.ufunc, grads: Sequence[Gradient | None] | None, **options: Any) -> Operator:
    """Build the operator of any element-wise ufunc."""

    def one_result(*values: Any, part: int, **params: Any) -> Any:
        return ufunc(*values, **params)[part]

    if ufunc.nout > 1:
        options["parts"] = lambda *operands: ufunc.nout
    return operator(
        ufunc.__name__,
        ufunc if ufunc.nout == 1 else one_result,
        bind={1: unary_arguments, 2: _binary_arguments}.get(ufunc.nin, _arguments),
        grads=grads,
        summary=f"`numpy.{ufunc.__name__}`, element by element.",
        **options,
    )

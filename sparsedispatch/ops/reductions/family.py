"""Declaring a reduction from its NumPy function, its statistic over groups and its gradient."""

import functools
from collections.abc import Callable
from typing import Any

import attrs
import numpy as np

from ...algorithms.reductions import groups
from ...backends.segments import DType
from ...core.call import Call
from ...core.decision import Choice, Decision, Layout, Mode
from ...core.operator import Bound, Operator, Unread, declare
from ...core.rules import dense_result
from ...storage import Dense, NDArray, Shape, Sparse, Spec, broadcast_shapes, check_dtype
from ..fill import reductions as on_fill
from .axes import Axis, group_length, reduced, result_shape
from .frame import Formula, of_reduction

# From this size on, a broadcast view is reduced at the cost of what it holds. NumPy would visit every
# element, and for some reductions copy them all.
LARGE_VIEW = 1 << 16
_FROM_STORED = dense_result()


@attrs.frozen(kw_only=True)
class Reduction:
    """What describes and computes one reduction, on any storage."""

    # ``statistic(groups, dtype, **params)``, from `algorithms.reductions.statistics`.
    statistic: Callable[..., NDArray]
    function: Callable[..., Any]  # on an ndarray
    joins: np.ufunc | None = None  # how ``initial`` joins the result
    has_identity: bool = True  # if not, NumPy refuses an empty axis
    ordered: bool = False  # the statistic needs `Ordered` groups
    reads_dtype: bool = False  # the statistic takes ``cast``: whether a dtype was asked for

    def describe(self, x: Spec, *others: Spec, axis: Axis, keepdims: bool, **params: Any) -> Layout:
        # NumPy checks the call on at most one element. Left empty or with a ddof, a mean would warn.
        has_identity = self.has_identity and params.get("ord") != -np.inf
        probe = np.ones([1 if has_identity else min(length, 1) for length in x.shape], x.dtype)
        probe.sum(axis)  # raises what NumPy does for a bad axis
        params.pop("ddof", None)
        for name, other in zip(params.pop("others", ()), others, strict=True):
            if broadcast_shapes(x.shape, other.shape) != x.shape:
                raise ValueError(f"{name} has shape {other.shape}, which does not broadcast to {x.shape}")
            params[name] = np.ones((), other.dtype)
        with np.errstate(all="ignore"):
            dtype = np.asarray(self.function(probe, axis=axis, keepdims=keepdims, **params)).dtype
        axes = reduced(axis, x.ndim)
        if self.ordered and not self.has_identity and group_length(x.shape, axes) >= 2**63:
            raise ValueError(f"a position among {x.size} elements does not fit 64 bits: give an axis")
        return Layout(result_shape(x.shape, axes, keepdims), check_dtype(dtype))

    def _bound(self, source: DType, result: DType, params: dict[str, Any]) -> Callable[[groups.Groups], Any]:
        """Return the statistic as a function of groups alone. The caller silences it and casts."""
        options: dict[str, Any] = {name: params[name] for name in ("ddof", "ord") if name in params}
        if self.reads_dtype and "dtype" in params:
            options["cast"] = True
        statistic, joins = functools.partial(self.statistic, dtype=result, **options), self.joins
        if joins is None or "initial" not in params:
            return statistic

        def with_initial(found: groups.Groups) -> Any:
            start = self.dense(np.empty(0, source), axis=None, keepdims=False, **params)
            if joins is np.multiply:  # Whether a product overflows depends on its first factor.
                return statistic(found, start=start)
            return joins(start, np.asarray(statistic(found), result))

        return with_initial

    @np.errstate(all="ignore")
    def _numbers(self, found: groups.Groups, result: DType, params: dict[str, Any]) -> NDArray:
        return np.asarray(self._bound(found.values.dtype, result, params)(found), result)

    def dense(self, x: NDArray, *others: NDArray, axis: Axis, keepdims: bool, **params: Any) -> Any:
        is_view = x.size >= LARGE_VIEW and 0 in x.strides and self.joins is not np.multiply and not others
        if others:
            params.update(zip(params.pop("others"), others, strict=True))
        if not (is_view and _has_kernel(x.dtype, params)):
            return self.function(x, axis=axis, keepdims=keepdims, **params)
        axes = reduced(axis, x.ndim)
        dtype = self.describe(Spec(x.shape, x.dtype), axis=axis, keepdims=keepdims, **params).dtype
        numbers, shape = (
            self._numbers(groups.of_view(x, axes), dtype, params),
            result_shape(x.shape, axes, True),
        )
        if numbers.shape != shape:
            numbers = np.broadcast_to(numbers, shape).copy()
        return numbers.reshape(result_shape(x.shape, axes, keepdims))

    def _of_zeros(self, x: Spec, axes: Shape, result: DType, params: dict[str, Any]) -> Any:
        """Return the number of a group that stores nothing."""
        if not (length := group_length(x.shape, axes)):
            return self.dense(np.empty(0, x.dtype), axis=None, keepdims=False, **params)
        one_zero = groups.Block(np.zeros(1, x.dtype), (0,), (length,), np.zeros(1, np.intp))
        return self._numbers(one_zero, result, params).reshape(())

    def choose(
        self, out: Spec, spec: Spec, axis: Axis, keepdims: bool, **params: Any
    ) -> Callable[..., Dense]:
        """Return the kernel, with all worked out that follows from descriptions."""
        axes, shape, dtype, ordered = reduced(axis, spec.ndim), out.shape, out.dtype, self.ordered
        statistic, kept = self._bound(spec.dtype, dtype, params), result_shape(spec.shape, axes, True)
        of_zeros = functools.cache(lambda: self._of_zeros(spec, axes, dtype, params))

        def background() -> NDArray:
            number = out.size and of_zeros()
            return np.full(shape, number, dtype) if number else np.zeros(shape, dtype)

        @np.errstate(all="ignore")
        def kernel(call: Call, x: Sparse, **_: Any) -> Dense:
            if out.stype != "dense":  # Dispatch has announced only a result that stays dense.
                call.reserve(out.dense_nbytes, "a dense result")
            if not x.data.size:
                return Dense(background())
            found = groups.of_stored(x, axes, call, ordered)
            numbers = np.asarray(statistic(found), dtype)
            if found.targets is None:
                return Dense(numbers if numbers.shape == shape else numbers.reshape(shape))
            whole = background()
            groups.place(numbers, found.targets, whole.reshape(kept))
            return Dense(whole)

        return kernel


def _has_kernel(dtype: np.dtype[Any], params: dict[str, Any]) -> bool:
    """A variance has none in a type that cannot hold the mean."""
    if "ddof" not in params or "dtype" not in params:
        return True
    return params["dtype"].kind in ("c" if dtype.kind == "c" else "fc")


def _rule(x: Spec, *others: Spec, **params: Any) -> Decision:
    if others:
        return Decision(Mode.Fallback, "dense", f"no sparse kernel takes {params['others'][0]}=")
    if _has_kernel(x.dtype, params):
        return _FROM_STORED(x)
    return Decision(Mode.Fallback, "dense", f"no kernel takes the mean of {x.dtype} in {params['dtype']}")


def reduction(
    name: str, summary: str, bind: Callable[..., Bound], statistic: Callable[..., NDArray],
    formula: Formula | None = None, aliases: tuple[str, ...] = (), **fields: Any,
) -> Operator:  # fmt: skip
    """Declare a reduction, by default NumPy's of this name. Without a formula it is piecewise constant."""
    function = fields.pop("function", None) or getattr(np, name)
    direct = fields.pop("direct", getattr(np.ndarray, name, None))
    unread = fields.pop("unread", Unread.NOTHING)
    recipe = Reduction(statistic=statistic, function=function, **fields)
    op = Operator(
        name=name,
        summary=summary,
        bind=bind,
        dense=recipe.dense,
        direct=direct,
        describe=recipe.describe,
        rule=_rule,
        on_fill=on_fill.reduction,
        kernel=Choice(recipe.choose),
        grads=(formula and of_reduction(formula, stored=False),),
        masked_grads=(formula and of_reduction(formula, stored=True),),
        unread=unread,
    )
    return declare(op, *aliases)

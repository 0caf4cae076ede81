"""Everything about a call that follows from descriptions: checks, decision, kernel and result."""

import functools
import inspect
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import attrs

from ..storage import Spec, check_stype
from .decision import Choice, Decision, Description, Mode, Rule, call_text, can_hold, stype_of
from .naming import with_context

if TYPE_CHECKING:
    from .operator import Operator


@attrs.frozen(eq=False)
class Resolved:
    """A call, decided. Its Specs have no ``nnz``, as it serves every call with the same descriptions."""

    op: "Operator"
    inputs: tuple[Description, ...]
    params: Mapping[str, Any]
    requested: str | None
    decision: Decision
    kernel: Callable[..., Any]  # the sparse kernel for FComputeEx, and otherwise the dense function
    out: Spec | None  # None for a user's operator that does not describe its result
    upper_bound: bool  # the result's shape depends on data, and is at most that of `out`
    densified_bytes: int  # what a Fallback makes dense
    dense_result_bytes: int  # the size of a dense result of a sparse call, where it is known
    from_dense: bool  # a sparse result is the cast of a dense one, so its pattern follows the values

    def __str__(self) -> str:
        return call_text(self.op.name, self.inputs)


@functools.lru_cache(maxsize=1024)
def _takes_stype(rule: Rule) -> bool:
    return "stype" in inspect.signature(rule).parameters


def ask(
    rule: Rule, inputs: tuple[Description, ...], params: Mapping[str, Any], stype: str | None
) -> Decision:
    try:
        takes_stype = _takes_stype(rule)
    except TypeError:  # an unhashable rule
        takes_stype = _takes_stype.__wrapped__(rule)
    decision = rule(*inputs, **params, **({"stype": stype} if takes_stype else {}))
    if not isinstance(decision, Decision):
        raise TypeError(f"the storage rule must return a Decision, not {decision!r}")
    return decision


def _find_kernel(
    op: "Operator", inputs: tuple[Description, ...]
) -> tuple[Callable[..., Any] | Choice | None, str]:
    """Return the sparse kernel for these operands, or the reason why there is none."""
    for operand in inputs:
        if isinstance(operand, Spec) and operand.device != "cpu":
            return None, f"no sparse kernel for device {operand.device!r}"
    stypes = tuple(map(stype_of, inputs))
    kernel = op.kernel.get(stypes) if isinstance(op.kernel, Mapping) else op.kernel
    return kernel, f"no kernel for ({', '.join(stypes)})"


def _resolve(
    op: "Operator",
    inputs: tuple[Description, ...],
    params: Mapping[str, Any],
    requested: str | None,
    in_place: bool,
) -> Resolved:
    layout = op.describe(*inputs, **params) if op.describe else None
    if requested is not None:
        check_stype(requested, layout.shape if layout else None)
    mode, stype, reason = attrs.astuple(ask(op.rule, inputs, params, requested))
    specs = [operand for operand in inputs if isinstance(operand, Spec)]
    sparse = [spec for spec in specs if spec.stype != "dense"]

    kernel = None
    if not sparse:
        mode = Mode.FCompute
    elif mode is Mode.FCompute:  # NumPy can only run on a dense copy, and that is never silent.
        mode = Mode.Fallback
    elif mode is Mode.FComputeEx:
        kernel, missing = _find_kernel(op, inputs)
        if kernel is None:
            mode, reason = Mode.Fallback, missing
        elif in_place and stype == "dense" != requested:
            mode, reason = (
                Mode.Fallback,
                f"the dense result fills in the {requested} array being written",
            )
    from_dense = stype == "dense" or mode is not Mode.FComputeEx
    if requested is not None and requested != stype:
        stype, reason = requested, f"{reason}; the result is cast to {requested}, as asked"
    if layout and not can_hold(stype, layout.shape):
        reason, stype = f"{stype} storage cannot hold shape {layout.shape}", "dense"
        mode = Mode.Fallback if sparse else mode

    out = None
    if layout:
        transposed = layout.transposed and stype == "csr" and mode is Mode.FComputeEx
        out = Spec(layout.shape, layout.dtype, stype, transposed=transposed)
    upper_bound = bool(layout and layout.upper_bound)
    dense_result = 0
    is_limited = layout and sparse and not layout.upper_bound and not layout.explicit
    if out and is_limited and (stype == "dense" or mode is Mode.Fallback):
        dense_result = out.dense_nbytes
    densified = 0
    if mode is Mode.Fallback:
        densified = sum(spec.dense_nbytes for spec in sparse)
        if out and all(out.size > spec.size for spec in specs):  # Broadcasting made the result the cost.
            densified = max(densified, dense_result)
    decision = Decision(mode, stype, reason)
    if kernel is None or mode is not Mode.FComputeEx:
        kernel = op.dense
    if isinstance(kernel, Choice):
        kernel = kernel.choose(out, *inputs, **params)
    return Resolved(
        op, inputs, params, requested, decision, kernel, out, upper_bound, densified, dense_result, from_dense
    )


def resolve(
    op: "Operator",
    inputs: tuple[Description, ...],
    params: Mapping[str, Any],
    requested: str | None = None,
    in_place: bool = False,
) -> Resolved:
    """Check and decide a call, whose result replaces its first operand if `in_place`. Errors name it."""
    try:
        return _resolve(op, inputs, params, requested, in_place)
    except Exception as error:
        raise with_context(error, call_text(op.name, inputs)) from None

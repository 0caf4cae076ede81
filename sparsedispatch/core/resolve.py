"""Everything about a call that follows from descriptions: checks, decision, kernel and result."""

import functools
import math
from collections.abc import Callable, Mapping
from typing import Any

import attrs
import numpy as np

from .. import settings
from ..algorithms import large
from ..storage import FILLED, MATRIX_STYPES, Spec, check_stype
from . import fills
from .decision import Choice, Decision, Description, Layout, Mode, call_text, can_hold, device_of, is_sparse
from .declaration import Declaration, Kernel
from .detours import copied_operands, detour
from .sharing import Sharing


@attrs.frozen(eq=False)
class Resolved:
    """A call, decided. Its Specs have no ``nnz``, as it serves every call with the same descriptions."""

    op: Declaration  # as it is for this call
    declared: Declaration  # as it was called, which differs where csr_fill storage takes part
    inputs: tuple[Description, ...]
    params: Mapping[str, Any]
    requested: str | None
    in_place: bool
    decision: Decision
    kernel: Callable[..., Any]
    on_storages: bool  # the kernel takes the call and storages, and otherwise is the dense function
    in_fallback: Kernel | None  # runs in place of a Fallback's dense function
    out: Spec | None  # None for a user's operator that does not describe its result
    upper_bound: bool  # the result's shape depends on data, and is at most that of `out`
    densified_bytes: int  # what a Fallback makes dense
    dense_result_bytes: int  # the size of a dense result of a sparse call, where it is known
    from_dense: bool  # a sparse result is the cast of a dense one, so its pattern follows the values
    is_plain: (
        bool  # a built-in operator's dense function on the CPU, with one dense result: nothing limits it
    )

    def sharing(self, out: Spec) -> Sharing:
        """Return what the operator declares that this result shares with the operands."""
        shares = self.op.shares
        return shares(out, *self.inputs, **self.params) if callable(shares) else shares

    def __str__(self) -> str:
        return call_text(self.op.name, self.inputs)


def _sparse_kernel(op: Declaration, inputs: tuple[Description, ...]) -> Kernel | Choice | str:
    """Return the sparse kernel for these operands, or the reason why there is none."""
    if (device := device_of(inputs)) != "cpu":
        return (op.on_device and op.on_device(*inputs)) or f"no sparse kernel for device {device!r}"
    stypes = tuple(x.stype if isinstance(x, Spec) else "dense" for x in inputs)
    kernel = op.kernel.get(stypes) if isinstance(op.kernel, Mapping) else op.kernel
    return kernel or f"no kernel for ({', '.join(stypes)})"


def _dense_bytes(specs: list[Spec], layout: Layout | None, decision: Decision) -> tuple[int, int]:
    """Return the bytes that a call makes dense, and those of a dense result that comes under the limit."""
    sparse = [spec for spec in specs if spec.stype != "dense"]
    is_fallback = decision.mode is Mode.Fallback
    densified = sum(spec.dense_nbytes for spec in sparse) if is_fallback else 0
    if layout is None or layout.upper_bound or layout.explicit or not sparse:
        return densified, 0
    size = math.prod(layout.shape)
    result = size * layout.dtype.itemsize if is_fallback or decision.stype == "dense" else 0
    if is_fallback and all(size > spec.size for spec in specs):  # Broadcasting made the result the cost.
        densified = max(densified, result)
    return densified, result


def resolve(
    op: Declaration,
    inputs: tuple[Description, ...],
    params: Mapping[str, Any],
    requested: str | None = None,
    in_place: bool = False,
) -> Resolved:
    """Check and decide a call, whose result replaces its first operand if `in_place`."""
    if requested == FILLED or any(map(fills.is_filled, inputs)):
        return attrs.evolve(_with_fills(op, inputs, params, requested, in_place), declared=op)
    resolved = _by_rule(op, inputs, params, requested, in_place)
    if resolved.decision.mode is Mode.Fallback and settings.current().keep_sparse:
        return attrs.evolve(_kept_sparse(resolved), declared=op)
    return resolved


def _with_fills(
    op: Declaration,
    inputs: tuple[Description, ...],
    params: Mapping[str, Any],
    requested: str | None,
    in_place: bool,
) -> Resolved:
    """Decide a call that has a csr_fill operand, or asks for such a result."""
    if op.kind == "constructor":
        return _by_rule(op, inputs, params, requested, in_place)
    if taking := fills.for_fills(op, inputs, params, requested):
        return _by_rule(taking, inputs, params, requested, in_place)
    as_csr = _by_rule(fills.as_csr(op), inputs, params, "csr", in_place)  # Its kernel is told of a csr.
    decision = attrs.evolve(as_csr.decision, stype=FILLED)
    out = as_csr.out and attrs.evolve(as_csr.out, transposed=False)
    return attrs.evolve(as_csr, requested=FILLED, decision=decision, out=out)


def _kept_sparse(call: Resolved) -> Resolved:
    """Return a Fallback's equal that needs no dense copy, or else the Fallback.

    A sparse operand's storage is preferred to csr_fill. A csr that is written to may become a csr_fill.
    """
    op, inputs, params, out = call.op, call.inputs, call.params, call.out
    if out is None or (call.requested is not None and not (call.in_place and call.requested == "csr")):
        return call
    held = {x.stype for x in inputs if isinstance(x, Spec) and is_sparse(x)}
    for stype in sorted(held if call.requested is None else ()):
        if can_hold(stype, out.shape) and (op.scalars or out.ndim == 2):
            kept = _by_rule(op, inputs, params, stype, False)
            if kept.decision.mode is not Mode.Fallback and not kept.from_dense:
                return kept
    if (route := fills.route(op, inputs, params, None)) and route.stype == FILLED:
        kept = _by_rule(route.declaration(op), inputs, params, None, call.in_place)
        return call if kept.decision.mode is Mode.Fallback else kept
    return call


def _by_rule(
    op: Declaration,
    inputs: tuple[Description, ...],
    params: Mapping[str, Any],
    requested: str | None,
    in_place: bool,
) -> Resolved:
    layout = op.describe(*inputs, **params) if op.describe else None
    if requested is not None:
        check_stype(requested, layout.shape if layout else None)
    ruled = op.rule(*inputs, stype=requested, **params)
    mode, stype, reason = ruled.mode, ruled.stype, ruled.reason
    has_sparse = any(map(is_sparse, inputs))

    kernel = op.dense
    if not has_sparse:
        mode = Mode.FCompute
    elif mode is Mode.FCompute:  # NumPy can only run on a dense copy, and that is never silent.
        mode = Mode.Fallback
    elif mode is Mode.FComputeEx:
        found = _sparse_kernel(op, inputs)
        if isinstance(found, str):
            mode, reason = Mode.Fallback, found
        elif in_place and stype == "dense" and requested != "dense":
            mode, reason = Mode.Fallback, f"the dense result fills in the {requested} array being written"
        else:
            kernel = found
    from_dense = stype == "dense" or (mode if has_sparse else ruled.mode) is not Mode.FComputeEx
    if requested is not None and requested != stype:
        stype, reason = requested, f"{reason}; the result is cast to {requested}, as asked"
    if layout and not can_hold(stype, layout.shape):
        reason, stype = f"{stype} storage cannot hold shape {layout.shape}", "dense"
        mode, kernel = Mode.Fallback if has_sparse else mode, op.dense

    out, device = None, device_of(inputs)
    if layout:
        is_lazy = mode is Mode.FComputeEx or op.kind == "constructor"
        transposed = layout.transposed and stype in MATRIX_STYPES and is_lazy
        out = Spec(layout.shape, layout.dtype, stype, None, device, transposed, layout.fill_kind)
    if type(kernel) is np.ufunc and any(isinstance(x, Spec) and x.size >= large.SIZE for x in inputs):
        kernel = functools.partial(large.apply_ufunc, kernel)
    decision = Decision(mode, stype, reason)
    densified, dense_result = _dense_bytes([x for x in inputs if isinstance(x, Spec)], layout, decision)
    is_plain = not has_sparse and ruled.stype == stype == "dense" and op.kind == "built-in"
    copied = copied_operands(op, inputs) if mode is Mode.Fallback else None
    if copied is not None:
        assert callable(op.kernel) or isinstance(op.kernel, Choice)
        kernel, densified = op.kernel, sum(x.dense_nbytes for x in copied)
    choose = op.in_fallback if mode is Mode.Fallback else None
    function = kernel.choose(out, *inputs, **params) if isinstance(kernel, Choice) else kernel
    return Resolved(
        op=op,
        declared=op,
        inputs=inputs,
        params=params,
        requested=requested,
        in_place=in_place,
        decision=decision,
        kernel=function if copied is None else detour(function),
        on_storages=mode is Mode.FComputeEx or copied is not None,
        in_fallback=choose(out, *inputs, **params) if choose else None,
        out=out,
        upper_bound=bool(layout and layout.upper_bound),
        densified_bytes=densified,
        dense_result_bytes=dense_result,
        from_dense=from_dense,
        is_plain=is_plain and device == "cpu" and "part" not in params,
    )

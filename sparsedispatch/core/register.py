"""Users' own operators, whose functions see NumPy, SciPy and `RowSparse` values in place of our storage."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from ..algorithms import convert
from ..storage import PLAIN_STYPES, Csc, Csr, Rows, Spec, Storage, aligned_copy, foreign, read_only
from .call import Call
from .decision import Decision, Description, Layout, Mode, Rule
from .handle import to_storage
from .operator import Bound, Gradient, Operator, also_dense, declare


def _no_kernel(*operands: Description, **params: Any) -> Decision:
    return Decision(Mode.Fallback, "dense", "it has no storage rule")


def _export(call: Call, value: Any) -> Any:
    if isinstance(value, Csr | Csc):
        return foreign.to_scipy(convert.to_csr(value, call))
    if isinstance(value, Rows):
        return foreign.to_row_sparse(value)
    return read_only(value.data) if isinstance(value, Storage) else value


def _adapt_kernel(kernel: Callable[..., Any]) -> Callable[..., Storage]:
    def adapted(call: Call, *values: Any, **params: Any) -> Storage:
        result = to_storage(kernel(*(_export(call, value) for value in values), **params))
        out = call.resolved.out
        if out is not None and result.shape != out.shape:
            raise ValueError(f"the kernel returned shape {result.shape}, but result= gives {out.shape}")
        dtype = result.dtype if out is None else out.dtype
        if out is None and dtype == np.float32:  # SciPy was given float16 values as float32.
            promoted = np.result_type(*(v.dtype if isinstance(v, Storage) else v for v in values))
            dtype = promoted if promoted == np.float16 else dtype
        return result.with_data(result.data.astype(dtype))

    return adapted


def _adapt_dense(function: Callable[..., Any]) -> Callable[..., Storage]:
    def adapted(*values: Any, **params: Any) -> Storage:
        views = (read_only(value) if isinstance(value, np.ndarray) else value for value in values)
        result = to_storage(function(*views, **params))
        # The function may keep its buffer and fill it again, so the result gets one of its own.
        return result.with_data(aligned_copy(result.data))

    return adapted


def _adapt_result(result: Callable[..., Spec]) -> Callable[..., Layout]:
    def describe(*operands: Description, **params: Any) -> Layout:
        spec = result(*operands, **params)
        return Layout(spec.shape, spec.dtype)

    return describe


def _binder(function: Callable[..., Any], count: int | None) -> Callable[..., Bound]:
    def bind(*operands: Any, **params: Any) -> Bound:
        return operands, params

    if count is None and isinstance(function, np.ufunc):
        count = function.nin
    if count is None:
        try:
            parameters = inspect.signature(function).parameters.values()
            count = sum(p.kind < p.VAR_POSITIONAL and p.default is p.empty for p in parameters)
        except ValueError:  # a built-in without a signature
            count = 1
    shown = [inspect.Parameter(f"x{k + 1}", inspect.Parameter.POSITIONAL_ONLY) for k in range(count)]
    shown.append(inspect.Parameter("params", inspect.Parameter.VAR_KEYWORD))
    bind.__dict__["__signature__"] = inspect.Signature(shown)
    return bind


def register(
    name: str,
    function: Callable[..., Any],
    storage: Rule | None = None,
    kernels: Mapping[tuple[str, ...], Callable[..., Any]] | None = None,
    grads: Sequence[Gradient | None] | None = None,
    *,
    result: Callable[..., Spec] | None = None,
) -> Operator:
    """Register an operator, and return it. Positional arguments of a call are operands, and keywords
    are parameters.

    Args:
        name: its name in the registry, the log and traces.
        function: computes it on read-only NumPy arrays (FCompute and Fallback).
        storage: ``rule(*descriptions, **params) -> Decision``. Without one, sparse operands fall back.
        kernels: FComputeEx kernels by the operands' storage types, a scalar counting as dense. They take
            and return ndarray, ``scipy.sparse.csr_array`` and `RowSparse`.
        grads: for each operand, ``(grad, out, *inputs, **params) -> gradient`` over Arrays, or None.
        result: ``result(*descriptions, **params) -> Spec`` gives the result's shape and dtype. Without
            it, a plan takes the operator to be element-wise.
    """
    if not isinstance(name, str) or not name:
        raise TypeError(f"register: the name must be a non-empty string, not {name!r}")
    kernels = {(key,) if isinstance(key, str) else key: kernel for key, kernel in (kernels or {}).items()}
    for key in kernels:
        if not isinstance(key, tuple) or not set(key) <= set(PLAIN_STYPES):
            raise ValueError(f"register({name!r}): the kernel key {key!r} is not a tuple of {PLAIN_STYPES}")
    if grads is not None and not isinstance(grads, Sequence):
        raise TypeError(f"register({name!r}): grads must be a tuple with an entry for each operand")
    optional = [storage, result, *(grads or ())]
    for given in (function, *kernels.values(), *(item for item in optional if item is not None)):
        if not callable(given):
            raise TypeError(f"register({name!r}): {given!r} is not callable")
    return declare(
        Operator(
            name=name,
            kind="registered",
            summary=(inspect.getdoc(function) or "").partition("\n")[0],
            bind=_binder(function, len(next(iter(kernels))) if kernels else None),
            dense=_adapt_dense(function),
            describe=result and _adapt_result(result),
            rule=also_dense(storage) if storage else _no_kernel,
            kernel={key: _adapt_kernel(kernel) for key, kernel in kernels.items()},
            grads=None if grads is None else tuple(grads),
            scalars=True,
        )
    )

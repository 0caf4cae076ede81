"""Gradients as functions of functions."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .. import ops
from ..core.handle import Handle, to_storage, wrap
from ..core.operator import Operator, PerOperand
from ..core.rules import dense_result
from .backward import gradients, zero_gradient
from .tape import attach, is_recorded, is_recording, make_node, record, request_of


def _refuse(*values: Any) -> None:
    raise RuntimeError(
        "backward: the results of sd.grad and sd.value_and_grad have no gradient, as gradients are of the "
        "first order only. Pass them through sd.stop_gradient to use them as constants."
    )


# Stands on an outer tape for a whole call, whose results backward would otherwise take for constants.
_GRAD = Operator(name="grad", dense=np.asarray, describe=None, rule=dense_result(), grads=PerOperand(_refuse))


def stop_gradient_outside(mask: Any, x: Any) -> Any:
    """Return the values of `x`, to which a gradient flows only where `mask` is true."""
    return ops.where(mask, x, ops.stop_gradient(x)) if is_recorded(x) else x


def _variable(argument: Any) -> Any:
    """Return a new leaf over an argument's values, with its `stored_only` if it has one."""
    x = wrap(to_storage(argument).view())
    request = request_of(argument) if isinstance(argument, Handle) else None
    attach(x, "write", None, bool(request and request.stored_only))
    return x


def value_and_grad(f: Callable[..., Any], argnums: int | Sequence[int] = 0) -> Callable[..., tuple[Any, Any]]:
    """Return a function that gives ``f(*args)`` and its gradient for the arguments at `argnums`.

    The gradient of a result with several elements is that of their sum. No ``.grad`` is written.
    """
    positions: list[Any] = list(argnums) if np.iterable(argnums) else [argnums]
    if not all(isinstance(position, int | np.integer) for position in positions):
        raise TypeError(f"grad: argnums must be an integer or a sequence of them, not {argnums!r}")

    @functools.wraps(f)
    def evaluate(*args: Any, **kwargs: Any) -> tuple[Any, Any]:
        given = list(args)
        for position in positions:
            if not -len(args) <= position < len(args):
                raise TypeError(f"grad: argnums has {position}, but the call has {len(args)} arguments")
            given[position] = _variable(args[position])
        variables = [given[position] for position in positions]
        leaves = [x._node for x in variables]
        with record():
            value = f(*given, **kwargs)
        if not isinstance(value, Handle):
            raise TypeError(f"grad: the function must return an Array, not {type(value).__name__}")
        found = gradients(value, None, leaves.__contains__) if value._node is not None else {}
        results = [wrap(value._storage.view())]
        for x, leaf in zip(variables, leaves, strict=True):
            grad = found[leaf] if leaf in found else zero_gradient(x, leaf.stored_only)
            results.append(wrap(grad._storage.view()))
            leaf.req = "null"
        if is_recording():
            sources = [value, *(args[position] for position in positions)]
            for result in results:
                result._node = make_node(_GRAD, sources, {}, result._storage, False)
        return results[0], tuple(results[1:]) if np.iterable(argnums) else results[1]

    return evaluate


def grad(f: Callable[..., Any], argnums: int | Sequence[int] = 0) -> Callable[..., Any]:
    """Return a function that gives the gradient of ``f(*args)`` for the arguments at `argnums`."""
    evaluate = value_and_grad(f, argnums)
    return functools.wraps(f)(lambda *args, **kwargs: evaluate(*args, **kwargs)[1])

"""Gradients as functions of functions."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from ..core.handle import Handle, to_storage, wrap
from .backward import gradients, zero_gradient
from .tape import attach, record


def value_and_grad(f: Callable[..., Any], argnums: int | Sequence[int] = 0) -> Callable[..., tuple[Any, Any]]:
    """Return a function that gives ``f(*args)`` and its gradient for the arguments at `argnums`.

    The gradient of a result with several elements is that of their sum. No ``.grad`` is written.
    """
    positions = [argnums] if isinstance(argnums, int) else list(argnums)

    @functools.wraps(f)
    def evaluate(*args: Any, **kwargs: Any) -> tuple[Any, Any]:
        given = list(args)
        for position in positions:
            if not -len(args) <= position < len(args):
                raise TypeError(f"grad: argnums has {position}, but the call has {len(args)} arguments")
            given[position] = wrap(to_storage(args[position]).view())
            request = getattr(args[position], "_node", None)
            attach(given[position], "write", None, bool(request and request.is_leaf and request.stored_only))
        leaves = {given[position]._node for position in positions}
        with record():
            value = f(*given, **kwargs)
        if not isinstance(value, Handle):
            raise TypeError(f"grad: the function must return an Array, not {type(value).__name__}")
        found = gradients(value, None, leaves.__contains__) if value._node is not None else {}
        grads = tuple(
            wrap(found[x._node]._storage.view())
            if x._node in found
            else zero_gradient(x, x._node.stored_only)
            for x in (given[position] for position in positions)
        )
        return wrap(value._storage.view()), grads[0] if isinstance(argnums, int) else grads

    return evaluate


def grad(f: Callable[..., Any], argnums: int | Sequence[int] = 0) -> Callable[..., Any]:
    """Return a function that gives the gradient of ``f(*args)`` for the arguments at `argnums`."""
    evaluate = value_and_grad(f, argnums)
    return functools.wraps(f)(lambda *args, **kwargs: evaluate(*args, **kwargs)[1])

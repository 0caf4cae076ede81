"""Gradients as functions of functions."""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from .. import ops
from ..core.handle import Handle, to_storage, wrap
from ..core.naming import with_context
from ..core.nests import leaves, map_leaves
from ..core.operator import Operator, PerOperand
from ..core.rules import dense_result
from ..storage import foreign
from .backward import gradients, rounded, zero_gradient
from .exits import warning_of_threads
from .requests import Argument, request_of
from .tape import is_recorded, make_node, pause, record, recorder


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


def _is_one_array(value: Any) -> bool:
    """Tell a list of plain numbers, which is an array as everywhere else, from a container of arrays."""
    if isinstance(value, foreign.RowSparse):
        return True
    return isinstance(value, list | tuple) and all(np.isscalar(x) or _is_one_array(x) for x in value)


def _variable(argument: Any, position: int, path: tuple[Any, ...]) -> Any:
    """Return an Array on an argument's values that asks for a gradient, with its `stored_only` if any."""
    try:
        x = wrap(to_storage(argument).view())
        if x.dtype.kind != "f":
            raise TypeError(f"only real floating-point arrays have gradients, not {x.dtype}")
    except (TypeError, ValueError) as error:
        place = "".join(f"[{key!r}]" for key in path)
        raise with_context(error, f"grad, args[{position}]{place}") from None
    request = request_of(argument) if isinstance(argument, Handle) else None
    x._node = Argument("write", stored_only=bool(request and request.stored_only))
    return x


def _rebuilt(nest: Any, items: Iterator[Any]) -> Any:
    """Return a nest with the next of `items` in place of each array. None stays as it is."""
    return map_leaves(lambda x: None if x is None else next(items), nest, _is_one_array)


def _differentiate(
    compute: Callable[[], Any], variables: Sequence[Any], originals: Sequence[Any]
) -> list[Any]:
    """Record ``compute()``. Return its result, and then the gradient for the first value of each variable."""
    requests = {x._node: wrap(x._storage.view()) for x in variables}
    with record(), warning_of_threads(frozenset(requests)):
        value, tape = compute(), recorder()
    if not isinstance(value, Handle):
        raise TypeError(f"grad: the function must return an Array, not {type(value).__name__}")
    found = gradients(value, None, requests.__contains__) if value._node is not None else {}
    if tape is not None and len(found) < len(requests):
        tape.warn_of_reading()
    results: list[Any] = [value]
    with pause():
        for request, x in requests.items():
            request.req = "null"
            results.append(
                rounded(*found[request]) if request in found else zero_gradient(x, request.stored_only)
            )
    results = [wrap(x._storage.view()) for x in results]
    for result in results if recorder() else ():
        result._node = make_node(_GRAD, [value, *originals], {}, result._storage, False)
    return results


def value_and_grad(f: Callable[..., Any], argnums: int | Sequence[int] = 0) -> Callable[..., tuple[Any, Any]]:
    """Return a function that gives ``f(*args)`` and its gradient for the arguments at `argnums`.

    An argument is an array, or dicts, lists and tuples of arrays, and its gradient has the same structure.
    The gradient of a result with several elements is that of their sum. No ``.grad`` is written.
    """
    positions: list[Any] = list(argnums) if np.iterable(argnums) else [argnums]
    if not all(isinstance(position, int | np.integer) for position in positions):
        raise TypeError(f"grad: argnums must be an integer or a sequence of them, not {argnums!r}")

    @functools.wraps(f)
    def evaluate(*args: Any, **kwargs: Any) -> tuple[Any, Any]:
        for position in positions:
            if not -len(args) <= position < len(args):
                raise TypeError(f"grad: argnums has {position}, but the call has {len(args)} arguments")
        given, originals, variables = list(args), [], []
        for position in (chosen := dict.fromkeys(position % len(args) for position in positions)):
            found = [(path, x) for path, x in leaves(args[position], (), _is_one_array) if x is not None]
            own = [_variable(x, position, path) for path, x in found]
            given[position] = _rebuilt(args[position], iter(own))
            originals += [x for _, x in found if isinstance(x, Handle)]
            variables += own
        results = _differentiate(lambda: f(*given, **kwargs), variables, originals)
        coming = iter(results[1:])
        nests = {position: _rebuilt(args[position], coming) for position in chosen}
        wanted = tuple(nests[position % len(args)] for position in positions)
        return results[0], wanted if np.iterable(argnums) else wanted[0]

    return evaluate


def grad(f: Callable[..., Any], argnums: int | Sequence[int] = 0) -> Callable[..., Any]:
    """Return a function that gives the gradient of ``f(*args)`` for the arguments at `argnums`."""
    evaluate = value_and_grad(f, argnums)
    return functools.wraps(f)(lambda *args, **kwargs: evaluate(*args, **kwargs)[1])

"""Entering an operator in ``torch.library``, and in every kind of PyTorch's differentiation."""

import contextvars
import inspect
import threading
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import attrs
import torch
from torch import Tensor

from ... import settings
from .patterns import Pattern

_PATTERN = "Tensor indptr, Tensor indices, SymInt columns"
_FIRST = 3  # the position of the first argument after the pattern


class Saved(NamedTuple):
    """A call, as its derivatives see it."""

    pattern: Pattern
    arguments: list[Any]
    out: Any
    wanted: tuple[bool, ...]  # for each argument, whether backward needs its gradient
    node: Any  # the call's place in PyTorch's graph


Gradients: TypeAlias = Callable[[Saved, Tensor], tuple[Any, ...]]


class Derivatives(NamedTuple):
    """How to differentiate an operator. Both formulas are written with operators, so they nest."""

    gradients: Gradients  # of the leading arguments, given the head
    tangent: Callable[..., Tensor]  # ``(saved, *tangents)``, for forward mode
    # ``keeps(wanted, out, *arguments)`` returns ``(out, *arguments)``, with None for what backward will not
    # read. That may be freed, or changed in place.
    keeps: Callable[..., tuple[Any, ...]]


def _save(keeps: Callable[..., tuple[Any, ...]], ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    values = (*inputs[:_FIRST], *keeps(ctx.needs_input_grad[_FIRST:], output, *inputs[_FIRST:]))
    everything = (*inputs[:_FIRST], output, *inputs[_FIRST:])
    ctx.save_for_backward(*[value if isinstance(value, Tensor) else None for value in values])
    ctx.save_for_forward(*[value if isinstance(value, Tensor) else None for value in everything])
    ctx.options = [None if isinstance(value, Tensor) else value for value in everything]
    ctx.caller = threading.get_ident(), contextvars.copy_context(), settings.current()


def _saved(ctx: Any) -> Saved:
    pairs = zip(ctx.saved_tensors, ctx.options, strict=True)
    indptr, indices, columns, out, *arguments = [
        other if tensor is None else tensor for tensor, other in pairs
    ]
    return Saved((indptr, indices, columns), arguments, out, ctx.needs_input_grad[_FIRST:], ctx)


@torch.compiler.disable
def _backward(gradients: Gradients, ctx: Any, head: Tensor) -> tuple[Any, ...]:
    """Run with the settings of forward, though the caller's ``sd.config`` block may have ended."""
    (thread, context, earlier), saved = ctx.caller, _saved(ctx)
    head = head if head.layout == torch.strided else head.to_dense()
    if threading.get_ident() != thread:  # PyTorch has a thread for each GPU, which no trace knows of.
        found = context.copy().run(gradients, saved, head)
    elif settings.current() is earlier:
        found = gradients(saved, head)
    else:
        with settings.override(**attrs.asdict(earlier)):
            found = gradients(saved, head)
    return (None,) * _FIRST + found + (None,) * (len(saved.wanted) - len(found))


def _one_by_one(call: Callable[..., Tensor], info: Any, axes: Any, *arguments: Any) -> tuple[Tensor, int]:
    """The rule for ``vmap``."""
    pairs = list(zip(arguments, axes, strict=True))
    calls = ([x if axis is None else x.select(axis, n) for x, axis in pairs] for n in range(info.batch_size))
    return torch.stack([call(*one) for one in calls]), 0


def _function(name: str, op: Any, derivatives: Derivatives) -> Any:
    """Return an operator as an ``autograd.Function``, which ``torch.func`` and forward mode require."""

    def forward(*arguments: Any) -> Any:
        return op(*arguments)

    # PyTorch asks for the signature at every call, and would otherwise work it out each time.
    forward.__signature__ = inspect.signature(forward)  # type: ignore[attr-defined]
    methods = {
        "forward": forward,
        "setup_context": partial(_save, derivatives.keeps),
        "backward": partial(_backward, derivatives.gradients),
        "jvp": lambda ctx, *tangents: derivatives.tangent(_saved(ctx), *tangents[_FIRST:]),
        "vmap": lambda *call: _one_by_one(function.apply, *call),
    }
    function: Any = type(name, (torch.autograd.Function,), {k: staticmethod(v) for k, v in methods.items()})
    return function


class Registered:
    """An operator in ``torch.ops.sparsedispatch``. It and its functions take a `Pattern`, then the rest.

    Args:
        schema: the arguments that follow the pattern.
        kernel: computes the result.
        empty: returns a tensor like the result, for the compiler.
        table_gradients: stands in for the gradients when the first argument's is to be sparse.
    """

    def __init__(
        self,
        name: str,
        schema: str,
        kernel: Callable[..., Tensor],
        empty: Callable[..., Tensor],
        derivatives: Derivatives | None = None,
        table_gradients: Gradients | None = None,
    ) -> None:
        full = f"sparsedispatch::{name}"
        torch.library.define(full, f"({_PATTERN}, {schema}) -> Tensor", tags=[torch.Tag.pt2_compliant_tag])
        self.op = self.apply = self.apply_to_table = getattr(torch.ops.sparsedispatch, name).default
        torch.library.impl(
            full, "default", torch.compiler.disable(lambda *x: kernel(x[:_FIRST], *x[_FIRST:]))
        )
        torch.library.register_fake(full, lambda *x: empty(x[:_FIRST], *x[_FIRST:]))
        torch.library.register_vmap(full, partial(_one_by_one, self.op))
        if derivatives is None:
            return
        backward, save = partial(_backward, derivatives.gradients), partial(_save, derivatives.keeps)
        torch.library.register_autograd(full, backward, setup_context=save)
        self.apply = _function(name, self.op, derivatives).apply
        if table_gradients is not None:
            self.apply_to_table = _function(
                name, self.op, derivatives._replace(gradients=table_gradients)
            ).apply

    def __call__(self, pattern: Pattern, *arguments: Any, sparse_grad: bool = False) -> Tensor:
        if torch.compiler.is_dynamo_compiling():
            return self.op(*pattern, *arguments)
        return (self.apply_to_table if sparse_grad else self.apply)(*pattern, *arguments)

"""Entering an operator in ``torch.library``, and in every kind of PyTorch's differentiation."""

import contextvars
import threading
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import attrs
import torch
from torch import Tensor
from torch.autograd import forward_ad

from ... import settings
from . import internals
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


def _save(keeps: Callable[..., Any], tensors: int, ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    """Keep a call, whose first `tensors` arguments after the pattern are tensors or None."""
    indptr, indices, columns, *arguments = inputs
    kept = keeps(ctx.needs_input_grad[_FIRST:], output, *arguments)
    ctx.save_for_backward(indptr, indices, *kept[: 1 + tensors])
    ctx.save_for_forward(indptr, indices, output, *arguments[:tensors])
    ctx.options = columns, arguments[tensors:]
    ctx.caller = threading.get_ident(), contextvars.copy_context(), settings.current()


def _saved(ctx: Any) -> Saved:
    (indptr, indices, out, *tensors), (columns, options) = ctx.saved_tensors, ctx.options
    return Saved((indptr, indices, columns), tensors + options, out, ctx.needs_input_grad[_FIRST:], ctx)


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
    return *[None] * _FIRST, *found, *[None] * (len(saved.wanted) - len(found))


def _primal(x: Any) -> Any:
    return forward_ad.unpack_dual(x).primal if isinstance(x, Tensor) and x.is_floating_point() else x


def _jvp(tangent: Callable[..., Tensor], ctx: Any, *tangents: Any) -> Tensor:
    """PyTorch turns forward mode off here, which would drop the tangents of an enclosing ``jvp`` too."""
    saved = _saved(ctx)
    with internals.forward_mode(True):
        saved = saved._replace(arguments=[*map(_primal, saved.arguments)], out=_primal(saved.out))
        return tangent(saved, *tangents[_FIRST:])


def _one_by_one(call: Callable[..., Tensor], info: Any, axes: Any, *arguments: Any) -> tuple[Tensor, int]:
    """The rule for ``vmap``."""
    pairs = list(zip(arguments, axes, strict=True))
    calls = ([x if axis is None else x.select(axis, n) for x, axis in pairs] for n in range(info.batch_size))
    return torch.stack([call(*one) for one in calls]), 0


def _function(
    name: str, op: Any, save: Callable[..., None], gradients: Gradients, tangent: Callable[..., Tensor]
) -> Callable[..., Tensor]:
    """Return an operator as an ``autograd.Function``, which ``torch.func`` and forward mode require."""

    def declare(**methods: Callable[..., Any]) -> Any:
        methods["backward"] = partial(_backward, gradients)
        methods["jvp"] = partial(_jvp, tangent)
        members = {key: staticmethod(method) for key, method in methods.items()}
        function: Any = type(name, (torch.autograd.Function,), members)
        return function.apply

    def forward(ctx: Any, *arguments: Any) -> Any:
        with internals.below_autograd():
            output = op(*arguments)
        save(ctx, arguments, output)
        return output

    def call(*arguments: Any) -> Any:
        return (transformable if internals.is_in_transform() else quick)(*arguments)

    # The form that ``torch.func`` takes costs more than a small batch does, as it binds its arguments anew.
    transformable = declare(forward=lambda *x: op(*x), setup_context=save, vmap=partial(_one_by_one, call))
    # A compiled function runs its transforms uncompiled, and would then compile the frames beneath them.
    transformable = torch.compiler.disable(transformable)
    quick = declare(forward=forward)
    return call


class Registered:
    """An operator in ``torch.ops.sparsedispatch``. It and its functions take a `Pattern`, then the rest.

    Args:
        schema: the arguments that follow the pattern, with the tensors first.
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
        gradients, tangent, keeps = derivatives
        save = partial(_save, keeps, schema.count("Tensor"))
        torch.library.register_autograd(full, partial(_backward, gradients), setup_context=save)
        self.apply = _function(name, self.op, save, gradients, tangent)
        if table_gradients is not None:
            self.apply_to_table = _function(name, self.op, save, table_gradients, tangent)

    def __call__(self, pattern: Pattern, *arguments: Any, sparse_grad: bool = False) -> Tensor:
        if torch.compiler.is_dynamo_compiling():
            return self.op(*pattern, *arguments)
        return (self.apply_to_table if sparse_grad else self.apply)(*pattern, *arguments)

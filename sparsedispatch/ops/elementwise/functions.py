"""Element-wise functions that are not NumPy ufuncs."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from ...algorithms import build, large
from ...algorithms.elementwise import Folded
from ...core.call import Call
from ...core.decision import Layout
from ...core.operator import Bound, Gradient, Operator, PerOperand, Unread, declare, one_operand
from ...storage import Csr, Spec, Storage, check_dtype
from ..fill import storage as on_fill
from ..storage import pass_through
from .family import operator
from .gradients import everywhere, of_choice
from .rule import sparse_outcome
from .ufuncs import square


def _function(
    name: str, summary: str, function: Callable[..., Any], grad: Gradient | PerOperand | None = None,
    bind: Callable[..., Bound] = one_operand, aliases: tuple[str, ...] = (), **options: Any,
) -> Operator:  # fmt: skip
    grads = grad if isinstance(grad, PerOperand) else (grad,)
    return declare(operator(name, function, bind=bind, grads=grads, summary=summary, **options), *aliases)


relu = _function(
    "relu",
    "`maximum(x, 0)`.",
    large.relu,
    of_choice(lambda grad, out, x: grad * (out > 0), 0),
    unread=Unread.OPERANDS,
)
softsign = _function(
    "softsign",
    "`x / (1 + abs(x))`.",
    lambda x: np.divide(x, np.abs(x) + 1.0),
    lambda grad, out, x: grad / square(1 + abs(x)),
)
rsqrt = _function(
    "rsqrt", "`1 / sqrt(x)`.", lambda x: 1 / np.sqrt(x), lambda grad, out, x: grad * out / x / -2
)
rcbrt = _function(
    "rcbrt", "`1 / cbrt(x)`.", lambda x: 1 / np.cbrt(x), lambda grad, out, x: grad * out / x / -3
)
fix = _function("fix", "`x`, rounded towards zero.", np.trunc)
real = _function("real", "The real part.", np.real, pass_through, linear=True, may_view=0)
# NumPy's imaginary part of a real array is read-only, and kernels are compiled for writable ones.
imag = _function("imag", "The imaginary part.", lambda x: np.array(np.imag(x)))


def _round_arguments(a: Any, decimals: int = 0) -> Bound:
    return (a,), {"decimals": decimals}


round = around = _function(
    "round", "`a` to `decimals` places, ties to even.", np.round, bind=_round_arguments, aliases=("around",)
)


def _nan_to_num_arguments(
    x: Any, copy: bool = True, nan: float = 0.0, posinf: float | None = None, neginf: float | None = None
) -> Bound:
    if not copy:
        raise ValueError("copy=False would write to the operand; pass out=x for that")
    params = {"nan": nan, "posinf": posinf, "neginf": neginf}
    for name, value in params.items():
        if np.ndim(value):  # type: ignore[arg-type]
            raise TypeError(f"{name} must be a number; use where to substitute an array")
    return (x,), params


nan_to_num = _function(
    "nan_to_num",
    "`x` with finite numbers in place of nan and inf.",
    np.nan_to_num,
    lambda grad, out, x, **params: grad * (out == x),
    bind=_nan_to_num_arguments,
)


def _clip_arguments(
    a: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None
) -> Bound:
    if (a_min is not None and min is not None) or (a_max is not None and max is not None):
        raise ValueError("give each bound once: a_min or min, and a_max or max")
    bounds = {"min": min if a_min is None else a_min, "max": max if a_max is None else a_max}
    given = {side: bound for side, bound in bounds.items() if bound is not None}
    return (a, *given.values()), {"sides": tuple(given)}


def _clip(x: Any, *bounds: Any, sides: tuple[str, ...]) -> Any:
    return np.clip(x, **dict(zip(sides, bounds, strict=True)))


def _clip_gradient(position: int, grad: Any, out: Any, *inputs: Any, sides: tuple[str, ...]) -> Any:
    """The first operand that the result equals gets the gradient."""
    chosen = out == inputs[position]
    for earlier in inputs[:position]:
        chosen = chosen & (out != earlier)
    return grad * chosen


clip = _function(
    "clip",
    "`a`, limited to the bounds that are not None.",
    _clip,
    PerOperand(
        lambda k, *values, sides: everywhere(functools.partial(_clip_gradient, k))(*values, sides=sides)
    ),
    bind=_clip_arguments,
    example=lambda x: ((x, -1, 1), {}),
)


def _add_n_arguments(*xs: Any) -> Bound:
    if not xs:
        raise TypeError("needs at least one operand")
    return xs, {}


add_n = _function(
    "add_n",
    "The sum of any number of arrays, over one merged pattern.",
    Folded(np.add),
    PerOperand(lambda position, grad, *values: grad),
    bind=_add_n_arguments,
    example=lambda x, y: ((x, y), {}),
)


def _like_arguments(a: Any, dtype: Any = None) -> Bound:
    return (a,), {"dtype": None if dtype is None else check_dtype(dtype)}


def _describe_like(x: Spec, dtype: np.dtype[Any] | None) -> Layout:
    return Layout(x.shape, x.dtype if dtype is None else dtype, x.transposed)


def _zeros(call: Call, x: Storage, **params: Any) -> Storage:
    out = call.out
    zeros = build.zeros(out.shape[::-1] if out.transposed else out.shape, out.dtype, out.stype, call)
    return zeros.T if out.transposed and isinstance(zeros, Csr) else zeros


zeros_like = declare(
    Operator(
        name="zeros_like",
        summary="Zeros in the shape and storage type of `a`. A sparse result stores nothing.",
        bind=_like_arguments,
        dense=np.zeros_like,
        describe=_describe_like,
        rule=lambda x, dtype, stype: sparse_outcome(x.stype, stype, x.shape, "zeros store nothing"),
        kernel=_zeros,
        on_fill=on_fill.zeros,
        nnz_bound=lambda out, x, **params: 0,
        grads=(None,),
    )
)
ones_like = _function("ones_like", "Ones in the shape of `a`.", np.ones_like, bind=_like_arguments)

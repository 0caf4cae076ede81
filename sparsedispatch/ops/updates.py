"""The optimizers' steps, as operators: ``name(weight, *state, grad, lr, **options)`` is the new weight.

A plain call changes no operand. With ``advance=True``, a write changes the weight and its state together.
The learning rate and Adam's step count are 0-d operands, so that one cached decision serves every step.
"""

import functools
import math
import numbers
from collections.abc import Callable, Mapping, Sequence
from inspect import Parameter, Signature
from typing import Any, TypeVar

import attrs
import numpy as np

from ..algorithms import updates
from ..algorithms.guard import EXPLICIT, Guard
from ..backends import formulas
from ..backends.updates import working_dtype
from ..core.call import Call
from ..core.decision import Layout
from ..core.declaration import Commit
from ..core.fills import about_pattern
from ..core.handle import Handle
from ..core.operator import Bound, FillIn, Operator, declare
from ..core.rules import same_storage
from ..core.sharing import is_alike
from ..storage import Dense, Spec, Storage

T = TypeVar("T")


def checked(name: str, value: Any) -> Any:
    """Return an optimizer's option as a plain Python value, or raise if it is out of range."""
    if name == "lazy":
        if not isinstance(value, bool | np.bool_):
            raise TypeError(f"lazy must be True or False, not {value!r}")
        return bool(value)
    if name == "betas":
        if not np.iterable(value) or len(pair := tuple(value)) != 2:
            raise TypeError(f"betas must be a pair of numbers, not {value!r}")
        return checked("betas[0]", pair[0]), checked("betas[1]", pair[1])
    if name == "clip_gradient" and value is None:
        return None
    is_0d = isinstance(value, Handle | np.ndarray) and not value.shape and value.dtype.kind in "iuf"  # type: ignore[union-attr]
    if isinstance(value, bool) or not (is_0d or isinstance(value, numbers.Real)):
        raise TypeError(f"{name} must be a real number, not {value!r}")
    number = float(value)
    if name in ("betas[0]", "betas[1]", "rho"):
        is_valid, expected = 0 <= number < 1, "at least 0 and less than 1"
    elif name in ("eps", "clip_gradient"):
        is_valid, expected = number > 0, "greater than 0"
    elif name == "max_norm":
        is_valid, expected = number >= 0, "at least 0"
    elif name == "rescale_grad":
        is_valid, expected = math.isfinite(number), "finite"
    else:
        is_valid, expected = 0 <= number < math.inf, "finite and at least 0"
    if not is_valid:
        raise ValueError(f"{name} must be {expected}, not {number}")
    return number


def _nnz_bound(out: Spec, *operands: Spec, **options: Any) -> int:
    """Bound the union of the patterns. In a row_sparse result, one entry may bring a whole row."""
    width = math.prod(out.shape[1:]) if out.stype == "row_sparse" else 1
    arrays = [x for x in operands if x.ndim and (x.shape == out.shape or out.stype == "row_sparse")]
    return min(out.size, sum(x.stored * (1 if is_alike(x, out) else width) for x in arrays))


def _with_common(own: dict[str, Any]) -> dict[str, Any]:
    return own | {"weight_decay": 0.0, "rescale_grad": 1.0, "clip_gradient": None, "lazy": True}


@attrs.frozen(eq=False, slots=False)
class Update:
    """One optimizer's step: its formula, and the operator around it."""

    formula: formulas.Formula
    summary: str
    state: tuple[str, ...] = ()
    options: dict[str, Any] = attrs.field(factory=dict, converter=_with_common)  # and their defaults
    by_row: bool = False  # the state has one number for each row
    divides_by_lr: bool = False

    def __attrs_post_init__(self) -> None:
        declare(self.operator)

    def signature(self, *names: str) -> Signature:
        """Return the signature of a function that takes these arguments, and then the options."""
        keywords = [Parameter(name, Parameter.KEYWORD_ONLY, default=x) for name, x in self.options.items()]
        return Signature([Parameter(name, Parameter.POSITIONAL_OR_KEYWORD) for name in names] + keywords)

    @functools.cached_property
    def operator(self) -> Operator:
        names = ("weight", *self.state, "grad", *self.scalars("lr", "t"))
        options, signature = self.options, self.signature(*names)

        def bind(*args: Any, **kwargs: Any) -> Bound:
            given = {**options, **signature.bind(*args, **kwargs).arguments}
            return [given[name] for name in names], {name: checked(name, given[name]) for name in options}

        bind.__signature__ = signature  # type: ignore[attr-defined]
        return Operator(
            name=f"{self.formula.__name__}_update",
            summary=f"The weight after one step of {self.summary}.",
            bind=bind,
            dense=lambda *arrays, **options: self._on_copies(EXPLICIT, *map(Dense, arrays), **options),
            describe=self._describe,
            rule=same_storage("the weight keeps its storage, and gains what the gradient stores"),
            kernel=self._on_copies,
            update=self._in_place,
            on_fill=about_pattern(),
            nnz_bound=_nnz_bound,
            fill_in=FillIn(
                "a dense gradient, or a nan in a row, brings positions that the weight does not store",
                "Use attach_grad(stored_only=True) to keep the weight's pattern, or store the weight dense.",
                lambda out, *operands, **params: self._filled(*operands, **params),
            ),
            example=lambda weight, grad: (
                (weight, *(self.state_spec(weight) for _ in self.state), grad, *self.scalars(0.1, 1)),
                {},
            ),
        )

    def __reduce__(self) -> str:
        return self.formula.__name__  # its name in this module

    def state_spec(self, weight: Spec) -> Spec:
        """Describe each of a weight's state arrays."""
        dtype = working_dtype(weight.dtype)
        if not self.by_row:
            return Spec(weight.shape, dtype, weight.stype, weight.nnz, transposed=weight.transposed)
        shape = (*weight.shape[:1], *[1] * (weight.ndim - 1))
        if weight.stype != "row_sparse":
            return Spec(shape, dtype)
        return Spec(shape, dtype, "row_sparse", weight.stored // max(math.prod(weight.shape[1:]), 1))

    def check(self, weight: Spec, state: Sequence[Spec], options: Mapping[str, Any]) -> None:
        """Raise unless this weight, its state and the options go together."""
        if weight.dtype.kind != "f":
            raise TypeError(f"the weight must be real floating-point, not {weight.dtype}")
        expected = self.state_spec(weight)
        for name, found in zip(self.state, state, strict=False):
            if (found.shape, found.dtype, found.stype) != (expected.shape, expected.dtype, expected.stype):
                raise ValueError(f"{name} is {found}, but a weight of {weight} needs {expected}")
        # Either fault would turn the zeros outside a sparse weight's pattern into nan.
        limits = np.finfo(expected.dtype)
        if options.get("eps", 1) < float(limits.smallest_subnormal):
            raise ValueError(f"eps is {options['eps']}, which is 0 in {expected.dtype}")
        for name, value in options.items():
            if isinstance(value, float) and name != "clip_gradient" and abs(value) > float(limits.max):
                raise ValueError(f"{name} is {value}, which is inf in {expected.dtype}")

    def checked_lr(self, lr: Any) -> float:
        """Return a learning rate as a float, or raise if this formula cannot take it."""
        rate: float = checked("lr", lr)
        if not rate and self.divides_by_lr:
            raise ValueError("lr must be greater than 0, as Ftrl divides by it")
        return rate

    def scalars(self, lr: T, t: T) -> tuple[T, ...]:
        """Return the last operands. The step count is one where moments are corrected for their start."""
        return (lr, t) if "betas" in self.options else (lr,)

    def _describe(self, weight: Spec, *others: Spec, **options: Any) -> Layout:
        grad, *scalars = others[len(self.state) :]
        self.check(weight, others[: len(self.state)], options)
        if grad.shape != weight.shape:
            raise ValueError(f"the gradient has shape {grad.shape}, but the weight has {weight.shape}")
        if any(x.dtype.kind == "c" for x in (grad, *scalars)):
            raise TypeError("the gradient and the learning rate must be real")
        if any(x.ndim for x in scalars):
            raise ValueError("the learning rate and the step count must be single numbers")
        return Layout(weight.shape, weight.dtype)

    def _filled(self, weight: Spec, *others: Spec, **options: Any) -> int:
        is_dense = others[len(self.state)].stype == "dense"
        return (weight.size - weight.stored) * weight.dtype.itemsize * is_dense

    def _stage(self, guard: Guard, *operands: Storage, **options: Any) -> Callable[[], Sequence[Storage]]:
        count = 1 + len(self.state)
        grad, rate, *steps = operands[count:]
        lr = self.checked_lr(rate.data.item())
        named = {name: x for name, x in options.items() if isinstance(x, float)}
        if steps:
            t, (beta1, beta2) = steps[0].data.item(), options["betas"]
            if not t >= 1:
                raise ValueError(f"t counts steps from 1, and cannot be {t}")
            named.update(beta1=beta1, beta2=beta2, corrected_lr=lr * math.sqrt(1 - beta2**t) / (1 - beta1**t))
        method = formulas.Method(self.formula, formulas.Constants(lr, **named), self.by_row)
        return updates.stage(method, operands[:count], grad, options["lazy"], guard)

    def _on_copies(self, guard: Guard, *operands: Storage, **options: Any) -> Storage:
        count = 1 + len(self.state)
        copies = [x.with_data(x.data.copy()) for x in operands[:count]]
        return self._stage(guard, *copies, *operands[count:], **options)()[0]

    def _in_place(self, call: Call, *operands: Storage, **options: Any) -> Commit | bool:
        # Without `advance` this is a plain call with out=, which must leave the state alone.
        return "advance" in options and self._stage(call, *operands, **options)


_ADAM = {"betas": (0.9, 0.999), "eps": 1e-8}

sgd = Update(formulas.sgd, "SGD without momentum")
sgd_momentum = Update(formulas.sgd_momentum, "SGD with momentum", ("m",), {"momentum": 0.0})
adam = Update(formulas.adam, "Adam", ("m", "v"), _ADAM)
adamw = Update(formulas.adamw, "AdamW", ("m", "v"), _ADAM)
adagrad = Update(formulas.adagrad, "AdaGrad", ("h",), {"eps": 1e-7})
group_adagrad = Update(formulas.group_adagrad, "GroupAdaGrad", ("h",), {"eps": 1e-5}, by_row=True)
rmsprop = Update(formulas.rmsprop, "RMSProp", ("v",), {"rho": 0.9, "eps": 1e-8})
ftrl = Update(formulas.ftrl, "Ftrl", ("z", "n"), {"l1": 0.01, "beta": 1.0}, divides_by_lr=True)

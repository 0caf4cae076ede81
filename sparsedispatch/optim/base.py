"""What all optimizers share: their parameters' state, the step, and checkpoints."""

import numbers
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple, TypeAlias

from ..arrays import Array, array
from ..autograd import Leaf, inherit, pause, request_of
from ..autograd.requests import check_trainable
from ..core.boundary import constructor
from ..core.dispatch import apply_together
from ..core.interpreter import Restorable
from ..core.naming import with_context
from ..core.nests import leaves
from ..interrupts import uninterrupted
from ..ops.updates import Update, checked
from ..storage import Dense, Spec, Storage, allocate

Params: TypeAlias = "Array | Iterable[Params] | Mapping[Any, Params]"


class _Progress(NamedTuple):
    """One parameter's state."""

    arrays: tuple[Array, ...]
    steps: int = 0
    last_grad: tuple[Leaf, int, int] | None = None  # tells the gradient of the last step from a new one


@constructor
def _zero_state(spec: Spec, weight: Array) -> Storage:
    """Return zeros on the weight's pattern, so that no step has to allocate them."""
    if spec.stype == "dense":
        return Dense(allocate(spec.shape, spec.dtype, zeroed=True))
    storage = weight._storage
    shape = (len(storage.data), *spec.shape[1:]) if spec.stype == "row_sparse" else storage.data.shape
    state = storage.with_data(allocate(shape, spec.dtype, zeroed=True))
    state.shape = spec.shape
    return state


def _entry(mapping: Any, key: str, where: str) -> Any:
    if not isinstance(mapping, Mapping):
        raise TypeError(f"{where} must be a dict, not {type(mapping).__name__}")
    if key not in mapping:
        raise ValueError(f"{where} lacks the key {key!r}")
    return mapping[key]


def listed(params: Params) -> tuple[Array, ...]:
    """Return one Array, or those in nested sequences and dicts, after checking that each can be trained."""
    if isinstance(params, Array):  # Iterating would give its rows.
        params = [params]
    found = tuple(x for _, x in leaves(list(params.values() if isinstance(params, Mapping) else params)))
    positions: dict[int, int] = {}
    for position, param in enumerate(found):
        if not isinstance(param, Array):
            raise TypeError(
                f"parameter {position} must be an Array, not {type(param).__name__}: use sd.array"
            )
        check_trainable(param, f"parameter {position}")
        if (first := positions.setdefault(id(param), position)) != position:
            raise ValueError(f"parameters {first} and {position} are the same Array")
    return found


class Optimizer(Restorable):
    """The base of the optimizers. All take these arguments.

    Args:
        params: the Arrays to train, in sequences and dicts of any depth.
        lr: the learning rate. It is an attribute too, which may be set between steps.
        weight_decay: the factor of the weight in the update.
        rescale_grad: multiplies each gradient.
        clip_gradient: bounds each element of the rescaled gradient.
        lazy: leave the rows that a sparse gradient does not store as they are, with their state.
    """

    _update: Update

    def __init_subclass__(cls) -> None:
        """Let ``help`` show the keywords of a class that inherits its constructor, with their defaults."""
        cls.__signature__ = None  # type: ignore[attr-defined]
        if cls.__init__ is Optimizer.__init__ and hasattr(cls, "_update"):
            cls.__signature__ = cls._update.signature("params", "lr")  # type: ignore[attr-defined]

    def __init__(self, params: Params, lr: float, **given: Any) -> None:
        try:
            defaults = self._update.options
            if unknown := given.keys() - defaults.keys():
                raise TypeError(f"unknown option {min(unknown)!r}; it takes {', '.join(defaults)}")
            self._params = listed(params)
            if not self._params:
                raise ValueError("params is empty")
            self._options = {name: checked(name, value) for name, value in (defaults | given).items()}
            self._update = update = self._choose(self._options)
            self._lr = update.checked_lr(lr)
            for param in self._params:
                update.check(param.spec, (), self._options)
        except (TypeError, ValueError) as error:
            raise with_context(error, type(self).__name__) from None
        self._progress = [
            _Progress(tuple(_zero_state(update.state_spec(param.spec), weight=param) for _ in update.state))
            for param in self._params
        ]
        for leaf in filter(None, map(request_of, self._params)):
            leaf.applied = None  # The first step will use whatever gradient there is.

    def _choose(self, options: Mapping[str, Any]) -> Update:
        """Return the update that these options call for."""
        return self._update

    @property
    def params(self) -> tuple[Array, ...]:
        """The Arrays that are trained."""
        return self._params

    @property
    def lr(self) -> float:
        """The learning rate of the next step."""
        return self._lr

    @lr.setter
    def lr(self, value: float) -> None:
        self._lr = self._update.checked_lr(value)

    def step(self) -> None:
        """Update, in place, each parameter whose gradient has been written since its last step.

        A step happens whole or not at all: Ctrl-C waits for its end, and a refusal comes before any write.
        """
        update, options = self._update, {**self._options, "advance": True}
        writes, used, progress = [], [], list(self._progress)
        for position, (param, old) in enumerate(zip(self._params, self._progress, strict=True)):
            leaf = request_of(param)
            if leaf and leaf.grad is not None and (stamp := (leaf, *leaf.stamp)) != old.last_grad:
                progress[position] = _Progress(old.arrays, old.steps + 1, stamp)
                operands = (param, *old.arrays, leaf.grad, *update.scalars(self._lr, old.steps + 1))
                writes.append((update.operator, operands, options, (param, *old.arrays)))
                used.append(leaf)

        def finish() -> None:
            self._progress = progress
            for leaf in used:
                leaf.applied = leaf.stamp

        with pause():
            apply_together(writes, then=finish)

    def zero_grad(self) -> None:
        """Set every parameter's gradient to None."""
        for param in self._params:
            param.grad = None

    def state_dict(self) -> dict[str, Any]:
        """Return a snapshot of the options and the state, which ``sd.save`` can write. It has no weights."""
        names = self._update.state
        return {
            "optimizer": type(self).__name__,
            "lr": self._lr,
            "options": dict(self._options),
            "state": [
                {"steps": steps, "shape": param.shape, **dict(zip(names, map(array, arrays), strict=True))}
                for param, (arrays, steps, _) in zip(self._params, self._progress, strict=True)
            ],
        }

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Take `lr`, the options and the state from a snapshot. One that does not fit changes nothing."""
        try:
            kind = _entry(state_dict, "optimizer", "the snapshot")
            if not isinstance(kind, str) or kind != type(self).__name__:
                raise ValueError(f"the snapshot is of {kind}")
            saved = _entry(state_dict, "options", "the snapshot")
            options = {name: checked(name, _entry(saved, name, "options")) for name in self._options}
            update = self._choose(options)
            lr = update.checked_lr(_entry(state_dict, "lr", "the snapshot"))
            states = _entry(state_dict, "state", "the snapshot")
            if not isinstance(states, list | tuple):
                raise TypeError(f"state must be a list, not {type(states).__name__}")
            if len(states) != len(self._params):
                raise ValueError(f"the snapshot has {len(states)} parameters, not {len(self._params)}")
            with pause():
                progress = [self._restored(at, state, update, options) for at, state in enumerate(states)]
        except (TypeError, ValueError) as error:
            raise with_context(error, f"{type(self).__name__}.load_state_dict") from None
        with uninterrupted():
            self._options, self._update, self._lr, self._progress = options, update, lr, progress

    def _restored(self, position: int, state: Any, update: Update, options: Mapping[str, Any]) -> _Progress:
        param, where = self._params[position], f"state[{position}]"
        steps, shape = _entry(state, "steps", where), _entry(state, "shape", where)
        if isinstance(steps, bool) or not isinstance(steps, numbers.Integral) or not 0 <= int(steps) < 2**62:
            raise ValueError(f"{where}: steps must be a count, not {steps!r}")
        if not isinstance(shape, list | tuple) or tuple(shape) != param.shape:
            raise ValueError(f"{where} is for shape {shape}, but the parameter has {param.shape}")
        arrays = tuple(array(_entry(state, name, where)) for name in update.state)
        try:
            update.check(param.spec, [x.spec for x in arrays], options)
        except ValueError as error:
            raise with_context(error, where) from None
        return _Progress(arrays, int(steps), self._progress[position].last_grad)

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Give its request back to each parameter that was pickled without it, as release 0.1 did."""
        self.__dict__.update(state)
        for param, progress in zip(self._params, self._progress, strict=True):
            if progress.last_grad and not request_of(param):
                leaf, writes, version = progress.last_grad
                leaf.applied = writes, version
                inherit(param, leaf)
        listed(self._params)  # A copy that was made while recording could not be trained.

    def __repr__(self) -> str:
        options = "".join(f", {name}={value}" for name, value in self._options.items())
        return f"<{type(self).__name__} of {len(self._params)} parameters, lr={self._lr}{options}>"

"""The ways by which values leave the tape. Whatever is computed from them is a constant for backward.

A conversion that nobody asked for by name is refused. One that a program may make only to look at the values
is warned of. ``to_numpy`` and ``sd.stop_gradient`` leave on purpose, and are silent.
"""

import warnings
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from ..core.call import Call
from ..core.callsite import call_site, user_frame
from ..core.handle import Handle
from ..core.interpreter import RUN, current, listening
from .backward import live_behind
from .requests import Leaf
from .tape import Node, has_formula, is_recorded, recorder

_is_within_grad = ContextVar("sparsedispatch_within_grad", default=False)
_open_arguments: list[Collection[Leaf]] = []  # of each call of ``sd.grad`` that runs now, in any thread


def check_written(name: str, values: Iterable[Any]) -> None:
    """Refuse to write recorded values to an ndarray, which could not pass their gradient on."""
    if any(map(is_recorded, values)):
        raise RuntimeError(
            f"{name}: a NumPy array cannot take recorded values, as their gradient would be lost. "
            "Write a = a + x in place of a += x, or pass x through sd.stop_gradient."
        )


def check_leaving(x: Handle, name: str) -> None:
    """Refuse to hand a recorded value to NumPy."""
    if is_recorded(x):
        raise RuntimeError(
            f"{name} has no gradient, and its operand ({x._storage.spec}) is being recorded. Use an sd "
            "operator (a SciPy matrix on the left needs sd.asarray), or leave the tape with "
            "x.to_numpy()."
        )
    if _open_arguments:
        _warn_of_thread(name, [x])


def warn_leaving(x: Handle, name: str, instead: str = "sd operators") -> None:
    """Warn that a recorded value is handed out as another library's array."""
    if is_recorded(x):
        warnings.warn(
            f"{name} takes a recorded value ({x._storage.spec}) off the tape, so no gradient flows through "
            f"what is computed from it. Use {instead}, or pass it through sd.stop_gradient if that is meant.",
            stacklevel=user_frame()[1],
        )
    elif _open_arguments:
        _warn_of_thread(name, [x])


def note_reading(x: Handle) -> None:
    """Note that a recorded value becomes Python numbers.

    That is how a loss is logged, so the warning waits for a recorded call that could take them back in.
    """
    if is_recorded(x) and (tape := recorder()) is not None:
        tape.read_at = call_site()


def _is_differentiated(x: Any, arguments: Collection[Leaf]) -> bool:
    node = x._node if isinstance(x, Handle) else None
    if isinstance(node, Node):
        return node.flows and bool(live_behind(node, arguments.__contains__))
    return node in arguments


def _warn_of_thread(name: object, values: Iterable[Any]) -> None:
    """Warn if this thread, which does not record, uses what ``sd.grad`` is differentiating in another."""
    if _is_within_grad.get() or current() is not RUN:
        return
    if any(_is_differentiated(x, arguments) for x in values for arguments in _open_arguments[:]):
        warnings.warn(
            f"{name} runs in another thread than sd.grad, so no gradient flows through it. Start the "
            "thread's work with contextvars.copy_context().run, or pass the value through sd.stop_gradient "
            "if that is meant.",
            stacklevel=user_frame()[1],
        )


@contextmanager
def warning_of_threads(arguments: Collection[Leaf]) -> Iterator[None]:
    """Within the block, warn of other threads that compute with what comes from these arguments."""

    def listen(call: Call) -> None:
        if not _is_within_grad.get():
            op = call.resolved.op
            _warn_of_thread(call.resolved, (x for k, x in enumerate(call.given) if has_formula(op, k)))

    token = _is_within_grad.set(True)
    _open_arguments.append(arguments)
    try:
        with listening(listen):
            yield
    finally:
        _open_arguments.remove(arguments)
        _is_within_grad.reset(token)

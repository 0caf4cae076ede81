"""Ways to run an operator's own kernel in place of NumPy: in a Fallback, or on dense operands."""

from collections.abc import Callable
from typing import Any

import attrs

from ..algorithms import convert
from ..algorithms.guard import EXPLICIT, Guard
from ..storage import Dense, NDArray, Spec, Storage
from .decision import device_of, is_sparse
from .declaration import Declaration


@attrs.frozen
class ByKernel:
    """The dense function of an operator whose kernel takes dense storages too, and may outgrow them.

    Where backward limits dense calls, the kernel is given the call as its guard.
    """

    kernel: Callable[..., Storage]

    def __call__(self, *arrays: NDArray, guard: Guard = EXPLICIT, **params: Any) -> Storage:
        return self.kernel(guard, *map(Dense, arrays), **params)


def copied_operands(op: Declaration, inputs: tuple[Any, ...]) -> list[Spec] | None:
    """Return the operands that a Fallback copies if it runs the kernel, and None if it is NumPy's."""
    is_elsewhere = op.on_device is not None and device_of(inputs) != "cpu"
    if op.keeps_pattern or (is_elsewhere and not any(map(is_sparse, inputs[1:]))):
        return [x for x in inputs[1:] if is_sparse(x) or x.device != "cpu"]
    return None


def _on_host(x: Any) -> Dense:
    return Dense(convert.to_dense(x) if x.data.device == "cpu" else x.data.to_host())


def detour(kernel: Callable[..., Any]) -> Callable[..., Storage]:
    """Return a kernel that makes those copies, and sends the result's values to their device."""

    def through_host(call: Any, first: Storage, *values: Any, **params: Any) -> Storage:
        result: Storage = kernel(call, first, *map(_on_host, values), **params)
        if values[0].data.device == "cpu":
            return result
        call.densified_bytes += result.data.nbytes
        return result.with_data(values[0].data.from_host(result.data))

    return through_host

"""The arrays that an optimizer is given."""

from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias

from ..arrays import Array
from ..autograd import Leaf

Params: TypeAlias = Array | Iterable[Array] | Mapping[Any, Array]


def listed(params: Params) -> tuple[Array, ...]:
    """Return one Array, a sequence or a dict of them as a tuple, after checking that each can be trained."""
    if isinstance(params, Array):  # Iterating would give its rows.
        params = [params]
    found = tuple(params.values() if isinstance(params, Mapping) else params)
    positions: dict[int, int] = {}
    for position, param in enumerate(found):
        if not isinstance(param, Array):
            raise TypeError(
                f"parameter {position} must be an Array, not {type(param).__name__}: use sd.array"
            )
        if param.dtype.kind != "f":
            raise TypeError(f"parameter {position} must be real floating-point, not {param.dtype}")
        if param._node is not None and not isinstance(param._node, Leaf):
            raise ValueError(
                f"parameter {position} is the result of a recorded call, and gets no gradient of its own: "
                "call attach_grad() on it"
            )
        if (first := positions.setdefault(id(param), position)) != position:
            raise ValueError(f"parameters {first} and {position} are the same Array")
    return found

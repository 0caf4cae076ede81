"""The way out of a fallback, found by asking the rules about nearby calls."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from .decision import Mode, stype_of
from .resolve import Resolved, resolve

FILL_IN = "Remove the nan, inf or zero divisor from the other operand to keep the pattern."
EXPLICIT_COPY = 'Call .tostype("dense") first if you mean to make the copy.'


def way_out(resolved: Resolved, params: Mapping[str, Any]) -> str:
    """Return a sentence on how to avoid this fallback."""
    for stype in dict.fromkeys(map(stype_of, resolved.inputs)):
        with suppress(ValueError, TypeError):
            nearby = resolve(resolved.op, resolved.inputs, params, stype)
            if stype != "dense" and nearby.decision.mode is Mode.FComputeEx:
                return f'Pass stype="{stype}" for an exact sparse result.'
    return EXPLICIT_COPY

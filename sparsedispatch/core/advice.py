"""The way out of a fallback, found by asking the rules about nearby calls.

The candidates are tried in order, those that keep the call's values first.
"""

import inspect
import re
from collections.abc import Iterator, Mapping
from typing import Any
from weakref import WeakKeyDictionary

import attrs
import numpy as np

from .. import settings
from ..storage import Spec
from .decision import Description, Mode, can_hold, stype_of
from .fills import is_filled
from .resolve import Resolved, resolve

SELECT_FEWER = "Select fewer rows or columns first."
EXPLICIT_COPY = 'Select the rows that you need first, or call .tostype("dense") if you mean to make the copy.'

_SPARSE = ("csr", "row_sparse")
_ORDINALS = ("first", "second", "third")
_SHIFTS = {"add": "+", "subtract": "-"}
# A decision is cached with the settings that it depends on, so its advice can live as long as it does.
_cache: WeakKeyDictionary[Resolved, str] = WeakKeyDictionary()


def _nearby(
    call: Resolved, stype: str | None, inputs: tuple[Description, ...] | None = None, **params: Any
) -> Resolved | None:
    """Resolve a variation of a call, and return it if it is valid and no fallback."""
    try:
        found = resolve(call.declared, inputs or call.inputs, {**call.params, **params}, stype)
    except Exception:  # A user's rule may refuse what it was never meant to see, in any way.
        return None
    return None if found.decision.mode is Mode.Fallback else found


def _arrays(call: Resolved) -> dict[int, Spec]:
    return {position: x for position, x in enumerate(call.inputs) if isinstance(x, Spec)}


def _by_result_storage(call: Resolved) -> Iterator[str]:
    if call.requested is not None and (free := _nearby(call, None)):
        yield (
            f"Let the result be {free.decision.stype}: leave out stype=, or assign to a new array "
            "rather than in place."
        )
    held = sorted({stype_of(x) for x in call.inputs} & {*_SPARSE})
    for stype in held:
        if stype != call.requested and _nearby(call, stype):
            yield f'Pass stype="{stype}" for an exact sparse result.'


def _by_operand_storage(call: Resolved) -> Iterator[str]:
    arrays = _arrays(call)
    for position, x in arrays.items():
        if is_filled(x):  # Any other storage type would hold its every element.
            continue
        # Broadcast, even a sparse row or column would fill the result, under another name.
        if x.stype == "dense" and any(x.size < other.size for other in arrays.values()):
            continue
        for stype in _SPARSE:
            if stype == x.stype or not can_hold(stype, x.shape):
                continue
            changed = list(call.inputs)
            changed[position] = attrs.evolve(x, stype=stype, transposed=False)
            if _nearby(call, call.requested, tuple(changed)):
                name = f"the {_ORDINALS[position]} operand" if position < 3 else f"operand {position + 1}"
                opening = "Store" if stype == "csr" and x.stype != "dense" else "If it is mostly zeros, store"
                yield f'{opening} {name} as {stype}, with .tostype("{stype}").'


def _on_stored_values(call: Resolved) -> Iterator[str]:
    """Offer the call on the stored values of a sparse operand, if it works element by element."""
    op, out, arrays = call.op, call.out, _arrays(call)
    lead = next((k for k, x in arrays.items() if x.stype != "dense" and out and x.shape == out.shape), None)
    if out is None or lead is None or not op.scalars or len(call.inputs) > len(_ORDINALS):
        return
    values = tuple(Spec((7,), x.dtype) if isinstance(x, Spec) else x for x in call.inputs)
    found = _nearby(call, None, values)
    if found is None or found.out != Spec((7,), out.dtype):
        return
    advice = f"If absent entries should stay zero, {_with_data(call, lead)}."
    rows = (out.shape[1:], (1, *out.shape[1:]))
    sign = _SHIFTS.get(op.name) if op.kind == "built-in" else None
    if sign and out.ndim == 2 and lead == 0 and 1 in arrays and arrays[1].shape in rows:  # centring
        advice = f"If a product follows, shift after it: (x {sign} y) @ w is x @ w {sign} y @ w. {advice}"
    yield advice


def _with_data(call: Resolved, lead: int) -> str:
    """Spell out the call on the stored values of operand `lead`, called x."""
    name = call.op.name
    if call.params.keys() - inspect.signature(call.op.bind).parameters.keys():  # They are not the caller's.
        return f"apply {name} to sd.stored_values(x), and put the result back with x.with_data"
    others = iter("yz")
    arguments = []
    for position, x in enumerate(call.inputs):
        if isinstance(x, Spec):
            source = "x" if position == lead else f"sd.sparse_mask({next(others)}, x)"
            arguments.append(f"sd.stored_values({source})")
        else:
            arguments.append(re.sub(r"\b(?=inf$|nan$)", "np.", str(x)))
    for key, value in call.params.items():
        if value is not None:
            arguments.append(f'{key}="{value}"' if isinstance(value, str | np.dtype) else f"{key}={value}")
    prefix = "sd." if call.op.kind == "built-in" else ""
    return f"write x.with_data({prefix}{name}({', '.join(arguments)}))"


def _by_setting(call: Resolved) -> str:
    """Offer `keep_sparse`, which changes no value and no call."""
    with settings.override(keep_sparse=True):
        kept = resolve(call.declared, call.inputs, call.params, call.requested, call.in_place).decision
    if kept.mode is Mode.Fallback:
        return ""
    return f"With sd.set_config(keep_sparse=True) the result is {kept.stype}, with the same values. "


def _candidates(call: Resolved) -> Iterator[str]:
    if call.op.kind == "external":
        yield "Hand on .to_scipy() or .data to stay sparse, or .to_numpy() if you mean to make the copy."
    yield from _by_result_storage(call)
    if call.params.get("stored_only") is False and _nearby(call, call.requested, stored_only=True):
        yield "If absent entries should take no part, pass stored_only=True."
    yield from _by_operand_storage(call)
    yield from _on_stored_values(call)
    stypes = tuple(map(stype_of, call.inputs))
    if call.op.kind == "registered" and isinstance(call.op.kernel, Mapping) and stypes not in call.op.kernel:
        yield f"Give sd.register a storage rule and a kernel for {stypes}."


def way_out(resolved: Resolved, fixed: str = "") -> str:
    """Return how to avoid this fallback. `fixed` is the advice if the call's arguments cannot be changed."""
    on_cpu = tuple(attrs.evolve(x, device="cpu") if isinstance(x, Spec) else x for x in resolved.inputs)
    if on_cpu != resolved.inputs and _nearby(resolved, resolved.requested, on_cpu):
        return 'Keep the operands on device "cpu", which has a sparse kernel.'
    if fixed:
        return fixed
    if resolved not in _cache:
        _cache[resolved] = _by_setting(resolved) + next(_candidates(resolved), EXPLICIT_COPY)
    return _cache[resolved]

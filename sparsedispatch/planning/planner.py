"""Running ordinary code on descriptions."""

import copy
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import attrs
import numpy as np

from ..core.call import Call
from ..core.decision import Mode
from ..core.fills import stand_ins
from ..core.handle import Handle, wrap
from ..core.interpreter import Interpreter, current, using
from ..core.nests import map_leaves
from ..core.resolve import Resolved
from ..core.sharing import Sharing, is_alike
from ..errors import PlanError, format_bytes
from ..storage import Spec, Storage
from . import bounds, probing
from .ledger import Block, Held, Ledger, Planned, no_values, value_bytes
from .steps import Plan, Step


def _is_past_limit(call: Call, outcome: bounds.Outcome) -> bool:
    if call.densified_bytes > call.settings.densify_limit:
        return True
    if outcome.explicit or call.resolved.decision.mode is Mode.FCompute:
        return call.is_too_large(call.limited_bytes)
    return call.is_too_large(max(outcome.computed.nbytes, outcome.returned.nbytes))


def _sharing(resolved: Resolved, out: Spec) -> Sharing:
    """Return what the operator declares that `out` shares, less what this call cannot."""
    op, first = resolved.op, resolved.inputs[0]
    if resolved.decision.mode is Mode.Fallback:
        return Sharing(in_place=False)
    shared = resolved.sharing(out)
    if shared.values is None and shared.pattern is not None:
        source = resolved.inputs[shared.pattern]
        if out.stype == "dense" or not (isinstance(source, Spec) and is_alike(*stand_ins((source, out)))):
            shared = shared._replace(pattern=None)
    if not isinstance(first, Spec):
        return Sharing(pattern=shared.pattern, in_place=False)
    return shared._replace(in_place=shared.in_place and op.update is not None and first.stype == "dense")


def _is_unshared(storage: Storage, held: Held) -> bool:
    """Tell whether a write may go straight into the values, with no copy for a view or a lender."""
    memory = storage.memory
    if memory.borrowed or held.is_view or len(memory.holders or ()) > 1:
        return False
    return all(len(block.users) == 1 for block in held.value_blocks)


def _is_cut_out(nbytes: int, source: Storage, held: Held) -> bool:
    """Tell whether a part of this size is surely copied when it is taken, by `Storage.cut_from`."""
    is_whole = source.stype == "dense" and not (held.is_view or source.memory.borrowed)
    return is_whole and 2 * nbytes < source.nbytes


def _lacks_values(storage: Storage) -> bool:
    """Tell whether an array is planned, or would have to be made dense."""
    return isinstance(storage, Planned) or storage.stype != "dense"


class _Planner(Interpreter):
    """Stands at the bottom of the stack in place of the interpreter that runs kernels."""

    def __init__(self) -> None:
        self.ledger = Ledger()
        self.steps: list[tuple[dict[str, Any], int]] = []  # the fields of each step, and its moment
        self.last_bound = ""  # the latest shape that depended on data
        self._kept: dict[int, tuple[weakref.ref[object], dict[str, Any]]] = {}

    def evaluate(self, call: Call) -> Any:
        if call.resolved.op.kind == "constructor":
            return wrap(self._create(call.params["spec"]))
        return self._external(call) if call.resolved.op.kind == "external" else wrap(self._step(call))

    def write(self, calls: Sequence[Call], then: Callable[[], None] | None) -> None:
        for call in calls:
            result = self._step(call)
            for array in call.into:
                self.changing(array, "_storage", "_version", "_node")
                array._set_storage(result if array is call.into[0] else array._storage)
        if then is not None:
            then()

    def adopt(self, storage: Storage) -> None:
        self.ledger.held_by(storage, is_new=not storage.borrowed)
        self.ledger.tick()

    def need_values(self, storage: Storage) -> None:
        if _lacks_values(storage):
            error = no_values(storage.spec)
            if storage.stype != "dense":
                size = format_bytes(storage.spec.dense_nbytes)
                error.add_note(f"In a real run this line is a fallback, which makes {size} dense.")
            raise error

    def changing(self, owner: object, *names: str) -> None:
        # Neither a planned value nor its owner may be held here, as that would stretch its life.
        key, kept = id(owner), self._kept
        if key not in kept:
            if isinstance(owner, Handle) and isinstance(owner._storage, Planned):
                return
            kept[key] = weakref.ref(owner, lambda _: kept.pop(key, None)), {}
        for name in names:
            value = getattr(owner, name)
            kept[key][1].setdefault(name, copy.copy(value) if isinstance(value, list | dict) else value)

    def restore(self) -> None:
        while self._kept:
            _, (reference, values) = self._kept.popitem()
            if (owner := reference()) is not None:
                for name, value in values.items():
                    object.__setattr__(owner, name, value)

    def _create(self, spec: Spec) -> Storage:
        spec = bounds.bounded(spec, spec.stored)
        storage = Planned(spec, self.ledger.allocate(spec))
        self.ledger.tick()
        return storage

    def _step(self, call: Call) -> Storage:
        resolved, operands = call.resolved, call.operands
        written = [array._storage for array in call.into]
        inputs = tuple(x.spec if isinstance(x, Storage) else x for x in operands)
        specs = [x for x in inputs if isinstance(x, Spec)]
        known = inputs
        if resolved.upper_bound:
            known = (inputs[0], *(bounds.counted(x) for x in operands[1:] if isinstance(x, Storage)))
        outcome = bounds.outcome(resolved, known)
        computed, out = outcome.computed, outcome.returned
        is_fallback = resolved.decision.mode is Mode.Fallback
        copied = specs[1:] if resolved.on_storages else specs
        scratch = sum(x.dense_nbytes for x in copied if x.stype != "dense") if is_fallback else 0
        scratch += computed.nbytes if computed.stype != out.stype else 0
        if written and written[0].dtype != out.dtype:
            scratch += value_bytes(out)
            out = attrs.evolve(out, dtype=written[0].dtype)

        shared = _sharing(resolved, out)
        held = {id(x): self.ledger.held_by(x) for x in (*operands, *written) if isinstance(x, Storage)}
        if call.in_place and shared.in_place and _is_unshared(written[0], held[id(written[0])]):
            result, scratch = Held(held[id(written[0])].value_blocks, []), 0
        else:
            result = self._blocks(shared, out, operands, held)
            # An optimizer's sparse state is rebuilt on the new weight's pattern.
            for state in (x.spec for x in written[1:] if x.stype != "dense"):
                grown = bounds.bounded(state, out.stored * state.size // max(out.size, 1))
                result.may_view |= {Block(self.ledger, max(grown.nbytes - state.nbytes, 0))}
                scratch += state.nbytes

        call.densified_bytes = resolved.densified_bytes
        is_asked_for = resolved.requested is not None and not call.into
        if resolved.op.fill_in and resolved.op.fill_in.bound and not (is_fallback or is_asked_for):
            call.densified_bytes = resolved.op.fill_in.bound(out, *inputs, **resolved.params)
        site = self._note(call, out, _is_past_limit(call, outcome), scratch)
        if resolved.upper_bound:
            self.last_bound = f"{resolved.op.name} at {site} was planned as {out}, which is an upper bound"
        return Planned(out, result)

    def _external(self, call: Call) -> Any:
        """Plan a NumPy function that has no operator, by trying it on samples. On real values, run it."""
        resolved, operands = call.resolved, [x for x in call.operands if isinstance(x, Storage)]
        found = None
        if call.params["pure"] and any(map(_lacks_values, operands)):
            found = probing.results(resolved.op.name, [x.spec for x in operands], call.params["use"])
        if found is None:
            for operand in operands:
                self.need_values(operand)
            return super().evaluate(call)
        kind, specs = found.kind, [bounds.bounded(spec, 0) for spec in found.specs]
        held = [self.ledger.held_by(x) for x in operands]
        blocks = [self.ledger.allocate(spec) for spec in specs]
        if operands[0].stype == "dense" and found.is_view:
            blocks[0].may_view, blocks[0].is_view = held[0].may_view.union(held[0].value_blocks), True
        arrays = [wrap(Planned(*pair)) for pair in zip(specs, blocks, strict=True)]
        nbytes = call.densified_bytes = resolved.densified_bytes
        self._note(call, specs[0], nbytes > call.settings.densify_limit, nbytes)
        return arrays[0] if kind is None else getattr(kind, "_make", tuple)(arrays)

    def _note(self, call: Call, out: Spec, over_limit: bool, scratch: int) -> str:
        """Add a step, and return its site."""
        event = call.event(out)
        fields = attrs.asdict(event, recurse=False) | {"over_limit": over_limit}
        self.steps.append((fields, self.ledger.tick(scratch)))
        return event.site

    def _blocks(self, shared: Sharing, out: Spec, operands: Sequence[Any], held: Mapping[int, Held]) -> Held:
        """Return the blocks of a result: those that it shares, and new ones for the rest."""
        viewed, pattern, maybe = (
            None if position is None else held[id(operands[position])]
            for position in (shared.values, shared.pattern, shared.may_view)
        )
        size = value_bytes(out)
        if maybe and shared.may_view == 0 and _is_cut_out(size, operands[0], maybe):
            maybe = None
        values = viewed.value_blocks if viewed else [Block(self.ledger, size)]
        indices = pattern.pattern_blocks if pattern else [Block(self.ledger, out.nbytes - size)]
        if pattern and out.fill_nbytes:
            indices = [*indices, Block(self.ledger, out.fill_nbytes)]
        result = Held(values, indices, is_view=bool(viewed or maybe))
        if maybe:
            result.may_view = maybe.may_view.union(maybe.value_blocks, maybe.pattern_blocks)
        elif source := viewed or pattern:
            result.may_view = source.may_view
        result.borrowed = bool(viewed or maybe) and operands[0].memory.borrowed
        return result

    def stand_in(self, value: Any) -> Any:
        """Return an Array for a Spec, and any other argument as it is. Real arrays count from the start."""
        if isinstance(value, Spec):
            return wrap(self._create(value))
        if isinstance(value, Handle):
            self.ledger.held_by(value._storage)
        elif isinstance(value, np.ndarray):
            self.ledger.real(value)
        return value

    def finish(self) -> Plan:
        live = self.ledger.close()
        return Plan([Step(**fields, live_bytes=live[moment]) for fields, moment in self.steps], max(live))


def plan(f: Callable[..., Any], /, *specs: Any, **named: Any) -> Plan:
    """Run ``f(*specs, **named)`` on descriptions alone, and return the calls that it would make.

    Each Spec, also within a list, tuple or dict, becomes an Array without data. Real arrays may stand among
    them, or be reached by `f` otherwise: they, their gradients and optimizers are left as they were.
    Nothing is logged or refused. Code that needs a value raises `PlanError`, which names its line.
    """
    if not callable(f):
        raise TypeError(f"plan: the first argument must be a function, not {type(f).__name__}")
    planner = _Planner()
    try:
        specs, named = map_leaves(planner.stand_in, (specs, named))
        with using(current().onto(planner)):
            f(*specs, **named)
        return planner.finish()
    except PlanError as error:
        for step in {step.site: step for step in planner.finish().fallbacks}.values():
            error.add_note(f"Before that: {step}")
        raise
    except ValueError as error:
        if planner.last_bound:
            error.add_note(
                f"{planner.last_bound}. If that is the cause, pass the mask or pattern as a real array."
            )
        raise
    finally:
        planner.restore()

"""A plan of every operator against a real trace, forward and backward, on generated calls."""

import inspect
import warnings

import attrs
import hypothesis
import numpy as np
import pytest

import sparsedispatch as sd
from sparsedispatch.ops.elementwise.rule import ElementwiseRule

from .cases import all_cases
from .support import memory
from .support.registry import BUILT_IN

EXAMPLES = hypothesis.settings().max_examples
REFUSALS = (IndexError, OverflowError, TypeError, ValueError)


def finite(operand):
    return attrs.evolve(operand, values=np.where(np.isfinite(operand.values), operand.values, True))


def program(case, op, stored_only):
    """Return a function that makes the call, and takes the gradients of its floating-point operands."""

    def run(*arrays):
        pairs = zip(arrays, case.operands, strict=True)
        leaves = [x for x, operand in pairs if x.dtype.kind == "f" and not operand.fixed]
        if op.grads is None or case.call is not None or any(x.dtype.kind == "c" for x in arrays):
            leaves = []
        for x in leaves:
            x.attach_grad(stored_only=stored_only and x.stype != "dense")
        with sd.record():
            result = case.run(op, arrays)
        first = result[0] if isinstance(result, tuple) and result else result
        if leaves and first.dtype.kind == "f":
            first.backward()
        return result

    return run


def kind(spec):
    return spec.stype, spec.dtype, spec.ndim, spec.transposed


def assert_foresees(steps, events, is_finite):
    assert [(s.op, s.mode, s.filename, s.lineno) for s in steps] == [
        (e.op, e.mode, e.filename, e.lineno) for e in events
    ]
    is_exact = True
    for step, event in zip(steps, events, strict=True):
        is_exact = is_exact and not depends_on_data(event)
        for planned, real in zip((*step.inputs, step.output), (*event.inputs, event.output), strict=True):
            assert kind(planned) == kind(real), event
            assert planned.shape == real.shape or not is_exact, event
            if is_finite:
                assert all(map(int.__ge__, planned.shape, real.shape)), event
                assert planned.stored >= real.stored, event
                assert planned.nbytes >= real.nbytes or not real.size, event
        if event.mode == "Fallback" and is_exact:
            assert (step.densified_bytes, step.advice) == (event.densified_bytes, event.advice)


def depends_on_data(event):
    has_mask = event.op in ("getitem", "setitem") and any(x.dtype == bool for x in event.inputs[1:])
    return has_mask or event.op in ("nonzero", "stored_values")


def held_bytes(arrays):
    return memory.held_bytes(x._storage for x in arrays)


def assert_memory_is_bounded(case, op, operands):
    """What operands and result hold is foreseen, and so is what a result keeps alive on its own."""

    def call(arrays):
        result = case.run(op, arrays)
        return [x for x in (result if isinstance(result, tuple) else [result]) if isinstance(x, sd.Array)]

    def planned(arrays):
        results = call(arrays)
        sd.zeros(0).copy()
        arrays.clear()
        sd.zeros(0).copy()
        return results

    arrays = [operand.build() for operand in operands]
    specs = [x.spec for x in arrays]
    # A constructor may hand out a view of a larger buffer, which a Spec cannot know of.
    slack = max(0, held_bytes(arrays) - sum(x.nbytes for x in arrays))
    results = call(arrays)
    if all(x.size for x in (*arrays, *results)):
        both, alone = sd.plan(planned, specs).events[-2:]
        assert both.live_bytes + slack >= held_bytes([*arrays, *results])
        assert alone.live_bytes + slack >= held_bytes(results)


@pytest.mark.parametrize("name", sorted(all_cases()))
def test_plan_foresees_the_trace(name):
    op, compared = BUILT_IN[name], []

    # The element-wise operators are many, and share one rule and one bound.
    @hypothesis.settings(
        max_examples=EXAMPLES // 4 if isinstance(inspect.unwrap(op.rule), ElementwiseRule) else EXAMPLES
    )
    @hypothesis.given(all_cases()[name])
    def check(case):
        operands = [finite(operand) for operand in case.operands]
        if name == "with_data" and not operands[0].values.size:
            return  # A Spec counts elements, so it cannot tell how many empty rows are stored.
        arrays = [operand.build() for operand in operands]
        specs = [x.spec for x in arrays]
        run = program(case, op, stored_only=len(compared) % 3 == 2)
        try:
            with sd.trace() as calls:
                result = run(*arrays)
        except REFUSALS:
            return
        # Finite operands can still give nan, as in 0 / 0, and the bounds do not cover that.
        outputs = [*(result if isinstance(result, tuple) else [result]), *(x.grad for x in arrays)]
        is_finite = all(np.isfinite(x.to_numpy()).all() for x in outputs if isinstance(x, sd.Array))
        is_finite = is_finite and all(event.mode == "Fallback" for event in calls.fallbacks)
        # What a mask selects can match an operand's length only if the mask is known.
        pairs = zip(operands, specs, strict=True)
        given = [x.build() if name == "scatter_add" and x.fixed else spec for x, spec in pairs]
        assert_foresees(sd.plan(run, *given).events, calls.events, is_finite)
        if is_finite:
            assert_memory_is_bounded(case, op, operands)
        compared.append(case)

    with sd.config(fallback="ignore"), np.errstate(all="ignore"), warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)
        warnings.simplefilter("ignore", np.exceptions.ComplexWarning)
        check()
    assert compared, "every generated call was refused"

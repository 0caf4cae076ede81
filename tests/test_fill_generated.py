"""Every operator on csr_fill operands, and under keep_sparse: values, plans and gradients."""

import inspect
import warnings

import attrs
import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

import sparsedispatch as sd
from sparsedispatch.algorithms import convert
from sparsedispatch.ops.elementwise.rule import ElementwiseRule

from .cases import all_cases
from .support.checks import assert_equals
from .support.fills import FilledOperand, with_fill, with_fills
from .support.registry import BUILT_IN
from .test_gradients import has_formula, parts, smooth
from .test_plan_parity import assert_foresees, program

REFUSALS = (IndexError, OverflowError, TypeError, ValueError)
# They read the pattern of an operand, and so refuse a csr_fill there.
ABOUT_PATTERN = {
    *("aggregate", "edge_dot", "edge_softmax", "eliminate_zeros", "keep_top", "matmul_top"),
    *("log_softmax", "sampled_matmul", "softmax", "sparse_mask", "stored_values", "with_data"),
    *(name for name in BUILT_IN if name.endswith("_update")),
}
NAMES = sorted(all_cases())


@pytest.fixture(autouse=True)
def quiet():
    with sd.config(fallback="ignore"), np.errstate(all="ignore"), warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)
        warnings.simplefilter("ignore", np.exceptions.ComplexWarning)
        yield


def for_cases(name, check, share=1):
    """Call ``check(case, rng)`` on generated calls. The many element-wise operators share their code."""
    share *= 3 if isinstance(inspect.unwrap(BUILT_IN[name].rule), ElementwiseRule) else 1

    @settings(max_examples=max(settings().max_examples // share, 1), phases=[Phase.generate])
    @given(all_cases()[name], st.integers(0, 2**32))
    def run(case, seed):
        check(case, np.random.default_rng(seed))

    run()


def is_refusal(name, error):
    return name in ABOUT_PATTERN and isinstance(error, TypeError) and "csr_fill" in str(error)


@pytest.mark.parametrize("name", NAMES)
def test_values_are_numpys(name, monkeypatch):
    seen, made_dense, to_dense = [], [], convert.to_dense
    monkeypatch.setattr(convert, "to_dense", lambda x: made_dense.append(x) or to_dense(x))

    def check(case, rng):
        operands = with_fills(case.operands, rng) if rng.random() < 0.8 else case.operands
        try:
            expected = case.expected([x.values.copy() for x in operands])
        except REFUSALS:
            return
        if np.ndim(parts(expected)[0]) == 2 and case.call is None and name != "cast_storage":
            case = attrs.evolve(case, stype="csr_fill") if rng.random() < 0.2 else case
        arrays = [x.build() for x in operands]
        made_dense.clear()
        try:
            with sd.trace() as calls, sd.config(keep_sparse=bool(rng.random() < 0.5)):
                result = case.run(BUILT_IN[name], arrays)
        except TypeError as error:
            if not is_refusal(name, error):
                raise
        else:
            if name != "cast_storage" and not calls.fallbacks:
                matrices = [x._storage for x in arrays if x.stype == "csr_fill" and min(x.shape) > 1]
                assert not any(x is y for x in matrices for y in made_dense), "an operand was made dense"
            assert_equals(result, expected, case.rounding and 4 * case.rounding)
            if isinstance(result, sd.Array) and case.call is None:
                assert calls.events[-1].output == result.spec
                assert case.stype in (None, result.stype)
        for array, operand in zip(arrays, operands, strict=True):
            assert_equals(array, operand.values)
        seen.append(case)

    for_cases(name, check)
    assert seen


@pytest.mark.parametrize("name", NAMES)
def test_a_plan_foresees_the_trace(name):
    seen = []

    def check(case, rng):
        operands = [
            attrs.evolve(x, values=np.where(np.isfinite(x.values), x.values, True)) for x in case.operands
        ]
        arrays = [x.build() for x in with_fills(operands, rng, special=False)]
        specs, run = [x.spec for x in arrays], program(case, BUILT_IN[name], stored_only=False)
        seen.append(case)
        if name in ("scatter_add", "with_data") and not all(x.size and x.dtype != bool for x in arrays):
            return  # What a mask selects, or how many empty rows are stored, is not in a Spec.
        with sd.config(keep_sparse=bool(rng.random() < 0.5)):
            try:
                with sd.trace() as calls:
                    result = run(*arrays)
            except REFUSALS:
                return
            steps = sd.plan(run, *specs).events
        outputs = [x for x in (*parts(result), *(x.grad for x in arrays)) if isinstance(x, sd.Array)]
        is_finite = all(np.isfinite(x.to_numpy()).all() for x in outputs)
        assert_foresees(steps, calls.events, is_finite and all(e.mode == "Fallback" for e in calls.fallbacks))
        for step, event in zip(steps, calls.events, strict=True):
            assert step.output.fill_kind == event.output.fill_kind or step.output.shape != event.output.shape

    for_cases(name, check, share=2)
    assert seen


def gradients(case, name, operands, rng, sparse):
    """Return the gradients of what each operand is made of: its entries and its fill, or all of it."""
    leaves, arrays = [], []
    with sd.record(), sd.config(keep_sparse=sparse):
        for x in operands:
            if not isinstance(x, FilledOperand) or x.fixed:
                arrays.append(x.build() if sparse or x.fixed else sd.array(x.values))
                if not x.fixed:
                    arrays[-1].attach_grad()
                    leaves.append(arrays[-1])
                continue
            entries, fill = x.entries if sparse else sd.array(x.values), sd.array(x.fill)
            entries.attach_grad(stored_only=sparse)
            fill.attach_grad()
            leaves += [entries, fill]
            marks = x.entries.with_data(np.ones(x.stored.sum(), bool)) if sparse else x.stored
            arrays.append(sd.where(marks, entries, fill, stype="csr_fill" if sparse else None))
        result = parts(case.run(BUILT_IN[name], arrays))[0]
    if result._node is None or result.dtype != np.float64:
        return []
    result.backward(rng.uniform(0.5, 2, result.shape) if rng.random() < 0.7 else None)
    return [np.zeros(x.shape) if x.grad is None else x.grad.to_numpy() for x in leaves]


PATTERN_VALUED = {"aggregate", "keep_top", "matmul_top", "stored_values"}


@pytest.mark.parametrize("name", [n for n in NAMES if has_formula(BUILT_IN[n]) and n not in PATTERN_VALUED])
def test_gradients_are_those_of_dense_equals(name):
    seen = []

    def check(case, rng):
        operands = with_fills([smooth(x, case.domain, rng) for x in case.operands], rng, special=False)
        operands = [
            with_fill(x, rng.uniform(*case.domain, x.fill.shape))
            if x.stype == "csr_fill" and not x.fixed
            else x
            for x in operands
        ]
        seen.append(case)
        try:
            expected = parts(case.expected([x.values.copy() for x in operands]))[0]
            if case.kwargs.get("stored_only") or not np.isfinite(expected).all():
                return
        except REFUSALS:
            return
        case, seed = attrs.evolve(case, stype=None), rng.integers(1 << 30)
        try:
            found, dense = (
                gradients(case, name, operands, np.random.default_rng(seed), s) for s in (True, False)
            )
        except TypeError as error:
            if not is_refusal(name, error):
                raise
            return
        for ours, theirs in zip(found, dense, strict=True):
            is_finite = np.isfinite(theirs)
            np.testing.assert_allclose(ours[is_finite], theirs[is_finite], rtol=1e-7, atol=1e-9)

    for_cases(name, check, share=2)
    assert seen

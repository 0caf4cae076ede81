"""Every declared gradient against finite differences of the NumPy reference."""

import warnings

import attrs
import numpy as np
import pytest
from hypothesis import given

import sparsedispatch as sd

from .cases import all_cases
from .support.checks import assert_canonical
from .support.registry import BUILT_IN

STEP = 1e-6


def has_formula(op):
    return op.grads is not None and (not isinstance(op.grads, tuple | list) or any(op.grads))


def smooth(operand, domain, rng):
    """Keep the pattern, and store float64 values without ties."""
    if operand.fixed:
        return operand
    return attrs.evolve(operand, values=np.where(operand.stored, rng.uniform(*domain, operand.shape), 0.0))


def parts(result):
    return result if isinstance(result, tuple) else (result,)


def slopes(case, values, position, part, head):
    """Return central differences, and where the function is smooth enough for them to mean something."""
    centre = parts(case.expected([v.copy() for v in values]))[part]
    found = np.empty((2, *values[position].shape))
    for index in np.ndindex(values[position].shape):
        for side, step in enumerate((STEP, -STEP)):
            moved = [v.copy() for v in values]
            moved[position][index] += step
            found[(side, *index)] = np.sum(head * (parts(case.expected(moved))[part] - centre)) / step
    is_continuous = (np.abs(found) < 0.01 / STEP).all(axis=0)  # An odd jump looks alike from both sides.
    return found.mean(axis=0), is_continuous & np.isclose(*found, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("name", sorted(name for name in all_cases() if has_formula(BUILT_IN[name])))
def test_gradient_matches_finite_differences(name):
    non_zero = []

    @given(all_cases()[name])
    def check(case):
        rng = np.random.default_rng(0)
        operands = [smooth(operand, case.domain, rng) for operand in case.operands]
        values = [operand.values for operand in operands]
        try:
            expected = parts(case.expected([v.copy() for v in values]))
        except (IndexError, OverflowError, TypeError, ValueError):
            return
        for part, reference in enumerate(map(np.asarray, expected)):
            varied = [k for k, operand in enumerate(operands) if not operand.fixed]
            if reference.dtype != np.float64 or not np.isfinite(reference).all() or not varied:
                continue
            arrays = [operand.build() for operand in operands]
            stored_only = {k: operands[k].stype != "dense" and rng.random() < 0.3 for k in varied}
            for k in varied:
                arrays[k].attach_grad(stored_only=stored_only[k])
            with sd.record():
                result = parts(case.run(BUILT_IN[name], arrays))[part]
            head = rng.uniform(0.5, 2, reference.shape) * (rng.random(reference.shape) < 0.8)
            stypes = ("dense", "row_sparse", "csr")[: 1 + bool(head.ndim) + (head.ndim == 2)]
            result.backward(sd.array(head, stype=str(rng.choice(stypes))))
            for k in varied:
                grad = arrays[k].grad
                assert_canonical(grad)
                assert (grad.shape, grad.dtype) == (values[k].shape, np.float64)
                slope, is_smooth = slopes(case, values, k, part, head)
                if stored_only[k]:
                    assert not grad.to_numpy()[~operands[k].stored].any()
                    is_smooth = is_smooth & operands[k].stored
                # At a singular point, the chain rule gives nan where a limit may exist.
                is_smooth = is_smooth & (operands[k].stored | np.isfinite(grad.to_numpy()))
                np.testing.assert_allclose(grad.to_numpy()[is_smooth], slope[is_smooth], rtol=1e-4, atol=1e-4)
                non_zero.extend(slope[is_smooth].nonzero()[0])

    with sd.config(fallback="ignore"), np.errstate(all="ignore"), warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)
        check()
    assert non_zero, "no slope was compared"

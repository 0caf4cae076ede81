"""No storage type changes a gradient: for every operator, where it is nan or inf too."""

import warnings

import attrs
import numpy as np
import pytest
from hypothesis import Phase, given, settings

import sparsedispatch as sd

from .cases import all_cases
from .support.operands import Operand
from .support.registry import BUILT_IN
from .test_gradients import has_formula, parts

# Their values depend on which entries are stored, so a dense equal gives others.
ABOUT_PATTERN = {"aggregate", "keep_top", "matmul_top", "stored_values"}
DIFFERENTIABLE = sorted(name for name in all_cases().keys() - ABOUT_PATTERN if has_formula(BUILT_IN[name]))
REFUSALS = (IndexError, OverflowError, TypeError, ValueError)


@pytest.fixture(autouse=True)
def quiet():
    with sd.config(fallback="ignore"), np.errstate(all="ignore"), warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)
        yield


def awkward(stored, rng):
    """Return float64 values that are plain, or include those where slopes are singular, or nan and inf."""
    special = [[0.5], [0, 1, -1], [np.nan, np.inf, -np.inf]][rng.integers(3)]
    values = np.where(
        rng.random(stored.shape) < 0.25, rng.choice(special, stored.shape), rng.random(stored.shape)
    )
    return np.where(stored, values, 0.0)


def random_head(shape, rng):
    stype = str(rng.choice(["dense", "row_sparse", "csr"][: 1 + bool(shape) + (len(shape) == 2)]))
    varies = shape if stype == "csr" else shape[:1] + (1,) * (len(shape) - 1)
    stored = np.broadcast_to((rng.random(varies) < 0.5) | (stype == "dense"), shape)
    return Operand(awkward(stored, rng), stype, stored)


def gradients(case, name, arrays, varied, head):
    for position in varied:
        arrays[position].attach_grad()
    with sd.record():
        result = parts(case.run(BUILT_IN[name], arrays))[0]
    if result._node is None or result.dtype != np.float64:
        return []
    result.backward(head(result.shape))
    return [arrays[position].grad.to_numpy() for position in varied]


@pytest.mark.parametrize("name", DIFFERENTIABLE)
def test_the_gradient_of_a_sparse_array_is_that_of_its_dense_equal(name):
    compared = []

    @settings(max_examples=max(settings().max_examples // 3, 1), phases=[Phase.generate])
    @given(all_cases()[name])
    def check(case):
        if case.kwargs.get("stored_only"):
            return
        rng = np.random.default_rng(len(compared))
        operands = [x if x.fixed else attrs.evolve(x, values=awkward(x.stored, rng)) for x in case.operands]
        varied = [position for position, x in enumerate(operands) if not x.fixed]
        try:
            shape = np.shape(parts(case.expected([x.values.copy() for x in operands]))[0])
        except REFUSALS:
            return
        head = random_head(shape, rng)
        as_dense = [x.build() if x.fixed else sd.array(x.values) for x in operands]
        expected = gradients(attrs.evolve(case, stype=None), name, as_dense, varied, lambda _: head.values)
        found = gradients(case, name, [x.build() for x in operands], varied, lambda _: head.build())
        for sparse, dense in zip(found, expected, strict=True):
            np.testing.assert_allclose(sparse, dense, rtol=1e-7, atol=1e-9, err_msg=f"{operands}\n{head}")
            compared.append(name)

    check()
    assert compared

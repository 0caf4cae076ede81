"""The tape lets go of the large values that backward does not read, which changes no gradient."""

import math

import numpy as np
import pytest
from hypothesis import given

import sparsedispatch as sd
from sparsedispatch.autograd import tape

from .cases import all_cases
from .support.registry import BUILT_IN
from .support.tracing import peak_bytes
from .test_gradients_storage import REFUSALS, random_head


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("name", sorted({op.name for op in BUILT_IN.values() if op.unread}))
def test_no_gradient_reads_what_was_let_go(name):
    compared = []

    def gradients(case, values, least):
        def f(leaves):
            return case.run(
                BUILT_IN[name], [leaves.get(k, x) * 1 for k, x in enumerate(map(sd.array, values))]
            )

        leaves = {k: sd.array(x) for k, x in enumerate(values) if x.dtype.kind == "f"}
        for x in leaves.values():
            x.attach_grad()
        with pytest.MonkeyPatch.context() as patch, sd.record():
            patch.setattr(tape, "WORTH_FREEING", least)
            result = f(leaves)
        if result._node is None or result.dtype.kind != "f":
            return []
        result.backward(random_head(result.shape, np.random.default_rng(len(compared))).build())
        return [x.grad.to_numpy() for x in leaves.values()]

    @given(all_cases()[name])
    def check(case):
        rng = np.random.default_rng(0)
        values = [np.asarray(x.values if x.fixed else rng.normal(size=x.shape)) for x in case.operands]
        try:
            expected = gradients(case, values, math.inf)
        except (*REFUSALS, RuntimeError):
            return
        np.testing.assert_equal(gradients(case, values, 0), expected)
        compared.extend(expected)

    with sd.config(fallback="ignore"):
        check()
    assert compared


@pytest.mark.parametrize("path", ["small"], indirect=True)
def test_a_layer_keeps_one_array(path, rng):
    x, w = sd.array(rng.normal(size=(tape.WORTH_FREEING, 4))), sd.array(rng.normal(size=(4, 4)))

    def network(w):
        h = x
        for _ in range(10):
            h = sd.relu(h @ w + w[0])
        return h.sum()

    assert 10 * x.nbytes < peak_bytes(lambda: sd.grad(network)(w)) < 15 * x.nbytes
    assert 10 * x.nbytes < sd.plan(sd.grad(network), w).peak_bytes < 16 * x.nbytes


def test_writes_to_large_values_keep_the_gradient_right(rng):
    x = rng.normal(size=(tape.WORTH_FREEING, 2))

    def f(w):
        h = w * x
        h += h * h
        doubled = h + h
        h *= 3
        return doubled + h

    np.testing.assert_allclose(sd.grad(f)(np.ones(2)).to_numpy(), (5 * (x + 2 * x * x)).sum(axis=0))

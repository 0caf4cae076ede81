"""The short ways through `apply` give what the long one gives, and loops resolve each call once."""

import itertools

import numpy as np
import pytest

import sparsedispatch as sd
from sparsedispatch.core.interpreter import RUN

from .support.checks import assert_equals
from .support.registry import BUILT_IN

UFUNCS = [op for op in BUILT_IN.values() if isinstance(op.dense, np.ufunc)]
VALUES = np.arange(12.0).reshape(3, 4)
OTHERS = [
    sd.array(np.int8([[1, -2], [0, 3]])),
    sd.array(np.float32(2)),
    sd.array(np.ones(3)),
    np.array([1.5, 2], ">f8"),
    np.array(["a", "b"]),
    np.array([1, 2], object),
    *(-1, 300, 2**63, 2**70, 0.5, True, np.float16(2)),
]


def outcome(call, *operands):
    try:
        with np.errstate(all="ignore"):
            results = call(*operands)
    except Exception as error:
        return type(error), str(error)
    return [(x.spec, str(x.tolist())) for x in (results if isinstance(results, tuple) else [results])]


@pytest.mark.parametrize("op", UFUNCS, ids=lambda op: op.name)
def test_a_ufunc_gives_the_same_results_and_errors_when_watched(op):
    pairs = [(OTHERS[0], x)[:: 1 if k % 2 else -1] for k, x in enumerate(OTHERS)] + [(2, 0.5), (2**63, 1)]
    for operands in pairs if op.dense.nin == 2 else zip(OTHERS):
        with sd.trace():
            watched = outcome(op, *operands)
        assert outcome(op, *operands) == watched, operands


ARGUMENTS = [
    *[(), (0,), (-1,), (5,), ((0, 1),), ((1, 1),), (1.5,), ((2, -1),), ((4, 5),), ("float32",), ("U3",)],
    *[
        (x,)
        for x in (np.array([1, 0]), np.array([9]), np.array([True, False]), np.s_[::-1, None], np.s_[9:, 0])
    ],
    *[(np.array([1, 0]), 0), (OTHERS[0],), (OTHERS[0], 2**70), (2**70, 2**70), (0.5, OTHERS[2])],
]
DIRECT = [op for op in BUILT_IN.values() if op.direct and op not in UFUNCS]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("op", DIRECT, ids=lambda op: op.name)
def test_a_direct_call_gives_the_same_results_and_errors_when_watched(op):
    firsts = [*OTHERS[:2], sd.array(VALUES), sd.array(np.empty((0, 2))), VALUES.T, 2.5]
    for x, args in itertools.product(firsts, ARGUMENTS):
        with sd.trace():
            watched = outcome(op, x, *args)
        assert outcome(op, x, *args) == watched, (x, args)


@pytest.mark.parametrize("name", ["__iadd__", "__isub__", "__imul__", "__itruediv__"])
def test_a_direct_write_gives_the_same_results_and_errors_when_watched(name):
    for target, other in itertools.product(OTHERS[:3], OTHERS):
        with sd.trace():
            watched = outcome(getattr(target.copy(), name), other)
        assert outcome(getattr(target.copy(), name), other) == watched, (target, other)


@pytest.mark.parametrize(
    "view", [lambda x: x.T, lambda x: x.reshape(-1), lambda x: x[1:], lambda x: x.astype(float, copy=False)]
)
def test_a_write_to_a_direct_view_or_its_source_spares_the_other(view):
    x = sd.array(VALUES)
    first, second = view(x), view(x)
    first += 1
    x *= 2
    assert_equals(first, view(VALUES) + 1)
    assert_equals(second, view(VALUES))
    assert_equals(x, VALUES * 2)


@pytest.mark.parametrize("view", [sd.transpose, lambda x: sd.astype(x, float, copy=False)])
def test_a_write_to_a_direct_view_spares_the_ndarray_behind_it(view):
    values = VALUES.copy()
    view(values).__iadd__(1)
    np.testing.assert_array_equal(values, VALUES)


KEYS = [0, -3, (1, 2), (-1,), (), slice(1, None), slice(-9, 2), slice(2, 1), slice(None)]


@pytest.mark.parametrize("key", KEYS, ids=str)
def test_plain_keys_read_write_plan_and_differentiate_as_in_numpy(key):
    x, written, gradient = sd.array(VALUES), VALUES.copy(), np.zeros((3, 4))
    part = x[key]
    x[key] = written[key] = np.inf
    gradient[key] = 1
    assert_equals(part, VALUES[key])
    assert_equals(x, written)
    assert np.isnan((sd.zeros((1, 3), stype="csr") @ x).to_numpy()).any() == bool(gradient.any())
    assert sd.plan(lambda x: x[key], x.spec).events[0].output.shape == part.shape

    def cleared(x):
        y = x * 1
        y[key] = 0
        return y.sum()

    assert_equals(sd.grad(lambda x: x[key].sum())(VALUES), gradient)
    assert_equals(sd.grad(cleared)(VALUES), 1 - gradient)


@pytest.mark.parametrize("key", [3, -4, (0, 4), (0, 0, 0)], ids=str)
def test_a_place_out_of_bounds_is_refused_also_in_a_plan(key):
    for call in (lambda x: x[key], lambda x: x.__setitem__(key, 1)):
        with pytest.raises(IndexError):
            call(sd.array(VALUES))
        with pytest.raises(IndexError):
            sd.plan(call, sd.Spec((3, 4), float))


def test_a_loop_over_places_and_numbers_adds_no_decisions():
    x = sd.array(VALUES)

    def step(i, j):
        x[i, j] = float(x[i][j] + x[i, j] + x[i : i + 1].sum())
        x.__imul__(1 / (2 + i + j))
        sd.where(x > i, x, j)

    RUN.decisions.clear()
    step(0, 0)
    known = len(RUN.decisions)
    for i, j in itertools.product(range(3), range(4)):
        step(i, j)
    assert len(RUN.decisions) == known > 0


def test_buffers_follow_a_write():
    x = sd.array(np.eye(2), stype="csr")
    before = x.data, x.indices, x.indptr
    x[0, 1] = 5
    assert [part.tolist() for part in (x.data, x.indices, x.indptr)] == [[1, 5, 1], [0, 1, 1], [0, 2, 3]]
    x[0, 1] = 7
    assert (x.data.tolist(), before[0].tolist()) == ([1, 7, 1], [1, 1])


def test_a_decision_for_one_device_does_not_serve_another():
    specs = [sd.Spec((4, 4), float, "csr", device=device) for device in ("cpu", "gpu", "cpu")]
    modes = [sd.plan(sd.sin, spec).events[0].mode for spec in specs]
    assert modes == ["FComputeEx", "Fallback", "FComputeEx"]

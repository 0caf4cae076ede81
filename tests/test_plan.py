"""What a plan does with whole programs. tests/test_plan_parity.py covers each operator."""

import copy
import logging
import sys

import numpy as np
import pytest

import sparsedispatch as sd

from .support.memory import array_memory
from .support.registry import BUILT_IN, scaled_call
from .support.tracing import allocations

HUGE = sd.Spec((10**8, 10**8), "float32", "csr", nnz=10**9)
MB = sd.Spec((1000, 125), "float64")


def test_a_huge_plan_allocates_nothing_and_marks_what_passes_the_limit(caplog):
    def program(x):
        p = x / x.sum(axis=1, keepdims=True)
        return sd.exp(p).sum()

    logged = caplog.at_level(logging.DEBUG)
    with allocations() as seen, sd.config(fallback="raise"), sd.trace() as calls, logged:
        plan = sd.plan(program, HUGE)
    assert seen.peak < 2**20
    assert (calls.events, caplog.records) == ([], [])
    assert [(step.op, step.mode, step.over_limit) for step in plan.events] == [
        ("sum", "FComputeEx", False),
        ("divide", "FComputeEx", False),
        ("exp", "Fallback", True),
        ("sum", "FCompute", False),
    ]
    _, divide, exp, _ = plan.events
    assert plan.fallbacks == plan.over_limit == [exp]
    assert (divide.stored, divide.nbytes) == (10**9, 8 * 10**9 + 4 * (10**8 + 1))
    assert (exp.densified_bytes, exp.lineno) == (4 * 10**16, program.__code__.co_firstlineno + 2)
    assert 8 * 10**16 < plan.peak_bytes < 8.001e16
    assert "past densify_limit" in str(plan) and exp.advice in str(plan) and "Would make 35.5 PiB" in str(exp)


@pytest.mark.parametrize("stype", ["csr", "row_sparse", "dense"])
def test_no_operator_or_gradient_allocates_in_a_huge_plan(stype):
    def call(op, *args, **kwargs):
        leaves = [x for x in args if isinstance(x, sd.Array) and x.dtype.kind == "f" and op.grads is not None]
        for x in leaves:
            x.attach_grad()
        with sd.record():
            result = op(*args, **kwargs)
        if leaves and isinstance(result, sd.Array) and result.dtype.kind == "f":
            result.backward()

    failures = {}
    with allocations() as seen:
        for op in BUILT_IN.values():
            args, kwargs = scaled_call(op, stype, 10**8, stored=10**9)
            try:
                assert sd.plan(call, op, *args, **kwargs).events
            except Exception as error:
                failures[op.name] = error
    assert failures == {}
    assert seen.peak < 30e6  # SciPy's import takes most of that.


@pytest.mark.parametrize(
    ("call", "is_refused"),
    [
        (lambda x, w: sd.cos(x), True),
        (lambda x, w: x @ w, True),
        (lambda x, w: x.tostype("dense"), False),
        (lambda x, w: x * 2, False),
        (lambda x, w: w.T @ w, False),
    ],
)
def test_a_step_is_marked_just_when_a_real_run_is_refused(call, is_refused):
    x, w = sd.eye(300, 10), sd.array(np.ones((10, 50)))
    with sd.config(densify_limit=20_000, fallback="ignore"):
        assert bool(sd.plan(call, x.spec, w.spec).over_limit) == is_refused
        try:
            call(x, w)
        except sd.DensifyError:
            assert is_refused
        else:
            assert not is_refused


@pytest.mark.parametrize(
    "needs_a_value",
    [
        lambda x: 1 if x.sum() > 0 else 0,
        lambda x: float(x.sum()),
        lambda x: f"{x.sum():.2f}",
        lambda x: x.to_numpy(),
        lambda x: x.to_scipy(),
        lambda x: x.indices,
        lambda x: np.asarray(x),
        lambda x: np.unique(x),
        lambda x: np.unique(x != 0),
        lambda x: np.linalg.eig(x),
        lambda x: np.real_if_close(x * 1j),
        lambda x: np.savetxt("never_written", x),
        lambda x: np.save("never_written", x),
        lambda x: np.cumsum(x[:2, :2], out=np.empty(4)),
        lambda x: np.asarray(sd.csr(([1.0], ([0], [0])), shape=(2, 10**10))),
        lambda x: range(x.argmax()),
    ],
)
def test_code_that_needs_a_value_is_named(needs_a_value):
    with pytest.raises(sd.PlanError, match=rf"test_plan\.py:{needs_a_value.__code__.co_firstlineno} needs"):
        sd.plan(needs_a_value, HUGE)


def test_pythons_copy_is_planned_as_the_operator():
    assert [event.op for event in sd.plan(copy.deepcopy, HUGE).events] == ["copy"]


def test_the_error_keeps_what_the_plan_has_found():
    with pytest.raises(sd.PlanError) as caught:
        sd.plan(lambda x: (x + 1, np.linalg.eig(x)), HUGE)
    own, earlier = caught.value.__notes__
    assert "makes 35.5 PiB dense" in own and earlier.startswith("Before that: Fallback add(csr")


@pytest.mark.parametrize(
    "call",
    [
        np.sort,
        np.cumsum,
        np.cov,
        np.linalg.svd,
        np.maximum.accumulate,
        lambda x: np.sinc(x.tostype("dense")),
        lambda x: np.argsort(x, axis=0),
        lambda x: np.median(x, axis=1, keepdims=True),
        lambda x: np.quantile(x, [0.25, 0.5, 0.75], axis=0),
        lambda x: np.einsum("ij,kj->ik", x, x[:2]),
        lambda x: np.kron(x, x[:4]),
        lambda x: np.linalg.qr(x).R,
        lambda x: np.partition(x, 1),
        lambda x: np.fft.fft2(x),
    ],
)
def test_a_numpy_function_without_an_operator_is_planned(call):
    def program(x):
        result = call(x)
        return [part * 2 for part in (result if isinstance(result, tuple) else [result])]

    def facts(events):
        return [(e.op, e.mode, e.output.shape, e.output.dtype, e.densified_bytes, e.advice) for e in events]

    x = sd.random((35, 10), 0.3, seed=0).astype("float32")
    with sd.config(fallback="ignore"), sd.trace() as calls, array_memory(x) as readings:
        program(x)
    plan = sd.plan(program, x.spec)
    assert facts(plan.events) == facts(sd.plan(program, x).events) == facts(calls.events)
    assert plan.peak_bytes >= max(readings)


def test_a_plan_goes_on_past_a_huge_fallback():
    plan = sd.plan(lambda x: np.argsort(x)[:, -3:].sum(), HUGE)
    assert [step.op for step in plan.events] == ["argsort", "getitem", "sum"]
    assert plan.fallbacks == plan.over_limit == plan.events[:1]


def test_specs_stand_anywhere_among_the_arguments():
    def program(pair, named, scale, *, last):
        return (pair[0] + pair[1]) * named["row"] * scale + last

    x = sd.Spec((4, 5), "float32", "csr", nnz=3)
    plan = sd.plan(program, [x, sd.eye(4, 5, dtype="float32")], {"row": np.ones(5)}, 2, last=x)
    assert [(step.output.stype, step.stored) for step in plan.events] == [("csr", 7)] * 3 + [("csr", 10)]


def test_a_shape_that_depends_on_data_is_bounded_by_what_is_stored():
    plan = sd.plan(lambda x: (sd.stored_values(x), x.nonzero()), HUGE)
    assert [step.output.shape for step in plan.events] == [(10**9,)] * 3


def test_a_real_mask_selects_an_exact_length():
    mask = np.array([True, False, True, False, False])

    def program(x, chosen):
        return x[chosen] - np.ones((2, 3))

    x = sd.Spec((5, 3), "float64", "csr", nnz=4)
    assert sd.plan(program, x, mask).events[0].output.shape == (2, 3)
    with pytest.raises(ValueError, match=r"getitem at test_plan.py:\d+ was planned as csr float64\[5, 3\]"):
        sd.plan(program, x, sd.Spec((5,), bool))


def test_values_tell_how_much_a_bounded_pattern_stores():
    def program(a, weights):
        weights.attach_grad()
        with sd.record():
            loss = (a + a.T).with_data(weights).sum()
        loss.backward()
        assert weights.grad.shape == (15,)

    plan = sd.plan(program, sd.Spec((9, 9), "float64", "csr", nnz=10), sd.Spec((15,), "float64"))
    assert [step.stored for step in plan.events[1:3]] == [20, 15]


def test_constructors_are_planned():
    plan = sd.plan(lambda: sd.eye(10**11) + sd.random((10**11, 10**11), 1e-12) + sd.zeros(10**11, "float32"))
    assert plan.events[0].stored == 10**11 + 10**10


def test_users_operators():
    gate = sd.register(
        "planned_gate", lambda x, y: x * np.tanh(y), sd.rules.allow_dense_input(), {("csr", "csr"): max}
    )
    (step,) = sd.plan(gate, HUGE, HUGE).events
    assert (step.mode, step.output) == ("FComputeEx", sd.Spec(HUGE.shape, "float32", "csr", 2 * 10**9))
    with pytest.raises(sd.PlanError, match="result="):
        sd.plan(sd.register("planned_trace", np.trace), HUGE)
    described = sd.register("described_trace", np.trace, result=lambda x: sd.Spec((), x.dtype))
    assert sd.plan(described, HUGE).events[0].output.shape == ()


def make_trainer(stype, rng):
    w = sd.array(rng.random((4000, 8)), stype=stype)
    w.attach_grad()
    optimizer = sd.optim.Adam([w], lr=0.1)

    def step(x):
        with sd.record():
            loss = sd.square(x @ w - 1).mean()
        loss.backward()
        optimizer.step()

    return w, optimizer, step


@pytest.mark.parametrize("stype", ["dense", "row_sparse"])
@pytest.mark.parametrize("fails", [False, True])
def test_a_plan_leaves_real_arrays_and_optimizers_alone(stype, fails):
    x = sd.random((16, 4000), 0.002, seed=0)
    (w, optimizer, step), (twin, _, twin_step) = (make_trainer(stype, np.random.default_rng(0)) for _ in "ab")
    step(x), twin_step(x)
    grad, before = w.grad, x.copy()

    def program(batch):
        step(batch)
        optimizer.lr, w[0] = 5, 7
        optimizer.zero_grad()
        w.attach_grad("null")
        x.__imul__(2)
        return fails and float(w.sum())

    if fails:
        with pytest.raises(sd.PlanError):
            sd.plan(program, x.spec)
    else:
        assert "adam_update" in [step.op for step in sd.plan(program, x.spec).events]
    assert w.grad is grad
    np.testing.assert_array_equal(x.data, before.data)
    step(x), twin_step(x)
    np.testing.assert_array_equal(w.to_numpy(), twin.to_numpy())


def chain(x):
    for _ in range(10):
        x = sd.sin(x)


def taped(x):
    x.attach_grad()
    with sd.record():
        chain(x)


def in_place(x):
    for _ in range(10):
        x += 1


def write_under_a_view(x):
    view = x.T
    x += 1
    return view


def slice_keeps_its_base(x):
    return [(x + k)[:500] for k in range(4)]


def small_slice_does_not(x):
    return [(x + k)[:1] for k in range(4)]


def descent(w):
    for _ in range(10):
        w.attach_grad()
        with sd.record():
            loss = w.sum() * 2
        loss.backward()
        w = w - w.grad.copy()


@pytest.mark.parametrize(
    ("program", "copies"),
    [
        (lambda x: None, 1),
        (lambda x: x.T.T[None].squeeze(), 2),
        (chain, 3),
        (taped, 11),
        (in_place, 1),
        (write_under_a_view, 2),
        (slice_keeps_its_base, 7),
        (small_slice_does_not, 2),
        (descent, 4),
        (lambda x: [(x + sd.array(np.ones(x.shape))).ndim for _ in range(10)], 3),
    ],
)
def test_the_peak_follows_lifetimes(program, copies):
    peak = sd.plan(program, MB).peak_bytes
    assert peak // MB.nbytes == copies
    x = sd.array(np.ones(MB.shape))
    with array_memory(x) as readings:
        program(x)
    assert max(readings, default=0) <= peak


def test_the_tape_holds_a_copy_of_borrowed_values():
    def program(w, values):
        w.attach_grad()
        with sd.record():
            return w * values

    assert sd.plan(program, MB, np.ones(MB.shape)).peak_bytes // MB.nbytes == 4


@pytest.mark.parametrize("stype", ["dense", "row_sparse"])
def test_the_peak_of_a_training_step(stype, rng):
    x = sd.random((16, 4000), 0.002, seed=0)
    with array_memory(x) as readings:
        *_, step = make_trainer(stype, rng)
        plan = sd.plan(step, x.spec)
        with sd.trace() as calls:
            step(x)
    assert [(s.op, s.mode, s.output.stype) for s in plan.events] == [
        (e.op, e.mode, e.output.stype) for e in calls.events
    ]
    assert max(readings) <= plan.peak_bytes <= (1.1 if stype == "dense" else 2.1) * max(readings)


def test_a_long_tape_is_planned():
    def program(x):
        x.attach_grad()
        with sd.record():
            for _ in range(sys.getrecursionlimit()):
                x = -x
        x.backward()

    assert len(sd.plan(program, sd.Spec((), "float64")).events) == 2 * sys.getrecursionlimit()

"""Pickles that release 0.1 wrote open whole. The files are never written again."""

import pickle

import numpy as np
import pytest

import sparsedispatch as sd

from .support.checks import assert_equals
from .support.programs import ROOT

MATRIX = np.array([[1, 0, 2], [0, 0, 0], [0, 3, 0], [0, 0, 0]])
CSR = sd.Spec((4, 3), "float32", "csr", 3)
DENSE = sd.Spec((4, 3), "float32", "dense", 12)


def opened(name):
    return pickle.loads((ROOT / f"tests/data/pickles-0.1/{name}.pickle").read_bytes())


@pytest.mark.parametrize(
    ("name", "stype", "nnz", "expected"),
    [
        ("dense", "dense", 3, np.array([1.5, np.nan, -np.inf], "float16")),
        ("csr", "csr", 3, MATRIX.astype("float32")),
        ("transposed", "csr", 3, MATRIX.T.astype("int8")),
        ("row_sparse", "row_sparse", 6, MATRIX * 1j),
    ],
)
def test_arrays(name, stype, nnz, expected):
    x = opened(name)
    assert x.spec == sd.Spec(expected.shape, expected.dtype, stype, nnz, transposed=name == "transposed")
    x *= 2
    assert_equals(x, expected * 2)


def test_spec():
    spec, expected = opened("spec"), sd.Spec((3, 4), "float32", "csr", 3, transposed=True)
    assert (spec, hash(spec), repr(spec)) == (expected, hash(expected), repr(expected))
    assert (str(spec), spec.nbytes) == ("csr.T float32[3, 4]", 44)


def test_row_sparse_buffers():
    rows = opened("row_sparse_buffers")
    assert type(rows) is sd.RowSparse
    assert (rows.data.tolist(), rows.indices.tolist(), rows.shape) == ([[3, 4], [1, 2]], [1, 3], (5, 2))
    assert sd.asarray(rows).tolist() == [[0, 0], [3, 4], [0, 0], [1, 2], [0, 0]]


def test_operators():
    assert opened("operator") is sd.multiply
    released = opened("operators")
    assert len(released) == 192
    assert released.items() <= sd.operators().items()


def test_functions_and_errors():
    constructors = [sd.array, sd.asarray, sd.csr, sd.row_sparse, sd.zeros, sd.eye, sd.random]
    files = [sd.load, sd.save, sd.read_libsvm, sd.iter_libsvm, sd.write_libsvm]
    assert opened("functions") == constructors + files
    kinds = [sd.DensifyError, sd.FallbackError, sd.FallbackWarning, sd.PlanError]
    assert [(type(error), str(error)) for error in opened("errors")] == list(zip(kinds, "abcd", strict=True))


def test_decision():
    decision = opened("decision")
    assert decision == sd.Decision(sd.Mode.FComputeEx, "csr", "zero stays zero")
    assert decision.mode is sd.Mode.FComputeEx


def assert_adds_one(event, line):
    """The event is of ``x + 1``, and has each field of its class: ``repr`` and ``==`` read them all."""
    assert isinstance(event, sd.Event)
    assert (event.op, event.inputs[0], event.output, event.mode) == ("add", CSR, DENSE, sd.Mode.Fallback)
    assert (event.densified_bytes, event.is_fallback, event.site) == (48, True, f"program.py:{line}")
    assert event.reason == "add(0, 1) is 1.0, so absent entries fill in"
    assert event.advice.startswith("If absent entries should stay zero")
    assert event.reason in repr(event)
    assert "48 B" in str(event)
    assert pickle.loads(pickle.dumps(event)) == event


def test_event_and_trace():
    assert_adds_one(opened("event"), 3)
    trace = opened("trace")
    assert type(trace) is sd.Trace
    assert [(event.op, event.lineno) for event in trace.events] == [("multiply", 2), ("add", 3)]
    assert trace.fallbacks == [opened("event")]
    assert "calls: 2, fallbacks: 1, made dense: 48 B" in repr(trace)
    assert "program.py:3" in trace._repr_html_()


def test_plan():
    plan = opened("plan")
    assert (type(plan), plan.peak_bytes, plan.over_limit) == (sd.Plan, 140, [])
    (step,) = plan.fallbacks
    assert_adds_one(step, 1)
    assert (step.stored, step.nbytes, step.live_bytes, step.over_limit) == (12, 48, 140, False)
    assert "peak memory: at most 140 B" in repr(plan)
    assert "program.py:1" in plan._repr_html_()


def test_libsvm_data():
    data = opened("libsvm")
    assert type(data) is sd.LibsvmData
    assert_equals((data.X, data.y, data.qid), ([[0, 0.5], [4, 0]], [1.0, -1], [7, 9]))
    assert pickle.loads(pickle.dumps(data)).qid.tolist() == [7, 9]  # Pickling reads every field.


# Row 1 of each state, after one step with lr=0.5 from [[1, 2], [3, 4]], in which that row's gradient was 2.
STATES = {
    "SGD": {},
    "SGD_momentum": {"m": [-1, -1]},
    "Adam": {"m": [0.2, 0.2], "v": [0.004, 0.004]},
    "AdamW": {"m": [0.2, 0.2], "v": [0.004, 0.004]},
    "AdaGrad": {"h": [4, 4]},
    "GroupAdaGrad": {"h": [4]},
    "RMSProp": {"v": [0.4, 0.4]},
    "Ftrl": {"z": [-10, -14], "n": [4, 4]},
}


def take_step(optimizer):
    (w,) = optimizer.params
    w.attach_grad()
    with sd.record():
        loss = (w[[1]] * 2).sum()
    loss.backward()
    optimizer.step()
    return w


def new_optimizer(name, weights):
    kind, _, momentum = name.partition("_")
    return getattr(sd.optim, kind)([sd.array(weights)], lr=0.5, **({"momentum": 0.5} if momentum else {}))


@pytest.mark.parametrize("name", STATES)
def test_optimizers_and_their_state_go_on_training(name):
    uninterrupted = new_optimizer(name, [[1.0, 2], [3, 4]])
    from_state = new_optimizer(name, take_step(uninterrupted).to_numpy())
    from_state.load_state_dict(opened("optimizer_states")[name])
    expected = take_step(uninterrupted).to_numpy()
    for optimizer in (opened(f"optimizer_{name}"), from_state):
        assert (type(optimizer), repr(optimizer)) == (type(uninterrupted), repr(uninterrupted))
        (state,) = optimizer.state_dict()["state"]
        assert (optimizer.lr, state["steps"], state["shape"]) == (0.5, 1, (2, 2))
        for part, row in STATES[name].items():
            np.testing.assert_allclose(state[part].to_numpy(), [np.zeros_like(row), row], rtol=1e-14)
        assert_equals(take_step(optimizer), expected, rounding=4)

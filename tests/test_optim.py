"""The optimizers: their steps, their refusals, their checkpoints and their cost."""

import copy
import json
import pickle

import numpy as np
import pytest

import sparsedispatch as sd
from sparsedispatch.algorithms import finite
from sparsedispatch.backends import pool, tiers

from .cases.optimizers import OPTIONS, STATE, state_shape, step
from .support.checks import assert_canonical
from .support.operands import Operand
from .support.tracing import peak_bytes

CLASSES = {
    "sgd": sd.optim.SGD,
    "sgd_momentum": sd.optim.SGD,
    "adam": sd.optim.Adam,
    "adamw": sd.optim.AdamW,
    "adagrad": sd.optim.AdaGrad,
    "group_adagrad": sd.optim.GroupAdaGrad,
    "rmsprop": sd.optim.RMSProp,
    "ftrl": sd.optim.Ftrl,
}
STYPES = ("dense", "row_sparse", "csr")
COMMON = {"weight_decay": 0.1, "rescale_grad": 0.5, "clip_gradient": 0.4}
each_optimizer = pytest.mark.parametrize("name", CLASSES)


@pytest.fixture(autouse=True)
def no_fallback():
    with sd.config(fallback="raise"):
        yield


def make(name, params, lr=0.1, **options):
    return CLASSES[name](params, lr, **{**OPTIONS[name], **options})


def operand(rng, stype, shape=(16, 3), dtype="float32"):
    values = np.asarray(rng.normal(size=shape), dtype)
    if stype == "dense":
        return Operand(values)
    stored = np.broadcast_to(rng.random(shape[:1] + (1,) * (len(shape) - 1)) < 0.4, shape)
    stored = stored & (rng.random(shape) < 0.6) if stype == "csr" else stored
    return Operand(values * stored, stype, stored, stype == "csr" and rng.random() < 0.5)


def everything(optimizer):
    """The weights and the state, as values that compare with ==."""
    saved = optimizer.state_dict()
    for param, state in zip(optimizer.params, saved["state"], strict=True):
        state["weight"] = param
        state.update({k: v.to_numpy().tobytes() for k, v in state.items() if isinstance(v, sd.Array)})
    return saved


@each_optimizer
@pytest.mark.parametrize("lazy", [True, False])
def test_steps_follow_the_formula_for_every_storage(name, lazy, path, rng):
    for stype in STYPES:
        start = operand(rng, stype)
        w = start.build()
        optimizer = make(name, [w], lazy=lazy, **COMMON)
        expected = [start.values, *(np.zeros(state_shape(name, w.shape)) for _ in STATE[name])]
        for t, grad_stype in enumerate(("csr", "row_sparse", "csr", "dense", "row_sparse", "csr"), 1):
            grad = operand(rng, grad_stype)
            w.grad, optimizer.lr = grad.build(), 0.3 / t
            with sd.config(fallback="ignore" if grad_stype == "dense" != stype else "raise"):
                optimizer.step()
            expected = step(
                name, expected[0], expected[1:], grad, 0.3 / t, t, lazy, **OPTIONS[name], **COMMON
            )
            [state] = optimizer.state_dict()["state"]
            assert (w.stype, w.dtype, state["steps"]) == (stype, np.float32, t)
            for found, values in zip([w, *map(state.get, STATE[name])], expected, strict=True):
                assert_canonical(found)
                np.testing.assert_allclose(found.to_numpy(), values, rtol=1e-4, atol=1e-5)
            np.testing.assert_array_equal(w.grad.to_numpy(), grad.values)


@each_optimizer
@pytest.mark.parametrize(
    ("shape", "dtype"),
    [((), "f8"), ((7,), "f2"), ((4, 2, 3), "g"), ((0, 3), "f8"), ((3, 0), "f8"), ((3, 40_000), "f2")],
)
def test_any_shape_and_float(name, shape, dtype, rng):
    start, grad = operand(rng, "dense", shape, dtype), operand(rng, STYPES[bool(shape)], shape, dtype)
    w = start.build()
    w.grad = grad.build()
    options = {**OPTIONS[name], "eps": 1e-8} if name == "adam" else OPTIONS[name]  # which float16 lacks
    make(name, w, lazy=False, **options).step()
    state = [np.zeros(state_shape(name, shape)) for _ in STATE[name]]
    expected = step(name, start.values, state, grad, 0.1, 1, False, **options)[0] if w.size else start.values
    assert w.dtype == dtype
    np.testing.assert_allclose(w.to_numpy(), expected, rtol=2e-3 if dtype == "f2" else 1e-12, atol=1e-6)


MXNET_NAMES = {
    "learning_rate": "lr",
    "wd": "weight_decay",
    "lazy_update": "lazy",
    "epsilon": "eps",
    "lamda1": "l1",
}
MXNET_CLASSES = {f"{name}_update": cls for name, cls in CLASSES.items()} | {"sgd_mom_update": sd.optim.SGD}


def from_mxnet(table):
    values = np.array(table["dense"], table["dtype"])
    if table["stype"] == "dense":
        return sd.array(values)
    return sd.row_sparse((values[table["indices"]], table["indices"]), shape=values.shape)


def test_steps_that_mxnet_recorded(shared, path):
    lines = (shared / "mxnet-1.9.1" / "values.jsonl").read_text().splitlines()
    cases = [case for case in map(json.loads, lines) if "steps" in case]
    assert len(cases) > 60
    for case in cases:
        cls = MXNET_CLASSES.get(case["op"]) or getattr(sd.optim, case["op"].removeprefix("optimizer."))
        options = {MXNET_NAMES.get(name, name): value for name, value in case["attrs"].items()}
        if "beta1" in options:
            options["betas"] = options.pop("beta1"), options.pop("beta2")
        w = from_mxnet(case["inputs"][0])
        if cls is sd.optim.Ftrl:
            options["lazy"] = w.stype != "dense"
        optimizer = cls([w], **options)
        for recorded in case["steps"]:
            w.grad = from_mxnet(recorded["grad"])
            optimizer.step()
            assert w.stype == recorded["weight"]["stype"]
            expected = recorded["weight"]["dense"]
            np.testing.assert_allclose(w.to_numpy(), expected, rtol=1e-4, atol=1e-6, err_msg=case["id"])


@each_optimizer
def test_bits_are_the_same_on_every_path(name, monkeypatch):
    results = set()
    monkeypatch.setattr(pool, "GRAIN", 2)
    monkeypatch.setattr(tiers, "HOT", np.inf)
    for large, threads in [(0, 1), (0, 3), (np.inf, 1)]:
        monkeypatch.setattr(tiers, "LARGE", large)
        rng = np.random.default_rng(1)
        w = operand(rng, "dense", (50, 37)).build()
        optimizer = make(name, [w], **COMMON)
        for stype in ("dense", "row_sparse", "row_sparse"):
            w.grad = operand(rng, stype, w.shape).build()
            with sd.config(threads=threads):
                optimizer.step()
        results.add(repr(everything(optimizer)))
    assert len(results) == 1


def test_a_stored_zero_makes_its_row_due():
    w = sd.array(np.ones((3, 1)))
    w.grad = sd.row_sparse(([[0.0]], [1]), shape=(3, 1))
    sd.optim.SGD([w], 0.5, weight_decay=1).step()
    assert w.tolist() == [[1], [0.5], [1]]


def test_only_new_gradients_are_used():
    a, b, frozen = (sd.array([1.0]) for _ in range(3))
    optimizer = sd.optim.SGD({"a": a, "b": b, "frozen": frozen}, 1)
    a.grad, b.grad = [1.0], [1.0]
    optimizer.step()
    optimizer.step()
    b.grad = [4.0]
    assert sd.optim.clip_grad_norm([a], 0.5) == 0
    optimizer.step()
    assert (a.item(), b.item(), frozen.item()) == (0, -4, 1)
    assert [state["steps"] for state in optimizer.state_dict()["state"]] == [1, 2, 0]
    gradient = a.grad
    gradient += 1
    optimizer.step()
    optimizer.zero_grad()
    optimizer.step()
    assert (a.item(), b.item(), a.grad, b.grad) == (-2, -4, None, None)


def test_a_step_changes_its_weight_and_nothing_else():
    table = np.ones((4, 2))
    w = sd.asarray(table)
    optimizer = sd.optim.SGD([w], 0.5, momentum=0.5)
    for expected in (0.5, 0.0):
        before, view = w.to_numpy(copy=True), w.T
        w.grad = w  # The gradient may view the weight itself.
        with sd.record():
            optimizer.step()
        np.testing.assert_array_equal(w.to_numpy(), np.full((4, 2), expected))
        np.testing.assert_array_equal(view.to_numpy(), before.T)
    assert (table == 1).all()


@each_optimizer
@pytest.mark.parametrize("stype", ["dense", "row_sparse"])
@pytest.mark.parametrize("lazy", [True, False])
def test_the_next_product_sees_a_nan_that_a_step_wrote(name, stype, lazy, path):
    w, batch = sd.array(np.ones((6, 3), "f4"), stype=stype), sd.eye(2, 6, dtype="f4")
    assert (batch @ w).tolist() == [[1, 1, 1]] * 2
    w.grad = sd.row_sparse(([[np.nan, 1, 1]], [5]), shape=w.shape)
    make(name, [w], lazy=lazy).step()
    assert np.isnan((batch @ w).to_numpy()).tolist() == [[True] + [name == "group_adagrad"] * 2] * 2


def test_the_next_product_sees_an_overflow_of_float16():
    w, batch = sd.array(np.full((2, 1), 60_000, "f2")), sd.eye(1, 2, dtype="f2")
    assert (batch @ w).item() == 60_000
    w.grad = sd.row_sparse(([[-60_000]], [1]), shape=w.shape)
    sd.optim.SGD([w], 1).step()
    assert np.isnan((batch @ w).item())


@each_optimizer
@pytest.mark.parametrize("stype", ["dense", "row_sparse"])
def test_a_step_neither_allocates_nor_scans_the_table(name, stype, monkeypatch):
    w = sd.array(np.ones((250_000, 4), "f4"), stype=stype)
    batch = sd.random((8, len(w)), density=1e-5, seed=0, dtype="f4")
    w.attach_grad()
    optimizer = make(name, [w])
    monkeypatch.setattr(tiers, "HOT", np.inf)

    def loss(w):
        return sd.square(batch @ w).mean()

    def with_the_tape():
        with sd.record():
            value = loss(w)
        value.backward()
        sd.optim.clip_grad_norm([w], 0.1)
        optimizer.step()

    def with_a_function():
        w.grad = sd.grad(loss)(w)
        optimizer.step()

    sd.grad(loss)(w)  # learns that the table is finite
    scanned, scan = [], finite.scan
    monkeypatch.setattr(finite, "scan", lambda values: scanned.append(values.size) or scan(values))
    assert peak_bytes(with_the_tape) < len(w) // 2
    assert peak_bytes(with_a_function) < len(w) // 2
    assert 0 < max(scanned) < 1000
    assert np.flatnonzero((w.to_numpy() != 1).any(axis=1)).tolist() == np.unique(batch.indices).tolist()


@each_optimizer
def test_a_row_sparse_weight_of_forty_billion_rows(name):
    w = sd.zeros((40_000_000_000, 2), stype="row_sparse")
    optimizer = make(name, [w], lazy=False)
    for row in (39_999_999_999, 5):
        w.grad = sd.row_sparse(([[4.0, -4.0]], [row]), shape=w.shape)
        optimizer.step()
    assert w.indices.tolist() == [5, 39_999_999_999]
    assert np.sign(w.data).tolist() == [[-1, 1]] * 2


def test_a_refused_step_changes_nothing():
    first, wide = sd.array([1.0]), sd.zeros((2, 40_000_000_000), stype="row_sparse")
    optimizer = sd.optim.Adam([first, wide], 0.1)
    first.grad, wide.grad = [1.0], sd.csr(([1.0], ([0], [7])), shape=wide.shape)
    with pytest.raises(sd.DensifyError, match="adam_update"):
        optimizer.step()
    assert (first.item(), wide.nnz) == (1, 0)
    state = optimizer.state_dict()["state"][0]
    assert (state["steps"], state["m"].item(), state["v"].item()) == (0, 0, 0)
    wide.grad = None
    optimizer.step()
    assert first.item() == pytest.approx(0.9)


@pytest.mark.parametrize("stype", ["csr", "row_sparse"])
def test_a_dense_gradient_that_fills_a_sparse_weight_is_seen(stype):
    first, w = sd.array([1.0]), sd.array([[1.0, 2.0], [0, 0], [0, 0]], stype=stype)
    optimizer = sd.optim.SGD([first, w], 1)
    first.grad, w.grad = [1.0], np.ones((3, 2))
    with pytest.raises(sd.FallbackError, match="stored_only"):
        optimizer.step()
    with sd.config(fallback="ignore", densify_limit=31), pytest.raises(sd.DensifyError):
        optimizer.step()
    assert (first.item(), w.nnz) == (1, 2)
    [planned] = sd.plan(optimizer.step).fallbacks
    with sd.config(fallback="warn"), sd.trace() as calls, pytest.warns(sd.FallbackWarning) as warned:
        optimizer.step()
    [event] = calls.fallbacks
    assert (event.mode, event.densified_bytes, len(warned)) == ("FComputeEx", 32, 1)
    assert (planned.densified_bytes, planned.advice) == (32, event.advice)
    w.grad = np.ones((3, 2))
    assert sd.plan(optimizer.step).fallbacks == []
    optimizer.step()  # Nothing is left to fill.
    assert w.tolist() == [[-1, 0], [-2, -2], [-2, -2]]


@pytest.mark.parametrize("lazy", [True, False])
def test_a_csr_gradient_is_not_made_dense_for_a_dense_weight(lazy):
    grad = sd.random((64, 50_000), 2e-5, seed=0)  # Some rows are empty.
    w = sd.array(np.ones(grad.shape))
    optimizer = sd.optim.SGD([w], 1, weight_decay=0.5, lazy=lazy)
    for _ in range(2):
        w[...], w.grad = 1, grad
        peak = peak_bytes(optimizer.step)
    assert peak < w.nbytes / 4
    is_due = (np.diff(grad.indptr) > 0)[:, None] | (not lazy)
    np.testing.assert_allclose(w.to_numpy(), 1 - is_due * (grad.to_numpy() + 0.5))


def test_a_nan_fills_a_row_of_a_csr_under_group_adagrad():
    first, edges = sd.array([1.0]), sd.eye(2)
    optimizer = sd.optim.GroupAdaGrad([first, edges], 0.1)
    first.grad, edges.grad = [1.0], edges.with_data([np.nan, 0])
    with pytest.raises(sd.FallbackError):
        optimizer.step()
    assert (first.item(), edges.nnz) == (1, 2)
    with sd.config(fallback="ignore"):
        optimizer.step()
    np.testing.assert_array_equal(edges.to_numpy(), [[np.nan, np.nan], [0, 1]])


def test_an_optimizer_pickles_with_its_parameters():
    w = sd.array([1.0])
    optimizer = sd.optim.SGD([w], 1, momentum=0.5)
    w.grad = [2.0]
    optimizer.step()
    twin, restored = pickle.loads(pickle.dumps((w, optimizer)))
    twin.grad = [0.0]
    restored.step()
    assert (w.item(), twin.item()) == (-1, -2)


W = sd.array([1.0], "f4")


@pytest.mark.parametrize(
    ("build", "error", "match"),
    [
        (lambda: sd.optim.SGD([], 0.1), ValueError, "SGD: params is empty"),
        (lambda: sd.optim.SGD([np.ones(2)], 0.1), TypeError, "must be an Array, not ndarray"),
        (lambda: sd.optim.SGD([sd.array([1])], 0.1), TypeError, "floating-point, not int64"),
        (lambda: sd.optim.SGD([W, W], 0.1), ValueError, "0 and 1 are the same"),
        (lambda: sd.optim.SGD([W], -1), ValueError, "lr must be finite and at least 0"),
        (lambda: sd.optim.SGD([W], "0.1"), TypeError, "lr must be a real number"),
        (lambda: sd.optim.SGD([W], 0.1, wd=1), TypeError, "unknown option 'wd'"),
        (lambda: sd.optim.SGD([W], 0.1, clip_gradient=0), ValueError, "clip_gradient must be greater"),
        (lambda: sd.optim.SGD([W], 0.1, lazy="no"), TypeError, "lazy must be True or False"),
        (lambda: sd.optim.Adam([W], 0.1, betas=(0.9, 1)), ValueError, r"betas\[1\] must be"),
        (lambda: sd.optim.Adam([W], 0.1, betas=0.9), TypeError, "pair"),
        (lambda: sd.optim.Adam([W], 0.1, eps=1e-60), ValueError, "0 in float32"),
        (lambda: sd.optim.Ftrl([W], 0), ValueError, "divides"),
        (lambda: setattr(sd.optim.SGD([W], 0.1), "lr", np.nan), ValueError, "lr must be finite"),
        (lambda: sd.optim.clip_grad_norm([W], -1), ValueError, "clip_grad_norm: max_norm"),
    ],
)
def test_bad_arguments(build, error, match):
    with pytest.raises(error, match=match):
        build()


def test_a_recorded_result_is_no_parameter():
    w = sd.array([1.0])
    w.attach_grad()
    with sd.record(), pytest.raises(ValueError, match="result of a recorded call"):
        sd.optim.SGD([w * 2], 0.1)


@each_optimizer
def test_a_checkpoint_resumes_bit_for_bit(name, rng, tmp_path):
    weights = [operand(rng, stype).build() for stype in STYPES]
    grads = [[operand(rng, stype).build() for stype in ("dense", "row_sparse", "csr")] for _ in range(6)]

    def train(optimizer, batches):
        for batch in batches:
            for w, grad in zip(optimizer.params, batch, strict=True):
                w.grad = grad
            optimizer.step()

    optimizer = make(name, weights, **COMMON)
    train(optimizer, grads[:3])
    optimizer.lr = 0.07
    checkpoint = {"weights": [w.copy() for w in weights], "optimizer": optimizer.state_dict()}
    train(optimizer, grads[3:])
    sd.save(tmp_path / "checkpoint.npz", checkpoint)
    loaded = sd.load(tmp_path / "checkpoint.npz")
    for _ in range(2):  # Loading must not tie the snapshot to the optimizer.
        resumed = CLASSES[name]([w.copy() for w in loaded["weights"]], 1)
        resumed.load_state_dict(loaded["optimizer"])
        train(resumed, grads[3:])
        assert everything(resumed) == everything(optimizer)


@pytest.mark.parametrize(
    ("damage", "match"),
    [
        (lambda saved: saved.update(optimizer="AdamW"), "snapshot is of AdamW"),
        (lambda saved: saved.update(lr=-1), "lr must be"),
        (lambda saved: saved["options"].pop("eps"), "lacks the key 'eps'"),
        (lambda saved: saved["state"].pop(), "1 parameters, not 2"),
        (lambda saved: saved["state"].reverse(), r"state\[0\] is for shape \(3,\)"),
        (lambda saved: saved["state"][1].update(steps=-1), "steps must be a count"),
        (lambda saved: saved["state"][1].update(v=sd.zeros(3, "f4")), r"state\[1\]: v is dense float32"),
        (lambda saved: saved["state"][1].pop("m"), "lacks the key 'm'"),
    ],
)
def test_a_snapshot_that_does_not_fit_changes_nothing(damage, match):
    weights = [sd.zeros(2), sd.zeros(3)]
    optimizer = sd.optim.Adam(weights, 0.1)
    saved = sd.optim.Adam(weights, 0.5, eps=1).state_dict()
    for w in weights:
        w.grad = w + 1
    optimizer.step()
    before = copy.deepcopy(everything(optimizer))
    damage(saved)
    with pytest.raises(ValueError, match=match):
        optimizer.load_state_dict(saved)
    assert everything(optimizer) == before


@pytest.mark.parametrize("scale", [1, 1e30])
@pytest.mark.parametrize(("max_norm", "factor"), [(6.5, 0.5), (13, 1), (np.inf, 1), (0, 0)])
def test_clipping_by_global_norm(max_norm, factor, scale):
    values = [np.array([[0, 0], [0, x * scale]], "f4") for x in (3, -4, 12)]
    weights = [sd.zeros((2, 2), "f4") for _ in range(4)]
    for w, grad, stype in zip(weights, values, STYPES, strict=False):
        w.grad = sd.array(grad, stype=stype)
    assert float(sd.optim.clip_grad_norm(weights, max_norm * scale)) == pytest.approx(13 * scale)
    for w, grad, stype in zip(weights, values, STYPES, strict=False):
        assert (w.grad.stype, w.grad.dtype) == (stype, np.float32)
        np.testing.assert_allclose(w.grad.to_numpy(), grad * factor, rtol=1e-6)


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_clipping_reports_a_norm_that_is_not_finite(bad):
    w = sd.zeros(3)
    w.grad = sd.array([bad, 5, 0], stype="row_sparse")
    np.testing.assert_equal(float(sd.optim.clip_grad_norm(w, 1)), bad)
    np.testing.assert_array_equal(w.grad.to_numpy(), [bad, 5, 0])


@each_optimizer
@pytest.mark.parametrize("stype", STYPES)
def test_a_plan_sees_a_step_and_changes_nothing(name, stype, rng):
    w = operand(rng, stype).build()
    optimizer = make(name, [w])

    def train(grad):
        w.grad = grad
        optimizer.lr /= 2
        sd.optim.clip_grad_norm([w], 1)
        optimizer.step()

    grad, before = operand(rng, "row_sparse").build(), everything(optimizer)
    planned = sd.plan(train, grad.spec)
    assert (everything(optimizer), w.grad) == (before, None)
    with sd.trace() as calls:
        train(grad)
    assert [(e.op, e.mode) for e in planned.events] == [(e.op, e.mode) for e in calls.events]
    assert calls.events[-1].op == f"{name}_update"
    assert planned.events[-1].output.stored >= w.nnz

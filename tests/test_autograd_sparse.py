"""Gradients stay sparse, and cost what the batch or the graph does."""

import warnings

import attrs
import numpy as np
import pytest
from hypothesis import given, settings

import sparsedispatch as sd
from sparsedispatch.algorithms import finite

from .cases import all_cases
from .support.checks import assert_equals
from .support.registry import BUILT_IN
from .support.tracing import peak_bytes
from .test_gradients import has_formula, parts, smooth

IDS = np.array([5, 2, 5])
USES = {
    "product": lambda w: sd.csr((np.ones(3), (np.arange(3), IDS)), shape=(3, len(w))) @ w,
    "take": lambda w: sd.take(w, IDS, axis=0),
    "ids": lambda w: w[IDS],
    "2-D ids": lambda w: w[IDS[:, None]],
    "one by one": lambda w: w[5] + w[2] + w[5],
    "slices": lambda w: w[5:6] * 2 + w[2:3],
    "retain": lambda w: sd.retain(w, IDS) + sd.retain(w, [5]),
}


@pytest.fixture(autouse=True)
def no_fallback():
    with sd.config(fallback="raise"):
        yield


@pytest.mark.parametrize("use", USES)
@pytest.mark.parametrize("tail", [(), (2,)])
@pytest.mark.parametrize("stype", ["dense", "row_sparse"])
def test_a_table_gets_a_gradient_at_the_cost_of_the_batch(use, tail, stype, monkeypatch):
    w = sd.array(np.ones((500_000, *tail)), stype=stype)
    w.attach_grad("add")

    def train():
        with sd.record():
            loss = USES[use](w).sum() + USES["take"](w).sum()
        loss.backward()

    train()  # learns that the table is finite
    scanned, scan = [0], finite.scan
    monkeypatch.setattr(finite, "scan", lambda values: scanned.append(values.size) or scan(values))
    assert peak_bytes(train) < len(w) // 4
    assert max(scanned) < 100
    assert (w.grad.stype, w.grad.indices.tolist()) == ("row_sparse", [2, 5])
    assert (w.grad.data.T == [4, 8]).all()


def test_many_lookups_are_summed_in_near_linear_work():
    w = sd.array(np.ones((2000, 1)))
    w.attach_grad()
    with sd.record():
        loss = sum(w[[row]].sum() for row in range(1000)) + w.sum()
    with sd.trace() as calls:
        loss.backward()
    assert_equals(w.grad, 1.0 + (np.arange(2000) < 1000)[:, None])
    assert sum(event.output.stored for event in calls.events if event.op == "add") < 15_000


def test_a_sparse_gradient_goes_back_through_dense_arithmetic(rng):
    values, factors = rng.uniform(1, 2, (2, 8, 3))
    w = sd.array(values)
    w.attach_grad()
    with sd.record():
        y = (sd.exp(w) * factors / w + 1)[IDS]
    y.backward()
    counts = np.bincount(IDS, minlength=8)[:, None]
    assert w.grad.stype == "row_sparse"
    assert_equals(w.grad, counts * factors * np.exp(values) * (values - 1) / values**2, rounding=32)


@pytest.mark.parametrize("stored_only", [False, True])
def test_the_gradient_of_a_sparse_array(stored_only):
    edges = sd.csr(([2.0, 0.0], ([0, 1], [1, 0])), shape=(2, 2))
    edges.attach_grad(stored_only=stored_only)
    with sd.record():
        y = edges @ np.array([3.0, 5.0])
    y.backward([1, 2])
    assert edges.grad.tolist() == ([[0, 5], [6, 0]] if stored_only else [[3, 5], [6, 10]])
    assert sd.grad(lambda x: x @ np.array([3.0, 5.0]))(edges).nnz == (2 if stored_only else 4)


@pytest.mark.parametrize(
    "function",
    [
        lambda x, edges: sd.multiply(x, 1, stype="csr") + edges,
        lambda x, edges: sd.add(edges, [[0, -2]], stype="csr") + sd.with_data(x, x, stype="csr"),
    ],
)
def test_a_zero_that_a_cast_dropped_still_has_a_gradient(function):
    x, edges = sd.array([[0.0, 1.0]]), sd.array([[1.0, 2.0]], stype="csr")
    edges.attach_grad(stored_only=True)
    with sd.config(fallback="ignore"):
        assert [grad.tolist() for grad in sd.grad(function, (0, 1))(x, edges)] == [[[1, 1]]] * 2


def ring(nodes):
    """Each node has an edge to itself and to the next."""
    rows = np.arange(nodes).repeat(2)
    return sd.csr((np.ones(2 * nodes, "f4"), (rows, (rows + np.tile([0, 1], nodes)) % nodes)))


def test_edge_weights_train_at_the_cost_of_the_edges(rng):
    edges, x = ring(200_000), sd.array(rng.normal(size=(200_000, 2)), "f4")
    edges.attach_grad(stored_only=True)
    optimizer, losses = sd.optim.Adam([edges], 0.2), []
    for _ in range(3):
        with sd.record():
            loss = sd.square(sd.tanh(edges * 0.5) @ x).mean() + 0.01 * abs(edges).mean()
        loss.backward()
        optimizer.step()
        losses.append(float(loss))
    assert (edges.grad.stype, edges.grad.nnz, edges.stype, edges.nnz) == ("csr", 400_000) * 2
    assert losses[2] < 0.5 * losses[0]


def attend(graph, q, k, v):
    scores = sd.sampled_matmul(q, k.T, graph) / 2
    return sd.softmax(sd.maximum(scores, 0.2 * scores), stored_only=True) @ v


def test_graph_attention_has_the_gradients_of_its_dense_form(rng):
    graph, head = ring(6).astype("f8"), rng.normal(size=(6, 3))
    absent = np.where(graph.to_numpy() == 0, -np.inf, 0)

    def dense(q, k, v):
        scores = q @ k.T / 2
        weights = np.exp(np.maximum(scores, 0.2 * scores) + absent)
        return np.sum(weights / weights.sum(axis=1, keepdims=True) @ v * head)

    values = rng.normal(size=(3, 6, 3))
    grads = sd.grad(lambda *qkv: attend(graph, *qkv) * head, (0, 1, 2))(*values)
    for index in np.ndindex(values.shape):
        step = np.zeros(values.shape)
        step[index] = 1e-6
        slope = (dense(*(values + step)) - dense(*(values - step))) / 2e-6
        assert grads[index[0]].item(index[1:]) == pytest.approx(slope, abs=1e-6)


def test_graph_attention_trains_on_a_million_nodes(rng):
    graph, x = ring(1_000_000), sd.array(rng.standard_normal((1_000_000, 4), "f4"))
    weights = [sd.array(0.5 * rng.standard_normal((4, 4), "f4")) for _ in range(3)]
    for w in weights:
        w.attach_grad()
    optimizer, losses = sd.optim.Adam(weights, 0.1), []
    with sd.trace() as calls:
        for _ in range(3):
            with sd.record():
                loss = sd.square(attend(graph, *(x @ w for w in weights)) - x).mean()
            loss.backward()
            optimizer.step()
            losses.append(float(loss))
    assert losses[2] < losses[1] < losses[0]
    assert max(event.output.stored for event in calls.events) == x.size


@pytest.mark.parametrize("name", sorted(name for name in all_cases() if has_formula(BUILT_IN[name])))
def test_a_sparse_gradient_causes_no_fallback(name):
    """Wherever the forward call had none, and whether it is on dense or on sparse operands."""

    @settings(max_examples=max(settings().max_examples // 5, 1))
    @given(all_cases()[name])
    def check(case):
        rng = np.random.default_rng(0)
        operands = [smooth(operand, case.domain, rng) for operand in case.operands]
        as_dense = [
            x if x.fixed else attrs.evolve(x, stype="dense", stored=x.stored | True) for x in operands
        ]
        for chosen in (operands, [smooth(x, case.domain, rng) for x in as_dense]):
            arrays = [operand.build() for operand in chosen]
            for array, operand in zip(arrays, chosen, strict=True):
                if not operand.fixed:
                    array.attach_grad(stored_only=operand.stype != "dense")
            try:
                with sd.record():
                    results = parts(case.run(BUILT_IN[name], arrays))
            except (sd.FallbackError, IndexError, OverflowError, TypeError, ValueError):
                continue
            for result in results:
                if result._node is None or result.dtype != np.float64:
                    continue
                for stype in ("row_sparse", "csr")[: bool(result.ndim) + (result.ndim == 2)]:
                    with sd.trace() as calls, sd.config(fallback="ignore"):
                        result.backward(sd.random(result.shape, 0.5, stype, rng))
                    assert not [str(event) for event in calls.events if event.mode == "Fallback"]

    with np.errstate(all="ignore"), warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)
        check()


VIEWS = {
    "reshape": ((100_000, 2, 4), lambda x, w: x @ w.reshape(-1, 8)),
    "two views": ((100_000, 8), lambda x, w: x @ w.astype(w.dtype, copy=False).reshape(-1, 8)),
    "new axis": ((100_000,), lambda x, w: x @ w[:, None]),
    "columns": ((100_000, 8), lambda x, w: x @ w[:, :6]),
    "transpose": ((64, 100_000), lambda x, w: x @ w.T),
}


@pytest.mark.parametrize("view", VIEWS)
def test_a_view_that_only_a_kept_loss_holds_costs_a_step_no_copy(view):
    shape, use = VIEWS[view]
    w, x = sd.array(np.ones(shape)), sd.random((4, 100_000), 1e-4, seed=0)
    w.attach_grad()
    x.attach_grad(stored_only=True)  # whose formula takes a view of the view
    optimizer, losses = sd.optim.SGD([w], 0.1), []
    for _ in range(2):
        with sd.record():
            losses.append(use(x, w).sum())
        losses[-1].backward()
        peak = peak_bytes(optimizer.step)
    assert peak < w.nbytes / 4 and w.grad.stype != "dense"
    w.attach_grad("null")  # The gradient of x alone would be computed from the new values.
    with pytest.raises(RuntimeError, match="changed in place"):
        losses[-1].backward()


def test_a_view_that_is_kept_or_stopped_keeps_its_values():
    w, v = sd.array([[1.0, 2.0]]), sd.array([[0.0], [0.0]])
    w.attach_grad(), v.attach_grad()
    with sd.record():
        kept = w.T
        stopped = sd.stop_gradient(kept) * v
    del kept
    w += 10
    stopped.backward()
    assert v.grad.tolist() == [[1], [2]]
    with sd.record():
        kept = w.T
    w += 10
    assert kept.tolist() == sd.grad(lambda v: kept * v)(v).tolist() == [[11], [12]]


def test_the_dense_gradient_of_a_sparse_array_obeys_the_limit():
    def program(edges, h, stored_only):
        edges.attach_grad(stored_only=stored_only)
        with sd.record():
            loss = sd.square(edges @ h).sum() + edges.sum()
        loss.backward()

    edges, h = sd.eye(1000), np.ones((1000, 2))
    with sd.config(densify_limit=2**20):
        with pytest.raises(sd.DensifyError, match=r"matmul.*7\.6\d* MiB.*stored_only=True"):
            program(edges, h, False)
        assert edges.grad is None
        plan = sd.plan(program, edges.spec, h, False)
        [step] = plan.over_limit
        assert step.op == "matmul" and "stored_only=True" in step.advice and step.advice in str(plan)
        assert sd.plan(program, edges.spec, h, True).over_limit == []
        program(edges, h, True)
        program(edges.tostype("dense"), h, False)


@pytest.mark.parametrize(
    "hidden",
    [
        lambda w, x: sd.tanh(w * 2),
        lambda w, x: w @ x[:3] + x[0],
        lambda w, x: w.reshape(-1).reshape(8, 3),
        lambda w, x: sd.concatenate([w[:4], w[4:]]),
        lambda w, x: w[np.arange(8)] @ x[:3],
        lambda w, x: sd.eye(8) @ w,
    ],
)
def test_many_ids_of_a_hidden_layer_leave_a_tables_other_rows_out(hidden, rng):
    w, x = rng.normal(size=(2, 8, 3))
    found, _ = sd.grad(lambda w, x: hidden(w, x)[[1, 5] * 8], (0, 1))(w, x)
    few, _ = sd.grad(lambda w, x: hidden(w, x)[[1, 5]] * 8, (0, 1))(w, x)
    assert (found.stype, found.nnz) == (few.stype, few.nnz)
    np.testing.assert_allclose(found.to_numpy(), few.to_numpy())


@pytest.mark.parametrize(("repeats", "stype"), [(1, "row_sparse"), (4, "dense")])
def test_a_hidden_layer_that_is_read_many_times_has_a_dense_gradient(repeats, stype, rng):
    x, w, ids = rng.normal(size=(8, 3)), rng.normal(size=(3, 3)), [1, 5] * repeats
    with sd.trace() as calls:
        found = sd.grad(lambda w: (x @ w)[ids])(w)
    assert [e for e in calls.events if e.op == "matmul"][-1].inputs[1].stype == stype
    np.testing.assert_allclose(found.to_numpy(), x[ids].T @ np.ones((len(ids), 3)))

"""A gradient is right, or the user is told: through writes, exits from the tape, copies and constructors."""

import collections
import contextvars
import copy
import inspect
import io
import operator
import pickle
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.sparse
import scipy.sparse.linalg

import sparsedispatch as sd

from .support.checks import assert_equals
from .support.tracing import peak_bytes, traced
from .test_optim import CLASSES, everything, make

STYPES = ("dense", "row_sparse", "csr")
GRID = np.array([[0.0, 2.5, 0.0], [0.0, 0.0, 0.0], [1.25, 0.0, -3.5]])
HEAD = np.arange(1.0, 10.0).reshape(3, 3)


def differences(function, values, step=1e-6):
    """Return the central differences of a function of an ndarray, which is free to write to it."""
    steps = step * np.eye(values.size).reshape(-1, *values.shape)
    slopes = [(function(values + shift) - function(values - shift)) / (2 * step) for shift in steps]
    return np.reshape(slopes, values.shape)


WRITES = {
    "*=": lambda w: operator.imul(w, 3),
    "*= itself": lambda w: operator.imul(w, w),
    "+= a function of it": lambda w: operator.iadd(w, np.tanh(w)),
    "**=": lambda w: operator.ipow(w, 2),
    "@=": lambda w: operator.imatmul(w, HEAD),
    "out=": lambda w: np.multiply(w, HEAD, out=w),
    "out= where=": lambda w: np.multiply(w, 5, out=w, where=HEAD > 4),
    "a row of constants": lambda w: operator.setitem(w, 0, 7.0),
    "rows from rows": lambda w: operator.setitem(w, [0, 2], w[[2, 2]] * 2),
    "a mask": lambda w: operator.setitem(w, HEAD > 6, 0),
    "fill": lambda w: w.fill(2),
    "twice": lambda w: operator.isub(operator.imul(w, 2), w.T * 1),
}


@pytest.mark.parametrize("write", WRITES)
@pytest.mark.parametrize("stype", [None, *STYPES])
def test_grad_follows_a_write_to_its_argument(write, stype):
    def f(w):
        WRITES[write](w)
        return (w * w * HEAD).sum()

    given = GRID.copy() if stype is None else sd.array(GRID, stype=stype)
    with sd.config(fallback="ignore"):
        found = sd.grad(f)(given)
    np.testing.assert_allclose(found.to_numpy(), differences(f, GRID), rtol=1e-5, atol=1e-4)
    assert_equals(sd.asarray(given), GRID)


def holds_the_values(result):
    """Tell whether something that is no Array holds the number -3.5, as `GRID` does."""
    if isinstance(result, sd.Array):
        return False
    if isinstance(result, tuple | list):
        return any(map(holds_the_values, result))
    if type(result).__name__ == "PyCapsule":
        return True
    for method in ("toarray", "to_dense"):
        result = getattr(result, method, lambda result=result: result)()
    values = np.asarray(result)
    return values.dtype.kind in "fc" and bool((values == -3.5).any())


def member(name):
    def read(x):
        found = getattr(x, name)
        return found() if inspect.ismethod(found) else found

    return read


def through_a_file(x):
    sd.save(file := io.BytesIO(), {"x": x})
    return sd.load(io.BytesIO(file.getvalue()))["x"].to_numpy()


EXITS = {name: member(name) for name in dir(sd.Array) if name[0] != "_" and name != "to_numpy"} | {
    "item(2, 2)": lambda x: x.item(2, 2),
    "float": lambda x: float(x[2, 2]),
    "round": lambda x: round(x[2, 2], 3),
    "complex": lambda x: complex(x[2, 2]),
    "iteration": lambda x: [float(value) for value in x[2]],
    "matvec(v)": lambda x: x.matvec(np.eye(3)[2]),
    "rmatvec(v)": lambda x: x.rmatvec(np.eye(3)[2]),
    "rmatmat(m)": lambda x: x.rmatmat(np.eye(3)),
    "a linear operator": lambda x: scipy.sparse.linalg.aslinearoperator(x) @ np.eye(3)[2],
    "np.array": np.array,
    "dlpack": np.from_dlpack,
    "a SciPy product": lambda x: scipy.sparse.eye_array(3).tocsr() @ x,
    "a pickle": lambda x: pickle.loads(pickle.dumps(x)).to_numpy(),
    "a file": through_a_file,
    "LIBSVM": lambda x: sd.write_libsvm(io.BytesIO(), x, np.zeros(3)) or x.to_numpy(),
}


def left_the_tape(leave, stype):
    """Return what an exit gives while `GRID` is recorded, and whether the user is told of a lost gradient."""
    x = sd.array(GRID, stype=stype)
    x.attach_grad()
    with warnings.catch_warnings(record=True) as seen, sd.config(fallback="ignore"), sd.record():
        warnings.simplefilter("always")
        try:
            result = leave(x * 1)
        except RuntimeError as error:
            return None, "gradient" in str(error)
        except (AttributeError, BufferError, ImportError, KeyError, TypeError, ValueError):
            return None, False
        x * 0.5  # by which a number that was read could come back
    return result, any("gradient" in str(warning.message) for warning in seen)


@pytest.mark.parametrize("stype", STYPES)
def test_no_member_hands_out_recorded_values_in_silence(stype):
    outcomes = {name: left_the_tape(leave, stype) for name, leave in EXITS.items()}
    assert [name for name, (result, told) in outcomes.items() if holds_the_values(result) and not told] == []
    assert all(outcomes[name][1] for name in ("to_scipy", "tolist", "float", "np.array", "a linear operator"))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("stype", STYPES)
def test_what_takes_no_gradient_off_the_tape_is_silent(stype):
    x = sd.array(GRID, stype=stype)
    x.attach_grad()
    with sd.config(fallback="ignore"), sd.record():
        for constant in (sd.stop_gradient(x) * 2, (x > 0) * 1.0, sd.floor(x)):
            constant.to_scipy(), constant.tolist(), np.asarray(constant)
        x.to_numpy(), repr(x), f"{x.sum():.1f}", bool(x.sum()), int(x.sum())
        for _ in range(2):  # as a loop logs its losses
            loss = (x * 0.5).sum()
            logged = float(loss)
            loss.backward()
    x.to_scipy(), pickle.dumps(x)
    assert (logged, x.grad.tolist()) == (0.125, [[0.5] * 3] * 3)


def in_a_thread(function, *args):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function, *args).result()


@pytest.mark.parametrize("stype", STYPES)
@pytest.mark.parametrize(
    "code", ["w * 2", "w.sum()", "y @ HEAD", "np.asarray(y)", "y.to_scipy()", "HEAD_COPY.__iadd__(y)"]
)
def test_grad_warns_of_a_thread_that_does_not_record(code, stype):
    def f(w):
        in_a_thread(eval, code, globals() | {"w": w, "y": w * 2, "HEAD_COPY": sd.array(HEAD)})
        return w.sum()

    with warnings.catch_warnings(record=True) as seen:
        warnings.simplefilter("always")
        sd.grad(f)(sd.array(GRID, stype=stype))
    assert any("another thread than sd.grad" in str(warning.message) for warning in seen)


@pytest.mark.filterwarnings("error")
def test_threads_that_lose_no_gradient_are_silent():
    other, kept = sd.array(HEAD), []
    other.attach_grad()

    def f(w):
        kept.extend([w, w * 2, other * 2])
        in_a_thread(lambda: (w > 0, sd.stop_gradient(w) * 2, other * 2, kept[2] * 2))
        return in_a_thread(contextvars.copy_context().run, lambda: (w * HEAD).sum())

    assert_equals(sd.grad(f)(GRID), HEAD)
    in_a_thread(lambda: kept[0] + kept[1])


@pytest.mark.parametrize("stype", STYPES)
@pytest.mark.parametrize(
    "code", ["np.full_like(w, 0)", "np.isin(w, [1])", "np.interp(sd.stop_gradient(w), [0, 9], [0, 1])"]
)
def test_a_call_with_no_gradient_may_take_a_constant_from_the_tape(code, stype):
    found = sd.grad(lambda w: (w * eval(code, globals(), {"w": w})).sum())(sd.array(GRID, stype=stype))
    np.testing.assert_allclose(found.to_numpy(), np.asarray(eval(code, globals(), {"w": GRID})))


@pytest.mark.parametrize("stype", STYPES)
@pytest.mark.parametrize("name", ["matvec", "rmatvec"])
def test_products_for_solvers_pass_both_gradients(name, stype):
    def f(a, v):
        return (getattr(a, name)(v * v) * HEAD[0]).sum()

    v, upright = np.array([1.0, 2.0, 3.0]), name == "matvec"
    d_a, d_v = sd.grad(f, (0, 1))(sd.array(GRID, stype=stype), v)
    assert_equals(d_a, np.outer(HEAD[0], v * v) if upright else np.outer(v * v, HEAD[0]))
    assert_equals(d_v, 2 * v * (HEAD[0] @ GRID if upright else GRID @ HEAD[0]))


@pytest.mark.parametrize("scheduler", ["sync", "threads"])
@pytest.mark.parametrize("name", ["matmul", "transposed", "left", "@", "dot", "from_array", "*"])
def test_dask_gives_the_gradient_or_says_that_it_cannot(name, scheduler):
    blocks = pytest.importorskip("sparsedispatch.interop.dask")
    x = blocks.from_array(sd.array(GRID, stype="csr"), rows_per_chunk=2)
    product, expected = {
        "matmul": (lambda w: blocks.matmul(x, w), GRID.sum(axis=0)),
        "transposed": (lambda w: blocks.matmul(x.T, w), GRID.sum(axis=1)),
        "left": (lambda w: blocks.matmul(w, x), GRID.sum(axis=1)),
        "@": (lambda w: x @ w, GRID.sum(axis=0)),
        "dot": (lambda w: x.dot(w), GRID.sum(axis=0)),
        "from_array": (lambda w: blocks.from_array(w, 2), np.ones(3)),
        "*": (lambda w: x * w, GRID.sum(axis=0)),
    }[name]
    with warnings.catch_warnings(record=True) as seen, sd.config(fallback="ignore"):
        warnings.simplefilter("always")
        try:
            found = sd.grad(lambda w: product(w).compute(scheduler=scheduler).sum() + w.sum())(np.ones(3))
        except RuntimeError as error:
            assert "gradient" in str(error)
            return
    assert any("gradient" in str(x.message) for x in seen) or found.tolist() == (expected + 1).tolist()


MANY = 3000  # In float16, a running sum of ones stops at 2048.
ONES = np.ones((MANY, 2), "f2")
FLOAT16_SUMS = {
    "broadcast": lambda b: (ONES + b).sum(),
    "scale": lambda b: (ONES * b).sum(),
    "broadcast_to": lambda b: sd.broadcast_to(b, ONES.shape).sum(),
    "where": lambda b: sd.where(ONES > 0, b, 0).sum(),
    "sparse": lambda b: (sd.array(ONES, stype="csr") * b).sum(),
    "product": lambda b: (ONES @ b).sum(),
    "sparse product": lambda b: (sd.array(ONES, stype="csr") @ b).sum(),
    "ids": lambda b: b[np.arange(2 * MANY) % 2].sum(),
    "columns": lambda b: b[None][:, np.arange(2 * MANY) % 2].sum(),
    "uses": lambda b: sd.add_n(*[b] * MANY).sum(),
    "a mean of very many": lambda b: (np.ones((2**20, 2), "f2") * b).mean() * 2048 + b.sum() * (MANY - 1024),
}


@pytest.mark.parametrize("name", FLOAT16_SUMS)
def test_a_float16_gradient_is_summed_in_float32(name):
    with sd.config(fallback="ignore"):
        assert_equals(sd.grad(FLOAT16_SUMS[name])(np.ones(2, "f2")), np.full(2, MANY, "f2"))


def test_a_float16_gradient_that_is_added_to_does_not_stall():
    w = sd.array([1.0], "f2")
    w.attach_grad("add")
    with sd.record():
        y = w * 1
    y.backward([2040])
    for _ in range(20):
        y.backward()
    assert_equals(w.grad, np.array([2060], "f2"))
    w.grad *= 0
    y.backward()
    assert w.grad.item() == 1


def test_clipping_counts_the_gradients_that_the_next_step_applies(rng):
    """With SGD at a rate of 1, the length of a step is the norm of what it applied."""
    params = [sd.zeros(2) for _ in range(3)]
    optimizer = sd.optim.SGD(params, 1)
    for _ in range(60):
        for w in params:
            match rng.integers(6):
                case 0 | 1:
                    w.grad = rng.normal(size=2)
                case 2:
                    w.grad = None
                case 3 if w.grad is not None:
                    gradient = w.grad
                    gradient *= 2
        if rng.random() < 0.2:
            optimizer = sd.optim.SGD(params, 1)
        elif rng.random() < 0.2:
            params, optimizer = copy.deepcopy((params, optimizer))
        before = np.array([w.to_numpy() for w in params])
        norm = float(sd.optim.clip_grad_norm(params, 1.5))
        optimizer.step()
        assert np.linalg.norm(before - [w.to_numpy() for w in params]) == pytest.approx(min(norm, 1.5))


COPIES = {
    "deepcopy": copy.deepcopy,
    **{f"pickle {n}": lambda x, n=n: pickle.loads(pickle.dumps(x, n)) for n in (2, pickle.HIGHEST_PROTOCOL)},
}


@pytest.mark.parametrize("name", CLASSES)
@pytest.mark.parametrize("how", COPIES)
@pytest.mark.parametrize("moment", ["at the start", "before a step", "after a step"])
def test_a_copied_model_trains_as_the_original_does(name, how, moment):
    def learn(model, spare=1):
        with sd.record():
            loss = sd.square(model["edges"] @ model["table"] + model["frozen"]).sum()
            loss = loss + (model["rare"] * model["rare"]).sum() if spare else loss
        loss.backward()

    model = {key: sd.array(HEAD) for key in ("table", "frozen", "rare")} | {
        "edges": sd.array(GRID, stype="csr")
    }
    model["table"].attach_grad("add", stype="row_sparse")
    model["rare"].attach_grad()
    model["edges"].attach_grad(stored_only=True)
    optimizer = make(name, model)
    if moment != "at the start":
        learn(model)
    if moment == "after a step":
        optimizer.step()
    twin, its_optimizer = COPIES[how]((model, optimizer))
    for params, stepper in ((model, optimizer), (twin, its_optimizer)):
        stepper.step()
        learn(params, spare=0)
        stepper.step()
    assert everything(its_optimizer) == everything(optimizer)
    assert (twin["table"] != HEAD).any() and twin["frozen"].grad is None
    assert (twin["table"].grad.stype, twin["edges"].nnz) == ("row_sparse", 3)


def test_a_copy_has_a_gradient_of_its_own():
    w = sd.array([1.0])
    w.grad = [2.0]
    twin = copy.copy(w)
    with sd.record():
        loss = twin * 5
    loss.backward()
    assert (w.grad.item(), twin.grad.item(), w.copy().grad) == (2, 5, None)
    with sd.record(), pytest.raises(ValueError, match="result of a recorded call"):
        copy.deepcopy(sd.optim.SGD([w], 1))


AFTER_DROPPING = {
    "product": lambda e, h: e @ h,
    "transposed": lambda e, h: e.T @ h,
    "on the right": lambda e, h: h.T @ e,
    "function": lambda e, h: sd.tanh(2 * e) @ h,
    "twice": lambda e, h: sd.eliminate_zeros(sd.sin(e)).astype("f8") @ h,
    "sum": lambda e, h: e.sum(axis=1) * h[:, 0],
    "normalize": lambda e, h: sd.normalize(e) @ h,
    "rows": lambda e, h: e[[0, 1, 1]] @ h,
    "both": lambda e, h: (e + e * e) @ h,
}


def ring(nodes):
    rows = np.arange(nodes).repeat(2)
    return sd.csr((np.ones(2 * nodes), (rows, (rows + np.tile([0, 1], nodes)) % nodes)))


@pytest.mark.parametrize("use", AFTER_DROPPING)
def test_dropped_zeros_keep_their_gradient_at_the_cost_of_the_edges(use, rng):
    graph, h = ring(2000), rng.normal(size=(2000, 2))
    weights = rng.uniform(1, 2, graph.nnz) * (np.arange(graph.nnz) % 3 > 0)

    def gradient(drop):
        return sd.grad(lambda w: sd.square(AFTER_DROPPING[use](drop(graph.with_data(w)), h)))(weights)

    with sd.config(fallback="raise", densify_limit=2**20):
        np.testing.assert_allclose(
            gradient(sd.eliminate_zeros).to_numpy(), gradient(sd.copy).to_numpy(), atol=1e-12
        )
        assert peak_bytes(lambda: gradient(sd.eliminate_zeros)) < 2**21


GRAPH_STEPS = {
    "squared": lambda e, g: e @ e,
    "times a constant": lambda e, g: g @ e,
    "times its transpose": lambda e, g: e @ e.T,
    "transposed": lambda e, g: e.T,
    "with loops": lambda e, g: e + sd.eye(len(g)),
    "masked": lambda e, g: e * g.T,
    "scaled": lambda e, g: e * sd.cos(e.sum(axis=1, keepdims=True)),
    "dropped": lambda e, g: sd.eliminate_zeros(e * (np.arange(len(g)) % 2)),
    "permuted": lambda e, g: e[:, np.arange(len(g))[::-1]],
    "triangle": lambda e, g: sd.triu(e),
    "function": lambda e, g: sd.tanh(e),
}


@pytest.mark.parametrize("path", ["small"], indirect=True)
@pytest.mark.parametrize("first", GRAPH_STEPS)
def test_any_two_steps_on_a_graph_cost_its_edges(first, path, rng):
    graph, h = ring(1000), rng.normal(size=(1000, 2))
    weights, direction = rng.normal(size=(2, graph.nnz))
    for second in GRAPH_STEPS.values():

        def f(w, second=second):
            return sd.square(second(GRAPH_STEPS[first](graph.with_data(w), graph), graph) @ h).sum()

        with sd.config(fallback="raise", densify_limit=2**19):
            found, peak = traced(lambda: sd.grad(f)(weights))
        slope = float(f(weights + 1e-6 * direction) - f(weights - 1e-6 * direction)) / 2e-6
        assert float(found @ direction) == pytest.approx(slope, rel=1e-5)
        assert peak < 2**21


def test_dropped_zeros_take_no_part_in_a_call_about_the_pattern():
    def f(w):
        return sd.softmax(sd.eliminate_zeros(ring(2).with_data(w)), stored_only=True) @ np.array([1.0, 0.0])

    assert sd.grad(f)(np.array([0.0, 1.0, 1.0, 1.0])).tolist() == [0, 0, 0.25, -0.25]


Pair = collections.namedtuple("Pair", "left right")


def test_grad_over_dicts_and_lists():
    def f(p, scale):
        (w, b), pair = p["layers"][0], p["pair"]
        return ((p["graph"] @ w + b).sum() + pair.left * pair.right + p["table"][[1]].sum()) * scale[0]

    params = {
        "layers": [(np.ones(3), [1.0, 2.0, 3.0])],
        "graph": scipy.sparse.csr_array(GRID),
        "pair": Pair(sd.array(2.0), np.array(5.0, "f4")),
        "table": sd.array(HEAD),
        "unused": {"none": None, "array": np.ones(2)},
    }
    value, (found, d_scale) = sd.value_and_grad(f, (0, 1))(params, [np.array(2.0)])
    assert (float(value), type(d_scale), float(d_scale[0])) == (62.5, list, 31.25)
    assert list(found) == list(params) and type(found["layers"][0]) is tuple and type(found["pair"]) is Pair
    assert [x.tolist() for x in found["layers"][0]] == [(2 * GRID.sum(axis=0)).tolist(), [2, 2, 2]]
    assert [(x.item(), x.dtype) for x in found["pair"]] == [(10, np.float64), (4, np.float32)]
    assert (found["graph"].tolist(), found["table"].indices.tolist()) == ([[2] * 3] * 3, [1])
    assert (found["unused"]["none"], found["unused"]["array"].tolist()) == (None, [0, 0])
    with pytest.raises(TypeError, match=r"args\[0\]\['steps'\]\[1\].*int64"):
        sd.grad(f)({"steps": [np.ones(1), np.arange(2)]}, 1)


def test_grad_leaves_the_containers_of_its_caller_alone():
    def f(p):
        p["w"] *= 2
        p["extra"] = p.pop("b")
        return p["w"] * p["extra"]

    w = sd.array(3.0)
    params = {"w": w, "b": w}
    assert {name: x.item() for name, x in sd.grad(f)(params).items()} == {"w": 6, "b": 6}
    assert (list(params), w.item()) == (["w", "b"], 3)


@pytest.mark.parametrize("form", ["coordinates", "buffers", "row_sparse"])
@pytest.mark.parametrize("seed", range(6))
def test_gradients_through_constructors(form, seed):
    """Entries are out of order, repeated, and zero."""
    rng = np.random.default_rng(seed)
    count, head = 3 * seed, rng.normal(size=(4, 3))
    rows, columns = rng.integers(0, 4, count), rng.integers(0, 3, count)
    values = rng.integers(-1, 2, (count, 3) if form == "row_sparse" else count).astype(float)
    if form == "buffers":
        rows.sort()
    places = rows if form == "row_sparse" else (rows, columns)
    dense = np.zeros((4, 3))
    np.add.at(dense, places, values)

    def f(v):
        if form == "row_sparse":
            x = sd.row_sparse((v, rows.tolist()), shape=(4, 3))
        elif form == "buffers":
            x = sd.csr((v, columns.astype("u2"), rows.searchsorted(np.arange(5))), shape=(4, 3))
        else:
            x = sd.csr((v, (sd.array(rows), columns)), shape=(4, 3), dtype="f4")
        assert_equals(sd.stop_gradient(x), dense.astype(x.dtype))
        return sd.exp(x) * head

    with sd.config(fallback="ignore"):
        np.testing.assert_allclose(sd.grad(f)(values).to_numpy(), (np.exp(dense) * head)[places], rtol=1e-5)


def test_a_graph_built_from_recorded_values_costs_its_edges():
    ids, h = np.arange(100_000), np.ones((100_000, 2))
    with sd.config(fallback="raise", densify_limit=2**23):
        assert_equals(sd.grad(lambda v: sd.csr((v * v, (ids[::-1], ids))) @ h)(ids * 1.0), ids * 4.0)
    with pytest.raises(ValueError, match="csr"):
        sd.grad(lambda v: sd.csr((v, ([0], [0]))))(np.ones(2))


def test_the_gradient_of_an_ordered_dict_is_one():
    found = sd.grad(lambda p: (p["b"] * p["a"]).sum())(
        collections.OrderedDict(b=np.ones(1), a=np.full(1, 3.0))
    )
    assert type(found) is collections.OrderedDict
    assert [(name, x.item()) for name, x in found.items()] == [("b", 3), ("a", 1)]

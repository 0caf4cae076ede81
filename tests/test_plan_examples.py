"""Plans of the programs in examples/ against their real runs."""

import importlib

import numpy as np
import pytest

import sparsedispatch as sd

from .support.memory import array_memory
from .support.programs import ROOT

CLASSIFIERS = ("logistic_regression", "factorization_machine", "wide_and_deep")


@pytest.fixture
def example(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "examples")
    return importlib.import_module


@pytest.fixture(params=["synthetic", "public"])
def data(request):
    """Return a function that gives the path of a public file, or None for an example's synthetic data."""
    if request.param == "synthetic":
        return lambda pattern: None
    folder = request.getfixturevalue("shared") / "data"
    return lambda pattern: min(folder.glob(pattern))


def assert_plan_holds(program, *arrays):
    """Plan on Specs and on the real arrays, and then run."""
    plans = [sd.plan(program, *(x.spec for x in arrays)), sd.plan(program, *arrays)]
    with array_memory(*arrays) as readings, sd.trace() as calls:
        program(*arrays)
    for plan in plans:
        assert [(s.op, s.mode, s.output.stype, s.output.dtype) for s in plan.events] == [
            (e.op, e.mode, e.output.stype, e.output.dtype) for e in calls.events
        ]
        assert max(readings) <= plan.peak_bytes <= 2 * max(readings)


@pytest.mark.parametrize("name", CLASSIFIERS)
@pytest.mark.parametrize("holds_all_rows", [True, False])
def test_classifiers(name, holds_all_rows, example, data):
    common = example("classification")
    (x, y), _ = common.load(data("libsvm/a9a.gz"))

    def train(x, y):
        rng = np.random.default_rng(0)
        model, optimizer = example(name).build(x.shape[1], rng)
        for ids in rng.integers(0, len(y), (3, 256)):
            common.step(model, optimizer, *((x[ids], y[ids]) if holds_all_rows else (x, y)))

    assert_plan_holds(train, *((x, y) if holds_all_rows else (x[np.arange(256)], y[np.arange(256)])))


def test_graph_convolution(example, data):
    module = example("graph_convolution")
    adjacency, x, labels, ids, _ = module.load(data("cora"))
    classes = int(labels.max()) + 1

    def train(adjacency, x, labels):
        graph, x, rng = module.normalized(adjacency), sd.normalize(x, ord=1), np.random.default_rng(0)
        weights, optimizer = module.build(x.shape[1], classes, rng)
        for _ in range(3):
            module.step(weights, optimizer, graph, x, labels, ids, rng)

    assert_plan_holds(train, adjacency, x, labels)


def test_matrix_factorization(example, data):
    module = example("matrix_factorization")
    shape, *columns = module.load(data("ratings/*.mtx*"))

    def train(users, items, ratings):
        model, optimizer = module.build(shape, np.float32(5), np.random.default_rng(0))
        for _ in range(3):
            module.step(model, optimizer, users, items, ratings)

    assert_plan_holds(train, *(sd.array(column[:: len(column) // 256]) for column in columns))

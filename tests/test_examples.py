"""The training examples: their figures on public data, their command lines, and plans of their steps."""

import functools
import importlib

import numpy as np
import pytest

import sparsedispatch as sd

from .support.programs import ROOT, python
from .support.tracing import peak_bytes

CLASSIFIERS = ("logistic_regression", "factorization_machine", "wide_and_deep")
EXAMPLES = (*CLASSIFIERS, "graph_convolution", "matrix_factorization")


def example(name):
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(ROOT / "examples")
        return importlib.import_module(name)


def run(name, *arguments):
    module, argv = example(name), list(map(str, arguments))
    return module.main(module.build, "", argv) if name in CLASSIFIERS else module.main(argv)


def program(name):
    """Return an example's step, on a new model, and the arrays of one batch."""
    module, rng = example(name), np.random.default_rng(0)
    if name in CLASSIFIERS:
        shared = example("classification")
        x, y = shared.synthetic(256)
        return functools.partial(shared.step, *module.build(x.shape[1], rng)), (x, y.astype("float32"))
    if name == "matrix_factorization":
        shape, *columns = module.load(None)
        return functools.partial(module.step, *module.build(shape, 5, rng)), [
            sd.array(x[:256]) for x in columns
        ]
    adjacency, x, labels, train, _ = module.synthetic()
    step = functools.partial(module.step, *module.build(x.shape[1], 5, rng), rng=rng)
    return step, (module.normalized(adjacency), x, labels, sd.array(train))


@pytest.mark.parametrize("name", CLASSIFIERS)
def test_accuracy_on_a9a(name, shared):
    assert run(name, shared / "data/libsvm/a9a.gz") >= 0.845


def test_accuracy_on_cora(shared):
    assert run("graph_convolution", shared / "data/cora") >= 0.79


def test_ratings_beat_the_global_mean(shared):
    rmse, baseline = run("matrix_factorization", shared / "data/ratings/movietweetings_28k.mtx.gz")
    assert rmse < 0.9 * baseline


def test_synthetic_data_needs_what_each_model_adds():
    linear, *with_pairs = (run(name, "--epochs", 2) for name in CLASSIFIERS)
    assert 0.75 < linear < min(with_pairs) - 0.03
    assert run("graph_convolution", "--epochs", 40) > 0.8
    rmse, baseline = run("matrix_factorization")
    assert rmse < 0.5 * baseline


def test_a_lone_file_is_split(shared):
    (x, _), (x_test, y_test) = example("classification").load(shared / "data/libsvm/heart_scale")
    assert (x.shape, x_test.shape, set(y_test.tolist())) == ((216, 13), (54, 13), {-1, 1})


def test_an_example_runs_as_a_script(tmp_path):
    done = python(ROOT / "examples/logistic_regression.py", "--epochs", 1, cwd=tmp_path)
    assert done.stdout.startswith("test accuracy: 0.") and "1/1" in done.stderr


@pytest.mark.parametrize("name", EXAMPLES)
def test_a_missing_file_is_one_line(name, tmp_path, capsys):
    with pytest.raises(SystemExit):
        run(name, tmp_path / "absent")
    assert "absent" in capsys.readouterr().err.splitlines()[-1]


@pytest.mark.parametrize("name", EXAMPLES)
def test_a_step_can_be_planned(name):
    step, batch = program(name)
    planned = sd.plan(step, *(x.spec for x in batch))
    with sd.trace() as calls:
        step(*batch)
    assert [(e.op, e.mode, e.output.stype) for e in planned.events] == [
        (e.op, e.mode, e.output.stype) for e in calls.events
    ]
    assert not calls.fallbacks


@pytest.mark.parametrize("name", CLASSIFIERS)
def test_a_step_costs_its_batch_however_many_features(name):
    features = 500_000
    x = sd.random((8, features), density=1e-5, seed=0, dtype="float32")
    model, optimizer = example(name).build(features, np.random.default_rng(0))
    step = functools.partial(example("classification").step, model, optimizer, x, np.ones(8, "float32"))
    step()
    assert min(peak_bytes(step), peak_bytes(step)) < features // 4  # One of them may compile a hot kernel.


def test_the_table_size_benchmark_runs(monkeypatch, capsys):
    from benchmarks import table_size

    monkeypatch.setattr("sys.argv", ["table_size", "--rows", "100", "1000", "--steps", "1"])
    table_size.main()
    assert "| 1,000 |" in capsys.readouterr().out

"""The examples of attention and of several processes, and the benchmark of graph layers."""

import importlib

import pytest
import torch

from benchmarks import graphs

from .support.programs import ROOT


@pytest.fixture
def example(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "examples")
    threads = torch.get_num_threads()
    torch.set_num_threads(1)  # On a busy machine, its threads spin while they wait.
    yield importlib.import_module
    torch.set_num_threads(threads)


@pytest.mark.parametrize("name", ["graph_attention", "torch_graph_attention"])
def test_attention_on_cora(name, example, shared):
    assert example(name).main([str(shared / "data/cora")]) >= 0.80


@pytest.mark.parametrize("name", ["graph_attention", "torch_graph_attention"])
def test_attention_finds_synthetic_communities(name, example):
    assert example(name).main(["--epochs", "20"]) > 0.7


def test_two_processes_train_the_model_that_one_does(example):
    module = example("torch_distributed")
    together = module.main(["--processes", "2"])
    (x, y), _ = module.load()
    alone = module.build(x.shape[1])
    untrained = alone[0].weight.detach().clone()
    module.fit(alone, x, y)
    torch.testing.assert_close(together.state_dict(), alone.state_dict())
    assert (alone[0].weight - untrained).abs().max() > 0.05


@pytest.mark.parametrize("case", graphs.CASES)
def test_the_benchmark_compares_equal_results(case):
    def run(case, contender, scale=1):
        time, peak, results = graphs.measure(case, contender, nodes=30, seconds=0)
        return time, peak, [x * (scale if contender == "PyTorch" else 1) for x in results]

    assert [row[1] for row in graphs.compare(case, run)[1:]] == ["Arrays", "`interop.torch`"]
    with pytest.raises(AssertionError):
        graphs.compare(case, lambda *call: run(*call, scale=1.01))

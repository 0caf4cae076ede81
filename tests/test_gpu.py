"""The GPU's path, on a machine without one. Triton reads its switch at import, so each run is a process."""

import importlib.util
import os
from functools import partial

import pytest
import torch

import sparsedispatch as sd
from sparsedispatch.interop.torch import aggregate, functions, kernels, patterns

from .support.layers import LAYERS, assert_close, both_passes
from .support.programs import python

INTERPRETED = {**os.environ, "TRITON_INTERPRET": "1", "OMP_NUM_THREADS": "1"}
X = sd.array([[0, 2.0, 0, 0, 1], [0, 0, 0, 0, 0], [1, 3, 0, 0, 0]], stype="csr")
needs_triton = pytest.mark.skipif(not importlib.util.find_spec("triton"), reason="Triton is for Linux")


@needs_triton
def test_the_interpreter_gives_the_results_of_the_cpu():
    done = python("-m", "unittest", "tests.gpu.checks", env=INTERPRETED)
    assert done.stderr.endswith("OK (skipped=2)\n")


@needs_triton
@pytest.mark.parametrize("architecture", [80, 90])
def test_every_kernel_compiles(architecture):
    assert f"sm_{architecture}: compiled" in python("-m", "tests.gpu.compile", architecture).stdout


@needs_triton
def test_the_benchmark_runs_in_the_interpreter():
    printed = python("-m", "benchmarks.gpu", "--nodes", 4, "--seconds", 0, env=INTERPRETED).stdout
    assert "no GPU figures" in printed and printed.count("%)") == 12


def test_a_missing_triton_says_what_to_install():
    code = "import sys; sys.modules['triton'] = None; import torch, sparsedispatch as sd\n"
    code += "from sparsedispatch.interop.torch import matmul; matmul(sd.eye(2), torch.ones(2))"
    assert "sparsedispatch[gpu]" in python("-c", code, env=INTERPRETED, check=False).stderr


@pytest.mark.parametrize("name", ["matmul", "aggregate", "edge_dot", "edge_softmax"])
def test_rules_see_the_device(name):
    operands = ["csr", "dense", "dense"][: 2 + (name == "edge_dot")]
    assert sd.infer(name, *operands, device="cuda:1").mode == "FComputeEx"
    assert sd.infer(name, *operands, device="mps").mode == "Fallback"
    assert sd.infer("matmul", "csr", sd.Spec((4, 4), "complex64"), device="cuda").mode == "Fallback"


@pytest.fixture
def on_mps(monkeypatch):
    """Return a function after which CPU tensors count as those of a device that has no kernels."""
    return lambda: [
        monkeypatch.setattr(m, "device_name", lambda _: "mps") for m in (functions, kernels, patterns)
    ]


@pytest.mark.parametrize("layer", LAYERS.values(), ids=LAYERS)
def test_another_device_is_a_fallback_through_the_host(layer, on_mps):
    step = partial(both_passes, partial(layer.call, X), layer.inputs(X, torch.float32))
    expected = step()
    on_mps()
    with sd.trace() as calls, sd.config(fallback="ignore"):
        found = step()
    assert_close(found, expected, torch.float32)
    assert [x.layout for x in found] == [x.layout for x in expected]
    assert len(calls.fallbacks) == len(calls.events) > 1
    for event in calls.events:
        moved = [spec.stored * spec.dtype.itemsize for spec in (*event.inputs[1:], event.output)]
        assert (event.output.device, event.densified_bytes) == ("mps", sum(moved))


def test_the_way_through_the_host_can_be_forbidden(on_mps):
    on_mps()
    with sd.config(fallback="raise"), pytest.raises(sd.FallbackError, match=r"device 'mps'.*\"cpu\""):
        aggregate(X, torch.ones(5))

"""`sparsedispatch warmup` leaves nothing for a later program to compile."""

import math
import os
import sys

import pytest

from sparsedispatch import cli
from sparsedispatch.backends import numba, tiers

from .support.programs import python

PROGRAM = """
import sparsedispatch as sd
from sparsedispatch.backends.numba import entries, sort

x = sd.random((3000, 5000), density=0.04, seed=5).astype("float32")
assert (x.T.tostype("csr").to_numpy() == x.to_numpy().T).all()
for kernel in (entries.write, sort.fill_buckets, sort.sort_buckets):
    print(len(kernel.stats.cache_hits), len(kernel.stats.cache_misses))
"""
WARM_ONE_WIDTH = """
from sparsedispatch.cli import warmup

warmup._GROUPS["torch"]["layer of 16 columns"](warmup._Operands("float32"))
"""
LAYERS = """
import sparsedispatch as sd
from sparsedispatch.interop.torch import SparseLinear

for width in (16, 24):
    SparseLinear(50_000, width)(sd.random((500, 50_000), density=1e-3, seed=5)).sum().backward()
"""


def test_a_later_program_finds_its_kernels(tmp_path):
    environment = {**os.environ, "NUMBA_CACHE_DIR": str(tmp_path)}
    done = python("-m", "sparsedispatch", "warmup", "conversions", "--dtype", "float32", env=environment)
    assert "2/2" in done.stderr
    assert str(tmp_path) in done.stdout
    assert python("-c", PROGRAM, env=environment).stdout.splitlines() == ["1 0"] * 3


def test_the_pytorch_layer_finds_its_kernels(tmp_path):
    pytest.importorskip("torch")
    environment = {**os.environ, "NUMBA_CACHE_DIR": str(tmp_path)}
    python("-c", WARM_ONE_WIDTH, env=environment)
    kept = set(tmp_path.rglob("*.nbc"))
    assert any(path.name.startswith("spmm.") for path in kept)
    python("-c", LAYERS, env=environment)
    assert set(tmp_path.rglob("*.nbc")) == kept


def test_every_step_runs(monkeypatch, capsys):
    monkeypatch.setattr(tiers, "LARGE", math.inf)  # Other tests compile these kernels.
    monkeypatch.setattr(tiers, "HOT", math.inf)
    monkeypatch.setattr(cli.warmup, "_SIDE", 256)
    assert cli.main(["warmup"]) == 0
    printed = capsys.readouterr()
    assert "100%" in printed.err
    assert "float32 and float64" in printed.out


def test_a_cache_that_cannot_be_written_is_reported(monkeypatch, capsys):
    from numba.core.caching import NullCache

    monkeypatch.setattr(numba.scale.all_finite, "_cache", NullCache())
    assert cli.main(["warmup"]) == 1
    assert "NUMBA_CACHE_DIR" in capsys.readouterr().err


def test_an_unknown_group_lists_the_known(capsys):
    with pytest.raises(SystemExit):
        cli.main(["warmup", "product"])
    assert "products" in capsys.readouterr().err


@pytest.mark.parametrize("name", ["no_such_name", "_no_such_name", "no_such.name"])
def test_any_loaded_module_can_be_asked_for_a_name_that_it_lacks(name):
    ours = [module for path, module in list(sys.modules.items()) if path.startswith("sparsedispatch")]
    assert numba in ours
    assert not any(hasattr(module, name) for module in ours)

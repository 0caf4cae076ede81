"""`sparsedispatch warmup` leaves nothing for a later program to compile."""

import math
import os

import pytest

from sparsedispatch import cli
from sparsedispatch.kernels import tiers

from .support.programs import python

PROGRAM = """
import sparsedispatch as sd
from sparsedispatch.kernels.compiled import entries, transpose

x = sd.random((3000, 5000), density=0.03, seed=5).astype("float32")
assert (x.T.tostype("csr").to_numpy() == x.to_numpy().T).all()
for kernel in (entries.write, transpose.fill_buckets, transpose.sort_buckets):
    print(len(kernel.stats.cache_hits), len(kernel.stats.cache_misses))
"""


def test_a_later_program_finds_its_kernels(tmp_path):
    environment = {**os.environ, "NUMBA_CACHE_DIR": str(tmp_path)}
    done = python("-m", "sparsedispatch", "warmup", "conversions", "--dtype", "float32", env=environment)
    assert "2/2" in done.stderr
    assert str(tmp_path) in done.stdout
    assert python("-c", PROGRAM, env=environment).stdout.splitlines() == ["1 0"] * 3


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

    monkeypatch.setattr(tiers.compiled("finite").all_finite, "_cache", NullCache())
    assert cli.main(["warmup"]) == 1
    assert "NUMBA_CACHE_DIR" in capsys.readouterr().err


def test_an_unknown_group_lists_the_known(capsys):
    with pytest.raises(SystemExit):
        cli.main(["warmup", "product"])
    assert "products" in capsys.readouterr().err

import math
import os
from pathlib import Path

import hypothesis
import numpy as np
import pytest

import sparsedispatch as sd
from sparsedispatch.backends import deferral, pool, tiers

# Tests name the back end that they expect, so none may answer for another while a kernel compiles.
os.environ[deferral.SWITCH] = "0"

# Seeded, so that a failure repeats. SPARSEDISPATCH_EXAMPLES=1000 searches further.
hypothesis.settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=int(os.environ.get("SPARSEDISPATCH_EXAMPLES", 30)),
    suppress_health_check=list(hypothesis.HealthCheck),
)
hypothesis.settings.load_profile("seeded")


@pytest.fixture(scope="session")
def shared():
    """The folder of reference cases and public data that SPARSEDISPATCH_SHARED names."""
    if not (folder := os.environ.get("SPARSEDISPATCH_SHARED")):
        pytest.skip("SPARSEDISPATCH_SHARED names no folder of reference data")
    assert Path(folder).is_dir(), f"SPARSEDISPATCH_SHARED is {folder}, which is no folder"
    return Path(folder).resolve()


@pytest.fixture(params=["small", "compiled"])
def path(request, monkeypatch):
    """Force one path. On the compiled one, even a tiny input is cut into parts for three threads."""
    monkeypatch.setattr(tiers, "LARGE", math.inf if request.param == "small" else 0)
    monkeypatch.setattr(tiers, "HOT", math.inf)
    if request.param == "compiled":
        monkeypatch.setattr(pool, "GRAIN", 2)
    with sd.config(threads=3), np.errstate(all="ignore"):
        yield request.param


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def pytest_make_parametrize_id(val, argname):
    """Compressed bytes hold the time, and parallel workers must agree on the names of tests."""
    return argname if isinstance(val, bytes) and not val.isascii() else None

"""The log, traces and settings."""

import asyncio
import inspect
import itertools
import logging
import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import sparsedispatch as sd

from .support.programs import python
from .support.tracing import allocations

X = sd.row_sparse((np.ones((1, 32)), [3]), shape=(64, 32))
DENSE = np.ones((64, 32))


def next_line():
    return inspect.currentframe().f_back.f_lineno + 1


def test_the_first_fallback_at_a_site_is_a_warning_and_every_decision_is_logged(caplog):
    with caplog.at_level(logging.DEBUG, "sparsedispatch"):
        for _ in range(2):
            line = next_line()
            X * DENSE
        X * DENSE
        X + X
    assert [record.levelname for record in caplog.records] == ["WARNING", "DEBUG", "WARNING", "DEBUG"]
    assert caplog.messages[0].startswith(
        "Fallback multiply(row_sparse float64[64, 32], dense float64[64, 32]) -> dense at "
        f"test_visibility.py:{line}: the dense operand may hold nan, and 0 * nan is nan. Made 16 KiB dense. "
        "With sd.set_config(keep_sparse=True) the result is row_sparse, with the same values. "
        'Pass stype="row_sparse"'
    )
    assert caplog.messages[3].startswith("FComputeEx add(")


def test_the_environment_prints_the_log():
    code = "import logging, sparsedispatch as sd; sd.eye(2) + sd.eye(2); assert not logging.root.handlers"
    assert python("-c", code).stderr == ""
    assert (
        "FComputeEx add(csr" in python("-c", code, env={**os.environ, "SPARSEDISPATCH_LOG": "debug"}).stderr
    )


def test_a_trace_has_events_and_prints_as_a_table():
    with sd.trace() as outer:
        X + X
        with sd.trace() as inner:
            line = next_line()
            sd.exp(X)
    assert [event.op for event in outer.events] == ["add", "exp"]
    assert outer.fallbacks == inner.events
    (event,) = inner.events
    assert (event.inputs, event.output) == ((X.spec,), sd.Spec((64, 32), float, nnz=2048))
    assert (event.mode, event.densified_bytes, event.filename, event.lineno) == (
        "Fallback",
        16384,
        __file__,
        line,
    )
    assert event.seconds > 0
    heading, _, row, total = str(outer).splitlines()
    assert row.index("Fallback") == heading.index("mode")
    assert total == "calls: 2, fallbacks: 1, made dense: 16 KiB"


def test_policies(caplog):
    with sd.config(fallback="ignore"), sd.trace() as calls:
        sd.exp(X)
    assert len(calls.fallbacks) == 1 and not caplog.records
    with sd.config(fallback="warn"), pytest.warns(sd.FallbackWarning, match="exp") as caught:
        sd.exp(X)
    assert caught[0].filename == __file__
    with sd.config(fallback="raise"):
        for implicit in (sd.exp, np.asarray, np.argsort):
            with pytest.raises(sd.FallbackError, match="16 KiB"):
                implicit(X)
        assert X.to_numpy().sum() == X.tostype("dense").sum().item() == 32


def test_the_limit_refuses_before_allocating():
    x = sd.eye(5000)
    refused = pytest.raises(sd.DensifyError, match=r"exp\(csr float64\[5000, 5000\]\).*191 MiB.*1 MiB")
    with sd.config(densify_limit=2**20, fallback="ignore"), allocations() as seen, refused:
        sd.exp(x)
    assert seen.peak < 2**24


def test_the_limit_spares_a_result_no_larger_than_an_operand():
    with sd.config(densify_limit=0):
        assert (X + DENSE).sum().item() == 2080


def test_the_limit_spares_every_explicit_conversion():
    with sd.config(densify_limit=0, fallback="raise"):
        for source, target in itertools.product(("dense", "row_sparse", "csr"), repeat=2):
            assert sd.eye(100, 1, dtype="int8", stype=source).tostype(target).stype == target


def test_settings_and_traces_are_local_to_a_thread_or_task():
    async def policy(name):
        with sd.config(fallback=name):
            await asyncio.sleep(0)
            return sd.get_config()["fallback"]

    async def both():
        return await asyncio.gather(policy("warn"), policy("ignore"))

    assert asyncio.run(both()) == ["warn", "ignore"]
    with sd.config(fallback="raise"), sd.trace() as calls, ThreadPoolExecutor() as pool:
        assert pool.submit(sd.exp, X).result().stype == "dense"
    assert calls.events == []


def test_set_config_reaches_every_thread_and_shows_through_a_block():
    before = sd.get_config()
    try:
        with sd.config(fallback="warn"), ThreadPoolExecutor() as pool:
            sd.set_config(threads=7, fallback="raise")
            assert sd.get_config() == {**before, "threads": 7, "fallback": "warn"}
            assert pool.submit(sd.get_config).result() == {**before, "threads": 7, "fallback": "raise"}
    finally:
        sd.set_config(**before)


@pytest.mark.parametrize(
    "setting",
    [{"fallback": "no"}, {"threads": 0}, {"densify_limit": "1 GB"}, {"assume_finite": 1}, {"thread": 2}],
)
def test_a_bad_setting_is_named_and_changes_nothing(setting):
    before = sd.get_config()
    with pytest.raises((TypeError, ValueError), match=next(iter(setting))):
        sd.set_config(**{"fallback": "warn", **setting})
    assert sd.get_config() == before

"""The thread pool: order, errors, and that it does use threads."""

import os
import threading
import time

import numpy as np
import pytest

import sparsedispatch as sd
from sparsedispatch.backends import pool

from .support.programs import python


def test_parts_run_at_once_and_keep_their_order():
    meeting = threading.Barrier(3, timeout=60)

    def part(number):
        meeting.wait()
        return number

    with sd.config(threads=3):
        assert pool.run(part, [(number,) for number in range(6)]) == list(range(6))


def test_one_thread_is_the_callers():
    with sd.config(threads=1):
        assert set(pool.run(threading.get_ident, [()] * 5)) == {threading.get_ident()}


def test_an_error_reaches_the_caller_after_every_part_has_ended():
    ended = []
    with sd.config(threads=3):
        with pytest.raises(ZeroDivisionError):
            pool.run(lambda number: ended.append(1 // number), [(number,) for number in range(8)])
        assert len(ended) == 7
        assert pool.run(abs, [(-1,), (-2,)]) == [1, 2]


def test_a_part_may_use_the_pool_itself():
    with sd.config(threads=2):
        assert pool.run(lambda n: sum(pool.run(abs, [(-n,)] * 4)), [(1,), (2,), (3,)]) == [4, 8, 12]


def test_rows_are_split_by_their_entries():
    assert pool.split_rows(np.array([0, 90, 90, 120, 150, 180]), 2) == [(0, 1), (1, 5)]


def test_no_part_runs_after_an_interrupt():
    caller, began, ended = threading.get_ident(), threading.Event(), []

    def part():
        if threading.get_ident() == caller:
            assert began.wait(60)
            raise KeyboardInterrupt
        began.set()
        time.sleep(0.2)
        ended.append(True)

    with sd.config(threads=2), pytest.raises(KeyboardInterrupt):
        pool.run(part, [()] * 50)
    count = len(ended)
    assert 0 < count < 49
    time.sleep(0.5)
    assert len(ended) == count


@pytest.fixture
def environment():
    return {name: value for name, value in os.environ.items() if not name.startswith("OPENBLAS")}


@pytest.mark.parametrize(("given", "expected"), [({}, "16"), ({"OPENBLAS_THREAD_TIMEOUT": "25"}, "25")])
def test_blas_gives_the_same_bits_once_its_threads_spin_less(environment, given, expected):
    code = """
import os, numpy as np, sparsedispatch as sd
from sparsedispatch.backends import pool
a = np.random.default_rng(0).random((400, 400))
before = a @ a
with sd.config(threads=2):
    pool.run(abs, [(1,), (2,)])
print((a @ a == before).all(), os.environ["OPENBLAS_THREAD_TIMEOUT"])
"""
    assert python("-c", code, env=environment | given, timeout=300).stdout.split() == ["True", expected]


def test_the_first_threaded_call_leaves_blas_alone_while_any_other_thread_runs(environment):
    code = """
import _thread, os, threading, numpy as np, sparsedispatch as sd
from sparsedispatch.backends import pool
a, started = np.ones((600, 600)), threading.Event()
def multiply():
    while (a @ a)[0, 0] == 600:
        started.set()
    os._exit(1)
_thread.start_new_thread(multiply, ())
started.wait()
with sd.config(threads=2):
    print(*pool.run(abs, [(-1,), (-2,)]), flush=True)
os._exit(0)
"""
    assert python("-c", code, env=environment, timeout=120).stdout.split() == ["1", "2"]


@pytest.mark.parametrize("function", [np.fmax, np.fmin, np.maximum, np.minimum])
@pytest.mark.parametrize("threads", [2, 3, 7])
def test_where_a_part_ends_changes_no_sign_of_a_zero(function, threads):
    a, b = np.random.default_rng(0).choice([0.0, -0.0], (2, 1001, 1001))
    with sd.config(threads=threads):
        result = function(sd.array(a), sd.array(b)).to_numpy()
    np.testing.assert_array_equal(np.signbit(result), np.signbit(function(a, b)))

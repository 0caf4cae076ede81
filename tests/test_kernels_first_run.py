"""The first large call: with an empty kernel cache, without a compiler, interrupted, or beside a fork."""

import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import pytest

from sparsedispatch.backends import deferral, tiers
from sparsedispatch.backends.primitive import primitive

from .support.programs import python

SCRIPT = """
import hashlib, numpy as np, sparsedispatch as sd
from sparsedispatch.backends import deferral

deferral.seconds_left.update(new={new}, repeated={repeated})
x = sd.random((3000, 3000), density=0.02, seed=0)
w = sd.array(np.random.default_rng(0).random((3000, 16)))
w.grad = np.ones(w.shape)
with sd.config(assume_finite=True), sd.trace() as calls:
    first, second = x @ w, x @ w
    sd.optim.SGD([w], lr=0.5).step()
print(*[event.backend for event in calls.events])
print(hashlib.sha256(b"".join(y.to_numpy().tobytes() for y in (first, second, w))).hexdigest())
if compiler := deferral._compiler:
    compiler.communicate()
"""


def run(cache, new=1000, repeated=1000, **variables):
    """Return the back end of each call of the script, and a digest of its results."""
    environment = {**os.environ, "NUMBA_CACHE_DIR": str(cache), deferral.SWITCH: "1", **variables}
    done = python("-W", "error", "-c", SCRIPT.format(new=new, repeated=repeated), env=environment)
    assert done.stderr == ""
    return done.stdout.splitlines()


def test_numpy_answers_with_the_same_bits_until_another_process_has_compiled(tmp_path):
    first, digest = run(tmp_path)
    assert first == "numpy numpy numpy"
    assert run(tmp_path) == ["numba numba numba", digest]
    assert run(tmp_path, NUMBA_DISABLE_JIT="1") == ["numpy numpy numpy", digest]


def test_a_loop_waits_for_its_kernel(tmp_path):
    assert run(tmp_path, repeated=0)[0] == "numpy numba numpy"


def test_a_loop_seldom_looks_for_a_kernel_that_is_missing(monkeypatch):
    double = primitive(lambda x: tiers.Work(tiers.LARGE), same_bits=True)(lambda x: 2 * x)
    kernel = double.numba(mock.Mock(side_effect=deferral.NotCompiled(b"kernel")))
    monkeypatch.setenv(deferral.SWITCH, "1")
    clock, budget = mock.Mock(), {"new": 1, "repeated": 1}
    with mock.patch.multiple(deferral, _send=str, perf_counter=clock, seconds_left=budget, missed={}):
        for step in range(300):
            clock.return_value = step / 4096  # 73 ms in all
            assert double(step) == 2 * step
    assert kernel.call_count == 4


def test_threads_start_one_compiler(monkeypatch):
    started = []

    def start_slowly():
        started.append(mock.Mock(**{"poll.return_value": None}))
        time.sleep(0.05)
        return started[-1]

    monkeypatch.setenv(deferral.SWITCH, "1")
    fresh = {"_compiler": None, "_requested": set(), "missed": {}, "seconds_left": {"new": 1000}}
    with mock.patch.multiple(deferral, _start_compiler=start_slowly, **fresh), ThreadPoolExecutor(3) as pool:
        answers = pool.map(lambda k: deferral.answer(b"kernel", object(), k, lambda: "numpy", str), range(3))
        assert list(answers) == ["numpy"] * 3
    assert [compiler.stdin.write.call_count for compiler in started] == [1]


BEFORE_THE_CALL = """
import os, signal, sys, threading, time
import numpy as np, sparsedispatch as sd

x, d = sd.random((2000, 2000), density=0.02, seed=0), np.ones(2000)
assert "numba" not in sys.modules

class Hook:
    def find_spec(self, name, path=None, target=None):
        if name == {module!r}:
            sys.meta_path.remove(self)
            meanwhile()

def check():
    np.testing.assert_allclose((x @ d).to_numpy(), x.to_numpy() @ d)

sys.meta_path.insert(0, Hook())
"""
INTERRUPT = """
signal.signal(signal.SIGINT, signal.default_int_handler)
meanwhile = lambda: signal.raise_signal(signal.SIGINT)
try:
    x @ d
except KeyboardInterrupt:
    check()
    print("usable")
"""
FORK = """
importing = threading.Event()
meanwhile = lambda: (importing.set(), time.sleep(0.3))
threading.Thread(target=check).start()
assert importing.wait(120)
if not (child := os.fork()):
    signal.alarm(120)
    check()
    os._exit(0)
print("usable" if os.waitpid(child, 0)[1] == 0 else "stuck")
"""


@pytest.mark.parametrize("module", ["numba.core.types", "numpy.ma", "sparsedispatch.backends.numba.store"])
@pytest.mark.parametrize("event", [INTERRUPT, FORK], ids=["interrupt", "fork"])
def test_the_first_large_call_survives(event, module):
    if event is FORK and sys.platform != "linux":
        pytest.skip("needs fork")
    assert python("-c", BEFORE_THE_CALL.format(module=module) + event).stdout == "usable\n"

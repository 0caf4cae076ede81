"""A write happens whole or not at all, and what is remembered of an array is never stale."""

import contextlib
import gc
import itertools
import signal
import sys
import warnings

import numpy as np
import pytest

import sparsedispatch as sd
from sparsedispatch.backends import deferral
from sparsedispatch.core import run

BIG = np.finfo(float).max
BEFORE = np.array([[BIG, 0, 2], [0, 0, 0], [3, 0, BIG]])
STRIDE = 17
MASK, IDS = BEFORE > 2, np.array([2, 0])

# Each is given an array, and a function that stores an ndarray like it. Each makes an inf, and most overflow.
WRITES = {
    "scale": lambda x, like: x.__imul__(4.0),
    "add dense": lambda x, like: x.__iadd__(BEFORE),
    "add alike": lambda x, like: x.__iadd__(like(BEFORE)),
    "add rows": lambda x, like: x.__iadd__(sd.array(BEFORE, stype="row_sparse")),
    "add csr": lambda x, like: x.__iadd__(sd.array(BEFORE, stype="csr")),
    "power": lambda x, like: x.__ipow__(2),
    "out": lambda x, like: np.multiply(like(BEFORE), 4.0, out=x),
    "where": lambda x, like: np.multiply(x, 4.0, out=x, where=MASK),
    "element": lambda x, like: x.__setitem__((0, 0), np.inf),
    "new element": lambda x, like: x.__setitem__((1, 1), np.inf),
    "slice": lambda x, like: x.__setitem__(np.s_[:, 2], np.full(3, np.inf)),
    "mask": lambda x, like: x.__setitem__(MASK, np.inf),
    "rows": lambda x, like: x.__setitem__(IDS, like(np.where(MASK, np.inf, 0)[IDS])),
    "index_add": lambda x, like: sd.index_add(x, IDS, like(BEFORE[IDS]), out=x),
}


@contextlib.contextmanager
def ctrl_c_at(step):
    """Send SIGINT at this line of the library. The list that is yielded gets an item if that was reached."""
    steps, sent = itertools.count(), []

    def hook(frame, event, arg):
        if not frame.f_globals.get("__name__", "").startswith("sparsedispatch"):
            return None
        if event == "line" and next(steps) == step:
            sent.append(step)
            signal.raise_signal(signal.SIGINT)
        return hook

    handler, tracer = signal.signal(signal.SIGINT, signal.default_int_handler), sys.gettrace()
    gc.disable()  # Python drops what a collector's callback raises, and Hypothesis has one.
    try:
        sys.settrace(hook)
        yield sent
        assert not sent, "Ctrl-C was lost"
    except KeyboardInterrupt:
        pass
    finally:
        sys.settrace(tracer)
        gc.enable()
        signal.signal(signal.SIGINT, handler)


class Watched:
    """An array that is known to be finite, has handed out its buffers, and is an operand on a tape."""

    def __init__(self, stype, is_shared):
        self.like = lambda values: sd.array(values, stype=stype)
        self.x = self.like(BEFORE)
        self.copy = self.x.copy() if is_shared else self.like(BEFORE)
        self.zeros = sd.zeros((1, 3), stype="csr")
        self.zeros @ self.x
        getattr(self.x, "data", None)
        self.factor = sd.array(np.zeros(3))
        self.factor.attach_grad()
        with sd.record():
            self.product = self.x @ self.factor

    def check(self, *allowed):
        values = self.x.to_numpy()
        assert any(np.array_equal(values, whole) for whole in allowed), values
        np.testing.assert_array_equal(self.copy.to_numpy(), BEFORE)
        np.testing.assert_array_equal((self.zeros @ self.x).to_numpy(), np.zeros((1, 3)) @ values)
        if self.x.stype != "dense":
            np.testing.assert_array_equal(self.x.data[self.x.data != 0], values[values != 0])
        if not np.array_equal(values, BEFORE):
            with pytest.raises(RuntimeError, match="changed in place"):
                self.product.backward()


def expected(name):
    if name == "index_add":
        return BEFORE + BEFORE
    values = BEFORE.copy()
    WRITES[name](values, np.array) if "add " not in name else values.__iadd__(BEFORE)
    return values


@pytest.fixture(autouse=True)
def quiet():
    with np.errstate(all="ignore"), sd.config(fallback="ignore"):
        yield


@pytest.mark.parametrize("kind", ["dense", "large dense", "shared dense", "row_sparse", "csr"])
@pytest.mark.parametrize("name", WRITES)
def test_ctrl_c_at_any_line(name, kind, monkeypatch):
    if kind == "large dense":
        monkeypatch.setattr(run, "_ONE_STEP", 0)
    after = expected(name)

    def is_untouched_at(step):
        """Interrupt the write and check it. Tell whether it left no trace, or None if it had ended."""
        watched = Watched(kind.split()[-1], "shared" in kind)
        with ctrl_c_at(step) as sent:
            WRITES[name](watched.x, watched.like)
        version = watched.x._version
        watched.check(*([BEFORE, after] if sent else [after]))
        return version == 0 if sent else None

    assert is_untouched_at(-1) is None  # It also fills the caches, so that later runs have the same lines.
    # Lines that only read are sampled, as are those of writes that hold Ctrl-C back. Each other is tried.
    first = next(step for step in itertools.count(STRIDE, STRIDE) if not is_untouched_at(step))
    steps = itertools.count(first - STRIDE, 1 if kind == "dense" else STRIDE)
    last = next(step for step in steps if is_untouched_at(step) is None)
    assert last > 20


def refuse(kind, flag):
    raise ValueError(kind)


@contextlib.contextmanager
def as_warnings_that_raise():
    with np.errstate(over="warn"), warnings.catch_warnings(action="error"):
        yield


@pytest.mark.parametrize(
    "strict",
    [
        lambda: np.errstate(over="raise"),
        lambda: np.errstate(over="call", call=refuse),
        as_warnings_that_raise,
    ],
    ids=["raise", "call", "warn"],
)
@pytest.mark.parametrize("stype", ["dense", "row_sparse", "csr"])
def test_numpy_raises_after_it_has_written(stype, strict):
    raised = []
    for name, write in WRITES.items():
        watched = Watched(stype, False)
        try:
            with strict():
                write(watched.x, watched.like)
        except (FloatingPointError, RuntimeWarning, ValueError):
            raised.append(name)
        watched.check(BEFORE, expected(name))
    assert "scale" in raised


@pytest.mark.parametrize("stype", ["dense", "row_sparse", "csr"])
@pytest.mark.parametrize(
    "write",
    [
        lambda x: x.__iadd__(np.ones(2)),
        lambda x: x.__imul__(1j),
        lambda x: x.__setitem__([0, 3], 1.0),
        lambda x: x.__setitem__(MASK, np.ones(2)),
        lambda x: sd.index_add(x, [0, 7], np.ones((2, 3)), out=x),
    ],
)
def test_a_refused_write_leaves_the_array_and_its_tape(stype, write):
    watched = Watched(stype, False)
    with pytest.raises((IndexError, TypeError, ValueError)):
        write(watched.x)
    watched.check(BEFORE)
    watched.product.backward()
    np.testing.assert_array_equal(watched.factor.grad.to_numpy(), BEFORE.sum(axis=0))


@pytest.mark.parametrize("path", ["compiled"], indirect=True)
def test_ctrl_c_in_a_kernels_call_leaves_later_calls_free_to_compile(path):
    x, w = sd.eye(3), sd.array(np.ones(3))
    x @ w
    for step in itertools.count():
        with sd.config(threads=1), ctrl_c_at(step) as sent:
            x @ w
        assert not deferral.enabled.get()
        if not sent:
            break
    assert step > 50

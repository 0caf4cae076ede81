"""A step happens whole or not at all, and makes no dense copy that goes unseen."""

import contextlib
import copy
import itertools

import numpy as np
import pytest

import sparsedispatch as sd

from .support.tracing import allocations
from .test_optim import STYPES, each_optimizer, everything, make
from .test_writes import ctrl_c_at

VALUES = np.array([[1.0, 0, 2], [0, 0, 0], [3, 0, 4]])
STRIDE = 61  # lines
LIMIT = 1 << 18

pytestmark = pytest.mark.parametrize("path", ["small"], indirect=True)


class Model:
    """A weight of each storage type, with a gradient that is not yet applied and a tape that reads them."""

    def __init__(self, name):
        self.params = [sd.array(VALUES, stype=stype) for stype in STYPES]
        for w in self.params:
            w.attach_grad("add")
        self.optimizer = make(name, self.params)
        self.snapshot = self.optimizer.state_dict() | {"lr": 0.5}
        self.snapshot["state"][0]["steps"] = 7
        with sd.record():
            self.loss = sum((w * w)[[1, 2]].sum() + w[1].sum() for w in self.params)
        self.loss.backward()

    def outcome(self):
        """Return all that a program could see from here on."""
        seen = [everything(self.optimizer), [w.grad.tolist() for w in self.params]]
        try:
            self.loss.backward()
        except RuntimeError as error:
            seen.append("changed in place" in str(error))
        self.optimizer.step()
        return [*seen, everything(self.optimizer)]


ACTIONS = {
    "step": lambda model: model.optimizer.step(),
    "backward": lambda model: model.loss.backward(),
    "clip": lambda model: sd.optim.clip_grad_norm(model.params, 0.1),
    "load": lambda model: model.optimizer.load_state_dict(model.snapshot),
}


@pytest.mark.parametrize(
    ("action", "name"),
    [("step", "sgd"), ("step", "group_adagrad"), *((action, "adam") for action in ACTIONS)],
)
def test_ctrl_c_at_any_line(action, name, path):
    def outcome_at(line):
        model = Model(name)
        with ctrl_c_at(line) as sent:
            ACTIONS[action](model)
        return model.outcome(), bool(sent)

    with sd.config(fallback="ignore"):
        before, (after, _) = Model(name).outcome(), outcome_at(-1)
        assert before != after
        # The line from which the action is whole is found by bisection, and those around it are all tried.
        low, high = 0, next(n for n in (1 << bits for bits in itertools.count(8)) if not outcome_at(n)[1])
        sampled = range(0, high, max(STRIDE, high // 16))
        while high - low > 1:
            middle = (low + high) // 2
            low, high = (middle, high) if outcome_at(middle)[0] == before else (low, middle)
        for line in [*sampled, *range(high - 3, high + 6)]:
            assert outcome_at(line)[0] in (before, after), line


def nearly_empty(kind, shape):
    if kind == "csr.T":
        return nearly_empty("csr", shape[::-1]).T
    return sd.csr(([1.0, 2.0], ([0, 1], [1, 0])), shape=shape).tostype(kind)


@each_optimizer
@pytest.mark.parametrize("lazy", [True, False])
@pytest.mark.parametrize("shape", [(1_000_000, 2), (2, 1_000_000), (2000, 2000)])
def test_a_step_on_a_lazy_transpose_keeps_to_the_limit(name, lazy, shape, path):
    for kinds in (("csr.T", "csr.T"), ("csr.T", "csr"), ("csr", "csr.T"), ("row_sparse", "csr.T")):
        w, grad = (nearly_empty(kind, shape) for kind in kinds)
        w.grad, kept = grad, copy.copy(w)
        limited = sd.config(fallback="raise", densify_limit=LIMIT)
        with allocations() as seen, limited, contextlib.suppress(sd.DensifyError):
            make(name, [w], lazy=lazy).step()
        by_row = 8 * shape[0] * (name == "group_adagrad" and w.stype == "csr")  # which is its state
        assert seen.peak < 20 * (kept.nbytes + grad.nbytes + LIMIT) + 5 * by_row, kinds
        assert shape != (2000, 2000) or w[0, 1] != kept[0, 1]

"""Whole random training programs: their values against NumPy, and their gradients against PyTorch.

A program is a few rounds. Each records some calls and writes, runs backward, and takes a step. Meanwhile the
owner of a lent buffer writes to it, and views from earlier rounds must keep their values.
"""

import os

import numpy as np
import pytest

import sparsedispatch as sd

from .support.checks import assert_canonical
from .support.operands import Operand

torch = pytest.importorskip("torch")

SIDE, ROUNDS, CALLS = 4, 3, 7
PROGRAMS = 4 * int(os.environ.get("SPARSEDISPATCH_EXAMPLES", 30))
LR, MOMENTUM, DECAY = 0.01, 0.5, 0.1
IDS = [2, 0, 2, 3]


def ours_alone(function):
    """A call that changes storage and no value."""
    return lambda xp, a, b: function(a) if xp is sd else a


def reverse(xp, a):
    return a.flip(0) if xp is torch else a[::-1]


def softmax(xp, a):
    return sd.softmax(a) if xp is sd else xp.exp(a) / xp.exp(a).sum(axis=1, keepdims=True)


# Each takes a library and two square matrices, and gives another.
READS = {
    "transpose": lambda xp, a, b: a.T,
    "reshape": lambda xp, a, b: a.reshape(2, -1).T.reshape(SIDE, SIDE),
    "whole slice": lambda xp, a, b: a[:],
    "reverse": lambda xp, a, b: reverse(xp, a),
    "new axis": lambda xp, a, b: a[None][0],
    "rows": lambda xp, a, b: a[IDS],
    "columns": lambda xp, a, b: a[:, IDS],
    "pairs": lambda xp, a, b: a[IDS, IDS[::-1]] * b,
    "join": lambda xp, a, b: xp.concatenate([a[:1], b[1:]]),
    "broadcast": lambda xp, a, b: xp.broadcast_to(a[1], (SIDE, SIDE)),
    "triangle": lambda xp, a, b: xp.tril(a),
    "diagonal": lambda xp, a, b: a.diagonal() * b,
    "add": lambda xp, a, b: a + b,
    "subtract": lambda xp, a, b: a - 2 * b,
    "multiply": lambda xp, a, b: a * b,
    "divide": lambda xp, a, b: a / (1 + b * b),
    "scale rows": lambda xp, a, b: a * b[:, :1],
    "tanh": lambda xp, a, b: xp.tanh(a),
    "cos": lambda xp, a, b: xp.cos(a),
    "where": lambda xp, a, b: xp.where(a > 0.1, a, b),
    "product": lambda xp, a, b: a @ b,
    "gram": lambda xp, a, b: a.T @ b,
    "vector": lambda xp, a, b: (a @ b[0]) * b,
    "sum": lambda xp, a, b: a.sum(axis=0) * b,
    "mean": lambda xp, a, b: b - a.mean(axis=1, keepdims=True),
    "softmax": lambda xp, a, b: softmax(xp, xp.tanh(a)),
    "copy": ours_alone(sd.copy),
    "eliminate_zeros": ours_alone(sd.eliminate_zeros),
    **{
        stype: ours_alone(lambda a, stype=stype: a.tostype(stype)) for stype in ("dense", "row_sparse", "csr")
    },
}
# Each writes to `a`. The references are handed a copy, as no write to an Array reaches another.
WRITES = {
    "+=": lambda a, b: a.__iadd__(b),
    "*=": lambda a, b: a.__imul__(0.5),
    "set a row": lambda a, b: a.__setitem__(1, b[2]),
    "set a block": lambda a, b: a.__setitem__((slice(2), slice(1, 3)), b[2:, :2]),
    "set rows": lambda a, b: a.__setitem__([3, 0], b[:2]),
    "clear a column": lambda a, b: a.__setitem__((slice(None), 2), 0),
}


def random_operand(rng):
    stype = str(rng.choice(["dense", "row_sparse", "csr"]))
    if stype == "dense":
        return Operand(rng.uniform(-1, 1, (SIDE, SIDE)))
    stored = np.broadcast_to(rng.random((SIDE, SIDE if stype == "csr" else 1)) < 0.6, (SIDE, SIDE))
    values = rng.uniform(-1, 1, stored.shape) * stored * (rng.random(stored.shape) < 0.85)
    return Operand(values, stype, stored, stype == "csr" and rng.random() < 0.5)


def assert_close(x, expected, steps):
    assert_canonical(x)
    np.testing.assert_allclose(x.to_numpy(), expected, rtol=1e-8, atol=1e-9, err_msg="\n".join(steps))


def forward(rng, arrays, values, tensors, steps):
    """Extend the three lists alike. What they hold at first is only read."""
    given = len(arrays)
    for _ in range(CALLS):
        a, b = rng.integers(len(arrays), size=2)
        name = str(rng.choice(list(READS)))
        steps.append(f"x{len(arrays)} = {name}(x{a}: {arrays[a].spec}, x{b}: {arrays[b].spec})")
        arrays.append(READS[name](sd, arrays[a], arrays[b]))
        values.append(READS[name](np, values[a], values[b]).copy())
        tensors.append(READS[name](torch, tensors[a], tensors[b]))
        if rng.random() < 0.4:
            a, b = rng.integers(given, len(arrays)), rng.integers(len(arrays))
            a = a if arrays[a]._node else len(arrays) - 1  # Backward refuses a constant that has changed.
            name = str(rng.choice(list(WRITES)))
            steps.append(f"x{a} {name} x{b}")
            WRITES[name](arrays[a], arrays[b])
            for references, copy in ((values, np.copy), (tensors, torch.clone)):
                written = copy(references[a])
                WRITES[name](written, references[b])
                references[a] = written


@pytest.mark.parametrize("seed", range(PROGRAMS))
def test_a_random_training_program(seed):
    rng, steps = np.random.default_rng(seed), []
    starts, constant = [random_operand(rng) for _ in range(3)], random_operand(rng)
    params, weights = [x.build() for x in starts], [x.values.copy() for x in starts]
    # Where each gradient is wanted. A step adds nothing to the pattern of a weight that is stored_only.
    wanted = [x.stored | (x.stype == "dense" or rng.random() < 0.5) for x in starts]
    for param, where in zip(params, wanted, strict=True):
        param.attach_grad(stored_only=not where.all())
    optimizer = sd.optim.SGD(params, LR, momentum=MOMENTUM, weight_decay=DECAY, lazy=False)
    momenta, kept = [0] * len(params), []
    lent = rng.uniform(-1, 1, (SIDE, SIDE))
    constants = [constant.build(), sd.asarray(lent)]

    with sd.config(fallback="ignore"):
        for _ in range(ROUNDS):
            arrays, values = [*params, *constants], [*weights, constant.values, lent.copy()]
            tensors = [torch.tensor(x, requires_grad=True) for x in values]
            with sd.record():
                forward(rng, arrays, values, tensors, steps)
                heads = [random_operand(rng) for _ in arrays]
                loss = sum((x * head.build()).sum() for x, head in zip(arrays, heads, strict=True))
            for x, expected in zip(arrays, values, strict=True):
                assert_close(x, expected, steps)
            lent[...] = rng.uniform(-1, 1, lent.shape)

            loss.backward()
            sum(
                (x * torch.tensor(head.values)).sum() for x, head in zip(tensors, heads, strict=True)
            ).backward()
            kept += [(x.T, expected.T) for x, expected in zip(params, weights, strict=True)][
                : rng.integers(3)
            ]
            optimizer.step()
            steps.append("step")
            for k, param in enumerate(params):
                grad = tensors[k].grad.numpy() * wanted[k]
                assert_close(param.grad, grad, steps)
                momenta[k] = MOMENTUM * momenta[k] - LR * (grad + DECAY * weights[k])
                weights[k] = weights[k] + momenta[k]
            for x, expected in (*zip(params, weights, strict=True), *kept):
                assert_close(x, expected, steps)

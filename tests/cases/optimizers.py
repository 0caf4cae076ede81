"""The update operators, against their formulas in plain NumPy."""

import attrs
import numpy as np
from hypothesis import strategies as st

from ..support.operands import FLOATS, operands, shapes
from . import Case

STATE = {
    "sgd": "",
    "sgd_momentum": "m",
    "adam": "mv",
    "adamw": "mv",
    "adagrad": "h",
    "group_adagrad": "h",
    "rmsprop": "v",
    "ftrl": "zn",
}
OPTIONS = {
    "sgd": {},
    "sgd_momentum": {"momentum": 0.5},
    "adam": {"betas": (0.5, 0.75), "eps": 0.01},
    "adamw": {"betas": (0.5, 0.75), "eps": 0.01},
    "adagrad": {"eps": 0.01},
    "group_adagrad": {"eps": 0.01},
    "rmsprop": {"rho": 0.75, "eps": 0.01},
    "ftrl": {"l1": 0.3, "beta": 0.5},
}


def state_shape(name, shape):
    return shape[:1] + (1,) * (len(shape) - 1) if name == "group_adagrad" else shape


def formula(name, w, state, grad, lr, t, weight_decay=0, rescale_grad=1, clip_gradient=np.inf, **own):
    """Return the new weight and state."""
    wd, limit = weight_decay, clip_gradient
    g = np.clip(rescale_grad * grad + (wd * w if name == "adam" else 0), -limit, limit)
    if name == "sgd":
        return (w - lr * (g + wd * w),)
    if name == "sgd_momentum":
        m = own["momentum"] * state[0] - lr * (g + wd * w)
        return w + m, m
    if name in ("adam", "adamw"):
        b1, b2 = own["betas"]
        m, v = b1 * state[0] + (1 - b1) * g, b2 * state[1] + (1 - b2) * g * g
        w = w - lr * wd * w if name == "adamw" else w
        return w - lr * np.sqrt(1 - b2**t) / (1 - b1**t) * m / (np.sqrt(v) + own["eps"]), m, v
    if name in ("adagrad", "group_adagrad"):
        squares = g * g if name == "adagrad" else np.mean(g * g, tuple(range(1, w.ndim)), keepdims=True)
        h = state[0] + squares
        return w - lr * (g / np.sqrt(h + own["eps"]) + wd * w), h
    if name == "rmsprop":
        v = own["rho"] * state[0] + (1 - own["rho"]) * g * g
        return w - lr * (g / (np.sqrt(v) + own["eps"]) + wd * w), v
    n = state[1] + g * g
    z = state[0] + g - (np.sqrt(n) - np.sqrt(state[1])) * w / lr
    shrunk = (np.sign(z) * own["l1"] - z) / ((own["beta"] + np.sqrt(n)) / lr + wd)
    return np.where(abs(z) <= own["l1"], 0, shrunk), z, n


def step(name, w, state, grad, lr, t, lazy, **options):
    """Return the new weight and state in float64. `grad` is an Operand, whose pattern a lazy step follows."""
    old = [np.asarray(x, np.float64) for x in (w, *state)]
    new = formula(name, old[0], old[1:], grad.values.astype(np.float64), lr, t, **options)
    if not lazy or grad.stype == "dense":
        return new
    touched = grad.stored.any(axis=tuple(range(1, w.ndim)), keepdims=True)
    return [np.where(touched, after, before) for after, before in zip(new, old, strict=True)]


@st.composite
def updates(draw, name):
    shape = draw(shapes())
    weight, grad = draw(operands(shape, FLOATS)), draw(operands(shape, FLOATS))
    stype = "dense" if (name, weight.stype) == ("group_adagrad", "csr") else weight.stype
    dtype = np.promote_types(weight.values.dtype, "float32")
    state = [draw(operands(state_shape(name, shape), [dtype], [stype], special=False)) for _ in STATE[name]]
    state = [attrs.evolve(x, values=np.asarray(abs(x.values))) for x in state]
    t = [draw(st.sampled_from([1, 3]))] if "adam" in name else []
    common = {"weight_decay": 0.125, "rescale_grad": 0.5, "clip_gradient": 0.75}
    options = {**OPTIONS[name], **draw(st.sampled_from([{}, common])), "lazy": draw(st.booleans())}

    def reference(w, *rest, **options):
        new = step(name, w, rest[: len(state)], grad, 0.25, *(t or [1]), **options)
        return np.asarray(new[0]).astype(w.dtype)

    return Case(reference, (weight, *state, grad, 0.25, *t), options, rounding=32)


CASES = {f"{name}_update": updates(name) for name in STATE}

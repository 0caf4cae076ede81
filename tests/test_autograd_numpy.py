"""Whatever NumPy function or method is given a recorded array, its gradient is right or the user is told.

The calls are found, not listed: each function that we answer and each method is tried with every pattern of
arguments, and those that give floats are held to a finite difference.
"""

import functools
import warnings

import numpy as np
import pytest

import sparsedispatch as sd
from sparsedispatch.arrays.numpy.functions import _compositions
from sparsedispatch.core.nests import leaves

STEP = 1e-6
STORED = np.array([[1, 0, 1, 1], [0, 0, 0, 0], [1, 1, 0, 1], [0, 1, 1, 1]], bool)
IDS = np.array([2, 0, 2])
PATTERNS = {
    "x": lambda f, x, y: f(x),
    "x, axis": lambda f, x, y: f(x, axis=0),
    "x, y": lambda f, x, y: f(x, y),
    "[x, y]": lambda f, x, y: f([x, y]),
    "x, 2": lambda f, x, y: f(x, 2),
    "x, 0.7": lambda f, x, y: f(x, 0.7),
    "x, 0, 1": lambda f, x, y: f(x, 0, 1),
    "x, ids": lambda f, x, y: f(x, IDS, axis=0),
    "x, weights": lambda f, x, y: f(x, weights=y),
    "x, element": lambda f, x, y: f(x, y[0, 0] / 4),
    "x, place, row": lambda f, x, y: f(x, 1, y[0], axis=0),
    "mask, x": lambda f, x, y: f(STORED.T, x),
    "rows": lambda f, x, y: f(x[0], y[2]),
    "ids, row": lambda f, x, y: f(IDS, x[0, 1:]),
    "subscripts": lambda f, x, y: f("ij,kj->ki", x, y),
}
# These leave the tape on purpose, give undefined values, or act on the tape itself.
SKIPPED = {"to_numpy", "empty_like", "attach_grad", "backward"}


def method(name):
    return lambda x, *args, **kwargs: getattr(sd.asarray(x), name)(*args, **kwargs)


FUNCTIONS = {f"{f.__module__}.{f.__name__}": f for f in _compositions if f.__name__ not in SKIPPED} | {
    f"Array.{name}": method(name)
    for name in sorted(set(dir(sd.Array)) - SKIPPED)
    if name[0] != "_" and callable(getattr(sd.Array, name))
}


def loss(call, x, y):
    """Return a number that depends on all that a call returns, and on all that it writes."""
    found = [z for _, z in leaves([call(x, y), x]) if isinstance(z, sd.Array | np.ndarray | float)]
    floats = [z for z in map(sd.asarray, found) if z.dtype == np.float64]
    return sum((z * np.cos(np.arange(z.size)).reshape(z.shape)).sum() for z in floats)


def check(call, stype, rng):
    """Compare a gradient with a difference along the stored values, and tell whether there was one."""
    values, direction = rng.uniform(0.5, 2, (2, 2, *STORED.shape)) * STORED

    def at(step):
        return [sd.array(z, stype=stype) for z in values + step * direction]

    try:
        slope = float(loss(call, *at(STEP)) - loss(call, *at(-STEP))) / (2 * STEP)
    except Exception:  # The function takes no such arguments.
        return False
    with warnings.catch_warnings(record=True) as seen:
        warnings.simplefilter("always")
        try:
            grads = sd.grad(functools.partial(loss, call), (0, 1))(*at(0))
        except (RuntimeError, TypeError) as error:
            assert "gradient" in str(error)
            return False
    if not np.isfinite(slope) or any("gradient" in str(warning.message) for warning in seen):
        return False
    found = (np.array([z.to_numpy() for z in grads]) * direction)[:, STORED].sum()
    assert found == pytest.approx(slope, rel=1e-4, abs=1e-5)
    return True


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("path", ["small"], indirect=True)
@pytest.mark.parametrize("stype", ["dense", "row_sparse", "csr"])
def test_a_gradient_is_right_or_the_user_is_told(stype, path, rng):
    compared, failures = set(), []
    for name, function in FUNCTIONS.items():
        for title, pattern in PATTERNS.items():
            try:
                with sd.config(fallback="ignore"):
                    compared |= {name} if check(functools.partial(pattern, function), stype, rng) else set()
            except Exception as error:
                failures.append(f"{name}({title}): {error!r}")
    assert not failures, "\n".join(failures)
    assert compared >= {"numpy.stack", "numpy.einsum", "numpy.average", "numpy.diff", "Array.mean"}


@pytest.mark.parametrize("stored_only", [False, True])
def test_einsum_gives_a_mask_its_gradient(stored_only, rng):
    a, b, values = rng.normal(size=(30, 2)), rng.normal(size=(2, 30)), np.eye(30, k=1)
    mask = sd.array(values, stype="csr")
    mask.attach_grad(stored_only=stored_only)
    with sd.record(), sd.config(fallback="raise"):
        total = np.einsum("ij,ik,kj->ij", mask, a, b).sum()
    total.backward()
    np.testing.assert_allclose(mask.grad.to_numpy(), a @ b * (values if stored_only else 1))

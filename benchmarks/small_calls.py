"""Time small calls and the Python loops around them, beside NumPy and SciPy.

    python -m benchmarks.small_calls [TEXT ...]

Capital letters are arrays: NumPy's or SciPy's on one side, and Arrays on the other. TEXT picks the cases that
contain it.
"""

import argparse
import sys
import timeit
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
import scipy.sparse.linalg as sla

import sparsedispatch as sd
from sparsedispatch.backends import tiers

from .measure import BEHIND, level_with

_PASSES = 8
_BATCH_SECONDS = 2e-4  # short enough for most batches to escape other processes


class Group(NamedTuple):
    """Cases that share a bound, past which we count as behind."""

    title: str
    allowed: Callable[[float], float]  # our seconds, from the peer's
    cases: list[str]


GROUPS = [
    Group(
        "dense calls, behind past NumPy + 1.5 us",
        lambda theirs: theirs + 1.5e-6,
        [
            *("V + V", "V * 2.0", "2.0 * V", "V + v", "v + V", "-V", "V > 0.5", "V ** 2", "V @ V", "M @ V"),
            *("np.exp(V)", "np.dot(V, V)", "np.sum(V)", "np.linalg.norm(V)", "np.where(B, V, V)"),
            *("V.sum()", "M.sum(axis=0)", "V.max()", "V.mean()", "V.copy()", "V.astype(np.float32)"),
            *("M.T", "V.reshape(10, 10)", "V[3]", "M[3]", "M[3, 4]", "V[2:9]", "M[:, 3]", "V[ids]"),
            *("V.__iadd__(Z)", "V.__imul__(1.0)", "Z.__setitem__(3, 0.0)", "float(S)", "bool(S)"),
        ],
    ),
    Group(
        "iteration, behind past 10 us an element",
        lambda theirs: theirs + 100 * 10e-6,
        ["list(V)", "list(M)", "[float(x) for x in V]", "sum(V)", "max(V)"],
    ),
    Group(
        "sparse calls, behind past SciPy + 10 us",
        level_with,
        ["A @ V", "A @ v", "V @ A", "A @ M", "A * 2.0", "A + A", "A.T", "A.sum()", "A[3]", "A[3, 4]"],
    ),
    Group(
        "loops, behind past twice SciPy's time",
        lambda theirs: 2 * theirs,
        ["conjugate_gradients(K, b)", "conjugate_gradients(K, R)", "scipy_cg(K, b)", "row_sums(A)"],
    ),
]


def conjugate_gradients(a, b):
    x, r, p, norm = b * 0, b.copy(), b.copy(), b @ b
    for _ in range(30):
        ap = a @ p
        step = norm / (p @ ap)
        x += step * p
        r = r - step * ap
        norm, before = r @ r, norm
        p = r + norm / before * p
    return x


def scipy_cg(a, b):
    return sla.cg(a, b, maxiter=30)[0]


def row_sums(a):
    return [a.data[a.indptr[i] : a.indptr[i + 1]].sum() for i in range(a.shape[0])]


def namespaces() -> tuple[dict, dict]:
    """Return the names that cases use, for the peer and for us."""
    rng = np.random.default_rng(0)
    line = sp.diags_array([-1.0, 2, -1], offsets=[-1, 0, 1], shape=(50, 50))
    arrays = {
        "V": rng.random(100),
        "Z": np.zeros(100),
        "B": rng.random(100) < 0.5,
        "M": rng.random((100, 100)),
        "S": np.float64(2),
        "R": rng.random(2500),
        "A": sp.random_array((100, 100), density=0.05, format="csr", rng=rng),
        "K": sp.kronsum(line, line, format="csr"),
    }
    plain = globals() | {"v": rng.random(100), "b": rng.random(2500), "ids": np.arange(0, 100, 7)}
    return plain | arrays, plain | {name: sd.array(x) for name, x in arrays.items()}


def as_values(result) -> np.ndarray:
    if isinstance(result, sd.Array):
        return result.to_numpy()
    return result.toarray() if sp.issparse(result) else np.asarray(0 if result is None else result)


def times(case: str, spaces: tuple[dict, dict], seconds: float) -> list[float]:
    """Return the best time of each side. They take turns, so that any noise falls on both."""
    theirs, ours = (as_values(eval(case, names)) for names in spaces)
    np.testing.assert_allclose(ours, theirs, rtol=1e-9, err_msg=case)
    timers = [timeit.Timer(case, globals=names) for names in spaces]
    count = int(_BATCH_SECONDS / min(timers[1].repeat(3, 1))) + 1
    rounds: list[list[float]] = []
    while not rounds or len(rounds) * min(map(sum, rounds)) < seconds:
        rounds.append([timer.timeit(count) for timer in timers])
    return [min(side) / count for side in zip(*rounds, strict=True)]


def main(argv=None) -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("texts", nargs="*", default=[""], metavar="TEXT")
    parser.add_argument("--seconds", type=float, default=0.1, help="of timing for each case")
    args = parser.parse_args(argv)
    spaces, misses = namespaces(), 0
    cases = [case for group in GROUPS for case in group.cases if any(text in case for text in args.texts)]
    # A shared machine is slow for seconds on end, so each case is timed in several passes over them all.
    passes = [[times(case, spaces, args.seconds / _PASSES) for case in cases] for _ in range(_PASSES)]
    best = dict(zip(cases, np.min(passes, axis=0), strict=True))
    for group in GROUPS:
        if chosen := [case for case in group.cases if case in best]:
            print(f"{group.title:50}{'peer':>9}{'ours':>13}")
        for case in chosen:
            theirs, ours = best[case]
            misses += (is_missed := bool(ours > group.allowed(theirs)))
            print(f"  {case:44}{theirs * 1e6:10.2f} us{ours * 1e6:10.2f} us{'  behind' * is_missed}")
    return BEHIND if misses else 0


if __name__ == "__main__":
    tiers.HOT = 0  # Each call is timed as in a long loop, where it has moved to its compiled kernel.
    sys.exit(main())

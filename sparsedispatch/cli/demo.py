"""The ``demo`` command: a short mixed-storage computation, traced and timed beside SciPy."""

import argparse
from collections.abc import Callable
from time import perf_counter
from typing import Any

import numpy as np

from .. import ops, settings
from ..arrays import Array, array, random
from ..core.events import trace
from ..io.files import arrays_in, load_any

_COLUMNS = 32
_REPEATS = 7


def _matrix(path: str | None) -> Array:
    if path is None:
        return random((50_000, 50_000), density=4e-4, seed=0)
    for found in arrays_in(load_any(path)).values():
        if found.ndim == 2:
            return array(found, np.result_type(found.dtype, np.float64), "csr")
    raise ValueError(f"{path}: the file holds no matrix")


def _compute(x: Any, scale: Any, features: Any) -> Any:
    """The same lines serve for an Array and for a SciPy array."""
    scaled = x * scale
    mixed = scaled + x
    hidden = mixed @ features
    return x.T @ hidden


def _best_seconds(function: Callable[[], Any]) -> float:
    times = []
    for _ in range(_REPEATS):
        start = perf_counter()
        function()
        times.append(perf_counter() - start)
    return min(times)


def _race(x: Array) -> None:
    rng = np.random.default_rng(0)
    scale, features = rng.random(x.shape[1]), rng.random((x.shape[1], _COLUMNS))
    ours = x, array(scale), array(features)
    theirs = x.to_scipy().copy(), scale, features
    print("Timing (a first run also compiles the kernels)...", flush=True)
    we, they = _best_seconds(lambda: _compute(*ours)), _best_seconds(lambda: _compute(*theirs))
    with trace() as calls:
        result = _compute(*ours)
    print(f"\nx.T @ ((x * scale + x) @ features)\n{calls}\n")

    found, expected = result.to_numpy(), _compute(*theirs)
    largest = np.abs(np.nan_to_num(expected, posinf=0, neginf=0)).max(initial=0)
    agrees = np.allclose(found, expected, rtol=1e-9, atol=1e-9 * largest, equal_nan=True)
    is_compiled = any(event.backend == "numba" for event in calls.events)
    threads = settings.current().threads
    how = f"compiled kernels, threads: {threads}" if is_compiled else "the path for small inputs"
    print(f"sparsedispatch {we * 1e3:9.3f} ms  ({how})")
    print(
        f"SciPy          {they * 1e3:9.3f} ms  ({they / we:.2f} times as long; best of {_REPEATS} runs each)"
    )
    print(
        "The results agree."
        if agrees
        else "The results differ: SciPy skips absent entries beside nan and inf."
    )


def _zero_times_nan() -> None:
    left, right = np.array([[0.0, 0.0], [2.0, 3.0]]), np.array([[np.nan, 1.0], [4.0, 5.0]])
    x = array(left, stype="row_sparse")
    with trace() as calls:
        exact = x * right
    print(f"\n0 * nan is nan: row_sparse {left.tolist()} * dense {right.tolist()}")
    print(f"NumPy           {(left * right).tolist()}")
    print(f"sparsedispatch  {exact.tolist()}")
    print(f"SciPy           {x.to_scipy().multiply(right).toarray().tolist()}")
    print(calls.events[0])
    print(f'With stype="row_sparse": {ops.multiply(x, right, stype="row_sparse").tolist()}')


def demo(args: argparse.Namespace) -> int:
    """Run a short mixed-storage computation on a matrix, and compare it with SciPy."""
    x = _matrix(args.file)
    print(f"x, {args.file or 'a seeded random matrix'}: {x!r}")
    with settings.config(fallback="ignore"), np.errstate(all="ignore"):  # The traces show any fallback.
        _race(x)
        _zero_times_nan()
    return 0


def add_commands(subparsers: Any) -> None:
    """Add ``demo``."""
    parser = subparsers.add_parser("demo", help="run and time a short computation", description=demo.__doc__)
    parser.add_argument(
        "file",
        nargs="?",
        metavar="FILE",
        help="a Matrix Market, LIBSVM, .npz or MXNet file (default: synthetic)",
    )
    parser.set_defaults(run=demo)

"""The ``demo`` command: one short computation, on the SciPy accelerator and on Arrays, beside SciPy."""

import argparse
from collections.abc import Callable
from time import perf_counter
from typing import Any

import numpy as np

from .. import ops, settings
from ..arrays import Array, array, random
from ..core.events import trace
from ..io.files import arrays_in, load_any
from ..storage import NDArray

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


def _race(title: str, operands: tuple[Any, ...], expected: NDArray, scipys_seconds: float) -> None:
    seconds = _best_seconds(lambda: _compute(*operands))
    with trace() as calls:
        result = _compute(*operands)
    print(f"\n{title}\n{calls if calls.events else 'Calls this small are left to SciPy.'}")
    is_compiled = any(event.backend == "numba" for event in calls.events)
    threads = settings.current().threads
    how = f"compiled kernels, threads: {threads}" if is_compiled else "no compiled kernel"
    print(f"{seconds * 1e3:.3f} ms, {scipys_seconds / seconds:.2f} times as fast as SciPy ({how})")
    largest = np.abs(np.nan_to_num(expected, posinf=0, neginf=0)).max(initial=0)
    agrees = np.allclose(np.asarray(result), expected, rtol=1e-9, atol=1e-9 * largest, equal_nan=True)
    print(
        "The results agree."
        if agrees
        else "The results differ: SciPy skips absent entries beside nan and inf."
    )


def _both_ways(x: Array) -> None:
    from ..interop.scipy import accelerated  # The other commands start without SciPy.

    rng = np.random.default_rng(0)
    scale, features = rng.random(x.shape[1]), rng.random((x.shape[1], _COLUMNS))
    theirs = x.tocsr(), scale, features
    baseline = _compute(*theirs), _best_seconds(lambda: _compute(*theirs))
    print(f"x.T @ ((x * scale + x) @ features) takes SciPy {baseline[1] * 1e3:.3f} ms, at best of {_REPEATS}")
    print("Timing ours (a first run also compiles the kernels)...", flush=True)
    with accelerated():
        _race("1. The same SciPy code, as `sparsedispatch run script.py` runs it", theirs, *baseline)
    _race("2. On Arrays, which give NumPy's answers", (x, array(scale), array(features)), *baseline)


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
    """Time a short computation on a matrix: in SciPy, on the SciPy accelerator, and on Arrays."""
    x = _matrix(args.file)
    print(f"x, {args.file or 'a seeded random matrix'}: {x!r}")
    with settings.config(fallback="ignore"), np.errstate(all="ignore"):  # The traces show any fallback.
        _both_ways(x)
        _zero_times_nan()
    return 0


def add_commands(subparsers: Any) -> None:
    """Add ``demo``."""
    parser = subparsers.add_parser("demo", help="run and time a short computation", description=demo.__doc__)
    parser.add_argument(
        "file",
        nargs="?",
        metavar="FILE",
        help="a LIBSVM file, or any that sd.load reads (default: synthetic)",
    )
    parser.set_defaults(run=demo)

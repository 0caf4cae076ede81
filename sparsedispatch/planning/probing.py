"""The results of NumPy functions that have no operator, found by trying them on small arrays.

Each long axis is stood in for by a prime, so the factors of a result's length tell which axes made it.
"""

import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from ..core.handle import Handle
from ..storage import NDArray, Spec

# Only these are tried: they have no side effect, and their shapes and dtypes follow from descriptions.
_FUNCTIONS = frozenset(
    """
    angle argsort around average column_stack corrcoef cov cumprod cumsum cumulative_prod cumulative_sum
    dstack einsum flip fliplr flipud gradient inner isclose isin kron median nancumprod nancumsum nanmedian
    nanpercentile nanquantile outer percentile quantile roll rot90 searchsorted sinc sort tensordot tile vdot
    fft.fft fft.ifft linalg.det linalg.eigh linalg.eigvalsh linalg.inv linalg.norm linalg.pinv linalg.qr
    linalg.slogdet linalg.solve linalg.svd linalg.svdvals
    """.split()  # noqa: SIM905
)
MAYBE_VIEWS = frozenset(("einsum", "flip", "fliplr", "flipud", "rot90"))
_PRIMES = (5, 7, 11, 13, 17, 19, 23, 29, 31, 37)
_SHORT = 3  # An axis up to this length stands for itself.
_MOST_ELEMENTS = 1 << 13  # of the samples together, so that even their outer product is small


def _length(found: int, primes: Mapping[int, int]) -> int:
    length = 1
    for real, prime in primes.items():
        while found and found % prime == 0:
            found, length = found // prime, length * real
    return length * found


def _try(
    use: Callable[[list[NDArray]], Any], specs: Sequence[Spec], primes: Mapping[int, int]
) -> tuple[type | None, list[Spec]] | None:
    """Return the type of tuple that `use` gives, if it gives one, and its arrays at their real lengths."""
    shapes = [tuple(primes.get(length, length) for length in x.shape) for x in specs]
    if sum(np.prod(shape, dtype=float) for shape in shapes) > _MOST_ELEMENTS:
        return None
    rng = np.random.default_rng(0)  # Values in (0, 1) are valid weights and quantiles, and rarely singular.
    samples = [
        np.asarray(rng.uniform(0.1, 1, shape) * (9 if x.dtype.kind in "iu" else 1)).astype(x.dtype)
        for shape, x in zip(shapes, specs, strict=True)
    ]
    try:
        with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
            result = use(samples)
    except Exception:  # An argument may fit the real lengths alone.
        return None
    kind = type(result) if isinstance(result, tuple) else None
    arrays = result if kind else [result]
    if not all(isinstance(x, Handle) for x in arrays):
        return None
    return kind, [Spec(tuple(_length(length, primes) for length in x.shape), x.dtype) for x in arrays]


def results(
    name: str, specs: Sequence[Spec], use: Callable[[list[NDArray]], Any]
) -> tuple[type | None, list[Spec]] | None:
    """Describe what ``use(arrays)`` returns, or return None if that cannot be known."""
    lengths = sorted({length for x in specs for length in x.shape if length > _SHORT})
    half = len(_PRIMES) // 2
    if len(lengths) > half or not (name in _FUNCTIONS or name.endswith((".accumulate", ".outer", ".reduce"))):
        return None
    # A length of the call's own, such as the number of quantiles, may hold a prime. Two tries tell.
    first, second = (
        _try(use, specs, dict(zip(lengths, primes, strict=False)))
        for primes in (_PRIMES[:half], _PRIMES[half:])
    )
    return first if first == second else None

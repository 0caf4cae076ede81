"""The results of NumPy functions that have no operator, found by trying them on small arrays.

Each long axis is stood in for by a prime, so the factors of a result's length tell which axes made it.
"""

import warnings
from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from typing import Any, NamedTuple

import numpy as np

from ..core.handle import Handle
from ..storage import NDArray, Spec

_PRIMES = (5, 7, 11, 13, 17), (19, 23, 29, 31, 37)
_SHORT = 3  # An axis up to this length stands for itself.
_MOST_ELEMENTS = 1 << 13  # of the samples together, so that even their outer product is small
_is_trying = ContextVar("sparsedispatch_is_trying", default=False)


class _WhileTrying(type):
    def __subclasscheck__(cls, category: type) -> bool:
        return _is_trying.get()


class _AboutSamples(Warning, metaclass=_WhileTrying):
    """Any warning of a try. ``catch_warnings`` would silence the other threads too."""


class Found(NamedTuple):
    """What a function returns."""

    kind: type | None  # of the tuple that holds the arrays, if there is one
    specs: list[Spec]
    is_view: bool  # the first of them views the first operand


def _length(found: int, primes: Mapping[int, int]) -> int:
    length = 1
    for real, prime in primes.items():
        while found and found % prime == 0:
            found, length = found // prime, length * real
    return length * found


def _sample(shape: list[int], dtype: np.dtype[Any], scale: int, rng: np.random.Generator) -> NDArray:
    """Return values up to `scale`. Those up to 1 are valid weights and quantiles, and rarely singular."""
    values = rng.uniform(0.1, 1, shape) * {"i": 9, "u": 9, "c": 1 + 1j}.get(dtype.kind, 1) * scale
    return np.asarray(values > 0.5 if dtype.kind == "b" else values).astype(dtype)


def _try(
    use: Callable[..., Any], specs: Sequence[Spec], primes: Mapping[int, int], scale: int
) -> Found | None:
    """Describe what `use` gives for samples, at the real lengths. None stands for a failure."""
    shapes = [[primes.get(length, length) for length in x.shape] for x in specs]
    if sum(np.prod(shape, dtype=float) for shape in shapes) > _MOST_ELEMENTS:
        return None
    rng = np.random.default_rng(0)
    warnings.simplefilter("ignore", _AboutSamples)
    token = _is_trying.set(True)
    try:
        with np.errstate(all="ignore"):
            samples = [_sample(shape, x.dtype, scale, rng) for shape, x in zip(shapes, specs, strict=True)]
            result = use(samples)
    except Exception:  # An argument may fit the real lengths alone.
        return None
    finally:
        _is_trying.reset(token)
    kind = type(result) if isinstance(result, tuple) else None
    arrays = result if kind else [result]
    if not arrays or not all(isinstance(x, Handle) for x in arrays):
        return None
    found = [Spec(tuple(_length(length, primes) for length in x.shape), x.dtype) for x in arrays]
    return Found(kind, found, np.may_share_memory(arrays[0]._storage.data, samples[0]))


def results(name: str, specs: Sequence[Spec], use: Callable[[list[NDArray]], Any]) -> Found | None:
    """Describe what ``use(arrays)`` returns, or return None if that does not follow from descriptions."""
    lengths = sorted({length for x in specs for length in x.shape if length > _SHORT})
    if len(lengths) > len(_PRIMES[0]) or name.startswith("save"):  # np.save and its kin write files.
        return None
    first, second = (dict(zip(lengths, primes, strict=False)) for primes in _PRIMES)
    found = _try(use, specs, first, 1)
    # A length of the call's own, such as the number of quantiles, may hold a prime. Other primes tell.
    if found is None or found != _try(use, specs, second, 1):
        return None
    # Zeros and negative numbers show a result that depends on values, as that of np.unique does.
    return found if all(_try(use, specs, first, scale) in (found, None) for scale in (0, -1)) else None

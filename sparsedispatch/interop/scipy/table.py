"""Which of SciPy's methods we take, and how one of them hands a call back."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias, TypeVar

import scipy.sparse

# SciPy's sparse array or matrix. SciPy has no type annotations.
Matrix: TypeAlias = Any
Args: TypeAlias = tuple[Any, ...]
Kwargs: TypeAlias = dict[str, Any]
# Gives the size of a call from its matrix and arguments. Every call pays for it.
Measure: TypeAlias = Callable[[Matrix, Args, Kwargs], int]
F = TypeVar("F", bound=Callable[..., Any])

# Stored entries from which our kernels win back the time that lending, waking threads and handing over take.
# That is sooner where SciPy sorts or branches on each entry, and later where it only streams through them.
FEW, SOME, MANY, MOST = 100_000, 300_000, 1_000_000, 3_000_000
COMPRESSED = ("csr", "csc")
# Each class that we wrap, by its format and whether it is one of the ``*_matrix`` classes.
CLASSES: dict[tuple[str, bool], type] = {
    (format, kind == "matrix"): getattr(scipy.sparse, f"{format}_{kind}")
    for format in (*COMPRESSED, "coo", "dia")
    for kind in ("array", "matrix")
}
KNOWN = frozenset(CLASSES.values())


class Declined(Exception):
    """The call goes to SciPy after all."""


def only_if(condition: object) -> None:
    """Leave the call to SciPy unless `condition` holds."""
    if not condition:
        raise Declined


def stored(matrix: Matrix, args: Args, kwargs: Kwargs) -> int:
    """Return the entries of a call's sparse operands. SciPy's ``nnz`` takes ten times as long."""
    count: int = matrix.data.size
    return count + args[0].data.size if args and type(args[0]) in KNOWN else count


def beyond(per_row: int) -> Measure:
    """Return a measure that leaves out the first entries of each row. On short rows SciPy is as fast."""
    return lambda matrix, args, kwargs: stored(matrix, args, kwargs) - per_row * matrix.shape[0]


class Entry(NamedTuple):
    run: Callable[..., Any]  # has the arguments of SciPy's method, or those that we know
    size: Measure  # is compared with a `min_stored` that the user gave
    gain: Measure  # is compared with `least` otherwise: the size, weighted by what the arguments ask for
    least: int
    is_ours: bool  # `run` calls our operators. If not, it only watches SciPy's method, which it is given


TABLE: dict[tuple[type, str], Entry] = {}


def takes(
    name: str,
    formats: tuple[str, ...] = COMPRESSED,
    *,
    size: Measure = stored,
    gain: Measure | None = None,
    least: int = FEW,
    matrices_only: bool = False,
    is_ours: bool = True,
) -> Callable[[F], F]:
    """Declare the function that answers a method of the classes of these formats."""

    def enter(run: F) -> F:
        for (format, is_matrix), kind in CLASSES.items():
            if format in formats and (is_matrix or not matrices_only):
                TABLE[kind, name] = Entry(run, size, gain or size, least, is_ours)
        return run

    return enter

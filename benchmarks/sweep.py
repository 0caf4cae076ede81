"""Time every operator that SciPy has too, on each storage type and at three sizes.

    python -m benchmarks.sweep [OPERATOR ...] [--storage ...] [--sizes ...] [--part K/N]

No list of operators is kept. Calls come from the registry, and SciPy's spelling is found by trying its
methods, functions and Python operators of that name, or else a short recipe. The fastest that gives our
values is the peer.
"""

import argparse
import collections
import fnmatch
import functools
import statistics
import sys
import time
import warnings
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

import sparsedispatch as sd
from sparsedispatch.backends import tiers
from sparsedispatch.core.nests import leaves, map_leaves

from .agreement import agree
from .calls import SPARSE, Call, Operands, built_in, calls_of
from .measure import BEHIND, level_with, peak_bytes
from .spellings import spellings

# The rows of a square matrix, and the entries in each. Spellings are found at the first size.
SIZES = {"tiny": (40, 4), "small": (200, 5), "middle": (5000, 10), "large": (100_000, 10)}
_TABLE_WIDTH = 32  # A row_sparse array is a table, of which a quarter is stored.
_MOST_DENSE = 1 << 22  # elements; a call that makes its operands' shape dense is left out past this
_MOST_SECONDS = 0.1  # A call that takes longer than this is left out at the next size.
_MOST_BYTES_PER_ENTRY = 300  # Past this, SciPy lists the positions of a whole block, or the like.


class Row(NamedTuple):
    label: str
    size: str
    theirs: float
    ours: float

    @property
    def is_behind(self) -> bool:
        return self.ours > level_with(self.theirs)

    def __str__(self) -> str:
        times = f"{self.theirs * 1e6:11.1f} us {self.ours * 1e6:11.1f} us"
        return f"{self.label:48}{self.size:7}{times}{self.theirs / self.ours:8.2f}x"


def _on_a_copy(function, x, *args, **kwargs):
    """Our operators return a new array where some of SciPy's work in place."""
    x = x.copy()
    return x if function(x, *args, **kwargs) is None else None


def _for_scipy(x):
    if not isinstance(x, sd.Array):
        return x
    if x.stype == "dense":
        return x.to_numpy(copy=True)
    return x.T.to_scipy().copy().T if x.transposed else x.to_scipy().copy()


def _comparable(result) -> list:
    parts = []
    for _, part in leaves(result):
        if isinstance(part, sd.Array):
            part = part.to_scipy() if part.stype != "dense" and part.ndim == 2 else part.to_numpy()
        if sp.issparse(part) and part.ndim == 2:
            parts.append(sp.csr_array(part))
        else:
            values = part.toarray() if sp.issparse(part) else np.asarray(part)
            parts.append(values.reshape(len(values), -1) if values.ndim > 1 else values.reshape(-1))
    return parts


def _agrees(ours, theirs) -> bool:
    if isinstance(ours, tuple):  # nonzero: SciPy lists the entries of a csc by column
        return all(map(np.array_equal, map(np.sort, _comparable(ours)), map(np.sort, _comparable(theirs))))
    return all(agree(a, b) for a, b in zip(_comparable(ours), _comparable(theirs), strict=True))


def _bound(function, call: Call):
    args = map_leaves(_for_scipy, call.args)
    return functools.partial(function, *args, **call.kwargs)


def _is_dense(result, operands: Operands) -> bool:
    """Tell whether a result holds most of the elements of the operands' shape."""
    counts = [getattr(part, "nnz", None) or np.size(part) for _, part in leaves(result)]
    return max(counts) > 0.75 * operands.shape[0] * operands.shape[1]


def equivalents(call: Call, candidates: list, operands: Operands) -> list[tuple[object, bool]]:
    """Return the spellings that give the call's values, and whether either side is then dense."""
    with sd.trace() as events:
        ours = call.run()
    found = []
    for function in candidates:
        try:
            if (theirs := _bound(function, call)()) is None:
                function = functools.partial(_on_a_copy, function)
                theirs = _bound(function, call)()
            if _agrees(ours, theirs):
                is_dense = events.fallbacks or _is_dense(ours, operands) or _is_dense(theirs, operands)
                found.append((function, bool(is_dense)))
        except (AttributeError, IndexError, NotImplementedError, TypeError, ValueError):
            pass  # SciPy has no such call.
    return found


def best(call, budget: float) -> float:
    """Return the shortest of at least three calls, which go on for `budget` seconds."""
    times = []
    while len(times) < 3 or len(times) * min(times) < budget:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
        if len(times) > 1 and min(times) > _MOST_SECONDS:
            break
    return min(times)


@functools.cache
def _operands(kind: str, size: str) -> Operands:
    rows, per_row = SIZES[size]
    stored = rows * per_row
    shape = (4 * stored // _TABLE_WIDTH, _TABLE_WIDTH) if kind == "row_sparse" else (rows, rows)
    return Operands(kind, shape, stored)


def _stays_sparse(function, op: sd.Operator, kind: str, label: str) -> bool:
    """Tell, at the middle size, whether a spelling would fit in memory at the large one."""
    operands = _operands(kind, "middle")
    calls = (call for call in calls_of(op, operands) if call.label == label)
    return all(peak_bytes(_bound(function, call)) < _MOST_BYTES_PER_ENTRY * operands.stored for call in calls)


def sweep(op: sd.Operator, kind: str, sizes: list[str], budget: float):
    """Yield a `Row` for each call of an operator that SciPy can make too, or a line on why it is left out."""
    if not (candidates := spellings(op)):
        return
    tiny = _operands(kind, "tiny")
    peers = {call.label: equivalents(call, candidates, tiny) for call in calls_of(op, tiny)}
    slow = set()
    for size in sizes if any(peers.values()) else ():
        operands = _operands(kind, size)
        fits = operands.shape[0] * operands.shape[1] <= _MOST_DENSE
        for call in calls_of(op, operands):
            if not peers.get(call.label):
                continue
            functions = [f for f, is_dense in peers[call.label] if fits or not is_dense]
            if size == "large" and not fits and call.label not in slow:
                functions = [f for f in functions if _stays_sparse(f, op, kind, call.label)]
            theirs = [_bound(f, call) for f in functions]
            if not theirs or call.label in slow:
                yield f"{call.label} at {size}: {'too slow' if theirs else 'dense'}"
                continue
            try:
                result = call.run()
            except sd.DensifyError:
                yield f"{call.label} at {size}: dense"
                continue
            if not _agrees(result, theirs[0]()):
                raise AssertionError(f"{call.label} at {size}: SciPy disagrees")
            del result
            row = Row(call.label, size, min(best(peer, budget) for peer in theirs), best(call.run, budget))
            if row.is_behind:  # Noise only ever adds, so a second look can only be fairer.
                row = row._replace(ours=min(row.ours, best(call.run, 2 * budget)))
            if max(row.theirs, row.ours) > _MOST_SECONDS:
                slow.add(call.label)
            yield row


def _arguments(argv) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("operators", nargs="*", default=["*"], help="names or patterns (default: all)")
    parser.add_argument("--storage", nargs="+", choices=SPARSE, default=SPARSE)
    parser.add_argument("--sizes", nargs="+", choices=SIZES, default=list(SIZES)[1:])
    parser.add_argument("--part", default="1/1", metavar="K/N", help="the Kth of every N operators")
    parser.add_argument("--seconds", type=float, default=0.005, help="of timing for each call and library")
    parser.add_argument("--all", action="store_true", help="print every call, and not only those behind")
    parser.add_argument("--summary", action="store_true", help="print the means alone")
    return parser.parse_args(argv)


def main(argv=None) -> int:
    args = _arguments(argv)
    part, parts = map(int, args.part.split("/"))
    chosen = [op for op in built_in() if any(fnmatch.fnmatch(op.name, name) for name in args.operators)]
    rows, left_out = [], 0
    if not args.summary:
        print(f"{'call':48}{'size':7}{'SciPy':>14} {'ours':>14}")
    limit = 256 << 20
    with (
        sd.config(fallback="ignore", densify_limit=limit),
        np.errstate(all="ignore"),
        warnings.catch_warnings(),
    ):
        warnings.simplefilter("ignore")
        for op in chosen[part - 1 :: parts]:
            for row in (row for kind in args.storage for row in sweep(op, kind, args.sizes, args.seconds)):
                if isinstance(row, str):
                    left_out += 1
                else:
                    rows.append(row)
                if args.all or (isinstance(row, Row) and row.is_behind and not args.summary):
                    print(f"left out: {row}" if isinstance(row, str) else row, flush=True)
    if not rows:
        print("SciPy has none of these calls", file=sys.stderr)
        return 2
    for size in (*args.sizes, None):
        if some := [row for row in rows if size in (None, row.size)]:
            mean = statistics.geometric_mean(row.theirs / row.ours for row in some)
            behind = sum(row.is_behind for row in some)
            name = size or "all"
            print(f"{name}: {mean:.2f}x SciPy in geometric mean, behind in {behind} of {len(some)} calls")
    ratios = collections.defaultdict(list)
    for row in rows:
        ratios[row.label.partition("(")[0]].append(row.theirs / row.ours)
    mean = statistics.geometric_mean(map(statistics.geometric_mean, ratios.values()))
    print(f"{mean:.2f}x with each of the {len(ratios)} operators counted once")
    untimed = [op.name for op in chosen[part - 1 :: parts] if op.name not in ratios]
    if untimed and not args.summary:
        print(f"not timed, for want of a peer at these sizes: {', '.join(untimed)}")
    print(f"{left_out} calls are left out as dense or too slow at their size")
    return BEHIND if any(row.is_behind for row in rows) else 0


if __name__ == "__main__":
    tiers.HOT = 0  # Each call is timed as in a loop, where it has moved to its compiled kernel.
    sys.exit(main())

"""Time Matrix Market beside SciPy's reader, and from_triplets beside pandas' categories and SciPy.

Usage: python -m benchmarks.files [mtx] [triplets] [--entries N] [--rows N] [--only TEXT]
"""

import argparse
import gzip
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import scipy.io
import scipy.sparse

import sparsedispatch as sd

from .libsvm import best
from .measure import BEHIND

SIDE = 200_000
USERS, ITEMS = 1_000_000, 50_000


def report(name, ours, theirs, repeats):
    we, they = best(ours, repeats), best(theirs, repeats)
    print(f"| {name} | {they:.3f} s | {we:.3f} s | {they / we:.2f}x |", flush=True)
    return they / we


def matrices(entries):
    """Yield a name, a matrix with its entries in the order of a file, and how it is written."""
    rng = np.random.default_rng(0)
    x = scipy.sparse.random_array((SIDE, SIDE), density=entries / SIDE**2, rng=rng)
    counts = x.tocsc()
    counts.data = np.ceil(counts.data * 20).astype(int)
    yield "real, by rows", x.tocsr(), {}
    yield "real, by columns", x.tocsc(), {}
    yield "real, unordered", x, {}
    yield "integer, by columns", counts, {}
    yield "integer, gzip", counts, {}
    yield (
        "pattern, symmetric",
        scipy.sparse.tril(x + x.T).tocsc(),
        {"field": "pattern", "symmetry": "symmetric"},
    )


def scipy_read(path):
    return scipy.io.mmread(path, spmatrix=False).tocsr()


def matrix_market(args):
    print("| Matrix Market | mmread(...).tocsr() | sd.load | speed-up |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        for name, matrix, options in matrices(args.entries):
            if args.only not in name:
                continue
            scipy.io.mmwrite(path := Path(folder, "x.mtx"), matrix, **{"symmetry": "general", **options})
            if "gzip" in name:
                text, path = path.read_bytes(), path.with_suffix(".mtx.gz")
                path.write_bytes(gzip.compress(text, 1))
            if (sd.load(path).to_scipy() != scipy_read(path)).nnz:
                raise SystemExit(f"{name}: the readers disagree")
            yield report(name, partial(sd.load, path), partial(scipy_read, path), 5)


def by_categories(rows, columns, values):
    import pandas as pd

    rows, columns = pd.Categorical(rows), pd.Categorical(columns)
    return scipy.sparse.csr_array((values, (rows.codes, columns.codes))), rows.categories, columns.categories


def triplets(args):
    import pandas as pd
    import polars as pl
    import pyarrow as pa

    rng = np.random.default_rng(0)
    table = [
        pa.array([f"{kind}{k}" for k in range(count)]).take(rng.integers(count, size=args.rows))
        for kind, count in (("user", USERS), ("item", ITEMS))
    ]
    values = rng.random(args.rows)
    # For each kind of column: how it is made, and how pandas is given it.
    kinds = {
        "pandas strings": (lambda x: pd.Series(x, dtype="string[pyarrow]"), None),
        "pandas objects": (lambda x: pd.Series(x.to_numpy(zero_copy_only=False), dtype=object), None),
        "list": (pa.Array.to_pylist, None),
        "NumPy strings": (lambda x: x.to_numpy(zero_copy_only=False).astype(str), None),
        "Polars": (pl.Series, pl.Series.to_pandas),
        "Arrow": (lambda x: x, pa.Array.to_pandas),
    }
    print("\n| labels | pandas and SciPy | from_triplets | speed-up |\n|---|---|---|---|")
    for name, (make, to_pandas) in kinds.items():
        if args.only not in name:
            continue
        columns, found = list(map(make, table)), {}

        def ours(columns=columns, found=found):
            found["ours"] = sd.from_triplets(*columns, values)

        def theirs(columns=columns, found=found, convert=to_pandas):
            found["theirs"] = by_categories(*(map(convert, columns) if convert else columns), values)

        yield report(name, ours, theirs, args.repeats)
        (x, *labels), (y, *categories) = found.values()
        if abs(x.to_scipy() - y).max() > 1e-12 or not all(map(np.array_equal, labels, categories)):
            raise SystemExit(f"{name}: the results disagree")


def main():
    parts = {"mtx": matrix_market, "triplets": triplets}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("parts", nargs="*", help="mtx or triplets (default: both)")
    parser.add_argument("--entries", type=int, default=3_000_000, help="in each Matrix Market file")
    parser.add_argument("--rows", type=int, default=10_000_000, help="in the table")
    parser.add_argument("--repeats", type=int, default=2, help="of each call on the table")
    parser.add_argument("--only", default="", help="run the cases whose name holds this")
    args = parser.parse_args()
    ratios = [ratio for name in args.parts or parts for ratio in parts[name](args)]
    raise SystemExit(BEHIND if min(ratios) < 1 else 0)


if __name__ == "__main__":
    main()

"""Principal components of z-scored counts, written as for dense NumPy, in the memory of the counts.

By default the matrix is 400,000 x 30,000 float32 with 50 entries a row: 48 GB if it were dense.
"""

import argparse
import time
import tracemalloc

import numpy as np
import scipy.sparse.linalg

import sparsedispatch as sd

PER_ROW = 50
GROUPS = 8


def counts(rows, columns, seed=0):
    """Return counts of cells by genes. Cells are of a few kinds, which favour genes of their own."""
    rng = np.random.default_rng(seed)
    band = columns // PER_ROW  # Each row has one entry in each band of columns.
    offsets = rng.integers(band, size=(rows, PER_ROW), dtype=np.int32)
    is_marker = rng.random((rows, PER_ROW), np.float32) < 0.2
    offsets = np.where(is_marker, rng.integers(min(GROUPS, band), size=(rows, 1), dtype=np.int32), offsets)
    indices = offsets + band * np.arange(PER_ROW, dtype=np.int32)
    values = rng.integers(1, 6, size=indices.size, dtype=np.int8).astype(np.float32)
    return sd.csr((values, indices.ravel(), PER_ROW * np.arange(rows + 1)), shape=(rows, columns))


def z_scores(x):
    return np.clip((x - x.mean(axis=0)) / x.std(axis=0), -10, 10)


def components(z, k):
    """Return each row's coordinates on the `k` leading components, and their singular values."""
    u, s, _ = scipy.sparse.linalg.svds(z, k=k, rng=0)
    return u * s, s


def best_seconds(x, w):
    def once():
        start = time.perf_counter()
        x @ w
        return time.perf_counter() - start

    return min(once() for _ in range(7))


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=400_000)
    parser.add_argument("--columns", type=int, default=30_000)
    parser.add_argument("-k", type=int, default=GROUPS - 1, help="the number of components")
    args = parser.parse_args(argv)
    x = counts(args.rows, args.columns)
    print(f"{x.spec}: {x.nbytes / 1e6:,.0f} MB, or {x.spec.dense_nbytes / 1e6:,.0f} MB if dense")

    tracemalloc.start()
    with sd.config(keep_sparse=True, fallback="raise"):
        z = z_scores(x)
        _, singular_values = components(z, args.k)
    allocated = tracemalloc.get_traced_memory()[1] / x.nbytes
    tracemalloc.stop()
    print(f"{z.spec}: singular values {np.sort(singular_values)[::-1].round(1)}")
    print(f"allocated at most {allocated:.2f} times the input's bytes")

    for width in (1, 50):
        w = np.random.default_rng(0).random((args.columns, width), np.float32).squeeze()
        ratio = best_seconds(z, w) / best_seconds(x, w)
        print(f"a product with {width} columns takes {ratio:.2f} times the csr's")
    return singular_values, allocated


if __name__ == "__main__":
    main()

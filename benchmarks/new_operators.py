"""Time assembly, NumPy's shape functions and statistics, and top-k beside their peers' best spellings.

    python -m benchmarks.new_operators [CASE ...] [--scale 1] [--threads N]

Capital letters are sparse: Arrays in our spelling, and SciPy's arrays in the others. Every peer's result is
checked against ours. sparse_dot_topn is left out if it is not installed.
"""

import argparse
import fnmatch
import functools
import importlib.util
import itertools
import sys

import numpy as np
import scipy.sparse as sp

import sparsedispatch as sd
from sparsedispatch.core.nests import map_leaves

from .agreement import agree
from .measure import best

_TOPN = "top_by_topn({}, threads)"
CASES = {
    "matmul_top, names": ("sd.matmul_top(N, NT, 10)", _TOPN.format("N, NT, 10")),
    "matmul_top, names, float32": ("sd.matmul_top(F, FT, 10)", _TOPN.format("F, FT, 10")),
    "matmul_top, names, k=100": ("sd.matmul_top(N, NT, 100)", _TOPN.format("N, NT, 100")),
    "matmul_top, graph": ("sd.matmul_top(A, B, 5)", _TOPN.format("A, B, 5")),
    "keep_top": ("sd.keep_top(A, 3)", "top_by_sorting(A, 3)", "top_by_rows(A, 3)"),
    "logsumexp": ("sd.logsumexp(A, axis=1)", "logsumexp_by_segments(A)"),
    "sort": ("np.sort(A)", "sorted_rows(A)"),
    "quantile": ("np.quantile(A, 0.99995, 1, method='lower')", "ranked(A, int(0.99995 * (A.shape[1] - 1)))"),
    "cov": ("np.cov(T, rowvar=False)", "covariance(T)"),
    "diags, numbers": (
        "sd.diags([1.0, -2.0, 1.0], [-1, 0, 1], (m, m))",
        "sp.diags_array([1.0, -2.0, 1.0], offsets=[-1, 0, 1], shape=(m, m), format='csr')",
    ),
    "diags, vectors": (
        "sd.diags([v] * 5, offsets, (m, m))",
        "sp.diags_array([v] * 5, offsets=offsets, shape=(m, m), format='csr')",
    ),
    "diags, one": (
        "sd.diags(v)",
        "sp.diags_array(v, format='csr')",
        "sp.dia_array((v, 0), shape=(m, m)).tocsr()",
    ),
    "block": (
        "sd.block([[A, B], [B, A]])",
        "sp.block_array([[A, B], [B, A]], format='csr')",
    ),
    "block, with None": (
        "sd.block([[A, B], [B, None]])",
        "sp.block_array([[A, B], [B, None]], format='csr')",
        "sp.block_array([[A, B], [B, sp.csr_array(A.shape)]], format='csr')",
    ),
    "block_diag, two": (
        "sd.block_diag([A, B])",
        "sp.block_diag([A, B], format='csr')",
        "sp.block_array([[A, sp.csr_array(A.shape)], [sp.csr_array(A.shape), B]], format='csr')",
    ),
    "block_diag, many": ("sd.block_diag(SMALL)", "sp.block_diag(SMALL, format='csr')"),
    "kron, stencil": ("sd.kron(L, L)", "sp.kron(L, L, format='csr')"),
    "kron, dense blocks": (
        "sd.kron(A, d)",
        "sp.kron(A, d, format='csr')",
        "sp.kron(A, d, format='bsr').tocsr()",
    ),
    "diff": ("np.diff(A)", "A[:, 1:] - A[:, :-1]"),
    "flip": ("np.flip(A)", "A[::-1, ::-1].sorted_indices()"),
    "roll": ("np.roll(A, 7, 1)", "sp.hstack([A[:, -7:], A[:, :-7]])"),
    "pad": (
        "np.pad(A, 2)",
        "sp.block_diag([sp.csr_array((2, 2)), A, sp.csr_array((2, 2))], format='csr')",
    ),
    "tile": ("np.tile(A, (2, 2))", "sp.block_array([[A, A], [A, A]], format='csr')"),
    "repeat": ("np.repeat(A, 2, 0)", "A[np.arange(A.shape[0]).repeat(2)]"),
    "delete": ("np.delete(A, 5, 1)", "A[:, np.delete(np.arange(A.shape[1]), 5)]"),
    "insert": ("np.insert(A, 0, 1, 1)", "sp.hstack([sp.csr_array(np.ones((A.shape[0], 1))), A])"),
}


def top_by_topn(a, b, k, threads):
    """Its rows are left unsorted, which is quickest."""
    from sparse_dot_topn import sp_matmul_topn

    return sp_matmul_topn(sp.csr_matrix(a), sp.csr_matrix(b), k, n_threads=threads)


def top_by_sorting(x, k):
    rows = np.arange(x.shape[0]).repeat(np.diff(x.indptr))
    kept = np.lexsort((-x.data, rows))[np.arange(x.nnz) - x.indptr[rows] < k]
    return sp.csr_array((x.data[kept], (rows[kept], x.indices[kept])), shape=x.shape)


def top_by_rows(x, k):
    x = x.copy()
    for start, stop in itertools.pairwise(x.indptr.tolist()):
        if stop - start > k:
            row = x.data[start:stop]
            row[row.argpartition(-k)[:-k]] = 0
    x.eliminate_zeros()
    return x


def sorted_rows(x):
    """Its values are positive, and so go to the right."""
    rows = np.arange(x.shape[0]).repeat(np.diff(x.indptr))
    columns = np.arange(x.nnz) - x.indptr[1:][rows] + x.shape[1]
    return sp.csr_array((x.data[np.lexsort((x.data, rows))], columns, x.indptr), shape=x.shape)


def ranked(x, rank):
    return sorted_rows(x)[:, [rank]].toarray().ravel()


def covariance(x):
    means = x.mean(axis=0)
    return ((x.T @ x).toarray() - x.shape[0] * np.outer(means, means)) / (x.shape[0] - 1)


def logsumexp_by_segments(x):
    lengths, largest = np.diff(x.indptr), x.max(axis=1).toarray()
    shifted = sp.csr_array((np.exp(x.data - largest.repeat(lengths)), x.indices, x.indptr), shape=x.shape)
    return largest + np.log(shifted.sum(axis=1) + (x.shape[1] - lengths) * np.exp(-largest))


def _matrix(rng, rows, columns, per_row, skew=1):
    """Return a csr whose first columns are the most used, by `skew`."""
    count = rows * per_row
    places = rng.integers(rows, size=count), (columns * rng.random(count) ** skew).astype(int)
    return sp.csr_array((rng.random(count), np.array(places, np.int32)), shape=(rows, columns))


def _namespaces(scale: float, threads: int) -> tuple[dict, dict]:
    """Return the names that our spellings see, and those that the peers' see."""
    rng, n, m, side = np.random.default_rng(0), int(100_000 * scale), int(1e6 * scale), int(700 * scale**0.5)
    names = _matrix(rng, n // 5, 10_000, 15, 2)  # as the trigrams of company names are
    sparse = {
        "A": _matrix(rng, n, n, 10),
        "B": _matrix(rng, n, n, 10),
        "T": _matrix(rng, n, 500, 10),
        "N": names,
        "NT": names.T.tocsr(),
        "F": names.astype(np.float32),
        "FT": names.T.tocsr().astype(np.float32),
        "L": sp.diags_array([1.0, -2.0, 1.0], offsets=[-1, 0, 1], shape=(side, side), format="csr"),
        "SMALL": [_matrix(rng, size, size, 3) for size in rng.integers(10, 40, n // 200)],
    }
    plain = {"m": m, "v": rng.random(m), "d": rng.random((2, 2)), "offsets": [-side, -1, 0, 1, side]}
    plain |= {**globals(), "threads": threads}
    return plain | map_leaves(sd.array, sparse), plain | sparse


def main(argv=None) -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("cases", nargs="*", default=["*"], help="names or patterns (default: all)")
    parser.add_argument("--scale", type=float, default=1, help="of the operands' sizes")
    parser.add_argument("--threads", type=int, default=sd.get_config()["threads"])
    parser.add_argument("--seconds", type=float, default=0.2, help="of timing for each spelling")
    args = parser.parse_args(argv)
    own, others = _namespaces(args.scale, args.threads)
    has_topn = importlib.util.find_spec("sparse_dot_topn")
    time = functools.partial(best, budget=args.seconds, least=3)
    print(f"{'case':28}{'best peer':>13}{'ours':>13}")
    with sd.config(threads=args.threads):
        for name, (spelling, *spellings) in CASES.items():
            peers = [eval(f"lambda: {code}", others) for code in spellings if has_topn or "topn" not in code]
            if not peers or not any(fnmatch.fnmatch(name, pattern) for pattern in args.cases):
                continue
            call = eval(f"lambda: {spelling}", own)
            found = call()
            found = found.to_scipy() if found.stype == "csr" else found.to_numpy()
            if not all(agree(found, peer()) for peer in peers):
                raise AssertionError(f"{name}: a peer disagrees")
            ours, theirs = time(call), min(map(time, peers))
            print(f"{name:28}{theirs * 1e3:10.2f} ms{ours * 1e3:10.2f} ms{theirs / ours:8.2f}x", flush=True)
    return 0


if __name__ == "__main__":
    sys.exit(main())

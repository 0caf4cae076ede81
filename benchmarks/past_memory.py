"""Run ``X.T @ (X @ w)`` on two Dask workers, over data larger than their combined memory limit.

Usage: python -m benchmarks.past_memory [libsvm | h5ad] [--limit MEGABYTES]

The LIBSVM file has four times the limit. The AnnData file has twice, and its columns are z-scored first.
"""

import argparse
import resource
import tempfile
import time
from pathlib import Path

import dask
import numpy as np
from dask.distributed import Client

import sparsedispatch as sd
from sparsedispatch.interop.dask import configure, matmul, read_h5ad, read_libsvm

from .workloads import skewed

FEATURES, GENES, ROWS = 1_000_000, 30_000, 20_000


class Libsvm:
    """A file of copies of one piece, and SciPy's answer for it."""

    def __init__(self, path, memory):
        piece = skewed(ROWS, FEATURES, 40, 0, np.float64)
        piece.data = piece.data.round(3)
        sd.write_libsvm(path, piece, np.zeros(ROWS))
        text, held = path.read_bytes(), sd.asarray(piece).nbytes
        copies = -(-4 * memory // min(len(text), held))
        with path.open("wb") as file:
            file.writelines([text] * copies)
        self.path, self.held = path, copies * held
        self.w = np.random.default_rng(0).standard_normal(FEATURES)
        self.expected = copies * (piece.T @ (piece @ self.w))

    def matrix(self):
        return read_libsvm(self.path, FEATURES, "16 MiB").X


class H5ad:
    """The same in AnnData's own writing. Copies of a piece have its means and its variances."""

    def __init__(self, path, memory):
        import anndata.io
        import h5py

        piece = skewed(ROWS, GENES, 100, 0, np.float64)
        held = sd.asarray(piece).nbytes
        copies = -(-2 * memory // held)
        with h5py.File(path, "w") as file:
            anndata.io.write_elem(file, "X", piece, dataset_kwargs={"indptr_dtype": "int64"})
            for _ in range(copies - 1):
                anndata.io.sparse_dataset(file["X"]).append(piece)
        self.path, self.held = path, copies * held
        self.w = np.random.default_rng(0).standard_normal(GENES)
        mean = np.asarray(piece.mean(axis=0)).ravel()
        std = np.sqrt(np.asarray(piece.power(2).mean(axis=0)).ravel() - mean**2)
        scores = piece @ (self.w / std) - mean @ (self.w / std)
        self.expected = copies * (piece.T @ scores - mean * scores.sum()) / std

    def matrix(self):
        x = read_h5ad(self.path, ROWS // 2)
        # The moments are computed first. In one graph, each block would wait in memory for them.
        mean, std = x.mean(axis=0).compute(), x.std(axis=0).compute()
        return (x - mean) / std


def peak_bytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024


def main():
    kinds = {"libsvm": Libsvm, "h5ad": H5ad}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("kind", nargs="?", choices=kinds, default="libsvm")
    parser.add_argument("--limit", type=int, default=700, help="each worker's memory limit, in MB")
    args = parser.parse_args()
    limit = args.limit * 10**6
    sd.set_config(keep_sparse=True, fallback="raise")
    # A worker that outgrows its limit is then restarted, and counted below. Paused, it could wait for ever.
    dask.config.set({"distributed.worker.memory.pause": False})
    with tempfile.TemporaryDirectory() as folder:
        data = kinds[args.kind](Path(folder, f"data.{args.kind}"), 2 * limit)
        print(f"a file of {data.path.stat().st_size / 1e9:.2f} GB, {data.held / 1e9:.2f} GB as csr")
        with Client(n_workers=2, threads_per_worker=1, memory_limit=limit, dashboard_address=None) as client:
            configure(client)
            workers = client.run(peak_bytes)
            start = time.perf_counter()
            x = data.matrix()
            prepared = time.perf_counter()
            print(f"counting rows, or the moments: {prepared - start:.1f} s", flush=True)
            result = matmul(x.T, matmul(x, data.w)).compute()
            done = time.perf_counter()
            peaks = client.run(peak_bytes)
    np.testing.assert_allclose(result.to_numpy(), data.expected, rtol=1e-8, atol=1e-6)
    print(f"{data.held / (2 * limit):.2f} times the combined limit of 2 x {args.limit} MB")
    print(f"the products: {done - prepared:.1f} s; the result is SciPy's")
    print(f"workers' peak memory: {', '.join(f'{peak / 1e6:.0f} MB' for peak in peaks.values())}")
    print(f"workers restarted: {len(workers.keys() - peaks.keys())}")


if __name__ == "__main__":
    main()

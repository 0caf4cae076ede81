"""Run ``X.T @ (X @ w)`` on two Dask workers, over data four times their combined memory limit.

Usage: python -m benchmarks.past_memory [--limit MEGABYTES]
"""

import argparse
import resource
import tempfile
import time
from pathlib import Path

import numpy as np
from dask.distributed import Client

import sparsedispatch as sd
from sparsedispatch.interop.dask import configure, matmul, read_libsvm

from .workloads import skewed

FEATURES = 1_000_000


def peak_bytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--limit", type=int, default=500, help="each worker's memory limit, in MB")
    limit = parser.parse_args().limit * 10**6
    piece = skewed(20_000, FEATURES, 40, 0, np.float64)
    piece.data = piece.data.round(3)
    w = np.random.default_rng(0).standard_normal(FEATURES)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "data.libsvm"
        sd.write_libsvm(path, piece, np.zeros(piece.shape[0]))
        text, held = path.read_bytes(), sd.asarray(piece).nbytes
        copies = -(-8 * limit // min(len(text), held))
        with path.open("wb") as file:
            file.writelines([text] * copies)
        with Client(n_workers=2, threads_per_worker=1, memory_limit=limit, dashboard_address=None) as client:
            configure(client)
            workers = client.run(peak_bytes)
            start = time.perf_counter()
            x = read_libsvm(path, FEATURES, "16 MiB").X
            counted = time.perf_counter()
            result = matmul(x.T, matmul(x, w)).compute()
            done = time.perf_counter()
            peaks = client.run(peak_bytes)
    np.testing.assert_allclose(result.to_numpy(), copies * (piece.T @ (piece @ w)), rtol=1e-8, atol=1e-6)
    print(f"{copies * len(text) / 1e9:.2f} GB of text, {copies * held / 1e9:.2f} GB as csr")
    print(f"{copies * held / (2 * limit):.2f} times the combined limit of 2 x {limit / 1e6:.0f} MB")
    print(
        f"counting rows: {counted - start:.1f} s; the products: {done - counted:.1f} s; the result is SciPy's"
    )
    print(f"workers' peak memory: {', '.join(f'{peak / 1e6:.0f} MB' for peak in peaks.values())}")
    print(f"workers restarted: {len(workers.keys() - peaks.keys())}")


if __name__ == "__main__":
    main()

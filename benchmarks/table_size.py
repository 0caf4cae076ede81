"""Time a training step on a table of 10,000,000 rows beside one of 1,000,000.

python -m benchmarks.table_size [--rows 1000000 10000000] [--steps 200]

A step is a batch of 1,024 rows of 40 entries times a 16-column float32 table, its backward pass, and Adam.
Each step has a batch of its own, so the rows that it touches are not waiting in the cache.
"""

import argparse
import statistics
import time
import tracemalloc

import numpy as np
from tqdm import trange

import sparsedispatch as sd

BATCH, ENTRIES, COLUMNS = 1024, 40, 16
WARM_UP = 10  # steps that compile the kernels, scan the table once, and fault in the pages of the state
TARGET = 2


class Training:
    """A table and its optimizer."""

    def __init__(self, rows: int) -> None:
        self.rng = np.random.default_rng(0)
        self.table = sd.array(self.rng.random((rows, COLUMNS), np.float32))
        self.table.attach_grad()
        self.optimizer = sd.optim.Adam([self.table], lr=0.01)
        self.target = sd.array(self.rng.random((BATCH, COLUMNS), np.float32))

    def batch(self) -> sd.Array:
        """Uniform columns: the worst case, as hardly any row is used twice."""
        columns = self.rng.integers(0, len(self.table), BATCH * ENTRIES)
        buffers = np.ones(len(columns), np.float32), columns, ENTRIES * np.arange(BATCH + 1)
        return sd.csr(buffers, shape=(BATCH, len(self.table)))

    def step(self, batch: sd.Array) -> float:
        """Return the seconds that one step takes."""
        start = time.perf_counter()
        with sd.record():
            loss = sd.square(batch @ self.table - self.target).mean()
        loss.backward()
        self.optimizer.step()
        return time.perf_counter() - start

    def allocated(self) -> int:
        """Return the most bytes that one step holds at once."""
        batch = self.batch()
        tracemalloc.start()
        self.step(batch)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak


@sd.config(fallback="raise")
def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--rows", type=int, nargs=2, default=[1_000_000, 10_000_000])
    parser.add_argument("--steps", type=int, default=200)
    args = parser.parse_args()
    if min(*args.rows, args.steps) < 1:
        parser.error("--rows and --steps must be positive")

    trainings = [Training(rows) for rows in args.rows]
    # In turns, so that any noise falls on both.
    rounds = [[t.step(t.batch()) for t in trainings] for _ in trange(WARM_UP + args.steps, disable=None)]
    medians = [statistics.median(seconds) for seconds in zip(*rounds[WARM_UP:], strict=True)]
    print("| rows | table | median step | allocated by a step |\n|---|---|---|---|")
    for training, median in zip(trainings, medians, strict=True):
        rows, size, allocated = len(training.table), training.table.nbytes / 1e6, training.allocated() / 1e6
        print(f"| {rows:,} | {size:,.0f} MB | {median * 1e3:.2f} ms | {allocated:.1f} MB |")
    ratio = medians[1] / medians[0]
    threads = sd.get_config()["threads"]
    print(f"\n{ratio:.2f} times as long, on {threads} threads (the target is at most {TARGET})")


if __name__ == "__main__":
    main()

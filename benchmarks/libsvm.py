"""Time the LIBSVM reader beside scikit-learn's, or check that its cost grows linearly.

python benchmarks/libsvm.py [--megabytes 24] [FILE ...]
python benchmarks/libsvm.py --scaling [--megabytes 2048]
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

import sparsedispatch as sd

# Name: the format of a value, the columns, and the entries in a row.
WORKLOADS = {
    "binary, 123 columns": ("1", 123, 14),
    "6 digits, 1M columns": ("{:.6f}", 1_000_000, 60),
    "17 digits, 1M columns": ("{!r}", 1_000_000, 60),
}

# Each size is read by a fresh process, whose peak memory is then its own.
PROBE = """
import io, re, sys, time
import sparsedispatch as sd

def peak():
    return int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) * 1024

sd.read_libsvm(io.BytesIO(b"1 1:1\\n" * 200_000))  # loads the kernels
start = time.perf_counter()
if sys.argv[2] == "read":
    rows = sd.read_libsvm(sys.argv[1]).X.shape[0]
else:
    rows = sum(batch.X.shape[0] for batch in sd.iter_libsvm(sys.argv[1], 1024, 1_000_000, False))
print(time.perf_counter() - start, rows, peak())
"""


def sample(workload: str) -> bytes:
    """Return about 2 MB of seeded rows."""
    style, columns, per_row = WORKLOADS[workload]
    random = np.random.default_rng(0)
    lines, size = [], 0
    while size < 2_000_000:
        indices = np.unique(random.integers(1, columns + 1, per_row)).tolist()
        pairs = zip(indices, random.normal(size=len(indices)).tolist(), strict=True)
        lines.append(f"{random.choice([-1, 1])} {' '.join(f'{i}:{style.format(v)}' for i, v in pairs)}\n")
        size += len(lines[-1])
    return "".join(lines).encode()


def grow(path: Path, text: bytes, megabytes: float) -> float:
    """Append `text` until the file has this size, and return its size in MB."""
    with path.open("ab") as stream:
        while stream.tell() < megabytes * 1e6:
            stream.write(text)
        stream.flush()
        os.fsync(stream.fileno())  # or the system would still be writing it during the timings
        return stream.tell() / 1e6


def best(function: Callable[[], object], repeats: int) -> float:
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        function()
        times.append(time.perf_counter() - start)
    return min(times)


def compare(name: str, path: Path) -> None:
    from sklearn.datasets import load_svmlight_file

    ours, (X, y) = sd.read_libsvm(path), load_svmlight_file(str(path))
    if (ours.X.to_scipy() != X).nnz or not np.array_equal(ours.y.to_numpy(), y):
        raise SystemExit(f"{name}: the readers disagree")
    peer = best(partial(load_svmlight_file, str(path)), 3)
    threaded = best(partial(sd.read_libsvm, path), 3)
    with sd.config(threads=1):
        single = best(partial(sd.read_libsvm, path), 3)
    size = path.stat().st_size / 1e6
    speeds = " | ".join(f"{size / seconds:.0f} MB/s" for seconds in (peer, single, threaded))
    print(f"| {name} | {speeds} | {peer / threaded:.1f}x |", flush=True)


def scaling(path: Path, largest: float) -> bool:
    """Print the cost at four sizes, and tell whether it stayed in proportion."""
    text = sample("6 digits, 1M columns")
    print("| file | read_libsvm | peak memory | iter_libsvm | peak memory |\n|---|---|---|---|---|")
    costs = []
    for fraction in (1 / 8, 1 / 4, 1 / 2, 1):
        size = grow(path, text, largest * fraction)
        cells = []
        for mode in ("read", "iter"):
            command = [sys.executable, "-c", PROBE, path, mode]
            seconds, rows, memory = min(
                tuple(map(float, subprocess.check_output(command).split())) for _ in range(2)
            )
            if rows != path.stat().st_size // len(text) * text.count(b"\n"):
                raise SystemExit(f"{mode} gave {rows:.0f} rows, which is not all of them")
            cells += [seconds, memory / 1e6]
        print("| {:.0f} MB | {:.2f} s | {:.0f} MB | {:.2f} s | {:.0f} MB |".format(size, *cells), flush=True)
        costs.append([cells[0] / size, cells[1] / size, cells[2] / size, cells[3]])
    return bool((np.array(costs[-1]) < 1.5 * np.max(costs[:2], axis=0)).all())


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("files", nargs="*", type=Path, help="files to time in place of the generated ones")
    parser.add_argument("--scaling", action="store_true", help="measure growth with size (Linux only)")
    parser.add_argument("--megabytes", type=float, help="the size of the largest generated file")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        if args.scaling:
            is_linear = scaling(Path(folder, "large.libsvm"), args.megabytes or 2048)
            print("linear" if is_linear else "NOT linear: the cost of a megabyte grew by half or more")
            return 0 if is_linear else 1
        threads = sd.get_config()["threads"]
        print(f"| file | scikit-learn | 1 thread | {threads} threads | speed-up |\n|---|---|---|---|---|")
        for path in args.files:
            compare(path.name, path)
        for number, workload in enumerate([] if args.files else WORKLOADS):
            path = Path(folder, f"{number}.libsvm")
            grow(path, sample(workload), args.megabytes or 24)
            compare(workload, path)
    return 0


if __name__ == "__main__":
    sys.exit(main())

"""Time short scripts with an empty kernel cache, and again with a full one. Their results must not differ.

Usage: python -m benchmarks.first_run [SCRIPT ...] [--scale 1]
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time

from sparsedispatch.backends.deferral import SWITCH

from .reports import duration, table

_START = """
import hashlib, numpy as np, sparsedispatch as sd
rng, n = np.random.default_rng(0), {rows}
x = sd.csr((rng.random(20 * n), tuple(rng.integers(n, size=(2, 20 * n)))), shape=(n, n))
"""
_END = """
print(hashlib.sha256(b"".join(np.asarray(r).tobytes() for r in results)).hexdigest())
"""
SCRIPTS = {
    "pagerank": """
a = sd.normalize(x + x.T, ord=1)
rank = np.full(n, 1 / n)
for _ in range(20):
    rank = 0.85 * (rank @ a) + 0.15 / n
results = [rank]
""",
    "tf-idf": """
idf = np.log(n / (1 + sd.count_nonzero(x, axis=0)))
t = sd.normalize(sd.log1p(x) * idf)
similar = t[rng.integers(n, size=500)] @ t.T
results = [similar.max(axis=1), (t @ rng.random((n, 16))).sum(axis=0), t.mean(axis=0)]
""",
    "training": """
w = sd.zeros((n, 16))
w.attach_grad()
optimizer = sd.optim.Adam([w], lr=0.01)
for step in range(10):
    with sd.record():
        loss = sd.square(x[rng.integers(n, size=2048)] @ w - 1).mean()
    loss.backward()
    optimizer.step()
results = [w]
""",
}


def run(code: str, cache: str, in_background: bool) -> tuple[float, str]:
    environment = {**os.environ, "NUMBA_CACHE_DIR": cache, SWITCH: str(int(in_background))}
    start = time.perf_counter()
    digest = subprocess.check_output([sys.executable, "-c", code], env=environment, text=True)
    return time.perf_counter() - start, digest


def main(argv: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scripts", nargs="*", metavar="SCRIPT", help=f"any of: {' '.join(SCRIPTS)}")
    parser.add_argument("--scale", type=float, default=1)
    args = parser.parse_args(argv)
    lines, digests = [], []
    for name in args.scripts or SCRIPTS:
        code = _START.format(rows=int(50_000 * args.scale)) + SCRIPTS[name] + _END
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as cache:
            first = run(code, cache, True)
            run(code, cache, False)  # It waits for what is still being compiled.
            later = min(run(code, cache, True) for _ in range(3))
        digests.append(first[1] == later[1])
        times = duration(first[0]), duration(later[0]), f"{first[0] / later[0]:.1f}x"
        lines.append([name, *times, "the same" if digests[-1] else "DIFFER"])
    print(table(["script", "first run", "later runs", "ratio", "bits"], lines))
    return int(not all(digests))


if __name__ == "__main__":
    sys.exit(main())

"""Time the Triton kernels beside PyTorch's own on a GPU, each as a share of the memory's bandwidth.

Usage: python -m benchmarks.gpu [--nodes N]

Under TRITON_INTERPRET=1 it runs on the CPU, which checks this program and measures nothing.
"""

import argparse
import os
import warnings
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch

import sparsedispatch as sd
from sparsedispatch.interop import torch as on_tensors

from . import graphs
from .measure import best
from .reports import duration, marked, table
from .workloads import one_huge_row, skewed

COLUMNS = 64
_QUEUED = 10  # calls between two waits for the device, so that launches overlap as they do in training


class Contest(NamedTuple):
    name: str
    ours: Callable  # each returns a tuple of tensors
    peer: str
    theirs: Callable
    traffic: int  # bytes read and written, if each entry fetches its row of features from memory
    target: float | None = None


def normal(shape, device):
    return torch.tensor(np.random.default_rng(len(shape)).standard_normal(shape, "float32"), device=device)


def product_traffic(x):
    """Return the bytes of the entries of `x`, a row of features for each, and the result."""
    return x.nnz * (8 + 4 * COLUMNS) + x.shape[0] * 4 * COLUMNS


def products(name, matrix, device, target=None):
    x = sd.array(matrix)
    tensor, (h, head) = x.to_torch().to(device), (normal((n, COLUMNS), device) for n in x.shape[::-1])
    layers = (lambda h: on_tensors.matmul(x, h, sparse_grad=False), lambda h: torch.sparse.mm(tensor, h))
    peer, traffic = "`torch.sparse.mm`", product_traffic(x)
    yield Contest(name, lambda: (layers[0](h),), peer, lambda: (layers[1](h),), traffic, target)
    ours, theirs = (graphs.step_on_tensors(layer, [h], head) for layer in layers)
    yield Contest(f"{name}, with backward", ours, peer, theirs, 2 * traffic)


def bags(nodes, device):
    x = sd.array(skewed(max(nodes // 32, 2), 2 * nodes, 40, seed=0))
    ids, offsets, values = (
        torch.tensor(buffer, device=device) for buffer in (x.indices, x.indptr[:-1], x.data)
    )

    def bag(table):
        options = {"mode": "sum", "sparse": True, "per_sample_weights": values}
        return torch.nn.functional.embedding_bag(ids, table, offsets, **options)

    weight, head = (normal((n, COLUMNS), device) for n in x.shape[::-1])
    layers = (lambda table: on_tensors.matmul(x, table), bag)
    ours, theirs = (graphs.step_on_tensors(layer, [weight], head) for layer in layers)
    yield Contest("a batch of bags, with backward", ours, "`embedding_bag`", theirs, 2 * product_traffic(x))


def attention(nodes, device):
    x = graphs.random_graph(nodes, np.random.default_rng(0))
    head, *inputs = normal((4, nodes, graphs.HEADS, graphs.FEATURES), device)
    layers = graphs.attention(on_tensors, x), graphs.gathered_attention(x, device)
    ours, theirs = (graphs.step_on_tensors(layer, inputs, head) for layer in layers)
    # There are two products forward, and four backward.
    yield Contest("attention, with backward", ours, "gather and scatter", theirs, 6 * product_traffic(x), 5)


def contests(nodes, device):
    yield from products("skewed rows", skewed(nodes, nodes, graphs.DEGREE, seed=0), device, target=1.2)
    yield from products("one huge row", one_huge_row(nodes, nodes, graphs.DEGREE, seed=0), device)
    yield from bags(nodes, device)
    yield from attention(nodes, device)


def timed(call, device, seconds):
    """Return the time of one call, including the device's work."""
    count = _QUEUED if device == "cuda" else 1

    def calls():
        for _ in range(count):
            call()
        torch.get_device_module(device).synchronize()

    return best(calls, seconds, least=3 if device == "cuda" else 1) / count


def bandwidth(device, seconds):
    """Return the bytes a second that a large copy reads and writes."""
    source = torch.ones(1 << (28 if device == "cuda" else 16), device=device)
    target = torch.empty_like(source)
    return 2 * source.nbytes / timed(lambda: target.copy_(source), device, seconds)


def row(contest, device, seconds, peak):
    for found, expected in zip(contest.ours(), contest.theirs(), strict=True):
        expected = expected.to_dense()
        torch.testing.assert_close(
            found.to_dense(), expected, rtol=0, atol=1e-3 * expected.abs().max().item()
        )
    times = [timed(call, device, seconds) for call in (contest.ours, contest.theirs)]
    ours, theirs = (f"{duration(time)} ({contest.traffic / time / peak:.0%})" for time in times)
    ratio = times[1] / times[0]
    speed = f"{ratio:.2f}x"
    if contest.target:
        speed = marked(f"{speed} (target {contest.target}x)", ratio >= contest.target)
    return [contest.name, ours, contest.peer, theirs, speed]


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=500_000)
    parser.add_argument("--seconds", type=float, default=1.0, help="for which each call is repeated")
    args = parser.parse_args(argv)
    device = "cpu" if os.environ.get("TRITON_INTERPRET") == "1" else "cuda"
    if device == "cuda" and not torch.cuda.is_available():
        parser.error("PyTorch finds no CUDA device")
    warnings.filterwarnings("ignore", "Sparse")

    peak = bandwidth(device, args.seconds)
    rows = [row(contest, device, args.seconds, peak) for contest in contests(args.nodes, device)]
    name = torch.cuda.get_device_name() if device == "cuda" else "Triton's interpreter (no GPU figures)"
    print(f"{name}, PyTorch {torch.__version__}, {args.nodes:,} nodes, {COLUMNS} float32 columns.")
    print(f"A copy moves {peak / 1e9:.0f} GB/s. Rows that a cache serves can take a share past 100%.\n")
    print(table(["layer", "ours (share)", "peer", "theirs (share)", "speed"], rows))


if __name__ == "__main__":
    main()

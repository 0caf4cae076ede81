"""Time the forward and backward pass of graph layers beside plain PyTorch, with the peak memory of each.

Usage: python -m benchmarks.graphs [--nodes N] [CASE ...]
"""

import argparse
import multiprocessing
import threading
import warnings
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import psutil
import torch

import sparsedispatch as sd
from sparsedispatch.errors import format_bytes
from sparsedispatch.interop import torch as on_tensors

from .measure import best
from .reports import duration, table

DEGREE, HEADS, FEATURES = 20, 4, 16
_WARM_NODES = 4000  # enough to load the kernels, so that the compiler's memory is not counted


def random_graph(nodes, rng):
    """Return a csr in which each node has `DEGREE` neighbours, less the few that were drawn twice."""
    rows, columns = np.arange(nodes).repeat(DEGREE), rng.integers(0, nodes, nodes * DEGREE)
    return sd.csr((np.ones(len(rows), "float32"), (rows, columns)), shape=(nodes, nodes))


def attention(library, graph):
    """Dot-product attention on the operators of `sd`, or on those of ``interop.torch``."""

    def layer(queries, keys, values):
        scores = library.edge_dot(graph, queries, keys) * FEATURES**-0.5
        return library.aggregate(graph, values, weights=library.edge_softmax(graph, scores))

    return layer


def gathered_attention(graph, device="cpu"):
    """The same by gather and scatter, as PyTorch Geometric computes it."""
    rows, columns = (
        torch.tensor(ids, dtype=torch.int64, device=device) for ids in graph.to_scipy().tocoo().coords
    )

    def layer(queries, keys, values):
        scores = (queries.index_select(0, rows) * keys.index_select(0, columns)).sum(-1) * FEATURES**-0.5
        zeros, targets = scores.new_zeros(queries.shape[:2]), rows[:, None].expand_as(scores)
        largest = zeros.scatter_reduce(0, targets, scores.detach(), "amax", include_self=False)
        powers = (scores - largest.index_select(0, rows)).exp()
        shares = powers / zeros.scatter_add(0, targets, powers).index_select(0, rows)
        messages = shares[..., None] * values.index_select(0, columns)
        return torch.zeros_like(queries).scatter_add_(0, rows[:, None, None].expand_as(messages), messages)

    return layer


def pooling(library, graph):
    return lambda h: library.aggregate(graph, h, "max")


def sparse_pooling(graph):
    matrix = graph.to_torch()
    return lambda h: torch.sparse.mm(matrix, h, reduce="amax")


# Our layer, PyTorch's and its name, and the axes of each input.
CASES = {
    "attention": (attention, gathered_attention, "gather and scatter", [(HEADS, FEATURES)] * 3),
    "max": (pooling, sparse_pooling, '`torch.sparse.mm(reduce="amax")`', [(HEADS * FEATURES,)]),
}


def step_on_tensors(layer, inputs, head):
    """Return a function that gives the layer's result and the gradient of each input."""
    leaves = [tensor.detach().requires_grad_() for tensor in inputs]

    def step():
        out = layer(*leaves)
        return out.detach(), *torch.autograd.grad(out, leaves, head)

    return step


def step_on_arrays(layer, inputs, head):
    leaves, head = [sd.array(x) for x in inputs], sd.array(head)

    def step():
        for leaf in leaves:
            leaf.attach_grad()
        with sd.record():
            out = layer(*leaves)
        out.backward(head)
        return out, *(leaf.grad for leaf in leaves)

    return step


def prepare(case, contender, nodes):
    ours, theirs, _, axes = CASES[case]
    rng = np.random.default_rng(0)
    graph = random_graph(nodes, rng)
    head, *inputs = (rng.standard_normal((nodes, *shape), "float32") for shape in (axes[0], *axes))
    if contender == "Arrays":
        return step_on_arrays(ours(sd, graph), inputs, head)
    layer = theirs(graph) if contender == "PyTorch" else ours(on_tensors, graph)
    return step_on_tensors(layer, [torch.tensor(x) for x in inputs], torch.tensor(head))


def with_peak(call):
    """Return a call's result, and the most that it added to the resident memory of the process."""
    process, done = psutil.Process(), threading.Event()
    seen = [process.memory_info().rss]

    def watch():
        while not done.wait(0.001):
            seen.append(process.memory_info().rss)

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        result = call()
    finally:
        done.set()
        watcher.join()
    return result, max(*seen, process.memory_info().rss) - seen[0]


def measure(case, contender, nodes, seconds):
    """Return the best time, the peak memory and the results of one step. It wants a process of its own."""
    warnings.filterwarnings("ignore", "Sparse")
    torch.set_num_threads(sd.get_config()["threads"])
    prepare(case, contender, min(nodes, _WARM_NODES))()
    step = prepare(case, contender, nodes)
    results, peak = with_peak(step)
    results = [x.to_numpy() if isinstance(x, sd.Array) else x.numpy() for x in results]
    return best(step, seconds, least=2), peak, results


def compare(case, run):
    """Return the rows of the table for one case. `run` measures a contender."""
    _, _, peer, _ = CASES[case]
    their_time, their_peak, expected = run(case, "PyTorch")
    rows = [[case, peer, duration(their_time), "", format_bytes(their_peak)]]
    for contender in ("Arrays", "`interop.torch`"):
        time, peak, results = run(case, contender)
        for found, other in zip(results, expected, strict=True):
            np.testing.assert_allclose(found, other, atol=1e-4 * np.abs(other).max())
        rows.append(["", contender, duration(time), f"{their_time / time:.1f}x", format_bytes(peak)])
    return rows


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", help=f"any of {', '.join(CASES)} (default: all)")
    parser.add_argument("--nodes", type=int, default=100_000)
    parser.add_argument("--seconds", type=float, default=1.0, help="for which each step is repeated")
    args = parser.parse_args(argv)
    if unknown := set(args.cases) - set(CASES):
        parser.error(f"no case is named {', '.join(unknown)}")

    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as fresh:

        def run(case, contender):
            return fresh.submit(measure, case, contender, args.nodes, args.seconds).result()

        rows = [row for case in args.cases or CASES for row in compare(case, run)]
    print(table(["layer", "computed by", "forward and backward", "speed", "peak memory"], rows))


if __name__ == "__main__":
    main()

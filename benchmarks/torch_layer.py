"""Time the forward and backward pass of the sparse layer beside PyTorch's own ways.

Usage: python -m benchmarks.torch_layer
"""

import warnings

import torch

import sparsedispatch as sd
from sparsedispatch.interop.torch import matmul

from .measure import best
from .reports import duration, table
from .workloads import Source


def compare(batch, columns):
    torch.manual_seed(0)
    weight = torch.randn(batch.shape[1], columns, requires_grad=True)
    head = torch.randn(batch.shape[0], columns)
    x = sd.array(batch)
    tensor = x.to_torch()
    ids, offsets, values = tensor.col_indices(), tensor.crow_indices()[:-1], tensor.values()

    def bag():
        return torch.nn.functional.embedding_bag(
            ids, weight, offsets, mode="sum", sparse=True, per_sample_weights=values
        )

    def both_passes(forward, coalesce=False):
        weight.grad = None
        out = forward()
        out.backward(head)
        return out, weight.grad.coalesce() if coalesce else weight.grad

    def with_mm():
        return both_passes(lambda: torch.sparse.mm(tensor, weight))

    calls = [
        lambda: both_passes(lambda: matmul(x, weight)),
        lambda: both_passes(bag),
        lambda: both_passes(lambda: matmul(x, weight), coalesce=True),
        lambda: both_passes(bag, coalesce=True),
    ]
    expected = [result.to_dense() for result in with_mm()]
    for call in calls[:2]:
        for result, other in zip(call(), expected, strict=True):
            assert (other - result).abs_().max() <= 1e-4 * other.abs().max()
    del expected, result, other
    mm = best(with_mm, 0, least=2)
    # In turns, so that a slow spell of the machine falls on all alike.
    rounds = [[best(call, 0.15, least=3) for call in calls] for _ in range(4)]
    ours, bagged, ours_summed, bagged_summed = map(min, zip(*rounds, strict=True))
    peers = [(mm, ours), (bagged, ours), (bagged_summed, ours_summed)]
    return [duration(ours), *(f"{duration(peer)} ({peer / own:.2f}x)" for peer, own in peers)]


def main():
    warnings.filterwarnings("ignore", "Sparse")
    torch.set_num_threads(sd.get_config()["threads"])
    source = Source()
    batches = [source.matrix("batch"), source.matrix("X")]
    rows = [[f"{x.shape[0]:,}", str(n), *compare(x, n)] for x in batches for n in (16, 64)]
    header = [
        "batch rows",
        "columns",
        "ours",
        "`torch.sparse.mm`",
        "`embedding_bag`",
        "both with `coalesce()`",
    ]
    print(table(header, rows))


if __name__ == "__main__":
    main()

"""Processes that train one model with torch.distributed over loopback, each on its share of every batch."""

import argparse
import os
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch
from classification import load
from torch.nn.parallel import DistributedDataParallel

from sparsedispatch.interop.torch import SparseLinear

BATCH = 240  # rows, which up to six processes share evenly


def build(features):
    torch.manual_seed(0)
    layers = SparseLinear(features, 32), torch.nn.Tanh(), torch.nn.Linear(32, 1), torch.nn.Flatten(0)
    return torch.nn.Sequential(*layers)


def fit(model, x, y, rank=0, processes=1):
    """Train for one epoch. The first layer's gradient is sparse, also on its way between processes."""
    optimizer, y = torch.optim.SGD(model.parameters(), lr=1.0), y.to_torch()
    order = np.random.default_rng(0).permutation(len(y))
    for start in range(0, len(y) - BATCH + 1, BATCH):
        ids = order[start + rank : start + BATCH : processes]
        optimizer.zero_grad()
        torch.nn.functional.soft_margin_loss(model(x[ids]), y[ids]).backward()
        optimizer.step()


def work(rank, processes, folder, x, y):
    os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo0" if sys.platform == "darwin" else "lo")
    torch.set_num_threads(1)
    torch.distributed.init_process_group("gloo", (folder / "store").as_uri(), rank=rank, world_size=processes)
    model = build(x.shape[1])
    fit(DistributedDataParallel(model), x, y, rank, processes)
    if rank == 0:
        torch.save(model.state_dict(), folder / "model.pt")
    torch.distributed.destroy_process_group()


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("train", nargs="?", type=Path, help="a LIBSVM file (default: synthetic data)")
    parser.add_argument("--processes", type=int, default=2, choices=range(1, 7))
    args = parser.parse_args(argv)
    try:
        (x, y), (x_test, y_test) = load(args.train)
    except (OSError, ValueError) as error:
        parser.error(str(error))

    model = build(x.shape[1])
    with tempfile.TemporaryDirectory() as folder:
        torch.multiprocessing.spawn(work, (args.processes, Path(folder), x, y), args.processes)
        model.load_state_dict(torch.load(Path(folder) / "model.pt"))
    with torch.no_grad():
        print(f"test accuracy: {(model(x_test) * y_test.to_torch() > 0).float().mean():.4f}")
    return model


if __name__ == "__main__":
    main()

"""A plain PyTorch classifier whose first layer is swapped for one that takes csr batches."""

import argparse
from pathlib import Path

import numpy as np
import torch
from classification import load
from tqdm import trange

import sparsedispatch as sd
from sparsedispatch.interop.torch import SparseLinear


@sd.config(fallback="raise")
def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("train", nargs="?", type=Path, help="a LIBSVM file (default: synthetic data)")
    parser.add_argument(
        "test", nargs="?", type=Path, help="default: NAME.t beside it, or a fifth of its rows"
    )
    args = parser.parse_args()
    try:
        (x, y), (x_test, y_test) = load(args.train, args.test)
    except (OSError, ValueError) as error:
        parser.error(str(error))
    y, y_test = y.to_torch(), y_test.to_torch()

    torch.manual_seed(0)
    first = SparseLinear(x.shape[1], 32)  # in place of torch.nn.Linear(x.shape[1], 32)
    model = torch.nn.Sequential(first, torch.nn.ReLU(), torch.nn.Linear(32, 1), torch.nn.Flatten(0))
    others = [parameter for parameter in model.parameters() if parameter is not first.weight]
    optimizers = [torch.optim.SparseAdam([first.weight], lr=0.003), torch.optim.Adam(others, lr=0.003)]

    rng = np.random.default_rng(0)
    for _ in trange(3, unit="epoch"):
        for ids in np.array_split(rng.permutation(len(y)), max(len(y) // 256, 1)):
            model.zero_grad()
            torch.nn.functional.soft_margin_loss(model(x[ids]), y[ids]).backward()
            for optimizer in optimizers:
                optimizer.step()
    with torch.no_grad():
        print(f"test accuracy: {(model(x_test) * y_test > 0).float().mean():.4f}")


if __name__ == "__main__":
    main()

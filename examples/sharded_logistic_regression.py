"""Logistic regression on sharded LIBSVM files with Dask. Only the rows that a shard uses are sent."""

import argparse
import pickle
import tempfile
from pathlib import Path

import numpy as np
from dask.distributed import Client
from tqdm import trange

import sparsedispatch as sd
from sparsedispatch.interop.dask import configure, read_libsvm


def write_synthetic(folder, shards=4, rows=5_000, features=1_000_000, per_row=20):
    """Hashed features, a few of them common, with labels from a linear model."""
    rng = np.random.default_rng(0)
    weights = rng.normal(size=features)
    for shard in range(shards):
        columns = (features * rng.random(rows * per_row) ** 12).astype(int)
        x = sd.csr((np.ones(len(columns)), columns, per_row * np.arange(rows + 1)), (rows, features))
        sd.write_libsvm(folder / f"{shard}.libsvm", x, sd.where(x @ weights > 0, 1, -1))
    return [folder / "*.libsvm"]


def features_in(x):
    return np.unique(x.indices)


def shard_gradient(x, y, w):
    """Return a shard's row_sparse gradient, its summed loss, and how many of its rows are right."""
    sign = sd.where(y > 0, 1.0, -1.0)
    margin = sign * (x @ w)
    return x.T @ (-sign * sd.sigmoid(-margin)), float(sd.logaddexp(0, -margin).sum()), int((margin > 0).sum())


def wire_bytes(arrays):
    return sum(len(pickle.dumps(array, protocol=5)) for array in arrays)


@sd.config(fallback="raise")
def train(client, paths, n_features=None, steps=30):
    """Return the weights, and the accuracy that the last step saw."""
    configure(client)
    data = read_libsvm(paths, n_features)
    xs, ys = (client.compute(list(blocks.to_delayed().ravel())) for blocks in (data.X, data.y))
    used = client.gather(client.map(features_in, xs))
    rows, features = data.X.shape
    w = sd.zeros(features)
    w.attach_grad()
    optimizer = sd.optim.AdaGrad([w], lr=0.3, rescale_grad=1 / rows, eps=1e-12)
    for _ in (progress := trange(steps, unit="step")):
        parts = [sd.retain(w, ids) for ids in used]
        results = client.gather(client.map(shard_gradient, xs, ys, parts, pure=False))
        gradients, losses, right = zip(*results, strict=True)
        w.grad = sd.add_n(*gradients)
        optimizer.step()
        progress.set_postfix(loss=sum(losses) / rows)
    print(f"{len(xs)} shards, {rows} rows, {features} features")
    print(f"bytes for each step: {wire_bytes(parts)} of weights, {wire_bytes(gradients)} of gradients")
    print(f"dense, each would be: {len(xs) * w.nbytes}")
    print(f"training accuracy: {sum(right) / rows:.4f}")
    return w, sum(right) / rows


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "paths", nargs="*", help="LIBSVM files that every worker can read (default: synthetic)"
    )
    parser.add_argument("--n-features", type=int, help="default: up to the last index")
    parser.add_argument("--scheduler", help="the address of a running scheduler (default: start two workers)")
    args = parser.parse_args()
    cluster = {} if args.scheduler else {"n_workers": 2, "threads_per_worker": 1, "dashboard_address": None}
    with tempfile.TemporaryDirectory() as folder, Client(args.scheduler, **cluster) as client:
        try:
            train(client, args.paths or write_synthetic(Path(folder)), args.n_features)
        except (OSError, ValueError) as error:
            parser.error(str(error))


if __name__ == "__main__":
    main()

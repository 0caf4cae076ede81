"""A two-layer graph convolution network (Kipf and Welling, 2017) that classifies the nodes of a graph."""

import argparse
import json
from pathlib import Path

import numpy as np
from tqdm import trange

import sparsedispatch as sd


def synthetic(nodes=2000, classes=5, words=500):
    """Communities, whose nodes mostly link within them and lean towards their own words."""
    rng = np.random.default_rng(0)
    labels = np.arange(nodes) % classes

    def linked(count, columns, loyalty):
        rows = np.arange(nodes).repeat(count)
        group = np.where(rng.random(len(rows)) < loyalty, labels[rows], rng.integers(0, classes, len(rows)))
        chosen = rng.integers(0, columns // classes, len(rows)) * classes + group
        return sd.csr((np.ones(len(rows), "float32"), (rows, chosen)), shape=(nodes, columns))

    edges = linked(2, nodes, 0.8)
    return edges + edges.T, linked(20, words, 0.3), sd.array(labels), np.arange(100), np.arange(1000, nodes)


def load(folder):
    """Return the adjacency matrix, the features, the labels, and the ids of the train and the test nodes."""
    if folder is None:
        return synthetic()
    nodes = sd.read_libsvm(folder / "features.libsvm.gz", dtype="float32")
    split = json.loads((folder / "split.json").read_text())
    adjacency = sd.load(folder / "adjacency.mtx").astype("float32")
    return adjacency, nodes.X, nodes.y, np.array(split["train"]), np.array(split["test"])


def normalized(adjacency):
    """Add self-loops, and scale each edge by the degrees of its two ends."""
    looped = adjacency + sd.eye(len(adjacency), dtype=adjacency.dtype)
    scale = sd.rsqrt(looped.sum(axis=1, keepdims=True))
    return looped * scale * scale.T


def build(features, classes, rng, hidden=16):
    shapes = (features, hidden), (hidden, classes)
    weights = [sd.array(rng.normal(0, (2 / sum(shape)) ** 0.5, shape), "float32") for shape in shapes]
    for w in weights:
        w.attach_grad()
    return weights, sd.optim.Adam(weights, lr=0.01, weight_decay=5e-4, lazy=False)


def dropout(x, rng):
    """Zero half of the stored values, in training alone."""
    if rng is None:
        return x
    values = sd.stored_values(x)
    return x.with_data(2 * values * (rng.random(values.shape) < 0.5))


def predict(weights, graph, x, rng=None):
    hidden = sd.relu(graph @ (dropout(x, rng) @ weights[0]))
    return graph @ (dropout(hidden, rng) @ weights[1])


def step(weights, optimizer, graph, x, labels, ids, rng):
    """Update the weights on the nodes `ids`, and return the loss."""
    with sd.record():
        loss = -sd.pick(sd.log_softmax(predict(weights, graph, x, rng)[ids]), labels[ids]).mean()
    loss.backward()
    optimizer.step()
    return loss


@sd.config(fallback="raise")
def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    files = "holds adjacency.mtx, features.libsvm.gz and split.json (default: synthetic data)"
    parser.add_argument("folder", nargs="?", type=Path, help=files)
    parser.add_argument("--epochs", type=int, default=200)
    args = parser.parse_args(argv)
    try:
        adjacency, x, labels, train, test = load(args.folder)
    except (OSError, ValueError) as error:
        parser.error(str(error))

    graph, x, rng = normalized(adjacency), sd.normalize(x, ord=1), np.random.default_rng(0)
    weights, optimizer = build(x.shape[1], int(labels.max()) + 1, rng)
    for _ in (progress := trange(args.epochs, unit="epoch")):
        progress.set_postfix(
            loss=float(step(weights, optimizer, graph, x, labels, train, rng)), refresh=False
        )
    accuracy = float((predict(weights, graph, x).argmax(axis=1) == labels)[test].mean())
    print(f"test accuracy: {accuracy:.4f}")
    return accuracy


if __name__ == "__main__":
    main()

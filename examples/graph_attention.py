"""A graph attention network (Velickovic et al., 2018) of 8 heads that classifies the nodes of a graph."""

import argparse
from pathlib import Path

import numpy as np
from classification import parameter
from graph_convolution import load
from tqdm import trange

import sparsedispatch as sd

HEADS, FEATURES, DROPOUT, SLOPE = 8, 8, 0.6, 0.2


def command_line(description, argv):
    """Return the epochs, and the graph with self-loops, the features, the labels and the split."""
    parser = argparse.ArgumentParser(description=description)
    files = "holds adjacency.mtx, features.libsvm.gz and split.json (default: synthetic data)"
    parser.add_argument("folder", nargs="?", type=Path, help=files)
    parser.add_argument("--epochs", type=int, default=150)
    args = parser.parse_args(argv)
    try:
        adjacency, x, *rest = load(args.folder)
    except (OSError, ValueError) as error:
        parser.error(str(error))
    return args.epochs, adjacency + sd.eye(len(adjacency), dtype="float32"), sd.normalize(x, ord=1), *rest


def dropout(x, rng):
    """Zero some of the stored values, in training alone."""
    if rng is None:
        return x
    values = sd.stored_values(x)
    return x.with_data(values * (rng.random(values.shape, "float32") >= DROPOUT) / (1 - DROPOUT))


class Attention:
    """One layer. An edge's score is the sum of a term from its own node and a term from the neighbour."""

    def __init__(self, rng, inputs, heads, features):
        self.weight = parameter(rng, (inputs, heads * features), (2 / (inputs + heads * features)) ** 0.5)
        self.own, self.other = (parameter(rng, (heads, features), features**-0.5) for _ in range(2))

    def __call__(self, graph, x, rng):
        h = (dropout(x, rng) @ self.weight).reshape(len(graph), *self.own.shape)
        rows, columns = graph.nonzero()
        scores = (h * self.own).sum(axis=-1)[rows] + (h * self.other).sum(axis=-1)[columns]
        shares = sd.edge_softmax(graph, sd.maximum(scores, SLOPE * scores))  # (edges, heads)
        return sd.aggregate(graph, h, weights=dropout(shares, rng)).reshape(len(graph), -1)


def predict(layers, graph, x, rng=None):
    hidden = layers[0](graph, x, rng)
    return layers[1](graph, sd.relu(hidden) + sd.expm1(sd.minimum(hidden, 0)), rng)  # ELU


@sd.config(fallback="raise")
def main(argv=None):
    epochs, graph, x, labels, train, test = command_line(__doc__, argv)
    rng, classes = np.random.default_rng(0), int(labels.max()) + 1
    layers = Attention(rng, x.shape[1], HEADS, FEATURES), Attention(rng, HEADS * FEATURES, 1, classes)
    weights = [weight for layer in layers for weight in vars(layer).values()]
    optimizer = sd.optim.Adam(weights, lr=0.01, weight_decay=5e-4, lazy=False)
    for _ in trange(epochs, unit="epoch"):
        with sd.record():
            loss = -sd.pick(sd.log_softmax(predict(layers, graph, x, rng)[train]), labels[train]).mean()
        loss.backward()
        optimizer.step()
    accuracy = float((predict(layers, graph, x).argmax(axis=1) == labels)[test].mean())
    print(f"test accuracy: {accuracy:.4f}")
    return accuracy


if __name__ == "__main__":
    main()

"""What the three binary classifiers share: their command line, their data and their training loop."""

import argparse
from pathlib import Path

import numpy as np
from tqdm import trange

import sparsedispatch as sd


def synthetic(rows=20_000, fields=10, values=20):
    """One-hot fields, and labels that follow from their weights and from a product of two fields."""
    rng = np.random.default_rng(0)
    columns = rng.integers(0, values, (rows, fields)) + values * np.arange(fields)
    weights, factors = rng.normal(size=(2, fields * values))
    score = weights[columns].sum(axis=1) + 2 * factors[columns[:, 0]] * factors[columns[:, 1]]
    x = sd.csr((np.ones(columns.size, "float32"), columns.ravel(), fields * np.arange(rows + 1)))
    return x, sd.array(score > np.median(score))


def load(train=None, test=None, zero_based=False):
    """Return ``(x, y)`` to train on and to test on, where y is -1 or 1."""
    if train is None:
        x, y = synthetic()
    else:
        data = sd.read_libsvm(train, zero_based=zero_based, dtype="float32")
        x, y = data.X, data.y
        stem = train.name.partition(".")[0]
        test = (
            test or next(train.parent.glob(f"{stem}.t.*"), None) or next(train.parent.glob(f"{stem}.t"), None)
        )
    if test is None or test == train:
        order = np.random.default_rng(0).permutation(len(y))
        parts = [(x[ids], y[ids]) for ids in np.split(order, [len(y) * 4 // 5])]
    else:
        data = sd.read_libsvm(test, x.shape[1], zero_based, dtype="float32")
        parts = [(x, y), (data.X, data.y)]
    return [(x, sd.where(y > 0, 1, -1).astype("float32")) for x, y in parts]


def parameter(rng, shape, scale):
    weight = sd.array(rng.normal(0, scale, shape), "float32")
    weight.attach_grad()
    return weight


def step(model, optimizer, x, y):
    """Update the model on one batch, and return its logistic loss."""
    with sd.record():
        loss = sd.logaddexp(0, -y * model(x)).mean()
    loss.backward()
    optimizer.step()
    return loss


@sd.config(fallback="raise")
def main(build, description, argv=None):
    """Train the model and optimizer of ``build(features, rng)``, and return the test accuracy."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("train", nargs="?", type=Path, help="a LIBSVM file (default: synthetic data)")
    parser.add_argument(
        "test", nargs="?", type=Path, help="default: NAME.t beside it, or a fifth of its rows"
    )
    parser.add_argument("--zero-based", action="store_true", help="the files count features from 0")
    parser.add_argument("--epochs", type=int, default=5)
    args = parser.parse_args(argv)
    try:
        (x, y), (x_test, y_test) = load(args.train, args.test, args.zero_based)
    except (OSError, ValueError) as error:
        parser.error(str(error))

    rng = np.random.default_rng(0)
    model, optimizer = build(x.shape[1], rng)
    for _ in (progress := trange(args.epochs, unit="epoch")):
        batches = np.array_split(rng.permutation(len(y)), max(len(y) // 256, 1))
        progress.set_postfix(loss=np.mean([float(step(model, optimizer, x[ids], y[ids])) for ids in batches]))
        optimizer.lr *= 0.7
    accuracy = float((model(x_test) * y_test > 0).mean())
    print(f"test accuracy: {accuracy:.4f}")
    return accuracy

"""Matrix factorisation of ratings. A step touches only the rows of the users and items in its batch."""

import argparse
from pathlib import Path

import numpy as np
from tqdm import trange

import sparsedispatch as sd


def synthetic(users=500, items=300, rank=4):
    """A fifth of the entries of a noisy matrix of low rank."""
    rng = np.random.default_rng(0)
    seen = sd.random((users, items), density=0.2, seed=rng)
    ratings = sd.sampled_matmul(rng.normal(size=(users, rank)), rng.normal(size=(rank, items)), seen)
    return ratings.with_data(5 + ratings.data + rng.normal(0, 0.5, ratings.nnz))


def load(path):
    """Return the shape, and the user, item and value of each rating. A stored zero is a rating too."""
    ratings = synthetic() if path is None else sd.asarray(sd.load(path), stype="csr")
    users = np.arange(len(ratings)).repeat(np.diff(ratings.indptr))
    return ratings.shape, users, ratings.indices, ratings.data.astype("float32")


def build(shape, mean, rng, rank=8):
    user_factors, item_factors = (sd.array(rng.normal(0, 0.1, (count, rank)), "float32") for count in shape)
    user_bias, item_bias = (sd.zeros(count, "float32") for count in shape)
    params = [user_factors, item_factors, user_bias, item_bias]
    for param in params:
        param.attach_grad()

    def model(users, items):
        taste = (user_factors[users] * item_factors[items]).sum(axis=1)
        return mean + user_bias[users] + item_bias[items] + taste

    return model, sd.optim.SGD(params, lr=0.01, weight_decay=0.3)


def step(model, optimizer, users, items, ratings):
    """Update the model on one batch, and return the sum of its squared errors."""
    with sd.record():
        loss = sd.square_sum(model(users, items) - ratings)
    loss.backward()
    optimizer.step()
    return loss


@sd.config(fallback="raise")
def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path", nargs="?", type=Path, help="a users x items matrix (default: synthetic data)")
    parser.add_argument("--epochs", type=int, default=8)
    args = parser.parse_args(argv)
    try:
        shape, users, items, ratings = load(args.path)
    except (OSError, ValueError) as error:
        parser.error(str(error))

    rng = np.random.default_rng(0)
    test, train = np.split(rng.permutation(len(ratings)), [len(ratings) // 10])
    mean = ratings[train].mean()
    model, optimizer = build(shape, mean, rng)
    for _ in (progress := trange(args.epochs, unit="epoch")):
        batches = np.array_split(rng.permutation(train), max(len(train) // 256, 1))
        loss = sum(float(step(model, optimizer, users[ids], items[ids], ratings[ids])) for ids in batches)
        progress.set_postfix(rmse=(loss / len(train)) ** 0.5)
    rmse, baseline = (
        float(sd.square(guess - ratings[test]).mean()) ** 0.5
        for guess in (model(users[test], items[test]), mean)
    )
    print(f"held-out RMSE: {rmse:.4f} (the global mean's: {baseline:.4f})")
    return rmse, baseline


if __name__ == "__main__":
    main()

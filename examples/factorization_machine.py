"""A factorisation machine: a linear model, plus a low-rank weight for each pair of features."""

from classification import main, parameter

import sparsedispatch as sd


def build(features, rng, rank=8):
    w, bias = parameter(rng, features, 0), parameter(rng, (), 0)
    v = parameter(rng, (features, rank), 0.01)

    def model(x):
        # The sum over pairs is half of (the square of the sum) - (the sum of the squares). `retain` keeps
        # the squares to the rows that the batch uses, where v * v would cost the whole table.
        used = sd.retain(v, sd.nonzero(x)[1])
        pairs = sd.square(x @ v) - sd.square(x) @ sd.square(used)
        return x @ w + bias + 0.5 * pairs.sum(axis=1)

    return model, sd.optim.Adam([w, bias, v], lr=0.01, weight_decay=1e-4)


if __name__ == "__main__":
    main(build, __doc__)

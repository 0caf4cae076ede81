"""Logistic regression on sparse features. A step touches only the weights of the features in its batch."""

from classification import main, parameter

import sparsedispatch as sd


def build(features, rng):
    w, bias = parameter(rng, features, 0), parameter(rng, (), 0)

    def model(x):
        return x @ w + bias

    return model, sd.optim.AdaGrad([w, bias], lr=0.3)


if __name__ == "__main__":
    main(build, __doc__)

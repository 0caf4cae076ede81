"""Wide and deep: a linear model, plus a small network over the summed embeddings of the features."""

from classification import main, parameter

import sparsedispatch as sd


def build(features, rng, width=16, hidden=32):
    wide, bias = parameter(rng, features, 0), parameter(rng, (), 0)
    embeddings = parameter(rng, (features, width), 0.05)
    layer, layer_bias = parameter(rng, (width, hidden), width**-0.5), parameter(rng, hidden, 0)
    output = parameter(rng, hidden, hidden**-0.5)

    def model(x):
        deep = sd.relu(x @ embeddings @ layer + layer_bias) @ output
        return x @ wide + deep + bias

    params = [wide, bias, embeddings, layer, layer_bias, output]
    return model, sd.optim.Adam(params, lr=0.01, weight_decay=1e-4)


if __name__ == "__main__":
    main(build, __doc__)

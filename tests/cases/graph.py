import attrs
import numpy as np
from hypothesis import strategies as st

from ..support.operands import COMMON, operands, shapes
from . import Case

FOLDS = {"sum": np.sum, "mean": np.mean, "max": np.max, "min": np.min}
patterns = shapes(2, 2).flatmap(lambda shape: operands(shape, COMMON))
heads = st.sampled_from([(), (2,), (1,), (2, 1)])


def values(shape, dtype):
    """Node or edge values, which are seldom sparse."""
    return st.one_of(*[operands(shape, [dtype], ["dense"])] * 4, operands(shape, [dtype]))


@st.composite
def aggregations(draw):
    x, reduce = draw(patterns), draw(st.sampled_from(list(FOLDS)))
    rows, columns = x.stored.nonzero()
    own = draw(st.booleans())
    axes = () if own else draw(heads)
    features = draw(st.sampled_from([(3,), (), (2, 2), (0,)]))
    h = draw(values((x.shape[1], *axes, *features), x.values.dtype))

    def reference(matrix, h, reduce, weights=None):
        weights = matrix[x.stored] if weights is None else weights
        terms = weights.reshape(weights.shape + (1,) * len(features)) * h[columns]
        out = np.zeros((len(matrix), *h.shape[1:]), FOLDS[reduce](np.ones(1, terms.dtype)).dtype)
        for row in np.unique(rows):
            out[row] = FOLDS[reduce](terms[rows == row], axis=0)
        return out

    weights = {} if own else {"weights": draw(values((len(rows), *axes), x.values.dtype))}
    return Case(reference, (x, h, reduce), weights, rounding=2)


@st.composite
def edge_dots(draw):
    x = attrs.evolve(draw(patterns), fixed=True)
    rows, columns = x.stored.nonzero()
    axes = (*draw(heads), draw(st.sampled_from([3, 1, 0])))
    a, b = (draw(values((nodes, *axes), x.values.dtype)) for nodes in x.shape)
    return Case(lambda _, a, b: (a[rows] * b[columns]).sum(-1), (x, a, b))


@st.composite
def edge_softmaxes(draw):
    x = attrs.evolve(draw(patterns), fixed=True)
    rows = x.stored.nonzero()[0]

    def reference(_, scores):
        out = np.empty(scores.shape, np.exp(scores[:0]).dtype)
        for row in np.unique(rows):
            own = scores[rows == row].astype(out.dtype)
            powers = np.exp(own - own.max(axis=0))
            out[rows == row] = powers / powers.sum(axis=0)
        return out

    return Case(reference, (x, draw(values((len(rows), *draw(heads)), x.values.dtype))), rounding=4)


CASES = {"aggregate": aggregations(), "edge_dot": edge_dots(), "edge_softmax": edge_softmaxes()}

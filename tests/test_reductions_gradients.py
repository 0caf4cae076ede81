"""What finite differences cannot show of the reductions' gradients: kinks, nan, storage and cost."""

from functools import partial

import numpy as np
import pytest

import sparsedispatch as sd

from .support.tracing import traced
from .test_reductions import HUGE, no_fallback  # noqa: F401

nan = np.nan
NAMES = ("sum", "mean", "prod", "max", "min", "var", "std")
ZERO_AT_ZERO = {
    "square_sum": sd.square_sum,
    **{f"norm {order}": partial(sd.norm, ord=order) for order in (1, 2, 3, np.inf)},
    **{f"normalize {order}": partial(sd.normalize, ord=order) for order in (1, 2, 3, np.inf)},
    "stored softmax": partial(sd.softmax, stored_only=True),
    "stored log_softmax": partial(sd.log_softmax, stored_only=True),
}
CALLS = {name: getattr(sd, name) for name in (*NAMES, *(f"nan{name}" for name in NAMES))} | ZERO_AT_ZERO
VALUES = np.float32([[1, -2, 0], [0, 0, 0], [3, 0.5, -4], [0, 5, 0]])


def gradient(call, x, head=None, **request):
    x.attach_grad(**request)
    with sd.record():
        result = call(x)
    result.backward(head(result) if head else None)
    return x.grad


def last_row(stype):
    """Return a maker of heads that are zero but for their last row."""

    def head(result):
        values = np.zeros(result.shape, result.dtype)
        values[-1] = np.arange(1, values[-1].size + 1).reshape(values[-1].shape)
        return sd.array(values, stype=stype if result.ndim == 2 or stype == "dense" else "row_sparse")

    return head


@pytest.mark.parametrize("name", CALLS)
@pytest.mark.parametrize("axis", [0, 1])
def test_no_fallback_for_a_dense_operand_or_stored_positions(name, axis):
    call = partial(CALLS[name], axis=axis)
    expected = gradient(call, sd.array(VALUES), last_row("dense")).to_numpy()
    for head in ("dense", "row_sparse", "csr"):
        found = gradient(call, sd.array(VALUES), last_row(head))
        np.testing.assert_allclose(found.to_numpy(), expected, atol=1e-6, strict=True)
        if head == "row_sparse" and axis == 1:
            assert (found.stype, found.indices.tolist()) == ("row_sparse", [3])
        for x in (
            sd.array(VALUES, stype="csr"),
            sd.array(VALUES.T, stype="csr").T,
            sd.array(VALUES, stype="row_sparse"),
        ):
            found = gradient(call, x, last_row(head), stored_only=True)
            assert (found.stype, found.nnz) == (x.stype, x.nnz)
            if "softmax" not in name:
                np.testing.assert_allclose(found.data, sd.sparse_mask(expected, x).data, atol=1e-6)


@pytest.mark.parametrize("name", ZERO_AT_ZERO)
@pytest.mark.parametrize("stype", ["csr", "row_sparse"])
def test_a_gradient_that_can_be_sparse_is(name, stype):
    for axis in (0, 1):
        found = gradient(partial(CALLS[name], axis=axis), sd.array(VALUES, stype=stype), last_row(stype))
        assert found.stype != "dense"


def test_a_dense_gradient_of_a_sparse_operand_is_seen():
    for call in (sd.var, sd.max, sd.prod, sd.nansum):
        with pytest.raises(sd.FallbackError):
            gradient(call, sd.array(VALUES, stype="csr"))


@pytest.mark.parametrize(
    ("call", "values", "expected"),
    [
        (sd.max, [[2, 2, 1], [-1, 0, 0], [nan, 1, 0]], [[0.5, 0.5, 0], [0, 0.5, 0.5], [1, 0, 0]]),
        (sd.nanmin, [[nan, 2, 3], [nan, 0, 0]], [[0, 1, 0], [0, 0.5, 0.5]]),
        (partial(sd.max, initial=3), [[2, 0], [4, 0]], [[0, 0], [1, 0]]),
        (sd.prod, [[2, 0, 3], [2, 0, 0]], [[0, 6, 0], [0, 0, 0]]),
        (sd.nanprod, [[2, nan, 3]], [[3, 0, 2]]),
        (sd.nansum, [[2, nan, 0]], [[1, 0, 1]]),
        (sd.nanmean, [[2, nan, 0], [nan, nan, nan]], [[0.5, 0, 0.5], [0, 0, 0]]),
        (sd.nanvar, [[2, nan, 0]], [[1, 0, -1]]),
        (sd.nanstd, [[2, nan, 0]], [[0.5, 0, -0.5]]),
        (sd.std, [[2, 2], [0, 0]], [[0, 0], [0, 0]]),
        (sd.norm, [[3, 0, -4], [0, 0, 0]], [[0.6, 0, -0.8], [0, 0, 0]]),
        (partial(sd.norm, ord=np.inf), [[3, 0, -3], [0, 0, 0]], [[0.5, 0, -0.5], [0, 0, 0]]),
        (sd.normalize, [[2, 0], [0, 0]], [[0, 0.5], [0, 0]]),
    ],
)
@pytest.mark.parametrize("stype", ["dense", "csr", "row_sparse"])
@pytest.mark.filterwarnings("ignore:Mean of empty slice")
def test_ties_zeros_and_nan(call, values, expected, stype):
    call, values = partial(call, axis=1), np.array(values, float)
    with sd.config(fallback="ignore"):
        np.testing.assert_allclose(gradient(call, sd.array(values, stype=stype)).to_numpy(), expected)
    if stype == "csr":  # With one zero stored, and the others absent.
        stored = (values != 0) | (np.cumsum(values == 0, axis=1) == 1)
        x = sd.csr((values[stored], stored.nonzero()), shape=values.shape)
        np.testing.assert_allclose(gradient(call, x, stored_only=True).data, np.array(expected)[stored])


@pytest.mark.parametrize("call", [sd.sum, partial(sd.mean, axis=1), partial(sd.sum, axis=0, dtype=float)])
def test_the_gradient_of_a_sum_is_a_view(call):
    x = sd.array(np.ones((1000, 1000), np.float32))
    found, peak = traced(lambda: gradient(call, x), warm=True)
    assert peak < x.nbytes / 20
    assert (found.shape, found.dtype) == (x.shape, x.dtype)


def test_the_mean_of_many_float16_values_has_a_gradient():
    assert gradient(sd.mean, sd.array(np.ones(2**17, np.float16)))[0].item() == 2.0**-17


@pytest.mark.parametrize("name", CALLS)
def test_edge_weights_on_a_million_nodes(name, rng):
    nodes, edges = 1_000_000, 1000
    x = sd.csr((rng.random(edges), rng.integers(0, nodes, (2, edges))), shape=(nodes, nodes))
    found = gradient(lambda x: sd.square(CALLS[name](x, axis=1)).sum(), x, stored_only=True)
    assert (found.stype, found.nnz) == ("csr", x.nnz)


@pytest.mark.parametrize("call", [sd.normalize, partial(sd.softmax, stored_only=True)])
@pytest.mark.parametrize("axis", [0, 1])
def test_rescaling_on_a_huge_axis_has_the_gradient_of_the_stored_part(call, axis):
    block = np.array([[1.0, -2.0], [3.0, 0.5]])

    def loss(x):
        return sd.sin(call(x, axis=axis)).sum()

    expected = gradient(loss, sd.array(block)).to_numpy()
    tall = sd.row_sparse((block, [5, HUGE - 1]), shape=(HUGE, 2))
    wide = sd.csr((block.ravel(), [5, HUGE - 1] * 2, [0, 2, 4]), shape=(2, HUGE))
    np.testing.assert_allclose(gradient(loss, tall, stored_only=True).data, expected)
    if axis == 1:
        np.testing.assert_allclose(gradient(loss, wide, stored_only=True).data, expected.ravel())
    else:  # Backward keeps a number for each column.
        with pytest.raises(sd.DensifyError):
            gradient(loss, wide, stored_only=True)

"""NumPy's functions that rearrange, edit, split and difference an array, with no dense copy."""

import numpy as np
import pytest
from hypothesis import given

import sparsedispatch as sd

from .support.checks import assert_equals
from .support.operands import operands
from .support.tracing import traced

AXES = ("None", "0", "1", "-1")
ALONG = [
    "np.flip(x, {})",
    "np.roll(x, 2, {})",
    "np.roll(x, -7, {})",
    "np.roll(x, 0, {})",
    "np.repeat(x, 2, {})",
    "np.repeat(x, 0, {})",
    "np.repeat(x, [1, 0, 3], {})",
    "np.delete(x, 1, {})",
    "np.delete(x, [2, -1, 0, 2], {})",
    "np.delete(x, [], {})",
    "np.delete(x, np.s_[1:3], {})",
    "np.delete(x, np.s_[::-2], {})",
    "np.delete(x, [True, False, True], {})",
    "np.insert(x, 1, 0, {})",
    "np.insert(x, -1, 2, {})",
    "np.insert(x, 1, [1, 0, 3], {})",
    "np.insert(x, [1], [[1], [0], [3]], {})",
    "np.insert(x, [2, 0, 2, 3], 0, {})",
    "np.insert(x, [3, -3, 1], [1, 2, 3], {})",
    "np.insert(x, np.s_[::2], 1, {})",
    "np.insert(x, [], 1, {})",
    "np.insert(x, [0], x, {})",
    "np.append(x, x, {})",
    "np.compress([True, False, True], x, {})",
    "np.trim_zeros(x, 'fb', {})",
    "np.trim_zeros(x, 'b', {})",
]
ON_AXIS = [
    "np.diff(x, 1, {})",
    "np.diff(x, 3, {})",
    "np.diff(x, 1, {}, prepend=0)",
    "np.diff(x, 2, {}, prepend=x, append=1.5)",
    "np.gradient(x, axis={})",
    "np.gradient(x, 0.3, axis={}, edge_order=2)",
    "np.gradient(x, [0, 1, 3, 7], axis={})",
    "np.gradient(x, [0.5, 1, 3], axis={}, edge_order=2)",
    "np.split(x, 2, {})",
    "np.split(x, [1, 9, -2], {})",
    "np.array_split(x, 3, {})",
    "np.unstack(x, axis={})",
]
WHOLE = [
    "np.flipud(x)",
    "np.fliplr(x)",
    *(f"np.rot90(x, {k})" for k in (-1, 0, 1, 2)),
    "np.roll(x, (1, -2, 3), (0, 1, 0))",
    "np.tile(x, 2)",
    "np.tile(x, (19, 1))",
    "np.tile(x, (0, 3))",
    "np.tile(x, 1)",
    "np.resize(x, (7, 3))",
    "np.resize(x, 4)",
    "np.pad(x, 0)",
    "np.pad(x, (1, 2))",
    "np.pad(x, [(0, 1), (2, 0)], constant_values=[(1, 2), (3, 0)])",
    *(f"np.pad(x, (7, 2), {mode!r})" for mode in ("edge", "wrap", "reflect", "symmetric")),
    "np.hsplit(x, 2)",
    "np.vsplit(x, [1])",
    "np.column_stack([x, x])",
    "np.broadcast_arrays(x, x[:1])",
    "np.extract(x > 0, x)",
    "np.extract([0, 1, 1], x)",
    "np.ediff1d(x)",
    "np.ediff1d(x, x, x[:1])",
    "np.gradient(x)",
    "np.diff(x, 0)",
]
CALLS = [
    *(call.format(axis) for call in ALONG for axis in AXES),
    *(call.format(axis) for call in ON_AXIS for axis in AXES[1:]),
    *WHOLE,
]
VALUES = np.array([[0, 2.0, 0, -1], [0, 0, 0, 0], [3, 0, 0.5, 0]])
SQUARE = np.array([[0, 2.0, 0], [0, 0, 0], [3, 0, 0.5]])
N = 40_000_000_000


def run(call, x):
    return eval(call, {"np": np, "x": x})


def parts(result):
    return list(result) if isinstance(result, tuple | list) else [result]


def valid(call):
    """Return a matrix that NumPy takes in this call, or None."""
    for values in (VALUES, VALUES.T, SQUARE):
        try:
            run(call, values)
        except (ValueError, IndexError):
            continue
        return values
    return None


ON_MATRICES = [call for call in CALLS if valid(call) is not None and "axis=-1" not in call]


@given(operand=operands())
def test_values_and_refusals_are_numpys(operand):
    x = operand.build()
    with np.errstate(all="ignore"), sd.config(fallback="ignore"):
        for call in CALLS:
            if "compress" in call and not x.size:  # NumPy checks no index when it has nothing to take.
                continue
            try:
                expected = run(call, operand.values)
            except (ValueError, IndexError, TypeError):
                with pytest.raises((ValueError, IndexError, TypeError)):
                    run(call, x)
                continue
            try:
                assert_equals(run(call, x), expected)
            except Exception as error:
                error.add_note(call)
                raise


@pytest.mark.parametrize("lazy", [False, True])
def test_a_csr_makes_no_dense_copy_and_is_planned(lazy):
    for call in ON_MATRICES:
        values = valid(call)
        x = sd.array(values.T, stype="csr").T if lazy else sd.array(values, stype="csr")
        with sd.config(fallback="raise"):
            result = run(call, x)
            assert_equals(result, run(call, values))
            assert all(part.stype == "csr" for part in parts(result) if part.ndim == 2), call
            if not call.startswith(("np.trim_zeros", "np.extract")):  # Their shapes depend on values.
                assert not sd.plan(lambda x, call=call: run(call, x), x.spec).fallbacks, call


@pytest.mark.parametrize("stype", ["dense", "csr", "row_sparse"])
def test_gradients_are_those_of_the_linear_map(stype, rng):
    for call in ON_MATRICES:
        if call.startswith(("np.trim_zeros", "np.extract(x")):
            continue
        values = valid(call)
        weights = [rng.integers(-3, 4, np.shape(part)) for part in parts(run(call, values))]

        def loss(x, call=call, weights=weights):
            return sum((part * w).sum() for part, w in zip(parts(run(call, x)), weights, strict=True))

        steps = np.eye(values.size).reshape(-1, *values.shape)
        expected = np.reshape([loss(values + step) - loss(values) for step in steps], values.shape)
        x = sd.array(values, stype=stype)
        with sd.config(fallback="ignore"):
            found = sd.grad(loss)(x).to_numpy()
        stored = {"dense": True, "csr": values != 0, "row_sparse": values.any(1, keepdims=True)}[stype]
        np.testing.assert_allclose(found * stored, expected * stored, atol=1e-12, err_msg=call)


@pytest.mark.parametrize("axis", [None, 0, 1])
def test_a_csr_fill_is_kept_or_reported(axis):
    kept = ("flip", "roll", "repeat", "delete", "compress", "tile", "split", "rot90", "append")
    for call in ON_MATRICES:
        values = valid(call)
        fill = values.sum(axis, keepdims=True) - 1
        with sd.config(keep_sparse=True, fallback="ignore"), sd.trace() as calls:
            result = run(call, sd.array(values, stype="csr") + fill)
        assert_equals(result, run(call, values + fill))
        if call.partition("(")[0].endswith(kept) and not call.endswith("None)"):
            assert not calls.fallbacks and parts(result)[0].stype == "csr_fill", call


def test_a_centred_matrix_takes_a_column_of_ones():
    with sd.config(keep_sparse=True, fallback="raise"):
        result = np.insert(sd.array(VALUES, stype="csr") - VALUES.mean(0), 0, 1, axis=1)
    assert_equals(result, np.insert(VALUES - VALUES.mean(0), 0, 1, axis=1))


def test_results_that_numpy_copies_are_not_views():
    x = sd.array(VALUES)
    for call in ("np.roll(x, 0)", "np.tile(x, 1)", "np.pad(x, 0)", "np.delete(x, [], 0)", "np.resize(x, 4)"):
        run(call, x)[...] = 9
        assert_equals(x, VALUES)


def entries(x):
    where = sd.nonzero(x)
    return list(zip(*(axis.tolist() for axis in where), x[where].tolist(), strict=True))


@pytest.mark.parametrize(
    ("call", "expected"),
    [
        ("np.flip(x, a)", [(0, 0, 2), (0, N - 6, 1)]),
        ("np.roll(x, 2, a)", [(0, 1, 2), (0, 7, 1)]),
        ("np.diff(x, 1, a)", [(0, 4, 1), (0, 5, -1), (0, N - 2, 2)]),
        ("np.repeat(x, 2, a)", [(0, 10, 1), (0, 11, 1), (0, 2 * N - 2, 2), (0, 2 * N - 1, 2)]),
        ("np.delete(x, [0, 5, 9], a)", [(0, N - 4, 2)]),
        ("np.delete(x, np.s_[6:-1], a)", [(0, 5, 1), (0, 6, 2)]),
        ("np.insert(x, [2, 7], 0, a)", [(0, 6, 1), (0, N + 1, 2)]),
        ("np.pad(x, {a: (N, 1)})", [(0, N + 5, 1), (0, 2 * N - 1, 2)]),
        ("np.pad(x, {a: (0, 1)}, 'edge')", [(0, 5, 1), (0, N - 1, 2), (0, N, 2)]),
        ("np.split(x, 2, a)[1]", [(0, N // 2 - 1, 2)]),
        ("np.tile(x, (2 - a, 1 + a))", [(0, 5, 1), (0, N - 1, 2), (0, N + 5, 1), (0, 2 * N - 1, 2)]),
        ("np.gradient(x, axis=a)", [(0, 4, 0.5), (0, 6, -0.5), (0, N - 2, 1), (0, N - 1, 2)]),
    ],
)
@pytest.mark.parametrize("stype", ["csr", "row_sparse"])
def test_the_positions_of_a_huge_axis_are_never_listed(call, expected, stype):
    if stype == "csr":
        x, axis = sd.csr(([1.0, 2.0], ([0, 0], [5, N - 1])), shape=(2, N)), 1
    else:
        x, axis = sd.row_sparse(([[1.0, 0], [2.0, 0]], [5, N - 1]), shape=(N, 2)), 0
        expected = [(column, row, value) for row, column, value in expected]
    with sd.config(fallback="raise"):
        result, peak = traced(lambda: eval(call, {"np": np, "x": x, "a": axis, "N": N}), warm=True)
        assert (entries(result), result.stype) == (expected, stype)
    assert peak < 1 << 20


@pytest.mark.parametrize("call", ["np.pad(x, 1, 'mean')", "np.pad(x, 1, 'reflect', reflect_type='odd')"])
def test_other_modes_of_padding_are_reported(call):
    with sd.config(fallback="ignore"), sd.trace() as calls:
        assert_equals(run(call, sd.array(VALUES, stype="csr")), run(call, VALUES))
    assert [event.op for event in calls.fallbacks] == ["pad"]

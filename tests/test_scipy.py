"""The SciPy accelerator gives SciPy's answers. Every expected value is SciPy's own, without it."""

import copy
import functools
import itertools
import warnings

import numpy as np
import pytest
import scipy.sparse as sp

import sparsedispatch as sd
from sparsedispatch.interop.scipy import accelerated

ROWS, COLUMNS = 23, 17

# Calls that we take for a sorted csr and csc of finite floats. `a` and `b` are alike, and `s` is square.
TAKEN = """
a @ v; a @ v[:, None]; a @ w; a @ np.asfortranarray(w); a @ w[:, ::2]; a @ w.astype('f'); a.dot(v)
u @ a; u[None] @ a; np.stack([u, u, u]) @ a; a.T @ u; a @ b.T; a.T @ b; s @ s; a @ other.T; a @ edges.T
edges @ s; left @ a; a @ right; left.tocsr() @ a; a @ right.tocsc(); holed @ a; band @ a
a + b; a - b; a + other; a - edges; edges + a; a + a; a.multiply(b); a.multiply(a)
a.maximum(b); a.minimum(other); a != b; a < b; a > b; a - a.astype('f')
a > 0; a >= 1; a < 0; a <= -1; a != 0; a == 2; a.maximum(-1); a.minimum(0)
a.multiply(2); a.multiply(np.float32(0)); a.multiply(v); a.multiply(u[:, None]); a.multiply(full)
a.multiply(u[:, None]).tocsr(); a.power(2); abs(a).sqrt(); abs(a).log1p(); a.tanh()
a.sum(0); a.sum(axis=-1); np.sum(a, axis=1); a.mean(0); a.mean(axis=1); a.mean()
a.max(0); a.max(axis=1); a.min(-2); a.argmax(0); a.argmin(axis=1)
a[ids]; a[[3, -1, 3]]; a[u > 0]; a[ids, :]; a[2:9]; a[-9:]; a[:, ids]; a[:, v > 0]; a[:, 3:12]
a[2:19, 3:12]; a[ids, 3:12]; a[2:19, ids]; a[np.ix_(ids, ids)]; a[:, ids.astype('i')]
a.diagonal(); a.diagonal(k=-3)
a.asformat(other.format); a.tocoo(); a.tocoo(copy=True); edges.tocsr(); edges.tocsc(); type(a)(edges)
type(a)((edges.data, edges.coords), shape=a.shape); edges.sum_duplicates(); abs(edges)
a @ w.view(np.matrix); u.view(np.matrix) @ a; a @ (v * 1j); a.sum(1, np.float64); a.mean(0, dtype='d')
edges @ w; u @ edges; edges @ v; a.diagonal(40); type(a)((list(edges.data), edges.coords), dtype='f')
"""
# Calls that SciPy answers, refuses or warns of, and those that we take for some classes alone.
OTHERS = """
a * b; a * v; u * a; a * 2; a / 3; a / (v + 9); a * s; a ** 2; a @ list(v); a @ u; a @ b; a @ 2; a @ None
a @ v.astype('e'); a @ np.ones((2, 17, 3)); a @ v.view(np.matrix).T; a @ w[:, :0]; v @ a
right - s.tocsr(); right @ right; right @ v; a + s; a + 1; a + 0; a + full; right + s; s - right; a - a
a == b; a >= b; a == 0; a > -1; a != np.nan; a > np.inf; a.maximum(1); a < s; a == None; a > full
a.multiply(np.inf); a.multiply(1e308); a.multiply(np.full(17, 1e308)); a.multiply(np.full(17, np.nan))
a.multiply(u); a.multiply(a[[0]]); a.multiply([2]); a.multiply(v.view(np.matrix)); a.multiply(1j)
a.sqrt(); a.log1p(); a.power(0); a.power(-1); a.power(0.5); a.power(2, dtype='f'); a.power(n=3); a.sin(2)
a.sum(); a.sum(2); a.sum(1.0); a.sum((0, 1)); a.sum(0, dtype='f'); a.sum(keepdims=True); a.mean(1, 'f')
a.max(); a.max(1, explicit=True); a.argmax(); a.argmax(0, out=v); a.nanmax(0); a.count_nonzero(0)
a.count_nonzero(axis=1); a.count_nonzero(); a.count_nonzero(2); a.sum(0, 'no dtype'); a.__getitem__(); a[::0]
a[3]; a[3, 4]; a[:, 3]; a[::2]; a[:]; a[ids, ids]; a[[99]]; a[:, [99]]; a[v > 0]; a[[]]; a[5:2]; a[w[0]]
a[None]; a[..., ids]; a[1:2, 2:3, 3:4]; a[1.5:]; a[ids[:, None]]; a[np.array(2)]; a[a > 0]; a[()]
a.tocsr(); a.tocsc(order='F'); a.tocoo(copy=False); a.todense(); a.toarray(out=full.astype(a.dtype))
a.sum_duplicates(); a.sort_indices(); a.sorted_indices(); a.astype('f'); a.toarray(1, 2, 3)
a.getnnz(0); a.getnnz(axis=-1); a.getnnz(); a.diagonal(1.5); type(a)((v, (ids, ids))); type(a)((ids, [ids]))
type(a)((ids, (ids, ids))); type(a)((ids, (abs(ids), abs(ids))), (3, 3)); type(a)(([], ([], [])), (2, 2))
"""


def split(calls):
    return [call.strip() for call in calls.replace("\n", ";").split(";") if call.strip()]


def scrambled(m, rng, repeats):
    """Return a matrix whose rows are in no order, and may have repeats."""
    lines = [np.arange(start, stop) for start, stop in itertools.pairwise(m.indptr)]
    lines = [rng.permutation(np.concatenate([line, line[:repeats]])) for line in lines]
    slots, indptr = np.concatenate(lines), np.cumsum([0, *map(len, lines)]).astype(m.indptr.dtype)
    return type(m)((m.data[slots], m.indices[slots], indptr), shape=m.shape)


def changed(m, **changes):
    for name, change in changes.items():
        setattr(m, name, change(getattr(m, name)))
    return m


def frozen(buffer):
    buffer.flags.writeable = False
    return buffer


def with_every(value):
    return lambda data: np.where(np.arange(len(data)) % 7 == 3, value, data)


def each_buffer(change):
    return lambda m, rng: changed(m, data=change, indices=change, indptr=change)


def wide(ids):
    return ids.astype(np.int64)


def slack(buffer):
    return np.append(buffer, buffer[:3])


VARIANTS = {
    "plain": lambda m, rng: m,
    "unsorted": lambda m, rng: scrambled(m, rng, 0),
    "repeats": lambda m, rng: scrambled(m, rng, 2),
    "zeros": lambda m, rng: changed(m, data=with_every(0)),
    "nan": lambda m, rng: changed(m, data=with_every(np.nan)),
    "inf": lambda m, rng: changed(m, data=with_every(np.inf)),
    "read-only": each_buffer(frozen),
    "strided": each_buffer(lambda buffer: buffer.repeat(2)[::2]),
    "int64 indices": lambda m, rng: changed(m, indices=wide, indptr=wide),
    "mixed indices": lambda m, rng: changed(m, indptr=wide),
    "slack": lambda m, rng: changed(m, data=slack, indices=slack),
    "subclass": lambda m, rng: type("Own", (type(m),), {})(m),
    **{dtype: lambda m, rng, dtype=dtype: m.astype(dtype) for dtype in ("float32", "int64", "int8", "bool")},
    "uint8": lambda m, rng: abs(m).astype("uint8"),
    "complex": lambda m, rng: m * 1j,
}


@functools.cache
def sound_operands(kind):
    """Return the names that calls use. Values are small whole numbers, so that sums have no rounding."""
    rng = np.random.default_rng(0)
    format, _, family = kind.partition("_")

    def values(*shape):
        return rng.integers(-3, 4, shape).astype(float)

    def matrix(format, *shape):
        found = values(*shape) * (rng.random(shape) < 0.4)
        found[4], found[:, 5] = 0, 0
        return getattr(sp, f"{format}_{family}")(found)

    def diagonal(data, offset=0):
        return getattr(sp, f"dia_{family}")((data[None], [offset]), shape=(len(data),) * 2)

    coords = rng.integers(0, ROWS, 150, np.int32), rng.integers(0, COLUMNS, 150, np.int32)
    u, v = values(ROWS), values(COLUMNS)
    return {
        "a": matrix(format, ROWS, COLUMNS),
        "b": matrix(format, ROWS, COLUMNS),
        "s": matrix(format, COLUMNS, COLUMNS),
        "other": matrix("csc" if format == "csr" else "csr", ROWS, COLUMNS),
        "edges": getattr(sp, f"coo_{family}")((values(150), coords), shape=(ROWS, COLUMNS)),
        "left": diagonal(u + 4),
        "right": diagonal(v + 4),
        "holed": diagonal(values(ROWS)),
        "band": diagonal(u + 4, 1),
        "u": u,
        "v": v,
        "w": values(COLUMNS, 6),
        "full": values(ROWS, COLUMNS),
        "ids": rng.integers(-COLUMNS, COLUMNS, 12),
    }


def operands(kind, variant):
    names = copy.deepcopy(sound_operands(kind))
    rng = np.random.default_rng(1)
    if variant in ("nan", "inf"):
        names["u"][4] = names["v"][[0, 5]] = names["left"].data[0, 3:5] = float(variant)
    return names | {name: VARIANTS[variant](names[name], rng) for name in "abs"}


def buffers(x):
    if not sp.issparse(x):
        return [x] if isinstance(x, np.ndarray) else []
    named = [getattr(x, name) for name in ("data", "indices", "indptr") if hasattr(x, name)]
    return [*named, *getattr(x, "coords", ())]


def outcome(call, names):
    """Return a call's result or error, and its warnings with their places."""
    with warnings.catch_warnings(record=True) as seen, np.errstate(all="warn", under="ignore"):
        warnings.simplefilter("always")
        try:
            result = eval(call, {"np": np, **names})
        except Exception as error:
            result = type(error), str(error)
    told = [(w.category, str(w.message), w.filename) for w in seen]
    return result, [warning for warning in told if warning[0] is not PendingDeprecationWarning]


def entries(m):
    """Return the stored entries of any format, zeros and repeats included, in one order."""
    found = m.copy().tocoo(copy=False)
    order = np.lexsort((found.data.real, found.data.imag, *found.coords))
    return [part[order] for part in (found.data, *found.coords)]


def assert_same(found, expected):
    assert type(found).__name__ == type(expected).__name__
    assert [(x.dtype, x.shape) for x in buffers(found)] == [(x.dtype, x.shape) for x in buffers(expected)]
    if sp.issparse(expected):
        assert found.shape == expected.shape
        for ours, theirs in zip(entries(found), entries(expected), strict=True):
            np.testing.assert_allclose(ours, theirs, rtol=1e-6)
    elif isinstance(expected, np.ndarray | np.generic):
        np.testing.assert_allclose(found, expected, rtol=1e-6, atol=1e-6)
        assert found.flags.c_contiguous or not expected.flags.c_contiguous
    else:
        assert found == expected


def shared(result, names):
    """Return which buffers of a result belong to an operand, or refuse writes."""
    theirs = [buffer for x in names.values() for buffer in buffers(x)]
    return {
        position
        for position, buffer in enumerate(buffers(result))
        if not buffer.flags.writeable or any(np.shares_memory(buffer, other) for other in theirs)
    }


def compare(calls, kind, variant):
    """Run each call both ways, and return those that were left to SciPy."""
    left, wrong = [], []
    theirs = [(names := operands(kind, variant), *outcome(call, names)) for call in calls]
    ours = [[operands(kind, variant)] for _ in calls]
    with accelerated(min_stored=0):
        for call, found in zip(calls, ours, strict=True):
            with sd.trace() as events:
                found += outcome(call, found[0])
            if not events.events:
                left.append(call)
    for call, (names, result, told), (their_names, expected, their_told) in zip(
        calls, ours, theirs, strict=True
    ):
        try:
            assert told == their_told
            assert_same(result, expected)
            assert shared(result, names) <= shared(expected, their_names)
            for name in (*"abs", "edges"):  # SciPy sorts some operands in place.
                assert_same(names[name], their_names[name])
        except AssertionError as error:
            wrong.append(f"{call} of a {kind}: {error}")
    assert not wrong, "\n".join(wrong)
    return left


@pytest.mark.parametrize("kind", ["csr_array", "csc_array", "csr_matrix", "csc_matrix"])
def test_the_calls_that_we_take(kind, path):
    keeps_zeros = sp.csr_array([[1]]).minimum(0).nnz  # as older releases do, which we leave to them
    assert compare(split(TAKEN), kind, "plain") == (["a.maximum(-1)", "a.minimum(0)"] if keeps_zeros else [])
    compare(split(OTHERS), kind, "plain")


@pytest.mark.parametrize("variant", [name for name in VARIANTS if name not in ("plain", "slack")])
@pytest.mark.parametrize("path", ["small"], indirect=True)
def test_any_matrix_gets_scipys_answers(variant, path):
    compare(split(TAKEN + OTHERS), "csr_array", variant)
    # With wide indices, the index type of a *_matrix result depends on memory that SciPy never wrote.
    compare(split(TAKEN), "csc_array" if "indices" in variant else "csc_matrix", variant)


@pytest.mark.parametrize("kind", [sp.coo_array, sp.coo_matrix])
@pytest.mark.parametrize(
    "call", ["a @ w", "w @ a", "a @ w[0]", "w[0] @ a", "row @ np.ones(2)", "np.ones(2) @ row.T"]
)
def test_products_of_a_coo_have_scipys_oddities(kind, call):
    names = {
        "a": kind(([0.0, 2.0], ([0, 1], [0, 1]))),
        "row": kind([[1.0, 2.0]]),
        "w": np.array([[np.nan, 1], [1, 1]]),
    }
    expected, _ = outcome(call, names)
    with accelerated(min_stored=0):
        assert_same(outcome(call, names)[0], expected)


def test_buffers_longer_than_the_matrix_are_left_to_scipy():
    calls = ["a @ v", "u @ a", "a.sum(0)", "a[ids]", "a.tocsc()"]  # Some others crash SciPy itself.
    assert compare(calls, "csr_array", "slack") == calls


@pytest.mark.parametrize("variant", ["unsorted", "repeats", "int64 indices"])
@pytest.mark.parametrize("path", ["compiled"], indirect=True)
def test_kernels_take_what_no_array_holds(variant, path):
    always = ["a @ v", "u @ a", "a @ w", "s @ s", "left @ a", "a + b", "a.sum(0)", "a[ids]"]
    for kind in ("csr_array", "csc_array"):
        # With wide indices, every kernel is compiled once more.
        left = compare(always if "indices" in variant else split(TAKEN), kind, variant)
        assert not set(always) & set(left)

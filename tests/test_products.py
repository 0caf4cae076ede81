"""Products through the public API: real matrices, threads, huge axes, memory and sparse gradients."""

import itertools
import multiprocessing
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.io
import scipy.sparse

import sparsedispatch as sd
from sparsedispatch.algorithms import finite

from .support.checks import assert_canonical
from .support.tracing import peak_bytes

WIDE = 40_000_000_000


def scattered(rng, shape, per_row):
    """A csr with rows of uneven lengths, some of them empty."""
    rows = rng.integers(shape[0], size=shape[0] * per_row)
    columns = rng.integers(shape[1], size=len(rows))
    return sd.csr((rng.standard_normal(len(rows)), (rows, columns)), shape=shape)


def test_real_matrices_multiply_as_dense_numpy_does(shared, rng):
    paths = sorted((shared / "data" / "mtx").glob("*.mtx*"))
    assert paths
    for path in paths:
        x, reference = sd.load(path).tostype("csr"), scipy.sparse.csr_array(scipy.io.mmread(path))
        height, width = x.shape
        # Some rows and columns are enough to compare, and the whole of a dense copy would take gigabytes.
        rows, columns = rng.permutation(height)[:60], rng.permutation(width)[:60]
        some_rows, some_columns = reference[rows].toarray(), reference[:, columns].toarray()
        right, left = rng.integers(-9, 9, (width, 5)), rng.integers(-9, 9, (5, height))
        with sd.config(fallback="ignore"), np.errstate(invalid="ignore"):
            pairs = [
                ((x @ right)[rows], some_rows, right),
                ((x @ right[:, 0])[rows], some_rows, right[:, 0]),
                ((left @ x)[:, columns], left, some_columns),
                ((x.T @ left.T)[columns], some_columns.T, left.T),
                ((x.T @ left[0])[columns], some_columns.T, left[0]),
                ((x @ x.T)[rows][:, rows], some_rows, some_rows.T),
                ((x.T @ x)[columns][:, columns], some_columns.T, some_columns),
            ]
            for found, a, b in pairs:
                expected, values = a @ b, found.to_numpy()
                finite = np.isfinite(expected)
                assert (values.dtype, values.shape) == (expected.dtype, expected.shape), path.name
                np.testing.assert_array_equal(values[~finite], expected[~finite], path.name)
                slack = 1e-12 * (abs(a) @ abs(b)) if expected.dtype.kind in "fc" else 0
                assert (abs(values - expected) <= slack)[finite].all(), path.name


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_ragged_rows_of_every_length(dtype, rng):
    lengths = rng.permutation([*range(300), 1023, 1024, 1025, 3000, *rng.integers(6, size=20_000)])
    indptr = np.append(0, lengths.cumsum())
    columns = np.concatenate([np.arange(length) + length % 7 for length in lengths])
    data, vector = (rng.integers(-3, 4, size).astype(dtype) for size in (indptr[-1], 3010))
    vector[5], data[indptr[:-1][lengths == 40]] = 0, np.inf  # It must not leak into the next row.
    with np.errstate(invalid="ignore"):
        expected = np.bincount(np.arange(len(lengths)).repeat(lengths), data * vector[columns], len(lengths))
    found = sd.csr((data, columns, indptr), shape=(len(lengths), 3010)) @ vector
    np.testing.assert_array_equal(found.to_numpy(), expected)


@pytest.mark.parametrize("columns", [50, 9_000, 70_000, 1_000_000, 5_000_000])
@pytest.mark.parametrize("tail", [(), (19,)])
def test_transposed_product_stores_the_columns_in_use(columns, tail, rng):
    x, head = scattered(rng, (2000, columns), 20), rng.integers(-2, 3, (2000, *tail)).astype(float)
    ids, slots = np.unique(x.indices, return_inverse=True)
    expected = np.zeros((len(ids), *tail))
    np.add.at(expected, slots, (x.data * head.repeat(np.diff(x.indptr), axis=0).T).T)
    found = x.T @ head
    assert_canonical(found)
    np.testing.assert_array_equal(found.indices, ids)
    np.testing.assert_allclose(found.data, expected, atol=1e-11)


@pytest.mark.parametrize("width", [700, 1 << 18, (1 << 18) + 1, 600_000])
@pytest.mark.parametrize("span", [63, 64, 65, 600_000])
def test_csr_product_is_sorted_in_bands_and_at_any_width(width, span, rng):
    span, inner = min(span, width), 150_000
    starts = np.append(rng.integers(width - span + 1, size=inner // 50 - 1), width - span).repeat(50)
    columns = starts + rng.choice([0, span - 1, *rng.integers(span, size=30)], inner)
    b = scipy.sparse.csr_array((np.full(inner, 3.0), (np.arange(inner), columns)), (inner, width))
    a = scipy.sparse.csr_array((np.full(inner, 2.0), np.arange(inner), np.arange(0, inner + 1, 25)))
    found, expected = sd.matmul(a, b), (a @ b).sorted_indices()
    for name in ("indptr", "indices", "data"):
        np.testing.assert_array_equal(getattr(found, name), getattr(expected, name))


def digest():
    """The bits of products that are split in each of the ways there are."""
    rng = np.random.default_rng(0)
    square, short = scattered(rng, (30_000, 30_000), 5), scattered(rng, (30_000, 300), 12)
    vector, matrix = rng.standard_normal(30_000), rng.standard_normal((30_000, 19))
    results = [p @ q for p in (square, square.T, short.T) for q in (vector, matrix)]
    results += [square @ square, sd.sampled_matmul(matrix, matrix.T, square)]
    return [
        result.data.tobytes() if result.stype != "dense" else result.to_numpy().tobytes()
        for result in results
    ]


def with_threads(count):
    with sd.config(threads=count):
        return digest()


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_bits_are_the_same_for_any_threads_and_after_fork():
    expected = with_threads(1)
    with ThreadPoolExecutor(3) as callers:
        assert all(found == expected for found in callers.map(with_threads, (2, 3, 16)))
    if "fork" in multiprocessing.get_all_start_methods():
        with multiprocessing.get_context("fork").Pool(1) as children:
            assert children.apply_async(with_threads, (2,)).get(120) == expected


def test_huge_axes_in_the_storage_that_was_asked_for():
    x = sd.csr(([1.0, 3.0, 5.0], ([0, 0, 1], [11, WIDE - 1, WIDE - 1])), shape=(2, WIDE))
    small = np.array([[2.0, 3.0], [0.0, -1.0]])
    with sd.config(fallback="raise", densify_limit=10_000):
        for stype in ("dense", "row_sparse", "csr"):
            factor = sd.array(small, stype=stype)
            wide = sd.matmul(factor, x, stype="csr")
            assert wide.shape == (2, WIDE)
            assert wide[:, [11, WIDE - 1]].to_numpy().tolist() == [[2, 21], [0, -5]]
            tall = sd.matmul(x.T, factor, stype="row_sparse")
            assert (tall.indices.tolist(), tall.data.tolist()) == ([11, WIDE - 1], [[2, 3], [6, 4]])
        assert sd.vecdot(x, x).to_numpy().tolist() == [10, 25]
        for a, b in [(small, x), (x.T, x)]:
            with pytest.raises(sd.DensifyError, match="matmul"):
                sd.matmul(a, b)


def test_empty_rows_cost_nothing_in_a_requested_row_sparse():
    x, table = sd.csr(([2.0], ([7], [1])), shape=(100_000, 2)), np.ones((2, 1000))
    with sd.config(densify_limit=10_000):
        product = sd.matmul(x, table, stype="row_sparse")
        assert (product.indices.tolist(), set(product.data.flat)) == ([7], {2})
        with pytest.raises(sd.DensifyError, match="fill-in"):
            sd.matmul(x, table * np.nan, stype="row_sparse")


def test_fill_in_is_one_event_that_obeys_the_policy():
    x, y = sd.array(np.diag([1.0, 0, 0, 2]), stype="csr"), np.diag([np.inf, 0, 0, 1])
    flipped = x.T
    with sd.config(fallback="ignore"), sd.trace() as calls:
        flipped @ y
    assert [(event.mode, event.densified_bytes) for event in calls.fallbacks] == [("FComputeEx", 2 * 4 * 8)]
    with sd.config(fallback="raise"):
        with pytest.raises(sd.FallbackError):
            flipped @ y
        assert np.isnan((x @ y).to_numpy()[1:, 0]).all()  # A dense result has nothing to fill in.


def test_peak_memory_is_at_most_twice_the_operands_plus_the_result(rng):
    x, batch = scattered(rng, (30_000, 30_000), 8), scattered(rng, (2000, 300_000), 30)
    vector, matrix, head = (sd.array(rng.random(shape)) for shape in [30_000, (30_000, 16), (2000, 16)])
    calls = [(sd.matmul, p, q) for p, q in itertools.product((x, x.T), (vector, matrix, x))]
    calls += [(sd.matmul, batch.T, head), (sd.matmul, matrix.T, x), (sd.sampled_matmul, matrix, matrix.T, x)]
    with sd.config(threads=4):
        for op, *operands in calls:
            allowed = 2 * sum(operand.nbytes for operand in operands) + op(*operands).nbytes
            assert peak_bytes(lambda op=op, operands=operands: op(*operands), warm=True) <= allowed, operands


@pytest.mark.parametrize("tail", [(), (4,)])
def test_a_step_never_pays_for_its_table(tail, rng, monkeypatch):
    batch, table = scattered(rng, (64, 2_000_000), 10), sd.array(np.ones((2_000_000, *tail)))
    table.attach_grad()

    def step():
        with sd.config(fallback="raise"):
            with sd.record():
                loss = (batch @ table).sum()
            loss.backward()

    assert peak_bytes(step, warm=True) < 200_000
    assert table.grad.stype == "row_sparse"
    np.testing.assert_array_equal(table.grad.indices, np.unique(batch.indices))

    scanned, scan = [], finite.scan
    monkeypatch.setattr(finite, "scan", lambda values: scanned.append(values.size) or scan(values))
    step()
    assert max(scanned) <= 64 * 4


def test_a_sparse_vector_gives_a_row_sparse_gradient():
    table, sample = sd.array(np.ones((1000, 2))), sd.row_sparse(([2.0, 3.0], [4, 700]), shape=(1000,))
    table.attach_grad()
    with sd.config(fallback="raise"):
        with sd.record():
            product = sample @ table
        product.backward()
    assert (table.grad.indices.tolist(), table.grad.data.tolist()) == ([4, 700], [[2, 2], [3, 3]])


def test_graph_attention_makes_no_square_gradient(rng):
    nodes = 20_000
    edges, features = scattered(rng, (nodes, nodes), 3), sd.array(rng.standard_normal((nodes, 4)))
    edges.attach_grad(stored_only=True)
    features.attach_grad()
    with sd.config(fallback="raise"), sd.trace() as calls:
        with sd.record():
            scores = sd.sampled_matmul(features, features.T, edges)
            loss = sd.square(sd.softmax(scores, stored_only=True) @ (edges @ features)).sum()
        loss.backward()
    assert max(event.output.stored for event in calls.events) <= features.size
    assert (edges.grad.stype, edges.grad.nnz) == ("csr", edges.nnz)
    assert features.grad.to_numpy().any()


@pytest.mark.parametrize("op", [np.matmul, np.dot, np.matvec, np.vecmat, np.vecdot])
def test_shapes_are_refused_as_numpy_refuses_them(op):
    shapes = [(), (2,), (3,), (2, 3), (3, 3), (2, 3, 3), (4, 3, 3)]
    for left, right in itertools.product(shapes, shapes):
        a, b = (sd.array(np.ones(shape), stype="row_sparse" if shape else "dense") for shape in (left, right))
        try:
            expected = op(np.ones(left), np.ones(right))
        except ValueError:
            with pytest.raises(ValueError, match=op.__name__):
                getattr(sd, op.__name__)(a, b)
        else:
            with sd.config(fallback="ignore"):
                np.testing.assert_array_equal(op(a, b).to_numpy(), expected, strict=True)


def test_in_place_product_keeps_the_storage_type():
    x = sd.array([[1.0, 0.0], [0.0, 0.0]], stype="csr")
    x @= np.array([[2.0, 3.0], [4.0, 5.0]])
    assert (x.stype, x.to_numpy().tolist()) == ("csr", [[2, 3], [0, 0]])


def test_a_thin_factor_meets_part_of_a_lazy_transpose(rng):
    x = scattered(rng, (3000, 500), 5)
    full = x.to_numpy()
    np.testing.assert_allclose((x[7:10] @ x.T).to_numpy(), full[7:10] @ full.T)
    np.testing.assert_allclose((x.T @ x[:, 7:10]).to_numpy(), full.T @ full[:, 7:10])
    assert (x[:0] @ x.T).shape == (0, 3000)
    assert (x.T @ sd.zeros((3000, 2), stype="csr")).nnz == 0


def test_a_matrix_in_a_loop_is_laid_out_again_and_still_sees_writes(rng):
    x, vector = scattered(rng, (60_000, 200_000), 10), rng.standard_normal(200_000)

    def settled(matrix):
        found = {(matrix @ vector).to_numpy().tobytes() for _ in range(12)}
        assert found == {(matrix.to_scipy().copy() @ vector).tobytes()}

    settled(x)
    assert x._storage.prepared["blocked"].layout is not None
    x *= 3
    settled(x)
    x[x.nonzero()[0][0], x.indices[0]] = 100
    settled(x)
    weights = sd.array(rng.standard_normal((2, x.nnz)))
    for row in weights:  # One pattern, over two parts of one allocation.
        settled(x.with_data(row))
    lent = x.to_scipy().copy()
    wrapped = sd.asarray(lent)
    settled(wrapped)
    lent.data += 1
    settled(wrapped)

"""Tensors in and out, and the sparse layer."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from hypothesis import given

import sparsedispatch as sd
from sparsedispatch.interop.torch import SparseLinear, matmul

from .support.checks import assert_equals
from .support.operands import operands
from .support.programs import python
from .support.tracing import allocations

pytestmark = pytest.mark.filterwarnings("ignore:Sparse .*(beta state|invariant checks)")

BATCH = np.array([[0.0, 2.0, 0.0, 0.0], [0.0, 0.0, 0.0, 0.0], [1.0, 3.0, 0.0, 0.0], [0.0, 0.0, 0.0, 4.0]])
X = sd.array(BATCH, stype="csr")
LAYOUTS = {"dense": torch.strided, "row_sparse": torch.sparse_coo, "csr": torch.sparse_csr}


def table(*shape):
    return torch.tensor(np.random.default_rng(0).standard_normal(shape), requires_grad=True)


@given(operands())
def test_round_trip(operand):
    x = operand.build()
    tensor = x.to_torch()
    assert tensor.layout == LAYOUTS[x.stype]
    np.testing.assert_array_equal(tensor.to_dense().numpy(), operand.values, strict=True)
    back = sd.from_torch(tensor)
    assert (back.stype, back.nnz) == (x.stype, x.nnz)
    assert_equals(back, operand.values)


def test_other_layouts():
    dense = torch.tensor(BATCH)
    for tensor in (dense.to_sparse(), dense.to_sparse_csc(), dense.to_sparse_bsr(2), dense.to_sparse_bsc(2)):
        assert sd.from_torch(tensor).stype == "csr"
        assert_equals(sd.from_torch(tensor), BATCH)
    repeats = torch.sparse_coo_tensor([[2, 0, 2]], torch.ones(3, 1, dtype=torch.int8), (3, 1))
    assert_equals(sd.from_torch(repeats), np.array([[1], [0], [2]], np.int8))
    assert_equals(sd.from_torch(torch.tensor([1j], dtype=torch.complex128).conj()), [-1j])
    assert sd.asarray(BATCH[::-1]).to_torch().tolist() == BATCH[::-1].tolist()


@pytest.mark.parametrize("stype", LAYOUTS)
def test_borrowed_values_are_shared_and_owned_ones_are_safe(stype):
    def values(tensor):
        return tensor if stype == "dense" else tensor.values()

    owner = sd.array(BATCH, stype=stype)
    tensor = owner.to_torch()
    borrower = sd.from_torch(tensor)
    assert values(borrower.to_torch()).data_ptr() == values(tensor).data_ptr()
    values(tensor).mul_(2)
    assert_equals(borrower, BATCH * 2)
    borrower *= 3
    assert tensor.to_dense().tolist() == (BATCH * 2).tolist()
    assert_equals(owner, BATCH)


@pytest.mark.parametrize(
    ("tensor", "error", "cause"),
    [
        (torch.ones(2, device="meta"), ValueError, "on device meta"),
        (torch.ones(2, dtype=torch.bfloat16), TypeError, "bfloat16"),
        (torch.ones(2, 2, 2).to_sparse(), ValueError, r"shape \(2, 2, 2\)"),
        (np.ones(2), TypeError, "not ndarray"),
        (
            torch.nested.nested_tensor([torch.ones(2), torch.ones(1)], layout=torch.jagged),
            ValueError,
            "nested",
        ),
    ],
)
def test_what_cannot_be_converted(tensor, error, cause):
    with pytest.raises(error, match=f"from_torch: .*{cause}"):
        sd.from_torch(tensor)


@pytest.mark.parametrize("shape", [(4,), (4, 3), (8,), (8, 3)])
@pytest.mark.parametrize("sparse_grad", [True, False])
def test_gradcheck(shape, sparse_grad, path):
    weight, batch = table(*shape), np.pad(BATCH, [(0, 0), (0, shape[0] - 4)])
    x = sd.array(batch, stype="csr")
    np.testing.assert_allclose(matmul(x, weight).detach(), batch @ weight.detach().numpy())
    assert torch.autograd.gradcheck(lambda w: matmul(x, w, sparse_grad=sparse_grad), weight)


@pytest.mark.parametrize("odd", [np.nan, np.inf])
def test_a_large_batch_gives_numpys_nans(odd):
    batch = np.pad(np.ones((64, 110)), [(0, 1), (0, 8000)])  # The last row is empty.
    x, weight, head = sd.array(batch, stype="csr"), table(8110, 5), torch.ones(65, 5, dtype=torch.float64)
    weight.data[3, 4] = head[64, 4] = odd
    with np.errstate(invalid="ignore"):
        out = matmul(x, weight)
        out.backward(head)
        np.testing.assert_allclose(out.detach(), np.einsum("ij,jk", batch, weight.detach().numpy()))
        np.testing.assert_allclose(weight.grad.to_dense(), np.einsum("ij,ik", batch, head.numpy()))


@pytest.mark.parametrize("columns", [(), (5,), (8,)])
def test_large_batches_agree_with_scipy_watched_or_not(columns):
    x = sd.random((700, 100_000), density=2e-3, seed=0)
    x = sd.vstack([x[:300], sd.zeros((2, 100_000), stype="csr"), x[300:]])
    x = sd.hstack([x, sd.zeros((702, 100_000), stype="csr")])
    weight, head = table(200_000, *columns), table(*columns, 702).detach().t()

    def both_passes():
        weight.grad = None
        out = matmul(x, weight)
        out.backward(head)
        return out.detach(), weight.grad.to_dense()

    found = both_passes()
    np.testing.assert_allclose(found[0], x.to_scipy() @ weight.detach().numpy(), atol=1e-12)
    np.testing.assert_allclose(found[1], x.to_scipy().T @ head.numpy(), atol=1e-12)
    with sd.trace() as calls:
        assert all(map(torch.equal, both_passes(), found))
    assert [(event.op, event.mode) for event in calls.events] == [("matmul", "FComputeEx")] * 2
    with sd.config(threads=1):
        assert all(map(torch.equal, both_passes(), found))
    with pytest.raises(ValueError, match=r"matmul\(csr float64\[702, 200000\], dense float64\[9"):
        matmul(x, weight[:9])


def test_backward_keeps_the_settings_of_forward():
    with sd.config(fallback="raise"):
        out = matmul(sd.eye(1, 8), table(8, 2))
    with pytest.raises(sd.FallbackError):
        out.backward(torch.tensor([[np.nan, 2.0]]))


def test_a_trace_sees_a_backward_on_another_thread_and_names_the_users_line():
    with sd.trace() as calls, ThreadPoolExecutor(1) as other:
        other.submit(matmul(X, table(4)).sum().backward).result()
    assert len(calls.events) == 2 and calls.events[0].filename == __file__


def test_a_nan_in_the_head_reaches_every_row_as_a_reported_fill_in():
    weight, x = table(8, 2), sd.eye(1, 8)
    with sd.trace() as calls, np.errstate(invalid="ignore"):
        matmul(x, weight).backward(torch.tensor([[np.nan, 2.0]]))
    np.testing.assert_array_equal(weight.grad.to_dense(), [[np.nan, 2.0]] + [[np.nan, 0.0]] * 7)
    assert len(calls.fallbacks) == 1


def test_sparse_adam_moves_as_it_does_with_embedding_bag():
    ours, theirs = table(4, 3), table(4, 3)
    optimizer = torch.optim.SparseAdam([ours, theirs], lr=0.1)
    ids, offsets, values = (torch.tensor(buffer) for buffer in (X.indices, X.indptr[:-1], X.data))
    for _ in range(3):
        optimizer.zero_grad()
        matmul(X, ours).sin().sum().backward()
        bag = torch.nn.functional.embedding_bag(
            ids, theirs, offsets, mode="sum", sparse=True, per_sample_weights=values
        )
        bag.sin().sum().backward()
        assert ours.grad.coalesce().indices().tolist() == [[0, 1, 3]]
        optimizer.step()
    torch.testing.assert_close(ours, theirs)


def test_a_gradient_of_zero_is_a_gradient():
    weight = table(4, 3)
    (matmul(X, weight) * 0).sum().backward()
    assert weight.grad.is_sparse and weight.grad.to_dense().tolist() == [[0] * 3] * 4
    (found,) = torch.autograd.grad((matmul(X, weight) * 0).sum(), weight)
    assert found.tolist() == [[0] * 3] * 4


@pytest.mark.parametrize("odd", [np.nan, np.inf])
def test_only_an_unused_row_can_hide_a_nan(odd, path):
    for row, check_finite in ((3, False), (2, True), (2, False)):
        clean = np.ones((4, 2))
        weight = clean.copy()
        weight[row, 0] = odd
        expected = (BATCH[..., None] * (clean if (row, check_finite) == (2, False) else weight)).sum(axis=1)
        np.testing.assert_array_equal(matmul(X, torch.tensor(weight), check_finite=check_finite), expected)


def test_backward_sees_the_batch_as_it_was():
    source = X.to_scipy().copy()
    owned = X.copy()
    for x in (owned, sd.asarray(source)):
        weight = table(4)
        loss = matmul(x, weight).sum()
        x *= np.float64(5)
        source.data *= 1 if x is owned else 7
        loss.backward()
        assert weight.grad.to_dense().tolist() == BATCH.sum(axis=0).tolist()


def test_the_layer_costs_its_batch():
    layer = SparseLinear(1_000_000, 4)
    x = sd.random((8, 1_000_000), density=1e-5, seed=0)
    layer(x).sum().backward()
    layer.zero_grad()
    with allocations() as seen, sd.config(fallback="raise"):
        out = layer(x)
        out.sum().backward()
    assert seen.peak < 100_000 and layer.weight.grad.coalesce().values().shape == (80, 4)
    expected = x.to_scipy() @ layer.weight.detach().numpy() + layer.bias.detach().numpy()
    np.testing.assert_allclose(out.detach(), expected, atol=1e-7)
    assert out.dtype == torch.float32 and layer.bias.grad.tolist() == [8] * 4


def test_bad_arguments():
    with pytest.raises(TypeError, match="must be csr"):
        matmul(BATCH, table(4))
    with pytest.raises(TypeError, match="floating-point"):
        matmul(X, torch.ones(4, dtype=torch.int64))
    with pytest.raises(ValueError, match=r"matmul\(csr float64\[4, 4\], dense float64\[5\]\)"):
        matmul(X, table(5))
    with pytest.raises(TypeError, match=r"weight must be a torch\.Tensor, not ndarray"):
        matmul(X, np.ones(4))
    with pytest.raises(ValueError, match="on device meta"):
        matmul(X, torch.ones(4, device="meta"))
    with pytest.raises(ValueError, match="only weight gets one"):
        matmul(X.to_torch().requires_grad_(), table(4))


@pytest.mark.parametrize("use", ["import sparsedispatch.interop.torch", "sd.eye(2).to_torch()"])
def test_a_missing_extra_says_what_to_install(use):
    done = python(
        "-c", f"import sys; sys.modules['torch'] = None; import sparsedispatch as sd; {use}", check=False
    )
    assert "sparsedispatch[torch]" in done.stderr.splitlines()[-1]


def test_the_example_learns_a9a(shared, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")  # On a busy machine, its threads spin while they wait.
    files = shared / "data/libsvm"
    printed = python("examples/torch_first_layer.py", files / "a9a.gz", files / "a9a.t.gz").stdout
    assert float(printed.split()[-1]) >= 0.845

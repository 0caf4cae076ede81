"""The four functions of ``interop.torch`` among PyTorch's own tools."""

import copy
import pickle
from functools import partial

import numpy as np
import pytest
import torch
from torch.autograd import forward_ad, functional
from torch.utils._python_dispatch import TorchDispatchMode

import sparsedispatch as sd
from sparsedispatch.interop.torch import SparseLinear, aggregate, edge_dot, edge_softmax, matmul

from .support.layers import LAYERS, assert_close, both_passes
from .support.tracing import peak_bytes

X = sd.array([[0, 2, 0, -1, 1], [0, 0, 0, 0, 0], [1, 3, 0, 0, 0], [0, 0, 0, 4.0, 0]], stype="csr")
WIDE = sd.hstack([X, sd.zeros((4, 4), stype="csr")])  # more columns than entries, as a batch has
each_layer = pytest.mark.parametrize("layer", LAYERS.values(), ids=LAYERS)


@each_layer
@pytest.mark.parametrize("x", [X, WIDE, WIDE.T, X[1:2]], ids=["graph", "batch", "transposed", "empty"])
@pytest.mark.parametrize("dtype", [torch.float64, torch.float32, torch.float16, torch.bfloat16])
def test_values_and_gradients(layer, x, dtype):
    inputs = layer.inputs(x, dtype)
    with sd.config(fallback="raise"):
        found = both_passes(partial(layer.call, x), inputs)
    exact = [tensor.detach().double().requires_grad_() for tensor in inputs]
    assert_close(found, both_passes(partial(layer.reference, x), exact), dtype)
    assert {tensor.dtype for tensor in found} == {dtype}


@each_layer
def test_gradcheck_and_gradgradcheck(layer):
    function, inputs = partial(layer.call, WIDE), layer.inputs(WIDE)
    assert torch.autograd.gradcheck(function, inputs, check_forward_ad=True, fast_mode=True)
    assert torch.autograd.gradgradcheck(function, inputs, check_fwd_over_rev=True, fast_mode=True)


@each_layer
def test_functional_transforms(layer):
    inputs = tuple(tensor.detach() for tensor in layer.inputs(WIDE))

    def derivatives(call):
        def loss(*tensors):
            return call(WIDE, *tensors).sin().sum()

        return [
            *torch.func.grad(loss, tuple(range(len(inputs))))(*inputs),
            torch.func.jvp(loss, inputs, inputs)[1],
            torch.func.hessian(loss, len(inputs) - 1)(*inputs),
            torch.func.vmap(loss)(*(torch.stack([tensor, -tensor]) for tensor in inputs)),
            functional.jvp(loss, inputs, inputs)[1],
            functional.hessian(loss, inputs)[0][-1],
            *functional.jacobian(partial(call, WIDE), inputs, vectorize=True),
        ]

    assert_close(derivatives(layer.call), derivatives(layer.reference))


@pytest.mark.parametrize("name", ["max", "edge_dot", "edge_softmax"])
def test_forward_mode_nests(name):
    layer = LAYERS[name]
    inputs = tuple(tensor.detach() for tensor in layer.inputs(X))

    def slope(function):
        return lambda *tensors: torch.func.jvp(function, tensors, tensors)[1]

    found, expected = (slope(slope(slope(partial(call, X))))(*inputs) for call in layer[:2])
    assert_close([found], [expected])


def test_opcheck_of_every_operator():
    calls = {}

    class Collect(TorchDispatchMode):
        def __torch_dispatch__(self, op, types, args=(), kwargs=None):
            if op.namespace == "sparsedispatch":
                calls.setdefault(op, args)
            return op(*args, **kwargs or {})

    with Collect():
        for name in ("matmul", "max", "edge_softmax"):
            both_passes(partial(LAYERS[name].call, X), LAYERS[name].inputs(X, torch.float32))
    assert len(calls) == 7
    for op, args in calls.items():
        # The tensor after a matmul's table holds the values of x, which get no gradient.
        learnt = {"matmul": [3], "aggregate_winners": []}.get(op._opname, [3, 4])
        args = [
            x.detach().requires_grad_(n in learnt) if torch.is_tensor(x) else x for n, x in enumerate(args)
        ]
        torch.library.opcheck(op, args)


def network(x, h, weight):
    h = (h @ weight).view(-1, 2, 2)
    h = aggregate(x, h, "sum", edge_softmax(x, edge_dot(x, h, h)))
    return matmul(x, aggregate(x, h.flatten(1), "max"))


def test_a_network_compiles_into_one_graph_for_graphs_of_any_size():
    compiled = torch.compile(network, backend="aot_eager", fullgraph=True)
    for nodes in (5, 6, 9):
        x = sd.random((nodes, nodes), density=0.5, seed=0)
        inputs = [torch.randn(n, 4, dtype=torch.float64, requires_grad=True) for n in (nodes, 4)]
        assert_close(both_passes(partial(compiled, x), inputs), both_passes(partial(network, x), inputs))


def test_transforms_and_forward_mode_within_a_compiled_function():
    dense, w = torch.tensor(X.to_numpy()), torch.arange(5.0).double()

    def dual(w):
        with forward_ad.dual_level():
            return forward_ad.unpack_dual(matmul(X, forward_ad.make_dual(w, 2 * w))).tangent

    for function, expected in (
        (torch.func.grad(lambda w: matmul(X, w).square().sum()), 2 * dense.T @ dense @ w),
        (lambda w: torch.func.jvp(partial(matmul, X), (w,), (2 * w,))[1], 2 * dense @ w),
        (dual, 2 * dense @ w),
    ):
        assert_close([torch.compile(function, backend="aot_eager")(w)], [expected])


@pytest.mark.parametrize("sparse_grad", [True, False])
def test_a_compiled_step_keeps_the_layout_of_its_gradient(sparse_grad):
    layer = SparseLinear(9, 2, sparse_grad=sparse_grad)
    expected = torch.autograd.grad(layer(WIDE).sum(), layer.weight)

    @torch.compile(backend="aot_eager")
    def step(x):
        layer(x).sum().backward()

    for x in (WIDE, WIDE.to_scipy()):
        layer.zero_grad()
        step(x)
        assert layer.weight.grad.is_sparse == sparse_grad
        assert_close([layer.weight.grad], expected, torch.float32)


def test_autocast_leaves_the_table_alone_and_mixes_precisions():
    layer, linear, x = SparseLinear(5, 4), torch.nn.Linear(4, 4), X[:, :4]

    def model():
        h = linear(layer(X))
        return h, aggregate(x, h, weights=edge_softmax(x, edge_dot(x, h, h).float()))

    with torch.autocast("cpu", torch.bfloat16):
        h, out = model()
    out.sum().backward()
    assert (h.dtype, out.dtype, layer.weight.grad.dtype) == (torch.bfloat16, torch.float32, torch.float32)
    assert layer.weight.grad.is_sparse
    torch.testing.assert_close(out, model()[1], atol=0.05, rtol=0.05)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_is_summed_in_float32_at_the_cost_of_the_batch(dtype):
    x = sd.csr((np.ones(4096), np.arange(4096), [0, 4096]), shape=(1, 1_000_000))
    table = torch.ones(1_000_000, dtype=dtype)
    for function in (matmul, aggregate):
        with sd.trace() as calls:
            assert function(x, table).tolist() == [4096]  # Sums in half precision stop at 2048 or before.
        assert calls.events[0].inputs[1].shape == (4096,)


@pytest.mark.parametrize("reduce", ["sum", "mean", "max", "min"])
def test_only_a_leaf_gets_a_sparse_gradient(reduce):
    def layout(x, through=lambda table: table, **options):
        table = torch.ones(x.shape[1], 2, requires_grad=True)
        aggregate(x, through(table), reduce, **options).sum().backward()
        return table.grad.layout

    assert layout(WIDE) == layout(X, sparse_grad=True) == torch.sparse_coo
    assert layout(X) == layout(WIDE, sparse_grad=False) == torch.strided
    assert layout(WIDE, torch.nn.Linear(2, 2), sparse_grad=True) == torch.strided
    table, x = torch.ones(300_000, 4, requires_grad=True), sd.eye(3, 300_000)
    assert peak_bytes(lambda: aggregate(x, table, reduce).sum().backward(), warm=True) < 100_000


def test_a_graph_convolution_backpropagates():
    linear, h = torch.nn.Linear(3, 2).double(), torch.rand(5, 3).double()
    matmul(X, linear(h)).sum().backward()
    expected = torch.autograd.grad((torch.tensor(X.to_numpy()) @ linear(h)).sum(), linear.weight)
    assert_close([linear.weight.grad], expected)


def test_a_table_may_change_before_backward_unless_its_gradient_reads_it():
    table = torch.ones(5, requires_grad=True)
    total, largest = matmul(X, table).sum() + aggregate(X, table).sum(), aggregate(X, table, "max").sum()
    with torch.no_grad():
        table.mul_(2)
    total.backward()
    assert table.grad.tolist() == [2, 10, 0, 6, 2]
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        largest.backward()


def test_a_lazy_transpose_follows_writes_and_is_told_from_others_over_its_values():
    x, h = X.copy(), torch.arange(4.0).double()
    other = X[::-1].with_data(sd.stored_values(x))
    for matrix in (x, other, x[:3], x):
        part = h[: len(matrix)]
        assert matmul(matrix.T, part).tolist() == (part.numpy() @ matrix.to_numpy()).tolist()
    del other, matrix
    x *= 2
    assert matmul(x.T, h).tolist() == [4, 12, 0, 24, 0]


class Batches(torch.utils.data.Dataset):
    """Each item is a csr, and a product that is large enough for the thread pool."""

    x = sd.random((3000, 100), density=0.5, seed=0, dtype="float32")

    def __len__(self):
        return 2

    def __getitem__(self, number):
        with sd.config(threads=2):
            return self.x[number : number + 3], matmul(self.x, torch.full((100,), float(number)))


@pytest.mark.filterwarnings("ignore:.*fork")
def test_the_workers_of_a_data_loader():
    expected = [Batches()[number] for number in range(2)]  # The parent's pool is running when it forks.
    loader = torch.utils.data.DataLoader(Batches(), batch_size=None, num_workers=1, timeout=100)
    for (batch, product), (own_batch, own_product) in zip(loader, expected, strict=True):
        assert torch.equal(product, own_product)
        assert torch.equal(matmul(batch, torch.ones(100)), matmul(own_batch, torch.ones(100)))


def test_distributed_data_parallel(tmp_path, monkeypatch):
    class Model(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.first, self.table = SparseLinear(9, 2), torch.nn.Parameter(torch.randn(9, 2))
            self.bag = torch.nn.EmbeddingBag(9, 2, sparse=True)

        def forward(self, x):
            return self.first(x) + matmul(x, self.table) + aggregate(x, self.bag.weight, "max")

    model = Model()
    alone = copy.deepcopy(model)
    alone(WIDE).sum().backward()
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    torch.distributed.init_process_group("gloo", f"file://{tmp_path}/store", rank=0, world_size=1)
    try:
        parallel = torch.nn.parallel.DistributedDataParallel(model)
        assert list(model.modules()) == [model, model.first, model.bag]
        for _ in range(3):  # It rebuilds its buckets after the first step.
            model.zero_grad()
            parallel(WIDE).sum().backward()
        layouts = {name: parameter.grad.is_sparse for name, parameter in model.named_parameters()}
        assert list(model.state_dict()) == list(layouts)
        found = [parameter.grad for parameter in model.parameters()]
        for run in (parallel, torch.compile(parallel, backend="aot_eager")):
            model.zero_grad()
            run(sd.vstack([WIDE, WIDE])).sum().backward()  # more entries than the tables have rows
            assert model.bag.weight.grad.is_sparse
            assert_close([model.bag.weight.grad], [2 * alone.bag.weight.grad], torch.float32)
    finally:
        torch.distributed.destroy_process_group()
    assert layouts == {"table": False, "first.weight": True, "first.bias": False, "bag.weight": True}
    assert_close(found, [parameter.grad for parameter in alone.parameters()], torch.float32)


def test_a_layer_is_saved_under_its_released_names():
    layer = SparseLinear(5, 2)
    assert list(layer.state_dict()) == ["weight", "bias"] and list(layer.modules()) == [layer]
    released = pickle.dumps(layer, 0).replace(b"interop.torch.layers", b"interop.torch")
    assert torch.equal(pickle.loads(released)(X), layer(X))


ONES = torch.ones(5, 2)


@pytest.mark.parametrize(
    ("call", "error", "cause"),
    [
        (lambda: matmul(X, ONES[:4]), ValueError, "weight must have a row for each of the 5 columns"),
        (lambda: aggregate(WIDE, ONES.half()), ValueError, r"h has shape \(5, 2\)"),
        (lambda: aggregate(X, ONES, weights=ONES[:, 0]), ValueError, "weights has shape .* 6 stored entries"),
        (lambda: aggregate(X, ONES, weights=torch.ones(6).double()), TypeError, "weights is torch.float64"),
        (
            lambda: aggregate(X, ONES, weights=torch.ones(6, device="meta")),
            ValueError,
            "weights is on device",
        ),
        (lambda: aggregate(X, ONES.long()), TypeError, "h must be strided and floating-point"),
        (lambda: aggregate(X, ONES, "amax"), ValueError, "reduce must be"),
        (lambda: edge_dot(X, ONES, ONES), ValueError, "a has shape"),
        (lambda: edge_dot(X, ONES[:4, 0], ONES[:, 0]), ValueError, "a has shape .* last axis of features"),
        (lambda: edge_dot(X, ONES[:4], ONES.numpy()), TypeError, "b must be a torch.Tensor"),
        (lambda: edge_softmax(X, ONES), ValueError, "scores has shape"),
        (lambda: edge_softmax(X.tostype("dense"), ONES), TypeError, "x must be csr"),
        (lambda: matmul(X.tostype("csr_fill"), ONES), TypeError, "absent ones of a csr_fill are not zeros"),
        (lambda: edge_softmax(ONES.to("meta"), ONES), ValueError, "operand x: .*device meta"),
    ],
)
def test_an_error_names_the_operand(call, error, cause):
    with pytest.raises(error, match=cause):
        call()

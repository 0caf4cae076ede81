"""Every function of ``interop.torch`` on the device, against its results on the CPU."""

import contextlib
import gc
import os
import unittest
import weakref
from functools import partial
from unittest import mock

import numpy as np
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import sparsedispatch as sd
from sparsedispatch.backends.triton import forms, layouts
from sparsedispatch.interop.torch import SparseLinear, aggregate, edge_softmax, matmul, patterns
from sparsedispatch.storage.device import DeviceBuffer

from ..support.layers import LAYERS, assert_close, both_passes

DEVICE = "cpu" if os.environ.get("TRITON_INTERPRET") == "1" else "cuda"
NAME = "interpreter" if DEVICE == "cpu" else "cuda:0"
if DEVICE == "cuda" and not torch.cuda.is_available():
    raise SystemExit("PyTorch finds no CUDA device. Set TRITON_INTERPRET=1 to run these checks on the CPU.")
needs_cuda = unittest.skipUnless(DEVICE == "cuda", "the interpreter has no streams and too little speed")

GRAPH = sd.array([[0, 2, 0, -1, 1], [0, 0, 0, 0, 0], [1, 3, 0, 0, 0], [0, 0, 0, 4.0, 0]], stype="csr")
BATCH = sd.hstack([GRAPH, sd.zeros((4, 4), stype="csr")])


def hub(nodes):
    """Return a graph whose first row and column are full."""
    values = np.eye(nodes)
    values[0], values[:, 0], values[2] = np.linspace(-1, 1, nodes), 0.5, 0
    return sd.array(values, stype="csr")


def on_cpu(function, inputs):
    """Return `both_passes` of the CPU's kernels, in double precision."""
    with mock.patch.dict(os.environ, TRITON_INTERPRET="0"):
        return both_passes(function, [tensor.detach().cpu().double().requires_grad_() for tensor in inputs])


def tensor(values, dtype=torch.float32):
    return torch.tensor(values, dtype=dtype, device=DEVICE, requires_grad=True)


class Waits(TorchDispatchMode):
    """Collects the PyTorch calls that make the host wait for a device, which a CPU cannot show."""

    NAMES = ("_local_scalar_dense", "_unique2", "equal", "index", "nonzero", "repeat_interleave", "sort")

    def __init__(self):
        super().__init__()
        self.seen = []

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        if op.namespace == "sparsedispatch":  # A mode is off within a call that it handles.
            with self:
                return op._op_dk(torch._C.DispatchKey.CompositeExplicitAutograd, *args)
        self.seen += [op._opname] * (op._opname in self.NAMES)
        return op(*args, **kwargs or {})


@contextlib.contextmanager
def stalls():
    """Yield a list that gets each transfer and wait. CUDA itself raises an error at one."""
    if DEVICE == "cuda":
        torch.cuda.set_sync_debug_mode("error")
        try:
            yield []
        finally:
            torch.cuda.set_sync_debug_mode("default")
        return

    def spy(owner, name):
        original = getattr(owner, name)
        return mock.patch.object(owner, name, lambda *x: waits.seen.append(name) or original(*x))

    with Waits() as waits, spy(patterns, "_upload"), spy(DeviceBuffer, "to_host"):
        yield waits.seen


class Values(unittest.TestCase):
    def agree(self, function, inputs):
        with sd.trace() as calls, sd.config(fallback="raise"):
            found = both_passes(function, inputs)
        expected = on_cpu(function, inputs)
        assert_close(found, expected, inputs[0].dtype)
        self.assertEqual([x.layout for x in found], [x.layout for x in expected])
        self.assertEqual({(x.dtype, x.device) for x in found}, {(inputs[0].dtype, inputs[0].device)})
        seen = {(event.mode, event.backend, event.output.device) for event in calls.events}
        self.assertEqual(seen, {("FComputeEx", "triton", NAME)})
        self.assertGreater(len(calls.events), 1)

    def each_layer(self, x, dtype):
        for name, layer in LAYERS.items():
            with self.subTest(layer=name, shape=x.shape, dtype=dtype):
                self.agree(partial(layer.call, x), layer.inputs(x, dtype, DEVICE))

    def test_each_dtype(self):
        self.each_layer(GRAPH, torch.float64)
        for dtype in (torch.float32, torch.float16, torch.bfloat16):
            self.each_layer(BATCH, dtype)

    def test_nothing_stored(self):
        self.each_layer(GRAPH[1:2], torch.float32)

    def test_long_rows_are_cut_into_pieces(self):
        with mock.patch.object(layouts, "LONGEST_PIECE", 3):  # Twelve entries then take three rounds.
            self.each_layer(hub(12), torch.float32)
        rounds = layouts._rounds(torch.tensor([0, 1, 100_001, 100_001], device=DEVICE))
        self.assertEqual([int(pieces.lengths.max()) for pieces in rounds], [64, 64, 25])

    def test_rows_wider_than_a_tile_and_more_rows_than_one(self):
        x, rng = sd.random((20, 7), density=0.3, seed=0), np.random.default_rng(0)
        self.agree(partial(matmul, x), [tensor(rng.random((130, 7))).detach().T.requires_grad_()])
        inputs = [tensor(rng.random(shape)) for shape in ((7, 2, 130), (x.nnz, 2))]
        self.agree(partial(LAYERS["max"].call, x), inputs)

    def test_64_bit_indices(self):
        x = sd.csr(([2.0, 3.0], ([0, 1], [7, 2**31 + 5])), shape=(2, 2**31 + 6))
        self.assertEqual(x.indices.dtype, np.int64)
        self.agree(partial(edge_softmax, x), [tensor([1.0, 2.0])])

    def test_offsets_past_32_bits(self):
        """The table is never written but for two rows, so on the host it takes next to no memory."""
        rows = 2**24 + 1
        table = torch.empty(rows, 128, dtype=torch.float16, device=DEVICE)
        table[0], table[-1] = 1, 2
        x = sd.csr(([3.0, 5.0], ([0, 0], [0, rows - 1])), shape=(1, rows))
        self.assertEqual(matmul(x, table).tolist(), [[13] * 128])
        self.assertEqual(aggregate(x, table, "max").tolist(), [[10] * 128])

    def test_a_nan_or_inf_goes_where_it_does_on_the_cpu(self):
        for name, layer in LAYERS.items():
            for odd in (np.nan, np.inf):
                inputs = layer.inputs(GRAPH, torch.float32, DEVICE)
                inputs[0].detach().view(-1)[0] = odd
                with self.subTest(layer=name, odd=odd):
                    self.agree(partial(layer.call, GRAPH), inputs)

    def test_check_finite_keeps_zero_times_nan(self):
        table = tensor(np.ones((9, 2)))
        table.detach()[7, 0] = np.nan
        self.assertEqual(matmul(BATCH, table).isnan().tolist(), [[False, False]] * 4)
        self.assertEqual(matmul(BATCH, table, check_finite=True).isnan().tolist(), [[True, False]] * 4)
        head = torch.ones(4, 2, device=DEVICE)
        head[1, 1] = np.inf  # in the empty row
        for options, spoilt in (({"check_finite": True}, 9), ({"sparse_grad": False}, 9), ({}, 4)):
            with sd.config(fallback="ignore"):
                (grad,) = torch.autograd.grad(matmul(BATCH, table, **options), table, head)
            self.assertEqual(grad.to_dense().isnan().sum(0).tolist(), [0, spoilt])

    def test_the_first_of_a_tie_wins_across_pieces(self):
        x, h = sd.array(np.ones((1, 8)), stype="csr"), tensor([0, 0, 0, 0, 1, 1, 1, 1])
        with mock.patch.object(layouts, "LONGEST_PIECE", 3):
            aggregate(x, h, "max").sum().backward()
        self.assertEqual(h.grad.tolist(), [0, 0, 0, 0, 1, 0, 0, 0])

    def test_a_result_may_be_changed_in_place(self):
        for name in ("matmul", "mean", "edge_dot"):
            layer = LAYERS[name]
            self.agree(lambda *x, f=layer.call: f(GRAPH, *x).relu_(), layer.inputs(GRAPH, device=DEVICE))

    def test_half_precision_is_summed_in_float32(self):
        x = sd.array(np.ones((1, 5)), stype="csr")
        self.assertEqual(matmul(x, tensor([256, 1, 1, 1, 1], torch.bfloat16)).tolist(), [260])

    def test_second_derivatives_and_transforms(self):
        for name in ("matmul", "max", "edge_softmax"):
            x, layer = GRAPH[:, :], LAYERS[name]  # a new pattern, which is uploaded within the transform

            def second(*inputs, x=x, layer=layer):
                slope = torch.func.grad(lambda *tensors: layer.call(x, *tensors).sin().sum())
                return torch.func.jvp(slope, inputs, inputs)[1]

            inputs = layer.inputs(x, torch.float64, DEVICE)
            with self.subTest(layer=name):
                assert_close(both_passes(second, inputs), on_cpu(second, inputs))

    def test_a_compiled_layer_trains_with_sparse_adam(self):
        layer = SparseLinear(9, 2, device=DEVICE)
        before, optimizer = layer.weight.detach().clone(), torch.optim.SparseAdam([layer.weight])
        torch.compile(layer, backend="aot_eager")(BATCH).sum().backward()
        optimizer.step()
        self.assertEqual((layer.weight != before).all(1).nonzero().flatten().tolist(), [0, 1, 3, 4])

    @needs_cuda
    def test_a_large_graph_gives_the_same_bits_on_any_stream(self):
        x = sd.random((5000, 5000), density=0.004, seed=0) + hub(5000)
        for name, layer in LAYERS.items():
            function, inputs = partial(layer.call, x), layer.inputs(x, torch.float64, DEVICE)
            first = both_passes(function, inputs)
            torch.cuda.synchronize()
            with torch.cuda.stream(torch.cuda.Stream()):
                second = both_passes(function, [x.detach().requires_grad_() for x in inputs])
            torch.cuda.synchronize()
            with self.subTest(layer=name):
                self.assertTrue(
                    all(torch.equal(a.to_dense(), b.to_dense()) for a, b in zip(first, second, strict=True))
                )
                assert_close(first, on_cpu(function, inputs), torch.float32)

    @unittest.skipUnless(DEVICE == "cuda" and torch.cuda.device_count() > 1, "needs two GPUs")
    def test_a_tensor_on_another_gpu_than_the_current_one(self):
        function, inputs = partial(matmul, GRAPH), LAYERS["matmul"].inputs(GRAPH, device="cuda:1")
        assert_close(both_passes(function, inputs), on_cpu(function, inputs))


class Uploads(unittest.TestCase):
    def test_a_second_step_neither_transfers_nor_waits(self):
        for name, layer in LAYERS.items():
            x = sd.array(BATCH.to_numpy(), stype="csr")
            step = partial(both_passes, partial(layer.call, x), layer.inputs(x, torch.float32, DEVICE))
            with self.subTest(layer=name):
                if DEVICE == "cpu":
                    with stalls() as first:
                        step()
                    self.assertLessEqual({"_upload", "repeat_interleave"}, set(first))
                step()
                with stalls() as later:
                    step()
                self.assertEqual(later, [])

    def test_a_transpose_that_is_written_at_each_step_is_uploaded_once(self):
        x, table = sd.array(GRAPH.to_numpy(), stype="csr"), tensor(np.ones(4))
        matmul(x.T, table).sum().backward()
        table.grad = None
        with stalls() as seen:
            out = matmul(x.T, table)
            out.sum().backward()
        self.assertEqual((seen, out.tolist()), ([], [1, 5, 0, 3, 1]))

    def test_what_is_uploaded_within_a_transform_outlives_it(self):
        x, table = sd.array(GRAPH.to_numpy(), stype="csr"), tensor(np.ones(5))
        slope = torch.func.grad(lambda table: matmul(x, table).sum())
        torch.func.jvp(slope, (table.detach(),), (table.detach(),))
        matmul(x, table).sum().backward()
        self.assertEqual([table.grad.to_dense().tolist(), slope(table).tolist()], [[1, 5, 0, 3, 1]] * 2)

    def test_changed_values_are_uploaded_again(self):
        source, ones = GRAPH.to_scipy().copy(), tensor(np.ones(5))
        owned, borrowed = GRAPH.copy(), sd.asarray(source)
        for scale in (1, 2, 4):
            for x in (owned, borrowed):
                self.assertEqual(matmul(x, ones).tolist(), [2 * scale, 0, 4 * scale, 4 * scale])
            with stalls() as seen:
                matmul(borrowed, ones)
            self.assertEqual(seen, [])
            owned *= 2
            source.data *= 2
        owned[1, 1] = 5
        self.assertEqual(matmul(owned, ones)[1].item(), 5)

    def test_a_pattern_is_shared_and_is_kept_as_long_as_it_lives(self):
        x, table = sd.array(GRAPH.to_numpy(), stype="csr"), tensor(np.ones(5))
        with torch.inference_mode():
            matmul(x * 2, table)
        indices = weakref.ref(patterns.pattern_beside(x._storage, table)[1].untyped_storage())
        self.assertIn(indices(), layouts._kept)
        matmul(x, table).sum().backward()
        del x
        gc.collect()
        self.assertIsNone(indices())


class Launches(unittest.TestCase):
    def test_the_work_of_a_program_is_bounded(self):
        """One row of 70 entries is two pieces, and their partial sums are a second launch."""
        with mock.patch.object(forms, "_launch", wraps=forms._launch) as launch:
            total = aggregate(sd.array(np.ones((1, 70)), stype="csr"), tensor(np.ones(70)))
        self.assertEqual([call.args[3].tolist() for call in launch.call_args_list], [[64, 6], [2]])
        self.assertEqual(total.tolist(), [70])

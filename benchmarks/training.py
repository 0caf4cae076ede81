"""Time a whole Adam step of five models, each beside its twin in PyTorch.

python -m benchmarks.training [--scale 1] [--seconds 2] [MODEL ...]

Both start from the same weights and see the same batches, and the losses of their first steps must agree.
The twins use sparse embeddings with SparseAdam for tables, fused Adam for the other weights, sparse CSR
products for GraphSAGE, and gather and scatter for attention, as PyTorch Geometric does.
"""

import argparse
import itertools
import statistics
import time

import numpy as np
import scipy.sparse
import torch
from torch.nn import functional

import sparsedispatch as sd

from .measure import best

LR = 0.01
EPS = 1e-12  # so small that it does not matter that the two add it before and after correcting for bias
BATCHES = 4  # that the steps take in turn
ROUNDS = 3  # in which the libraries take turns, so that a slow spell of the machine meets both
SPIN = 0.2  # seconds after which a library's idle threads have gone to sleep


class Model:
    """Weights and batches as NumPy arrays, and a loss in each library. Tables get sparse gradients."""

    def __init__(self, scale: float) -> None:
        self.scale, self.rng = scale, np.random.default_rng(0)
        self.tables, self.weights = {}, {}
        self.build()

    def count(self, full: int) -> int:
        return max(round(full * self.scale), 8)

    def normal(self, *shape: int, deviation: float = 0.1) -> np.ndarray:
        return deviation * self.rng.standard_normal(shape, np.float32)

    def ids(self, limit: int, *shape: int) -> np.ndarray:
        """Draw ids of which some are far more common than others, as words and products are."""
        return (limit * self.rng.random(shape) ** 3).astype(np.int64)

    def layers(self, name: str, *widths: int) -> None:
        for k, (inputs, outputs) in enumerate(itertools.pairwise(widths)):
            self.weights[f"{name}{k}"] = self.normal(inputs, outputs, deviation=inputs**-0.5)
            self.weights[f"{name}{k} bias"] = self.normal(outputs)

    def graph(self, nodes: int, degree: int) -> scipy.sparse.csr_array:
        rows = np.arange(nodes).repeat(degree)
        ones, columns = np.ones(len(rows), np.float32), self.rng.integers(0, nodes, len(rows))
        return scipy.sparse.csr_array((ones, (rows, columns)), shape=(nodes, nodes)).sign()


def linear(p, name, x):
    return x @ p[name] + p[f"{name} bias"]


def torch_linear(p, name, x):
    return torch.addmm(p[f"{name} bias"], x, p[name])


def lookup(table, ids):
    return functional.embedding(ids, table, sparse=True)


def cross_entropy(logits, labels):
    return -sd.pick(sd.log_softmax(logits), labels).mean()


class DLRM(Model):
    """Eight tables and 13 numbers, whose pairwise dot products feed a perceptron."""

    FIELDS = 8
    PAIRS = np.triu_indices(FIELDS + 1, 1)

    def build(self):
        self.tables = {field: self.normal(self.count(200_000), 32) for field in range(self.FIELDS)}
        self.layers("bottom", 13, 128, 32)
        self.layers("top", 32 + len(self.PAIRS[0]), 128, 64, 1)

    def batch(self):
        size = self.count(2048)
        clicks = self.rng.integers(0, 2, (size, 1)).astype(np.float32)
        return self.normal(size, 13, deviation=1), self.ids(len(self.tables[0]), self.FIELDS, size), clicks

    def ours(self, p, numbers, ids, clicks):
        x = sd.relu(linear(p, "bottom1", sd.relu(linear(p, "bottom0", numbers))))
        vectors = np.stack([x, *(p[field][ids[field]] for field in range(self.FIELDS))], axis=1)
        dots = (vectors @ vectors.transpose(0, 2, 1))[:, *self.PAIRS]
        hidden = sd.relu(linear(p, "top0", sd.concatenate([x, dots], axis=1)))
        logits = linear(p, "top2", sd.relu(linear(p, "top1", hidden)))
        return (sd.logaddexp(0, logits) - clicks * logits).mean()

    def theirs(self, p, numbers, ids, clicks):
        x = torch_linear(p, "bottom1", torch_linear(p, "bottom0", numbers).relu()).relu()
        vectors = torch.stack([x, *(lookup(p[field], ids[field]) for field in range(self.FIELDS))], dim=1)
        dots = torch.bmm(vectors, vectors.transpose(1, 2))[:, *self.PAIRS]
        hidden = torch_linear(p, "top0", torch.cat([x, dots], dim=1)).relu()
        logits = torch_linear(p, "top2", torch_linear(p, "top1", hidden).relu())
        return functional.binary_cross_entropy_with_logits(logits, clicks)


class Word2Vec(Model):
    """Skip-gram with five negative samples."""

    def build(self):
        self.tables = {name: self.normal(self.count(100_000), 128) for name in ("words", "contexts")}

    def batch(self):
        size, words = self.count(4096), len(self.tables["words"])
        return self.ids(words, size), self.ids(words, size), self.ids(words, size, 5)

    def ours(self, p, centres, contexts, noise):
        centre = p["words"][centres]
        true = (centre * p["contexts"][contexts]).sum(axis=1)
        false = (centre[:, None] * p["contexts"][noise]).sum(axis=2)
        return (sd.logaddexp(0, -true) + sd.logaddexp(0, false).sum(axis=1)).mean()

    def theirs(self, p, centres, contexts, noise):
        centre = lookup(p["words"], centres)
        true = (centre * lookup(p["contexts"], contexts)).sum(dim=1)
        false = (centre[:, None] * lookup(p["contexts"], noise)).sum(dim=2)
        return -(functional.logsigmoid(true) + functional.logsigmoid(-false).sum(dim=1)).mean()


class SampledSoftmax(Model):
    """A bag of 30 items predicts the next, against 1,024 sampled ones."""

    def build(self):
        self.tables = {name: self.normal(self.count(200_000), 64) for name in ("inputs", "outputs")}
        self.layers("hidden", 64, 64)

    def batch(self):
        size, items = self.count(1024), len(self.tables["inputs"])
        entries = (
            np.full(size * 30, 1 / 30, np.float32),
            (np.arange(size).repeat(30), self.ids(items, size * 30)),
        )
        bags = scipy.sparse.csr_array(entries, shape=(size, items))
        return bags, self.ids(items, size), self.ids(items, self.count(1024))

    def ours(self, p, bags, targets, sampled):
        h = sd.tanh(linear(p, "hidden0", bags @ p["inputs"]))
        true = (h * p["outputs"][targets]).sum(axis=1, keepdims=True)
        logits = sd.concatenate([true, h @ p["outputs"][sampled].T], axis=1)
        return -sd.log_softmax(logits)[:, 0].mean()

    def theirs(self, p, bags, targets, sampled):
        items, offsets = bags.col_indices(), bags.crow_indices()[:-1]
        summed = functional.embedding_bag(
            items, p["inputs"], offsets, mode="sum", sparse=True, per_sample_weights=bags.values()
        )
        h = torch_linear(p, "hidden0", summed).tanh()
        true = (h * lookup(p["outputs"], targets)).sum(dim=1, keepdim=True)
        logits = torch.cat([true, h @ lookup(p["outputs"], sampled).T], dim=1)
        return -functional.log_softmax(logits, dim=1)[:, 0].mean()


class GraphAttention(Model):
    """Two layers over a whole graph: eight heads of eight, and then one head for 16 classes."""

    def build(self):
        for layer, (inputs, heads, width) in enumerate([(64, 8, 8), (64, 1, 16)]):
            self.weights[f"project{layer}"] = self.normal(inputs, heads * width)
            self.weights[f"own{layer}"] = self.normal(heads, width)
            self.weights[f"other{layer}"] = self.normal(heads, width)

    def batch(self):
        nodes = self.count(20_000)
        graph = self.graph(nodes, 10)
        rows, columns = (ids.astype(np.int64) for ids in graph.nonzero())
        return graph, rows, columns, self.normal(nodes, 64, deviation=1), self.ids(16, nodes)

    def ours(self, p, graph, rows, columns, x, labels):
        def attend(layer, x):
            own, other = p[f"own{layer}"], p[f"other{layer}"]
            h = (x @ p[f"project{layer}"]).reshape(len(x), *own.shape)
            scores = (h * own).sum(axis=2)[rows] + (h * other).sum(axis=2)[columns]
            weights = sd.edge_softmax(graph, sd.maximum(scores, 0.2 * scores))
            return sd.aggregate(graph, h, weights=weights).reshape(len(x), -1)

        return cross_entropy(attend(1, sd.relu(attend(0, x))), labels)

    def theirs(self, p, graph, rows, columns, x, labels):
        def attend(layer, x):
            own, other = p[f"own{layer}"], p[f"other{layer}"]
            h = (x @ p[f"project{layer}"]).reshape(len(x), *own.shape)
            scores = (h * own).sum(dim=2).index_select(0, rows) + (h * other).sum(dim=2).index_select(
                0, columns
            )
            scores, zeros = functional.leaky_relu(scores, 0.2), x.new_zeros(h.shape[:2])
            spread = rows[:, None].expand_as(scores)
            peaks = zeros.scatter_reduce(0, spread, scores.detach(), "amax", include_self=False)
            shares = (scores - peaks.index_select(0, rows)).exp()
            weights = shares / zeros.scatter_add(0, spread, shares).index_select(0, rows)
            messages = weights[:, :, None] * h.index_select(0, columns)
            return torch.zeros_like(h).index_add_(0, rows, messages).reshape(len(x), -1)

        return functional.cross_entropy(attend(1, attend(0, x).relu()), labels)


class GraphSAGE(Model):
    """Two layers over a whole graph, each of a node's own features and the mean of its neighbours'."""

    def build(self):
        for name in ("own", "other"):
            self.layers(name, 64, 64, 16)

    def batch(self):
        nodes = self.count(50_000)
        graph = self.graph(nodes, 15)
        graph.data /= np.diff(graph.indptr).repeat(np.diff(graph.indptr))
        return graph, self.normal(nodes, 64, deviation=1), self.ids(16, nodes)

    def ours(self, p, graph, x, labels):
        h = sd.relu(linear(p, "own0", x) + linear(p, "other0", graph @ x))
        return cross_entropy(linear(p, "own1", h) + linear(p, "other1", graph @ h), labels)

    def theirs(self, p, graph, x, labels):
        h = (torch_linear(p, "own0", x) + torch_linear(p, "other0", torch.sparse.mm(graph, x))).relu()
        logits = torch_linear(p, "own1", h) + torch_linear(p, "other1", torch.sparse.mm(graph, h))
        return functional.cross_entropy(logits, labels)


MODELS = {kind.__name__: kind for kind in (DLRM, Word2Vec, SampledSoftmax, GraphAttention, GraphSAGE)}


def our_step(model: Model, batches):
    """Return a function that trains on the next batch, and returns its loss."""
    params = {name: sd.array(values) for name, values in {**model.tables, **model.weights}.items()}
    for param in params.values():
        param.attach_grad()
    optimizer = sd.optim.Adam(params, LR, eps=EPS)
    coming = itertools.cycle([[sd.array(x) for x in batch] for batch in batches])

    def step():
        with sd.record():
            loss = model.ours(params, *next(coming))
        loss.backward()
        optimizer.step()
        return float(loss)

    return step


def as_tensor(x):
    if not scipy.sparse.issparse(x):
        return torch.from_numpy(x)
    buffers = map(torch.from_numpy, (x.indptr, x.indices, x.data))
    return torch.sparse_csr_tensor(*buffers, x.shape, check_invariants=True)


def their_step(model: Model, batches):
    """Return what `our_step` does, in PyTorch."""
    tables, weights = (
        {name: torch.tensor(values, requires_grad=True) for name, values in group.items()}
        for group in (model.tables, model.weights)
    )
    optimizers = [torch.optim.SparseAdam(tables.values(), LR, eps=EPS)] if tables else []
    optimizers += [torch.optim.Adam(weights.values(), LR, eps=EPS, fused=True)] if weights else []
    coming = itertools.cycle([[as_tensor(x) for x in batch] for batch in batches])

    def step():
        loss = model.theirs(tables | weights, *next(coming))
        loss.backward()
        for optimizer in optimizers:
            optimizer.step()
            optimizer.zero_grad()
        return loss.item()

    return step


def compare(model: Model, seconds: float) -> tuple[float, float]:
    """Return the seconds of our best step and of PyTorch's, after checking that they train alike."""
    batches = [model.batch() for _ in range(BATCHES)]
    steps, changes = [make(model, batches) for make in (our_step, their_step)], []
    for step in steps:
        # Each batch comes twice, and its loss falls by what the steps between have learnt.
        losses = np.array([step() for _ in range(2 * BATCHES)])
        changes.append((losses[:BATCHES], losses[:BATCHES] - losses[BATCHES:]))
    (our_losses, our_gains), (losses, gains) = changes
    np.testing.assert_allclose(our_losses, losses, rtol=1e-3)
    np.testing.assert_allclose(our_gains, gains, rtol=0.05, atol=1e-4)
    times = []
    for step in steps * ROUNDS:
        time.sleep(min(SPIN, seconds))
        times.append(best(step, seconds / ROUNDS, least=2))
    return min(times[::2]), min(times[1::2])


@sd.config(fallback="raise")
def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("models", nargs="*", metavar="MODEL", help=f"any of {', '.join(MODELS)}")
    parser.add_argument("--scale", type=float, default=1, help="of the tables, batches and graphs")
    parser.add_argument("--seconds", type=float, default=2, help="for which each step is repeated")
    args = parser.parse_args(arguments)
    if unknown := set(args.models) - MODELS.keys():
        parser.error(f"no model is named {min(unknown)}")
    torch.set_num_threads(threads := sd.get_config()["threads"])
    print("| model | sparsedispatch | PyTorch | ratio |\n|---|---|---|---|")
    ratios = []
    for name in args.models or MODELS:
        ours, theirs = compare(MODELS[name](args.scale), args.seconds)
        ratios.append(theirs / ours)
        print(f"| {name} | {ours * 1e3:.1f} ms | {theirs * 1e3:.1f} ms | {ratios[-1]:.2f}x |", flush=True)
    print(f"\n{statistics.geometric_mean(ratios):.2f}x in geometric mean, on {threads} threads")


if __name__ == "__main__":
    main()

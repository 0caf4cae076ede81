"""The graph attention network of graph_attention.py, as a PyTorch module."""

import numpy as np
import torch
from graph_attention import DROPOUT, FEATURES, HEADS, SLOPE, command_line, dropout
from torch.nn import functional
from tqdm import trange

import sparsedispatch as sd
from sparsedispatch.interop.torch import SparseLinear, aggregate, edge_dot, edge_softmax


class Attention(torch.nn.Module):
    """One layer. An edge's score is the sum of a term from its own node and a term from the neighbour."""

    def __init__(self, linear, heads):
        super().__init__()
        features = linear.out_features // heads
        self.linear = linear
        torch.nn.init.xavier_normal_(linear.weight)
        self.terms = torch.nn.Parameter(torch.randn(2, 1, heads, features) * features**-0.5)

    def forward(self, graph, x):
        h = self.linear(x).unflatten(1, self.terms.shape[2:])
        own, other = (h * self.terms).sum(-1)
        ones = torch.ones_like(own)  # The sum of the two terms is (own, 1) @ (1, other).
        scores = edge_dot(graph, torch.stack([own, ones], -1), torch.stack([ones, other], -1))
        shares = edge_softmax(graph, functional.leaky_relu(scores, SLOPE))  # (edges, heads)
        return aggregate(graph, h, weights=functional.dropout(shares, DROPOUT, self.training)).flatten(1)


class Network(torch.nn.Module):
    def __init__(self, inputs, classes):
        super().__init__()
        self.first = Attention(SparseLinear(inputs, HEADS * FEATURES, bias=False, sparse_grad=False), HEADS)
        self.second = Attention(torch.nn.Linear(HEADS * FEATURES, classes, bias=False), 1)

    def forward(self, graph, x):
        hidden = functional.elu(self.first(graph, x))
        return self.second(graph, functional.dropout(hidden, DROPOUT, self.training))


@sd.config(fallback="raise")
def main(argv=None):
    epochs, graph, x, labels, train, test = command_line(__doc__, argv)
    labels, rng = labels.to_torch().long(), np.random.default_rng(0)
    torch.manual_seed(0)
    model = Network(x.shape[1], int(labels.max()) + 1)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01, weight_decay=5e-4)
    for _ in trange(epochs, unit="epoch"):
        optimizer.zero_grad()
        functional.cross_entropy(model(graph, dropout(x, rng))[train], labels[train]).backward()
        optimizer.step()
    with torch.no_grad():
        accuracy = float((model.eval()(graph, x).argmax(1) == labels)[test].float().mean())
    print(f"test accuracy: {accuracy:.4f}")
    return accuracy


if __name__ == "__main__":
    main()

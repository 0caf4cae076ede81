"""The sparse first layer."""

import math
from collections.abc import Iterator
from typing import Any

import torch

from . import internals
from .functions import matmul


class SparseLinear(torch.nn.Module):
    """``x @ weight + bias`` for a csr `x`. See `matmul` for `check_finite` and `sparse_grad`.

    `weight` has a row for each input feature, so it is the transpose of that of ``torch.nn.Linear``.
    """

    def __init__(
        self,
        in_features: int,
        out_features: int,
        bias: bool = True,
        *,
        check_finite: bool = False,
        sparse_grad: bool = True,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        self.in_features, self.out_features = in_features, out_features
        self.check_finite, self.sparse_grad = check_finite, sparse_grad
        self.weight = torch.nn.Parameter(torch.empty(in_features, out_features, device=device, dtype=dtype))
        self.bias = (
            torch.nn.Parameter(torch.empty(out_features, device=device, dtype=dtype)) if bias else None
        )
        self.reset_parameters()

    @property
    def _sparse_table(self) -> torch.Tensor | None:
        """The parameter for which DistributedDataParallel has been told to expect a sparse gradient."""
        return self._parameters.get("weight") if self.sparse_grad else None

    def reset_parameters(self) -> None:
        """Draw the parameters from the distribution that ``torch.nn.Linear`` starts from."""
        bound = 1 / math.sqrt(max(self.in_features, 1))
        for parameter in self.parameters():
            torch.nn.init.uniform_(parameter, -bound, bound)

    def forward(self, x: Any) -> torch.Tensor:
        product = matmul(x, self.weight, check_finite=self.check_finite, sparse_grad=self.sparse_grad)
        return product if self.bias is None else product + self.bias

    def named_modules(
        self, memo: set[torch.nn.Module] | None = None, prefix: str = "", remove_duplicate: bool = True
    ) -> Iterator[tuple[str, torch.nn.Module]]:
        """To DistributedDataParallel alone, first yield an ``Embedding`` over `weight`, under our own name.

        It expects a sparse gradient for a parameter only if the first module that it finds it in is a
        sparse embedding. The layer cannot be one, as its bias has a dense gradient.
        """
        in_group = torch.distributed.is_available() and torch.distributed.is_initialized()
        weight = self._sparse_table
        is_table = in_group and weight is not None and self not in (memo or ())
        if is_table and internals.is_listed_by_parallel_model():
            table = torch.nn.Embedding(1, 1, _weight=torch.empty(1, 1), sparse=True)
            table.weight, (table.num_embeddings, table.embedding_dim) = (
                weight,
                (self.in_features, self.out_features),
            )
            yield prefix, table
        yield from super().named_modules(memo, prefix, remove_duplicate)

    def extra_repr(self) -> str:
        return (
            f"in_features={self.in_features}, out_features={self.out_features}, bias={self.bias is not None}"
        )

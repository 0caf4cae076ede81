"""When a table's gradient is a sparse tensor, which only some parts of PyTorch can take."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from . import internals
from .library import Saved

_TABLE = 2  # its place among a call's tensors, after those of the pattern


def is_table(tensor: Tensor) -> bool:
    """Tell whether a tensor is a leaf that this call gives a gradient. No other takes a sparse one."""
    return bool(tensor.requires_grad and tensor.is_leaf and torch.is_grad_enabled())


def gets_sparse(table: Tensor, sparse_grad: bool | None, is_long: bool = True) -> bool:
    """Tell whether a call gives a tensor a sparse gradient. If not told, it does for a long table.

    ``torch.func`` takes none. DistributedDataParallel takes one for the weight of a sparse embedding alone,
    and for that it takes no other.
    """
    if sparse_grad is False or not is_table(table) or internals.is_in_transform():
        return False
    if (parallel := internals.running_parallel_model()) is not None:
        for module in parallel.module.modules():
            if any(parameter is table for parameter in module.parameters(recurse=False)):
                is_embedding = isinstance(module, torch.nn.Embedding | torch.nn.EmbeddingBag)
                return (
                    bool(module.sparse) if is_embedding else getattr(module, "_sparse_table", None) is table
                )
    return bool(sparse_grad or is_long)


def gradient(
    saved: Saved, dense: Callable[..., Tensor], sparse: Callable[..., Tensor], call: tuple[Any, ...]
) -> Tensor:
    """Return a table's gradient, from one of two functions of the arguments `call`.

    What reaches ``.grad`` is always sparse, as an optimizer expects. ``torch.autograd.grad`` gets a strided
    tensor where its callers take no other: in higher derivatives, for a batch of heads, and for the zero head
    of ``gradcheck``, which on a device we would have to wait to recognise.
    """
    head, goes_to_grad = call[1], internals.will_accumulate(saved.node.next_functions[_TABLE][0])
    if torch.is_grad_enabled():
        saved.node.is_differentiated_again = True
        return dense(*call).to_sparse(1) if goes_to_grad else dense(*call)
    if goes_to_grad:
        return sparse(*call)
    is_batch = internals.is_batched(head) or internals.is_in_transform()
    if is_batch or hasattr(saved.node, "is_differentiated_again"):
        return dense(*call)
    return dense(*call) if head.is_cpu and not head.any() else sparse(*call)

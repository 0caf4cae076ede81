"""What PyTorch has no public way to ask or do. All use of its private names is here."""

from typing import Any

import torch
from torch.nn.parallel import DistributedDataParallel

is_in_transform = torch._C._are_functorch_transforms_active  # one of ``torch.func``
is_batched = torch._C._functorch.is_legacy_batchedtensor  # a head of ``grad(..., is_grads_batched=True)``
below_autograd = torch._C._AutoDispatchBelowAutograd  # a block in which operators go straight to kernels
running_parallel_model = DistributedDataParallel._get_active_ddp_module  # or None, outside its forward


def will_accumulate(node: Any) -> bool:
    """Tell whether the running pass adds to the ``.grad`` of a leaf's node, as ``autograd.grad`` does not."""
    try:
        return bool(torch._C._will_engine_execute_node(node))
    except RuntimeError:  # Its answer for a leaf whose gradient is returned.
        return False

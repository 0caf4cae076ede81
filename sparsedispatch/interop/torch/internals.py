"""What PyTorch has no public way to ask or do. All use of its private names is here."""

import sys
import traceback
from typing import Any

import torch
from torch.autograd import forward_ad
from torch.nn.parallel import DistributedDataParallel

is_in_transform = torch._C._are_functorch_transforms_active  # one of ``torch.func``
is_batched = torch._C._functorch.is_legacy_batchedtensor  # a head of ``grad(..., is_grads_batched=True)``
below_autograd = torch._C._AutoDispatchBelowAutograd  # a block in which operators go straight to kernels
outside_transforms = torch._C._DisableFuncTorch  # a block whose new tensors are plain, and may be kept
forward_mode = forward_ad._set_fwd_grad_enabled  # a block in which tangents are, or are not, passed on
running_parallel_model = DistributedDataParallel._get_active_ddp_module  # or None, outside its forward


def is_in_forward_mode() -> bool:
    """Tell whether a ``dual_level`` is open, so that tensors may have tangents."""
    return bool(forward_ad._current_level >= 0)


def is_listed_by_parallel_model() -> bool:
    """Tell whether the running ``named_modules`` was called by DistributedDataParallel itself."""
    frames = (frame for frame, _ in traceback.walk_stack(sys._getframe(1)))
    asker = next(frame for frame in frames if frame.f_code.co_name != "named_modules")
    return bool(asker.f_globals.get("__name__") == DistributedDataParallel.__module__)


def will_accumulate(node: Any) -> bool:
    """Tell whether the running pass adds to the ``.grad`` of a leaf's node, as ``autograd.grad`` does not."""
    try:
        return bool(torch._C._will_engine_execute_node(node))
    except RuntimeError:  # Its answer for a leaf whose gradient is returned.
        return False

"""Compile, for GPUs that are not there, each kernel as the library launches it.

The layers run on CPU tensors with the launches collected in place of run, so their results mean nothing.

Usage: python -m tests.gpu.compile ARCHITECTURE ...
"""

import os
import sys
from functools import partial
from unittest import mock

import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource, make_backend
from triton.runtime.jit import create_function_from_signature

import sparsedispatch as sd
from sparsedispatch.backends.triton import forms, kernels, layouts

from ..support.layers import LAYERS, both_passes

GRAPH = sd.array([[1.0, 2, 3, 4], [0, 0, 0, 0], [5, 0, 0, 6]], stype="csr")


def launches():
    """Return the kernel, the arguments and the constants of each launch of some layers."""
    with (
        mock.patch.object(forms, "_launch") as launch,
        mock.patch.object(layouts, "LONGEST_PIECE", 3),  # so that there are partial results
        mock.patch.dict(os.environ, TRITON_INTERPRET="1"),  # Triton has read it already, and we have not.
    ):
        table = torch.ones(4, 64, dtype=torch.bfloat16, requires_grad=True)
        both_passes(partial(LAYERS["matmul"].call, GRAPH), [table])
        both_passes(
            partial(LAYERS["matmul"].call, GRAPH), [torch.ones(4, dtype=torch.float64, requires_grad=True)]
        )
        for name, dtype in {"edge_softmax": torch.float32, "edge_dot": torch.float16}.items():
            both_passes(partial(LAYERS[name].call, GRAPH), LAYERS[name].inputs(GRAPH, dtype))
        inputs = LAYERS["max"].inputs(GRAPH, torch.float32)
        slopes = torch.autograd.grad(
            LAYERS["max"].call(GRAPH, *inputs).square().sum(), inputs, create_graph=True
        )
        slopes[0].sum().backward()
    return [(call.args[0], call.args[2:], call.kwargs) for call in launch.call_args_list]


def source(kernel, arguments, constants, target):
    """Specialise a kernel as a launch on the target would: on types, alignment, None and 1."""
    backend = make_backend(target)
    bind = create_function_from_signature(kernel.signature, kernel.params, backend)
    options = constants | forms.OPTIONS
    _, *described = kernel._pack_args(backend, options, *bind(*arguments, **options))
    return ASTSource(kernel, *described)


def main(architectures):
    calls = launches()
    launchable = {name for name, value in vars(kernels).items() if isinstance(value, triton.JITFunction)}
    assert {kernel.__name__ for kernel, *_ in calls} == {name for name in launchable if name[0] != "_"}
    for architecture in architectures:
        target = GPUTarget("cuda", architecture, 32)
        sources = {found.hash(): found for found in (source(*call, target) for call in calls)}
        for found in sources.values():
            compiled = triton.compile(found, target, forms.OPTIONS)
            ptx = compiled.asm["ptx"]
            assert compiled.asm["cubin"] and f".target sm_{architecture}" in ptx
            atomics = [line for line in ptx.splitlines() if "atom." in line or " red." in line]
            assert all("u64" in line for line in atomics), atomics
        print(f"sm_{architecture}: compiled {len(sources)} kernels")


if __name__ == "__main__":
    main(map(int, sys.argv[1:]))

"""The "hccl" backend of `torch.distributed`: gloo, over the host aliases of npu tensors."""

import warnings

import torch
import torch.distributed as dist

from . import memory

_library = torch.library.Library("c10d", "IMPL")
_OPS = """
    _allgather_base_ _reduce_scatter_base_ allgather_ allgather_into_tensor_coalesced_ allreduce_
    allreduce_coalesced_ alltoall_ alltoall_base_ barrier broadcast_ recv_ reduce_ reduce_scatter_
    reduce_scatter_tensor_coalesced_ send
"""


def register():
    dist.Backend.register_backend("hccl", dist.ProcessGroupGloo, devices=["cpu", "npu"])
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "(?s).*Overriding a previously registered kernel")
        for name in _OPS.split():
            _library.impl(name, _kernel(getattr(torch.ops.c10d, name).default), "PrivateUse1")


def _kernel(op):
    def kernel(*args, **kwargs):
        originals = {}

        def lower(tensor):
            if memory.is_npu(tensor) and "reduce" in op.name():
                memory.without_float64(op.name(), tensor)
            host = memory.host_alias(tensor) if memory.is_npu(tensor) else tensor
            originals[id(host)] = tensor
            return host

        with memory.on_host():
            lowered = memory.mapped(lower, args)
            result = op(*lowered, **kwargs)
        return memory.mapped(lambda host: originals[id(host)], result)

    return memory.untraced(kernel)

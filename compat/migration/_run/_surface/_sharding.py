"""Lets FSDP and device meshes work on the CPU, where the program names a GPU or no device."""

import inspect
from importlib import import_module

import torch
from torch.distributed.device_mesh import DeviceMesh

from compat._base.torch_private import let_fsdp_sync_cpu_tensors, take_the_cpu_as_the_accelerator
from compat.migration._install._after_import import after_import
from compat.migration._run._surface import _streams
from compat.migration._run._wrapping import Args, Kwargs, change_arguments

_FSDP = "torch.distributed.fsdp.fully_sharded_data_parallel"


def stand_in_for_sharding() -> None:
    """Send meshes and both versions of FSDP to the CPU."""
    take_the_cpu_as_the_accelerator()
    change_arguments(DeviceMesh, "__init__", _mesh_on_the_cpu)
    after_import(_FSDP, _adapt_fsdp)
    # FSDP asks these of the CPU's stream, and an older torch lacks some.
    for name in ("query", "record_event", "synchronize", "wait_event"):
        if not hasattr(torch.cpu.Stream, name):
            setattr(torch.cpu.Stream, name, getattr(_streams.Stream, name))


def _mesh_on_the_cpu(args: Args, kwargs: Kwargs) -> Args:
    if kwargs.get("device_type") in ("cuda", "npu"):
        kwargs["device_type"] = "cpu"
    return (args[0], "cpu", *args[2:]) if args[1:2] in [("cuda",), ("npu",)] else args


def _adapt_fsdp() -> None:
    wrapper = import_module(_FSDP).FullyShardedDataParallel
    names = list(inspect.signature(wrapper).parameters)

    def on_the_cpu(args: Args, kwargs: Kwargs) -> Args:
        kwargs.update(zip(names, args[1:], strict=False), device_id=torch.device("cpu"))
        return args[:1]

    change_arguments(wrapper, "__init__", on_the_cpu)
    let_fsdp_sync_cpu_tensors()

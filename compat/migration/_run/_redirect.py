"""Sends the devices that a program names to the CPU or to CUDA, by wrapping torch's functions.

A `TorchFunctionMode` would miss other threads, and the code that runs inside `backward`.
"""

import sys
from types import ModuleType, SimpleNamespace
from typing import Any

import torch

from compat._base.torch_private import (
    DeviceContext,
    Generator,
    allow_on_lazy_parameters,
    remember_the_factories,
    stop_ddp_from_checking_batch_norms,
)
from compat.migration._run import (
    _arguments,
    _autocast,
    _compiled,
    _copies,
    _cuda_on_cpu,
    _cuda_only_calls,
    _factories,
    _random,
)
from compat.migration._run._arguments import (
    device_on_target,
    move_arguments,
    move_autocast,
    move_collectives,
    move_destination,
    move_keywords,
    move_keywords_and_tensor_type,
    move_tensor_type,
    name_cuda_module,
    on_target,
)
from compat.migration._run._own_code import caller_is_the_program
from compat.migration._run._places import (
    ON_THE_GPU,
    let_clones_keep_places,
    let_devices_carry_places,
    place_named,
)
from compat.migration._run._wrapping import change_arguments, replace


def send_to(device: str) -> None:
    """Make every accelerator that the program names mean `device`, which is "cpu" or "cuda"."""
    target = _arguments.target
    if target == device:
        return
    if target:
        raise RuntimeError(f"compat already sends this process's devices to {target}, not {device}")
    _arguments.target = device
    remember_the_factories()
    if device == "cpu":
        _stand_in_for_a_gpu()
    else:
        _rename_npus()
    change_arguments(torch, "load set_default_tensor_type", move_keywords_and_tensor_type)
    change_arguments(torch.amp.GradScaler, "__init__", move_arguments)
    if hasattr(torch.library, "register_autocast"):  # Torch 2.6 lacks it.
        change_arguments(torch.library, "register_autocast", move_arguments)
    allow_on_lazy_parameters(torch.Tensor.to)
    vars(torch)["Generator"] = _Generator
    _Generator.__module__, _Generator.__qualname__ = "torch", "Generator"  # For pickle.
    if torch.distributed.is_available():
        for home in (torch.distributed, torch.distributed.distributed_c10d):
            change_arguments(home, "init_process_group new_group", move_collectives)
        change_arguments(torch.distributed, "init_device_mesh", move_arguments)
        change_arguments(torch.distributed.device_mesh, "init_device_mesh", move_arguments)
    # A checkpoint names the device on which it was saved.
    torch.serialization.register_package(5, lambda storage: None, _restore_storage)
    for owner in (torch.Tensor, torch.nn.Module):
        owner.npu = owner.cuda  # type: ignore[union-attr]
    torch.Tensor.is_npu = torch.Tensor.is_cuda  # type: ignore[attr-defined]
    vars(torch)["npu"] = sys.modules["torch.npu"] = _NpuModule("torch.npu")
    _compiled.prepare_the_compiler(device)


def _stand_in_for_a_gpu() -> None:
    _cuda_on_cpu.stand_in_for_cuda()
    let_devices_carry_places()
    let_clones_keep_places()
    _factories.stand_in_for_factories()
    _copies.stand_in_for_moves()
    allow_on_lazy_parameters(torch.Tensor.cpu)
    _random.stand_in_for_the_generator()
    _autocast.stand_in_for_autocast()
    for home in (torch, torch.Tensor):
        replace(home, "histc", _cuda_only_calls.histc)
    replace(torch.nn.SyncBatchNorm, "forward", _cuda_only_calls.sync_batch_norm_forward)
    stop_ddp_from_checking_batch_norms()


def _rename_npus() -> None:
    """Change the names of devices alone, since a real GPU gives them their meaning."""
    change_arguments(torch, _factories.FUNCTIONS, move_keywords)
    change_arguments(torch.fft, "fftfreq rfftfreq", move_keywords)
    change_arguments(torch.nested, "as_nested_tensor nested_tensor", move_keywords)
    change_arguments(torch.Tensor, _factories.METHODS, move_keywords)
    change_arguments(torch, "get_autocast_dtype set_autocast_dtype", move_arguments)
    change_arguments(torch.Tensor, "to", move_destination)
    change_arguments(torch.nn.Module, "to to_empty", move_destination)
    change_arguments(torch.Tensor, "type", move_tensor_type)
    change_arguments(torch.amp, "custom_fwd custom_bwd", move_keywords)
    change_arguments(torch.autocast, "__init__", move_autocast)
    change_arguments(DeviceContext, "__init__", move_destination)
    change_arguments(torch, "get_device_module", name_cuda_module)


def _restore_storage(storage: Any, location: str) -> Any:
    if on_target(location) == location:
        return None
    return torch.serialization.default_restore_location(storage, on_target(location))


class _AnyGenerator(type(torch.Generator)):  # type: ignore[misc]
    def __instancecheck__(cls, instance: Any) -> bool:
        return isinstance(instance, Generator)


class _Generator(Generator, metaclass=_AnyGenerator):
    def __new__(cls, device: Any = "cpu") -> Any:
        is_the_gpus = device == _random.PICKLED_GPU or place_named(device) in ON_THE_GPU
        if _arguments.target == "cpu" and is_the_gpus:
            return _random.GpuGenerator()
        return Generator(device_on_target(device))


class _NpuModule(ModuleType):
    """Stands for `torch.npu`, with `torch.cuda`'s names. Libraries find no NPU through it."""

    # Settings of the vendor's kernels, which nothing here reads.
    config = SimpleNamespace(allow_internal_format=False)
    aclnn, conv, matmul = (SimpleNamespace(allow_hf32=False) for _ in range(3))

    @staticmethod
    def is_available() -> bool:
        return "torch_npu" in sys.modules and caller_is_the_program()

    def set_compile_mode(self, jit_compile: bool = False) -> None:
        pass

    def set_option(self, option: object) -> None:
        pass

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or not hasattr(torch.cuda, name):
            raise AttributeError(f"compat's stand-in for torch.npu has no {name!r}")
        return getattr(torch.cuda, name)

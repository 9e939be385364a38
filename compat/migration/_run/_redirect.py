"""Sends the devices that a program names to the CPU or to CUDA, by wrapping torch's functions.

A `TorchFunctionMode` would miss other threads, and the code that runs inside `backward`.
"""

import inspect
import re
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
    _autocast,
    _compiled,
    _copies,
    _cuda_on_cpu,
    _cuda_only_calls,
    _factories,
    _random,
)
from compat.migration._run._own_code import caller_is_the_program
from compat.migration._run._places import (
    ACCELERATOR,
    ON_THE_GPU,
    let_clones_keep_places,
    let_devices_carry_places,
    place_named,
)
from compat.migration._run._wrapping import Args, Kwargs, change_arguments, replace

_TYPE_NAME = re.compile(r"^torch\.(cuda|npu)\.(?=\w+Tensor$)")

target = ""


def send_to(device: str) -> None:
    """Make every accelerator that the program names mean `device`, which is "cpu" or "cuda"."""
    global target
    if target == device:
        return
    if target:
        raise RuntimeError(f"compat already sends this process's devices to {target}, not {device}")
    target = device
    remember_the_factories()
    if device == "cpu":
        _stand_in_for_a_gpu()
    else:
        _rename_npus()
    change_arguments(torch, "load set_default_tensor_type", _move_keywords_and_tensor_type)
    change_arguments(torch.amp.GradScaler, "__init__", _move_arguments)
    if hasattr(torch.library, "register_autocast"):  # Torch 2.6 lacks it.
        change_arguments(torch.library, "register_autocast", _move_arguments)
    allow_on_lazy_parameters(torch.Tensor.to)
    vars(torch)["Generator"] = _Generator
    _Generator.__module__, _Generator.__qualname__ = "torch", "Generator"  # For pickle.
    if torch.distributed.is_available():
        for home in (torch.distributed, torch.distributed.distributed_c10d):
            change_arguments(home, "init_process_group new_group", _move_collectives)
        change_arguments(torch.distributed, "init_device_mesh", _move_arguments)
        change_arguments(torch.distributed.device_mesh, "init_device_mesh", _move_arguments)
    # A checkpoint names the device on which it was saved.
    torch.serialization.register_package(5, lambda storage: None, _restore_storage)
    for owner in (torch.Tensor, torch.nn.Module):
        owner.npu = owner.cuda  # type: ignore[union-attr]
    torch.Tensor.is_npu = torch.Tensor.is_cuda  # type: ignore[attr-defined]
    vars(torch)["npu"] = sys.modules["torch.npu"] = _NpuModule("torch.npu")
    if device == "cpu":
        _compiled.prepare_the_compiler()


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
    change_arguments(torch.nn.parallel.DistributedDataParallel, "__init__", _without_device_ids)
    stop_ddp_from_checking_batch_norms()


def _rename_npus() -> None:
    """Change the names of devices alone, since a real GPU gives them their meaning."""
    change_arguments(torch, _factories.FUNCTIONS, _move_keywords)
    change_arguments(torch.fft, "fftfreq rfftfreq", _move_keywords)
    change_arguments(torch.nested, "as_nested_tensor nested_tensor", _move_keywords)
    change_arguments(torch.Tensor, _factories.METHODS, _move_keywords)
    change_arguments(torch, "get_autocast_dtype set_autocast_dtype", _move_arguments)
    change_arguments(torch.Tensor, "to", _move_destination)
    change_arguments(torch.nn.Module, "to to_empty", _move_destination)
    change_arguments(torch.Tensor, "type", _move_tensor_type)
    change_arguments(torch.amp, "custom_fwd custom_bwd", _move_keywords)
    change_arguments(torch.autocast, "__init__", _move_autocast)
    change_arguments(DeviceContext, "__init__", _move_destination)
    change_arguments(torch, "get_device_module", _name_cuda_module)


def on_target(value: Any) -> Any:
    """Return the target in place of an accelerator or its name, and any other value as it is."""
    if (
        isinstance(value, torch.device)
        and value.type != target
        and ACCELERATOR.fullmatch(str(value))
    ):
        return torch.device(on_target(str(value)))
    if isinstance(value, str) and (name := ACCELERATOR.fullmatch(value)):
        return "cpu" if target == "cpu" else f"cuda{name[2] or ''}"
    return value


def _device_on_target(value: Any) -> Any:
    """Return `on_target(value)` for an argument that must be a device, where a number is a GPU."""
    return "cpu" if target == "cpu" and type(value) is int else on_target(value)


def _move_keywords(args: Args, kwargs: Kwargs) -> Args:
    for key in ("device", "device_type", "map_location"):
        if key in kwargs:
            kwargs[key] = _device_on_target(kwargs[key])
    if target == "cpu":
        kwargs.pop("pin_memory", None)
    return args


def _move_arguments(args: Args, kwargs: Kwargs) -> Args:
    return tuple([on_target(arg) for arg in _move_keywords(args, kwargs)])


def _move_destination(args: Args, kwargs: Kwargs) -> Args:
    owner, *rest = _move_keywords(args, kwargs)
    return (owner, *[_device_on_target(arg) for arg in rest[:1]], *rest[1:])


def _move_tensor_type(args: Args, kwargs: Kwargs) -> Args:
    def renamed(value: Any) -> Any:
        if isinstance(value, _cuda_on_cpu.TensorType):
            return getattr(torch, value.__name__)
        home = "torch." if target == "cpu" else "torch.cuda."
        return _TYPE_NAME.sub(home, value) if type(value) is str else value

    if "dtype" in kwargs:
        kwargs["dtype"] = renamed(kwargs["dtype"])
    return tuple([renamed(arg) for arg in args])


def _move_keywords_and_tensor_type(args: Args, kwargs: Kwargs) -> Args:
    return _move_tensor_type(_move_keywords(args, kwargs), kwargs)


def _name_cuda_module(args: Args, kwargs: Kwargs) -> Args:
    return tuple(["cuda" if ACCELERATOR.fullmatch(str(device)) else device for device in args])


def _move_autocast(args: Args, kwargs: Kwargs) -> Args:
    named = args[1] if len(args) > 1 else kwargs.get("device_type")
    if on_target(named) != named and len(args) < 3 and kwargs.get("dtype") is None:
        kwargs["dtype"] = torch.float16  # An NPU's default, whatever CUDA's has been set to.
    return _move_arguments(args, kwargs)


def _move_collectives(args: Args, kwargs: Kwargs) -> Args:
    def renamed(backend: Any) -> Any:
        name = backend.lower() if isinstance(backend, str) else ""
        if not re.fullmatch(r"(\w+:\w+,)*(\w+:)?[nh]ccl(,\w+:\w+)*", name):
            return backend
        return "gloo" if target == "cpu" else name.replace("hccl", "nccl").replace("npu", "cuda")

    if "backend" in kwargs:
        kwargs["backend"] = renamed(kwargs["backend"])
    if target == "cpu":
        kwargs.pop("device_id", None)
    return tuple(map(renamed, args))


def _without_device_ids(args: Args, kwargs: Kwargs) -> Args:
    names = list(inspect.signature(torch.nn.parallel.DistributedDataParallel).parameters)
    kwargs.update(zip(names, args[1:], strict=False))
    kwargs.update(device_ids=None, output_device=None)
    return args[:1]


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
        if target == "cpu" and is_the_gpus:
            return _random.GpuGenerator()
        return Generator(_device_on_target(device))


class _NpuModule(ModuleType):
    """Stands for `torch.npu`, with `torch.cuda`'s names. Libraries find no NPU through it."""

    config = SimpleNamespace()

    @staticmethod
    def is_available() -> bool:
        return "torch_npu" in sys.modules and caller_is_the_program()

    def set_compile_mode(self, jit_compile: bool = False) -> None:
        pass

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(f"module 'torch.npu' has no attribute {name!r}")
        return getattr(torch.cuda, name)

"""Sends the devices that a program names to the CPU or to CUDA, by wrapping torch's functions.

A `TorchFunctionMode` would miss other threads, and the code that runs inside `backward`.
"""

import inspect
import re
import sys
from collections.abc import Callable
from functools import wraps
from types import ModuleType, SimpleNamespace
from typing import Any

import torch

from compat._base.torch_private import (
    DeviceContext,
    Generator,
    allow_on_lazy_parameters,
    let_torchscript_see_through,
    remember_the_factories,
    stop_ddp_from_checking_batch_norms,
)
from compat.migration._run import _copies, _cuda_on_cpu, _cuda_only_calls, _random
from compat.migration._run._own_code import caller_is_the_program

_FACTORIES = """
    arange as_tensor asarray bartlett_window blackman_window empty empty_like empty_permuted
    empty_strided eye full full_like hamming_window hann_window kaiser_window linspace logspace
    normal ones ones_like rand rand_like randint randint_like randn randn_like randperm range
    scalar_tensor sparse_coo_tensor sparse_csr_tensor tensor tril_indices triu_indices zeros
    zeros_like
"""
_METHODS = "new new_empty new_empty_strided new_full new_ones new_tensor new_zeros"
_AUTOCAST_SETTINGS = "get_autocast_dtype set_autocast_dtype"
_ACCELERATOR = re.compile(r"(cuda|npu)(:\d+)?")
_TYPE_NAME = re.compile(r"^torch\.(cuda|npu)\.(?=\w+Tensor$)")
_Args = tuple[Any, ...]
_Kwargs = dict[str, Any]
# It returns a call's new positional arguments, and edits the keywords in place.
_Change = Callable[[_Args, _Kwargs], _Args]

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
    _wrap(torch, _FACTORIES, _move_keywords)
    _wrap(torch.fft, "fftfreq rfftfreq", _move_keywords)
    _wrap(torch.nested, "as_nested_tensor nested_tensor", _move_keywords)
    _wrap(torch.Tensor, _METHODS, _move_keywords)
    _wrap(torch, _AUTOCAST_SETTINGS, _move_arguments)
    _wrap(torch, "get_device_module", _name_cuda_module)
    _wrap(torch.Tensor, "to", _move_destination)
    _wrap(torch.nn.Module, "to to_empty", _move_destination)
    _wrap(torch.Tensor, "type", _move_tensor_type)
    _wrap(torch, "load set_default_tensor_type", _move_keywords_and_tensor_type)
    _wrap(torch.amp, "custom_fwd custom_bwd", _move_keywords)
    _wrap(torch.autocast, "__init__", _move_autocast)
    _wrap(DeviceContext, "__init__", _move_destination)
    _wrap(torch.amp.GradScaler, "__init__", _move_arguments)
    allow_on_lazy_parameters(torch.Tensor.to)
    vars(torch)["Generator"] = _Generator
    if torch.distributed.is_available():
        _wrap(torch.distributed, "init_process_group new_group", _move_collectives)
        _wrap(torch.distributed, "init_device_mesh", _move_arguments)
        _wrap(torch.distributed.device_mesh, "init_device_mesh", _move_arguments)
    # A checkpoint names the device on which it was saved.
    torch.serialization.register_package(5, lambda storage: None, _restore_storage)
    if device == "cpu":
        _cuda_on_cpu.stand_in_for_cuda()
        _copies.stand_in_for_moves()
        _random.stand_in_for_the_generator()
        for home in (torch, torch.Tensor):
            _replace_attribute(home, "histc", _cuda_only_calls.histc)
        _replace_attribute(
            torch.nn.SyncBatchNorm, "forward", _cuda_only_calls.sync_batch_norm_forward
        )
        _wrap(torch, "is_autocast_enabled", _ask_about_the_cpu)
        _wrap(torch.nn.parallel.DistributedDataParallel, "__init__", _without_device_ids)
        stop_ddp_from_checking_batch_norms()
    for owner in (torch.Tensor, torch.nn.Module):
        owner.npu = owner.cuda  # type: ignore[union-attr]
    torch.Tensor.is_npu = torch.Tensor.is_cuda  # type: ignore[attr-defined]
    vars(torch)["npu"] = sys.modules["torch.npu"] = _NpuModule("torch.npu")


def on_target(value: Any) -> Any:
    """Return the target in place of an accelerator or its name, and any other value as it is."""
    if (
        isinstance(value, torch.device)
        and value.type != target
        and _ACCELERATOR.fullmatch(str(value))
    ):
        return torch.device(on_target(str(value)))
    if isinstance(value, str) and (name := _ACCELERATOR.fullmatch(value)):
        return "cpu" if target == "cpu" else f"cuda{name[2] or ''}"
    return value


def _wrap(owner: Any, names: str, change: _Change) -> None:
    for name in names.split():
        wrapped = _wrapper(getattr(owner, name), change)
        is_class = isinstance(owner, type)  # pickle looks a function up by these two names.
        wrapped.__module__ = owner.__module__ if is_class else owner.__name__
        wrapped.__qualname__ = f"{owner.__qualname__}.{name}" if is_class else name
        _replace_attribute(owner, name, wrapped)


def _replace_attribute(owner: Any, name: str, function: Callable[..., Any]) -> None:
    let_torchscript_see_through(function, getattr(owner, name))
    setattr(owner, name, function)


def _wrapper(original: Callable[..., Any], change: _Change) -> Callable[..., Any]:
    @wraps(original)
    def redirected(*args: Any, **kwargs: Any) -> Any:
        args = change(args, kwargs)
        return original(*args, **kwargs)

    return redirected


def _device_on_target(value: Any) -> Any:
    """Return `on_target(value)` for an argument that must be a device, where a number is a GPU."""
    return "cpu" if target == "cpu" and type(value) is int else on_target(value)


def _move_keywords(args: _Args, kwargs: _Kwargs) -> _Args:
    for key in ("device", "device_type", "map_location"):
        if key in kwargs:
            kwargs[key] = _device_on_target(kwargs[key])
    if target == "cpu":
        kwargs.pop("pin_memory", None)
    return args


def _move_arguments(args: _Args, kwargs: _Kwargs) -> _Args:
    return tuple([on_target(arg) for arg in _move_keywords(args, kwargs)])


def _move_destination(args: _Args, kwargs: _Kwargs) -> _Args:
    owner, *rest = _move_keywords(args, kwargs)
    return (owner, *[_device_on_target(arg) for arg in rest[:1]], *rest[1:])


def _move_tensor_type(args: _Args, kwargs: _Kwargs) -> _Args:
    def renamed(value: Any) -> Any:
        if isinstance(value, _cuda_on_cpu.TensorType):
            return getattr(torch, value.__name__)
        home = "torch." if target == "cpu" else "torch.cuda."
        return _TYPE_NAME.sub(home, value) if type(value) is str else value

    if "dtype" in kwargs:
        kwargs["dtype"] = renamed(kwargs["dtype"])
    return tuple([renamed(arg) for arg in args])


def _move_keywords_and_tensor_type(args: _Args, kwargs: _Kwargs) -> _Args:
    return _move_tensor_type(_move_keywords(args, kwargs), kwargs)


def _name_cuda_module(args: _Args, kwargs: _Kwargs) -> _Args:
    # `torch.cpu` lacks most of what `torch.cuda` has, or stands in for.
    return tuple(["cuda" if _ACCELERATOR.fullmatch(str(device)) else device for device in args])


def _ask_about_the_cpu(args: _Args, kwargs: _Kwargs) -> _Args:
    if not args and not kwargs:  # torch would take the question to be about CUDA.
        return ("cpu",)
    return _move_arguments(args, kwargs)


def _move_autocast(args: _Args, kwargs: _Kwargs) -> _Args:
    named = args[1] if len(args) > 1 else kwargs.get("device_type")
    if on_target(named) != named and len(args) < 3 and kwargs.get("dtype") is None:
        kwargs["dtype"] = torch.float16  # An accelerator's default; the CPU's is bfloat16.
    return _move_arguments(args, kwargs)


def _move_collectives(args: _Args, kwargs: _Kwargs) -> _Args:
    def renamed(backend: Any) -> Any:
        if not isinstance(backend, str) or not re.fullmatch(r"(\w+:\w+,)*(\w+:)?[nh]ccl", backend):
            return backend
        return "gloo" if target == "cpu" else backend.replace("hccl", "nccl").replace("npu", "cuda")

    if "backend" in kwargs:
        kwargs["backend"] = renamed(kwargs["backend"])
    if target == "cpu":
        kwargs.pop("device_id", None)
    return tuple(map(renamed, args))


def _without_device_ids(args: _Args, kwargs: _Kwargs) -> _Args:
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
        return Generator(_device_on_target(device))


class _NpuModule(ModuleType):
    """Stands for `torch.npu`, with `torch.cuda`'s names. Libraries find no NPU through it."""

    config = SimpleNamespace()

    def is_available(self) -> bool:
        return "torch_npu" in sys.modules and caller_is_the_program()

    def set_compile_mode(self, jit_compile: bool = False) -> None:
        pass

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(f"module 'torch.npu' has no attribute {name!r}")
        return getattr(torch.cuda, name)

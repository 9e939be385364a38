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
from compat.migration._run import _cuda_on_cpu, _cuda_only_calls
from compat.migration._run._own_code import caller_is_the_program

_FACTORIES = """
    arange as_tensor asarray bartlett_window blackman_window empty empty_like empty_permuted
    empty_strided eye full full_like hamming_window hann_window kaiser_window linspace logspace
    normal ones ones_like rand rand_like randint randint_like randn randn_like randperm range
    scalar_tensor sparse_coo_tensor sparse_csr_tensor tensor tril_indices triu_indices zeros
    zeros_like
"""
_METHODS = "new new_empty new_empty_strided new_full new_ones new_tensor new_zeros"
_QUERIES = "get_autocast_dtype set_autocast_dtype"
_NAMED = re.compile(r"(cuda|npu)(:\d+)?")
_TYPE_NAME = re.compile(r"^torch\.(cuda|npu)\.(?=\w+Tensor$)")
_Change = Callable[[tuple[Any, ...], dict[str, Any]], tuple[Any, ...]]

target = ""


def send_to(device: str) -> None:
    global target
    target = device
    remember_the_factories()
    _wrap(torch, _FACTORIES, _keywords)
    _wrap(torch.fft, "fftfreq rfftfreq", _keywords)
    _wrap(torch.nested, "as_nested_tensor nested_tensor", _keywords)
    _wrap(torch.Tensor, _METHODS, _keywords)
    _wrap(torch, _QUERIES, _arguments)
    _wrap(torch, "get_device_module", lambda a, k: tuple(map(_as_cuda, a)))
    _wrap(torch.Tensor, "to", _destination)
    _wrap(torch.nn.Module, "to to_empty", _destination)
    _wrap(torch.Tensor, "type", _tensor_type)
    _wrap(torch, "load set_default_tensor_type", lambda a, k: _tensor_type(_keywords(a, k), k))
    _wrap(torch.amp, "custom_fwd custom_bwd", _keywords)
    _wrap(torch.autocast, "__init__", _autocast)
    _wrap(DeviceContext, "__init__", _destination)
    _wrap(torch.amp.GradScaler, "__init__", _arguments)
    allow_on_lazy_parameters(torch.Tensor.to)
    vars(torch)["Generator"] = _Generator
    if torch.distributed.is_available():
        _wrap(torch.distributed, "init_process_group new_group", _collectives)
        _wrap(torch.distributed, "init_device_mesh", _arguments)
        _wrap(torch.distributed.device_mesh, "init_device_mesh", _arguments)
    # A checkpoint names the device on which it was saved.
    torch.serialization.register_package(5, lambda storage: None, _restore)
    if device == "cpu":
        _cuda_on_cpu.stand_in()
        for home in (torch, torch.Tensor):
            _put(home, "histc", _cuda_only_calls.histc)
        _put(torch.nn.SyncBatchNorm, "forward", _cuda_only_calls.synchronised)
        _wrap(torch, "is_autocast_enabled", lambda a, k: _arguments(a or ("cpu",) * (not k), k))
        _wrap(torch.nn.parallel.DistributedDataParallel, "__init__", _without_device_ids)
        stop_ddp_from_checking_batch_norms()
    for owner in (torch.Tensor, torch.nn.Module):
        owner.npu = owner.cuda  # type: ignore[union-attr]
    torch.Tensor.is_npu = torch.Tensor.is_cuda  # type: ignore[attr-defined]
    vars(torch)["npu"] = sys.modules["torch.npu"] = _NpuModule("torch.npu")


def moved(value: Any) -> Any:
    """A device or its name as the target; anything else as it is."""
    if isinstance(value, torch.device) and value.type != target and _NAMED.fullmatch(str(value)):
        return torch.device(moved(str(value)))
    if isinstance(value, str) and (name := _NAMED.fullmatch(value)):
        return "cpu" if target == "cpu" else f"cuda{name[2] or ''}"
    return value


def _wrap(owner: Any, names: str, change: _Change) -> None:
    for name in names.split():
        wrapped = _wrapper(getattr(owner, name), change)
        is_class = isinstance(owner, type)  # pickle looks a function up by these two names.
        wrapped.__module__ = owner.__module__ if is_class else owner.__name__
        wrapped.__qualname__ = f"{owner.__qualname__}.{name}" if is_class else name
        _put(owner, name, wrapped)


def _put(owner: Any, name: str, function: Callable[..., Any]) -> None:
    let_torchscript_see_through(function, getattr(owner, name))
    setattr(owner, name, function)


def _as_cuda(device: Any) -> Any:
    """`torch.cpu` lacks most of what `torch.cuda` has, or stands in for."""
    return "cuda" if _NAMED.fullmatch(str(device)) else device


def _wrapper(original: Callable[..., Any], change: _Change) -> Callable[..., Any]:
    @wraps(original)
    def redirected(*args: Any, **kwargs: Any) -> Any:
        args = change(args, kwargs)
        return original(*args, **kwargs)

    return redirected


def _placed(value: Any) -> Any:
    """Where only a device can stand, a number means a GPU."""
    return "cpu" if target == "cpu" and type(value) is int else moved(value)


def _keywords(args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, ...]:
    for key in ("device", "device_type", "map_location"):
        if key in kwargs:
            kwargs[key] = _placed(kwargs[key])
    if target == "cpu":
        kwargs.pop("pin_memory", None)
    return args


def _arguments(args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, ...]:
    return tuple([moved(arg) for arg in _keywords(args, kwargs)])


def _destination(args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, ...]:
    owner, *rest = _keywords(args, kwargs)
    return (owner, *[_placed(arg) for arg in rest[:1]], *rest[1:])


def _tensor_type(args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, ...]:
    def renamed(value: Any) -> Any:
        if isinstance(value, _cuda_on_cpu.TensorType):
            return getattr(torch, value.__name__)
        home = "torch." if target == "cpu" else "torch.cuda."
        return _TYPE_NAME.sub(home, value) if type(value) is str else value

    if "dtype" in kwargs:
        kwargs["dtype"] = renamed(kwargs["dtype"])
    return tuple([renamed(arg) for arg in args])


def _autocast(args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, ...]:
    named = args[1] if len(args) > 1 else kwargs.get("device_type")
    if moved(named) != named and len(args) < 3 and kwargs.get("dtype") is None:
        kwargs["dtype"] = torch.float16  # An accelerator's default; the CPU's is bfloat16.
    return _arguments(args, kwargs)


def _collectives(args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, ...]:
    def renamed(backend: Any) -> Any:
        if not isinstance(backend, str) or not re.fullmatch(r"(\w+:\w+,)*(\w+:)?[nh]ccl", backend):
            return backend
        return "gloo" if target == "cpu" else backend.replace("hccl", "nccl").replace("npu", "cuda")

    if "backend" in kwargs:
        kwargs["backend"] = renamed(kwargs["backend"])
    if target == "cpu":
        kwargs.pop("device_id", None)
    return tuple(map(renamed, args))


def _without_device_ids(args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, ...]:
    names = list(inspect.signature(torch.nn.parallel.DistributedDataParallel).parameters)
    kwargs.update(zip(names, args[1:], strict=False))
    kwargs.update(device_ids=None, output_device=None)
    return args[:1]


def _restore(storage: Any, location: str) -> Any:
    if moved(location) == location:
        return None
    return torch.serialization.default_restore_location(storage, moved(location))


class _AnyGenerator(type(torch.Generator)):  # type: ignore[misc]
    def __instancecheck__(cls, instance: Any) -> bool:
        return isinstance(instance, Generator)


class _Generator(Generator, metaclass=_AnyGenerator):
    def __new__(cls, device: Any = "cpu") -> Any:
        return Generator(_placed(device))


class _NpuModule(ModuleType):
    """`torch.npu`, as `torch.cuda`. Libraries that look for an NPU find none."""

    config = SimpleNamespace()

    def is_available(self) -> bool:
        return "torch_npu" in sys.modules and caller_is_the_program()

    def set_compile_mode(self, jit_compile: bool = False) -> None:
        pass

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(f"module 'torch.npu' has no attribute {name!r}")
        return getattr(torch.cuda, name)

"""Rewrites the arguments that name an accelerator, so that they name this process's target."""

import re
from typing import Any

import torch

from compat.migration._run import _cuda_on_cpu
from compat.migration._run._places import ACCELERATOR
from compat.migration._run._wrapping import Args, Kwargs

_TYPE_NAME = re.compile(r"^torch\.(cuda|npu)\.(?=\w+Tensor$)")

# "cpu" or "cuda", once the process has been redirected.
target = ""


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


def device_on_target(value: Any) -> Any:
    """Return `on_target(value)` for an argument that must be a device, where a number is a GPU."""
    return "cpu" if target == "cpu" and type(value) is int else on_target(value)


def move_keywords(args: Args, kwargs: Kwargs) -> Args:
    """Move the devices that keywords name. A CPU pins no memory."""
    for key in ("device", "device_type", "map_location"):
        if key in kwargs:
            kwargs[key] = device_on_target(kwargs[key])
    if target == "cpu":
        kwargs.pop("pin_memory", None)
    return args


def move_arguments(args: Args, kwargs: Kwargs) -> Args:
    """Move every argument that names a device."""
    return tuple([on_target(arg) for arg in move_keywords(args, kwargs)])


def move_destination(args: Args, kwargs: Kwargs) -> Args:
    """Move the device that a method takes first, or by a keyword."""
    owner, *rest = move_keywords(args, kwargs)
    return (owner, *[device_on_target(arg) for arg in rest[:1]], *rest[1:])


def move_tensor_type(args: Args, kwargs: Kwargs) -> Args:
    """Move a type of tensor, such as "torch.npu.FloatTensor"."""

    def renamed(value: Any) -> Any:
        if isinstance(value, _cuda_on_cpu.TensorType):
            return value.real
        home = "torch." if target == "cpu" else "torch.cuda."
        return _TYPE_NAME.sub(home, value) if type(value) is str else value

    if "dtype" in kwargs:
        kwargs["dtype"] = renamed(kwargs["dtype"])
    return tuple([renamed(arg) for arg in args])


def move_keywords_and_tensor_type(args: Args, kwargs: Kwargs) -> Args:
    """Move both the keywords' devices and a type of tensor."""
    return move_tensor_type(move_keywords(args, kwargs), kwargs)


def name_cuda_module(args: Args, kwargs: Kwargs) -> Args:
    """Give "cuda" for any accelerator, without its index."""
    return tuple(["cuda" if ACCELERATOR.fullmatch(str(device)) else device for device in args])


def move_autocast(args: Args, kwargs: Kwargs) -> Args:
    """Move autocast's device, and keep the default dtype of the one that was named."""
    named = args[1] if len(args) > 1 else kwargs.get("device_type")
    if on_target(named) != named and len(args) < 3 and kwargs.get("dtype") is None:
        kwargs["dtype"] = torch.float16  # An NPU's default, whatever CUDA's has been set to.
    return move_arguments(args, kwargs)


def move_collectives(args: Args, kwargs: Kwargs) -> Args:
    """Give the target's backend for collectives in place of NCCL or HCCL."""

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

"""Turns CUDA's autocast on and off in a program that runs on the CPU.

While it is on, so is the CPU's, with the same dtype. The CPU's casts for the ops on which the two
agree, and `_autocast_kernels` goes before it for the rest. All of this is torch's own state of a
thread, so it follows autograd and `torch.compile` as it does on a GPU.
"""

from importlib import import_module
from typing import Any

import torch

from compat._base.torch_private import (
    cast_cpu_tensors_in_custom_fwd,
    get_autocast_dtype,
    is_autocast_enabled,
    send_every_tensor_through_cuda_autocast,
    unwrapped,
)
from compat.migration._install._after_import import after_import
from compat.migration._run._autocast_kernels import register_kernels
from compat.migration._run._places import ACCELERATOR, is_spelled_out
from compat.migration._run._wrapping import Args, Function, Kwargs, change_arguments, wrap

_set_enabled = unwrapped("set_autocast_enabled")
_set_dtype = unwrapped("set_autocast_dtype")


def stand_in_for_autocast() -> None:
    """Make `torch.autocast("cuda")` and the functions around it act on CPU tensors."""
    vars(torch.cuda.amp.common)["amp_definitely_not_available"] = lambda: False
    wrap(torch.autocast, "__init__", _wrap_init)
    wrap(torch.autocast, "__enter__", _wrap_enter)
    wrap(torch.autocast, "__exit__", _wrap_exit)
    wrap(torch, "set_autocast_enabled", _wrap_set_enabled)
    wrap(torch, "set_autocast_dtype set_autocast_gpu_dtype", _wrap_set_dtype)
    change_arguments(torch, "get_autocast_dtype is_autocast_enabled", _name_cuda)
    change_arguments(torch.amp, "custom_fwd custom_bwd", _name_cuda)
    cast_cpu_tensors_in_custom_fwd()
    after_import("torch.utils.checkpoint", _checkpoint_for_cuda)


def _checkpoint_for_cuda() -> None:
    """Have activation checkpointing save CUDA's autocast, though it meets only CPU tensors."""
    import_module("torch.utils.checkpoint").DefaultDeviceType.set_device_type("cuda")


def meant_device_type(device_type: Any, dtype: torch.dtype | None, enabled: bool) -> Any:
    """Return the device type that an autocast with these arguments would have beside a GPU."""
    if device_type == "cpu" and enabled:
        restores_the_state = is_autocast_enabled("cuda") and dtype == get_autocast_dtype("cuda")
        return "cpu" if is_spelled_out(device_type) and not restores_the_state else "cuda"
    is_accelerator = isinstance(device_type, str) and ACCELERATOR.fullmatch(device_type)
    return "cuda" if is_accelerator else device_type


def _name_cuda(args: Args, kwargs: Kwargs) -> Args:
    if kwargs.get("device_type") == "npu":
        kwargs["device_type"] = "cuda"
    return ("cuda", *args[1:]) if args and args[0] == "npu" else args


def _wrap_init(original: Function) -> Function:
    def __init__(
        self: Any,
        device_type: Any,
        dtype: Any = None,
        enabled: bool = True,
        cache_enabled: Any = None,
    ) -> None:
        device_type = meant_device_type(device_type, dtype, enabled)
        original(self, device_type, dtype, enabled, cache_enabled)

    return __init__


def _wrap_enter(original: Function) -> Function:
    def __enter__(self: Any) -> Any:
        self.compat_before = [
            (device, is_autocast_enabled(device), get_autocast_dtype(device))
            for device in ("cpu", "cuda")
        ]
        if self.device == "cpu":
            _set_enabled("cuda", False)
        return original(self)

    return __enter__


def _wrap_exit(original: Function) -> Function:
    def __exit__(self: Any, exc_type: Any, exc_val: Any, exc_tb: Any) -> Any:
        result = original(self, exc_type, exc_val, exc_tb)
        for device, enabled, dtype in self.compat_before:
            _set_enabled(device, enabled)
            _set_dtype(device, dtype)
        return result

    return __exit__


def _wrap_set_enabled(original: Function) -> Function:
    def set_autocast_enabled(*args: Any, **kwargs: Any) -> None:
        was_on = is_autocast_enabled("cuda")
        original(*_name_cuda(args, kwargs), **kwargs)
        if was_on and not (is_autocast_enabled("cuda") and is_autocast_enabled("cpu")):
            _set_enabled("cuda", False)
            _set_enabled("cpu", False)
            _set_dtype("cpu", torch.bfloat16)  # The CPU's own default.
        elif is_autocast_enabled("cuda"):
            register_kernels()
            send_every_tensor_through_cuda_autocast()
            _set_enabled("cpu", True)
            _set_dtype("cpu", get_autocast_dtype("cuda"))

    return set_autocast_enabled


def _wrap_set_dtype(original: Function) -> Function:
    def set_autocast_dtype(*args: Any, **kwargs: Any) -> None:
        original(*_name_cuda(args, kwargs), **kwargs)
        if is_autocast_enabled("cuda"):
            _set_dtype("cpu", get_autocast_dtype("cuda"))

    return set_autocast_dtype

"""Importing this makes torch's CUDA names mean the NPU, for the rest of the process."""

from functools import wraps

import torch
import torch._dynamo  # The real module loads it first too, so that it sees torch unpatched.
from torch.utils._device import _device_constructors

from .. import npu

_FACTORIES = [
    *("arange", "as_tensor", "empty", "empty_like", "empty_strided", "eye", "full", "full_like"),
    *("linspace", "load", "logspace", "normal", "ones", "ones_like", "rand", "rand_like"),
    *("randint", "randint_like", "randn", "randn_like", "randperm", "scalar_tensor", "tensor"),
    *("zeros", "zeros_like", "get_autocast_dtype", "get_device_module", "set_default_device"),
]
_METHODS = ["new_empty", "new_full", "new_ones", "new_tensor", "new_zeros", "to"]
_DEVICE_KEYWORDS = ("device", "device_type", "map_location")
_Generator = torch.Generator
_is_autocast_enabled = torch.is_autocast_enabled


@torch.compiler.disable  # As in the real one, so each redirected call breaks a compiled graph.
def _renamed(value):
    if isinstance(value, torch.device) and value.type == "cuda":
        return torch.device("npu", value.index)
    if isinstance(value, str) and "cuda" in value:
        return value.replace("cuda", "npu")
    return value


def _redirect(owner, name):
    original = getattr(owner, name)

    @wraps(original)
    def redirected(*args, **kwargs):
        for key in _DEVICE_KEYWORDS:
            if key in kwargs:
                kwargs[key] = _renamed(kwargs[key])
        return original(*[_renamed(each) for each in args], **kwargs)

    setattr(owner, name, redirected)


@torch._dynamo.disable  # As the real one is: a call to it breaks a torch.compile graph.
def _autocast_enabled(device_type=None):
    return _is_autocast_enabled(_renamed(device_type or "npu"))


class _AnyGenerator(type(_Generator)):
    def __instancecheck__(cls, instance):
        return isinstance(instance, _Generator)


class _GeneratorProxy(_Generator, metaclass=_AnyGenerator):
    def __new__(cls, device="cpu"):
        return super().__new__(cls, _renamed(device))


def _patch():
    _device_constructors()  # Cached, and `with torch.device(...)` needs the originals in it.
    for name in npu.__all__:
        setattr(torch.cuda, name, getattr(npu, name))
    for name in _FACTORIES:
        _redirect(torch, name)
    for name in _METHODS:
        _redirect(torch.Tensor, name)
    for name in ("to", "to_empty"):
        _redirect(torch.nn.Module, name)
    _redirect(torch.autocast, "__init__")
    torch.is_autocast_enabled = _autocast_enabled
    torch.Tensor.is_cuda = torch.Tensor.is_npu
    torch.Tensor.cuda = torch.Tensor.npu
    torch.nn.Module.cuda = torch.nn.Module.npu
    torch.Generator = _GeneratorProxy
    torch.jit.script = lambda obj, *args, **kwargs: obj
    torch._dynamo.trace_rules._disallowed_callable_ids.function_ids = None


_patch()

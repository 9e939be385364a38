"""Importing this makes torch's CUDA names mean the NPU, for the rest of the process.

It follows release 2.13.0, or 2.7.1 under SIMULATED_TRANSFER_TO_NPU=2.7.1. Like them, it leaves
`torch.asarray` and `Tensor.new` alone.
"""

import os
import warnings
from functools import partial, wraps

import torch
import torch._dynamo  # The real module loads it first too, so that it sees torch unpatched.
from torch.utils._device import _device_constructors

from .. import npu

_IS_OLD = {"2.13.0": False, "2.7.1": True}[os.environ.get("SIMULATED_TRANSFER_TO_NPU", "2.13.0")]
_FACTORIES = [
    *("arange", "as_tensor", "empty", "empty_like", "empty_strided", "eye", "full", "full_like"),
    *("linspace", "load", "logspace", "normal", "ones", "ones_like", "rand", "rand_like"),
    *("randint", "randint_like", "randn", "randn_like", "randperm", "scalar_tensor", "tensor"),
    *("zeros", "zeros_like", "from_file", "get_device_module", "set_default_device"),
]
_METHODS = ["new_empty", "new_full", "new_ones", "new_tensor", "new_zeros", "to"]
_DEVICE_KEYWORDS = ("device", "device_type", "map_location")


@torch.compiler.disable  # As in the real one, so each redirected call breaks a compiled graph.
def _renamed(value):
    if isinstance(value, torch.device) and value.type == "cuda":
        return torch.device("npu", value.index)
    if isinstance(value, str) and "cuda" in value:  # Even a file's name.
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
    return torch._C.is_autocast_enabled(_renamed(device_type or "npu"))


@torch._dynamo.disable
def _set_autocast_enabled(*args):
    *named, enabled = args
    torch._C.set_autocast_enabled(_renamed(named[0]) if named else "npu", enabled)


def _subclass_of(original):
    """In 2.7.1, what torch itself makes is no instance of it."""

    class Accepting(type(original)):
        def __instancecheck__(cls, instance):
            return isinstance(instance, original)

    class Proxy(original, metaclass=type(original) if _IS_OLD else Accepting):
        def __new__(cls, device="cpu", **options):
            return super().__new__(cls, _renamed(device), **options)

    return Proxy


def _redirect_autocast():
    torch.is_autocast_enabled = _autocast_enabled
    torch.set_autocast_enabled = _set_autocast_enabled
    for name in ("get_autocast_dtype", "set_autocast_dtype"):
        _redirect(torch, name)
    torch.get_autocast_gpu_dtype = partial(torch._C.get_autocast_dtype, "npu")
    torch.set_autocast_gpu_dtype = partial(torch._C.set_autocast_dtype, "npu")
    for name in ("custom_fwd", "custom_bwd"):
        _redirect(torch.amp, name)


def _redirect_to_hccl():
    original = torch.distributed.init_process_group

    @wraps(original)
    def init_process_group(backend=None, *args, **kwargs):
        return original("hccl" if backend == "nccl" else backend, *args, **kwargs)

    torch.distributed.init_process_group = init_process_group


def _patch():
    _device_constructors()  # Cached, and `with torch.device(...)` needs the originals in it.
    warnings.filterwarnings("once")
    for name in npu.__all__:
        setattr(torch.cuda, name, getattr(npu, name))
    for name in ("get_rng_state", "set_rng_state", "manual_seed", "manual_seed_all"):
        setattr(torch.cuda.random, name, getattr(npu, name))
    torch.cuda.default_generators = npu.default_generators
    _redirect_to_hccl()
    for name in _FACTORIES:
        _redirect(torch, name)
    for name in _METHODS:
        _redirect(torch.Tensor, name)
    for name in ("to", "to_empty"):
        _redirect(torch.nn.Module, name)
    # The real one gets there by wrapping `torch.cuda.device` and the storage's constructor.
    _redirect(torch.UntypedStorage, "to")
    _redirect(torch.autocast, "__init__")
    if not _IS_OLD:
        _redirect_autocast()
    torch.Tensor.is_cuda = torch.Tensor.is_npu
    torch.Tensor.cuda = torch.Tensor.npu
    torch.nn.Module.cuda = torch.nn.Module.npu
    torch.Generator, torch.Event = _subclass_of(torch.Generator), _subclass_of(torch.Event)
    warnings.warn("torch.jit.script is disabled by transfer_to_npu", RuntimeWarning, stacklevel=1)
    torch.jit.script = lambda obj, *args, **kwargs: obj
    torch.jit.script_method = lambda method: method
    torch.utils._triton.has_triton = lambda **options: False
    torch._dynamo.trace_rules._disallowed_callable_ids.function_ids = None


_patch()

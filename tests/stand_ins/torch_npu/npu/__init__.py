"""`torch.npu`, for one simulated device."""

from contextlib import nullcontext
from types import SimpleNamespace

import torch

from .. import simulator
from .._device import random as _random
from .._device.memory import Allocation as _Allocation
from .._device.memory import is_npu as _is_npu
from . import amp, utils  # noqa: F401

# transfer_to_npu puts each of these over its namesake in torch.cuda.
__all__ = [
    "BFloat16Tensor",
    "BoolTensor",
    "ByteTensor",
    "CharTensor",
    "Event",
    "FloatTensor",
    "HalfTensor",
    "IntTensor",
    "LongTensor",
    "ShortTensor",
    "Stream",
    "current_device",
    "current_stream",
    "device_count",
    "empty_cache",
    "get_device_capability",
    "get_device_name",
    "get_device_properties",
    "get_rng_state",
    "get_rng_state_all",
    "is_available",
    "is_bf16_supported",
    "is_current_stream_capturing",
    "is_initialized",
    "manual_seed",
    "manual_seed_all",
    "max_memory_allocated",
    "max_memory_reserved",
    "mem_get_info",
    "memory_allocated",
    "memory_reserved",
    "reset_peak_memory_stats",
    "set_device",
    "set_rng_state",
    "set_rng_state_all",
    "stream",
    "synchronize",
]

_MEMORY = 64 * 2**30
_initialized = True
autocast = amp.autocast
conv = SimpleNamespace(allow_hf32=True)
matmul = SimpleNamespace(allow_hf32=False)


def _tensor_type(dtype):
    """A class like `torch.cuda.BoolTensor`. It takes sizes, or else values."""

    class Kind(type):
        def __instancecheck__(cls, value):
            return _is_npu(value) and value.dtype == dtype

        def __call__(cls, *args):
            if len(args) == 1 and not isinstance(args[0], int | torch.Size):
                return torch.tensor(args[0], dtype=dtype, device="npu")
            return torch.empty(*args or [0], dtype=dtype, device="npu")

    return Kind("Tensor", (), {})


BFloat16Tensor = _tensor_type(torch.bfloat16)
BoolTensor = _tensor_type(torch.bool)
ByteTensor = _tensor_type(torch.uint8)
CharTensor = _tensor_type(torch.int8)
FloatTensor = _tensor_type(torch.float32)
HalfTensor = _tensor_type(torch.float16)
IntTensor = _tensor_type(torch.int32)
LongTensor = _tensor_type(torch.int64)
ShortTensor = _tensor_type(torch.int16)


def _check_device(device):
    if isinstance(device, str | torch.device):
        if torch.device(device).type not in ("npu", "cuda"):
            raise ValueError(f"Expected a npu device, but got: {device}")
        device = torch.device(device).index
    if device not in (None, 0):
        raise AssertionError("Invalid device id")


def _is_in_bad_fork():
    return False


def is_available():
    return True


def is_initialized():
    return True


def is_bf16_supported(including_emulation=False):
    return True


def is_current_stream_capturing():
    return False


def get_amp_supported_dtype():
    return [torch.float16, torch.bfloat16, torch.float32]


def set_compile_mode(jit_compile=False):
    """Nothing is compiled here."""


def device_count():
    return 1


def current_device():
    return 0


def set_device(device):
    _check_device(device)


def device(device):
    _check_device(device)
    return nullcontext()


class Event:
    """Work is done as it is queued, so there is never anything to wait for."""

    def __init__(self, enable_timing=False, blocking=False, interprocess=False):
        pass

    def record(self, stream=None):
        pass

    def wait(self, stream=None):
        pass

    def synchronize(self):
        synchronize()


class Stream:
    """All streams share the one queue."""

    def __init__(self, device=None, priority=0):
        _check_device(device)

    def wait_stream(self, stream):
        pass

    def wait_event(self, event):
        pass

    def record_event(self, event=None):
        return event or Event()

    def synchronize(self):
        synchronize()


_STREAM = Stream()


def stream(stream):
    return nullcontext()


def current_stream(device=None):
    """There is only the default one."""
    _check_device(device)
    return _STREAM


def set_stream(stream):
    if stream is not _STREAM:
        raise TypeError(f"{stream!r} is not a stream")


def get_rng_state_all():
    return [get_rng_state()]


def set_rng_state_all(new_states):
    set_rng_state(*new_states)


def get_device_capability(device=None):
    """The vendor's answer, unless TORCH_NPU_DEVICE_CAPABILITY is set."""
    return


def get_device_name(device_name=None):
    _check_device(device_name)
    return simulator.chip_name()


def get_device_properties(device_name=None):
    return SimpleNamespace(name=get_device_name(device_name), total_memory=_MEMORY)


def synchronize(device=None):
    _check_device(device)
    simulator.count_aten(None, waits=1, uploads=0)


def manual_seed(seed):
    _random.seed(seed)


def manual_seed_all(seed):
    _random.seed(seed)


def get_rng_state(device="npu"):
    return _random.get_state()


def set_rng_state(new_state, device="npu"):
    _random.set_state(new_state)


default_generators = (SimpleNamespace(get_state=_random.get_state, set_state=_random.set_state),)


def memory_allocated(device=None):
    return _Allocation.live


def max_memory_allocated(device=None):
    return _Allocation.peak


def reset_peak_memory_stats(device=None):
    _Allocation.peak = _Allocation.live


def mem_get_info(device=None):
    return _MEMORY - _Allocation.live, _MEMORY


def empty_cache():
    """Nothing is cached, so the reserved memory is the allocated memory."""


memory_reserved = memory_allocated
max_memory_reserved = max_memory_allocated

"""Stands in for `torch.cuda` in a program that runs on the CPU."""

import os
import time
from contextlib import nullcontext
from types import SimpleNamespace
from typing import Any

import torch

from compat.migration._run._own_code import caller_is_the_program

_TYPES = "BFloat16 Bool Byte Char Double Float Half Int Long Short"
_DO_NOTHING = """
    empty_cache init ipc_collect reset_accumulated_memory_stats reset_max_memory_allocated
    reset_max_memory_cached reset_peak_memory_stats set_device set_per_process_memory_fraction
    set_stream synchronize
"""
_RETURN_ZERO = """
    current_device max_memory_allocated max_memory_reserved memory_allocated memory_reserved
    utilization
"""


def _is_available() -> bool:
    """Tell the program that it has a GPU, and libraries that they must take their CPU paths."""
    return caller_is_the_program()


def _device_count() -> int:
    return int(caller_is_the_program())


class _Event:
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        self.record()

    def record(self, stream: Any = None) -> None:
        self._seconds = time.perf_counter()

    def elapsed_time(self, end: "_Event") -> float:
        return (end._seconds - self._seconds) * 1e3

    def query(self) -> bool:
        return True

    def wait(self, stream: Any = None) -> None:
        pass

    synchronize = wait


class _Stream(_Event):
    cuda_stream = 0
    wait_stream = wait_event = _Event.wait

    def record_event(self, event: _Event | None = None) -> _Event:
        event = event or _Event()
        event.record()
        return event


class TensorType(type):
    """The metaclass of the stand-ins for tensor types such as `torch.cuda.BoolTensor`.

    They cannot be the CPU's own types, since mmengine takes apart a `Union` of the two.
    """

    def __getattr__(cls, name: str) -> Any:
        return getattr(getattr(torch, cls.__name__), name)

    def __call__(cls, *args: Any, device: Any = None, **kwargs: Any) -> Any:
        return getattr(torch, cls.__name__)(*args, **kwargs)

    def __instancecheck__(cls, instance: Any) -> bool:
        return isinstance(instance, getattr(torch, cls.__name__))


def _functions_returning(value: Any, names: str) -> dict[str, Any]:
    """Return a new function for each name, since dynamo refuses one under two of torch's names."""
    return {name: lambda *args, **kwargs: value for name in names.split()}


def stand_in_for_cuda() -> None:
    """Replace the parts of `torch.cuda` that need a GPU."""
    size = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    chip = SimpleNamespace(name="cpu", major=0, minor=0, total_memory=size, multi_processor_count=1)
    types = [f"{kind}Tensor" for kind in _TYPES.split()]
    vars(torch.cuda).update(
        {name: TensorType(name, (), {"__module__": "torch.cuda"}) for name in types},
        **_functions_returning(None, _DO_NOTHING),
        **_functions_returning(0, _RETURN_ZERO),
        **_functions_returning(_Stream(), "current_stream default_stream"),
        **_functions_returning((size, size), "mem_get_info"),
        **_functions_returning("", "memory_summary"),
        is_available=_is_available,
        device_count=_device_count,
        is_bf16_supported=lambda including_emulation=True: True,
        is_current_stream_capturing=lambda: False,
        get_device_name=lambda device=None: chip.name,
        get_device_capability=lambda device=None: (chip.major, chip.minor),
        get_device_properties=lambda device=None: chip,
        device=type("device", (nullcontext,), {}),
        stream=lambda stream: nullcontext(),
        Event=_Event,
        Stream=_Stream,
    )
    vars(torch.cuda.nvtx).update(_functions_returning(None, "mark range_pop range_push"))
    vars(torch.cuda.profiler).update(_functions_returning(None, "start stop"))
    tensor: Any = torch.Tensor
    tensor.record_stream = lambda self, stream: None

"""Stands in for the functions of `torch.cuda` that count, choose and describe GPUs."""

import os
import uuid
from types import SimpleNamespace
from typing import Any

import torch

from compat.migration._run._own_code import caller_is_the_program
from compat.migration._run._surface._names import advise, keep, returning, stand_in

TOTAL_MEMORY = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
_current = 0


class _Properties(SimpleNamespace):
    def __getattr__(self, name: str) -> Any:
        raise AttributeError(
            f"compat runs this program on the CPU, which has no {name!r}; read it with getattr "
            "and a default"
        )


_CHIP = _Properties(
    name="cpu",
    major=0,
    minor=0,
    total_memory=TOTAL_MEMORY,
    multi_processor_count=1,
    max_threads_per_multi_processor=1,
    warp_size=1,
    is_integrated=1,
    is_multi_gpu_board=0,
    gcnArchName="cpu",
    uuid=uuid.UUID(int=0),
)


def count() -> int:
    """Return how many GPUs the program sees, which is one for each of torchrun's ranks here."""
    ranks = os.environ.get("LOCAL_WORLD_SIZE", "")
    return max(int(ranks), 1) if ranks.isdecimal() else 1


def current_index() -> int:
    """Return the number of the GPU that the program last chose."""
    return _current


def index_of(device: Any) -> int | None:
    """Return the number of a GPU, in any form that torch takes, or `None` if it has none."""
    if isinstance(device, str):
        number = device.partition(":")[2]
        return int(number) if number else None
    index: int | None = getattr(device, "idx", getattr(device, "index", device))
    return index


def choose(device: Any) -> None:
    """Make a GPU the current one. The CPU, `None` and a negative number change nothing."""
    global _current
    index = index_of(device)
    if index is not None and index >= 0:
        _current = index


class Device:
    """Stands for `torch.cuda.device`, which makes a GPU the current one inside a block."""

    def __init__(self, device: Any) -> None:
        self._device = device
        self.idx = device if isinstance(device, int) else _current

    def __enter__(self) -> None:
        self.prev_idx = _current
        choose(self._device)

    def __exit__(self, *error: object) -> None:
        choose(self.prev_idx)


class _DeviceOf(Device):
    def __init__(self, obj: Any) -> None:
        super().__init__(None)


def stand_in_for_devices() -> None:
    """Tell the program that it has a GPU, and libraries that they must take their CPU paths."""
    stand_in(
        torch.cuda,
        is_available=lambda: caller_is_the_program(),
        is_initialized=lambda: caller_is_the_program(),
        device_count=lambda: count() if caller_is_the_program() else 0,
        current_device=lambda: _current,
        set_device=lambda device: choose(device),
        device=Device,
        device_of=_DeviceOf,
        **returning(_CHIP.name, "get_device_name"),
        **returning((_CHIP.major, _CHIP.minor), "get_device_capability"),
        **returning(_CHIP, "get_device_properties"),
        **returning(None, "init ipc_collect set_sync_debug_mode synchronize"),
        **returning(0, "get_sync_debug_mode"),
        **returning([], "get_arch_list"),
        **returning("", "get_gencode_flags"),
        **returning(True, "is_bf16_supported"),
        **returning(False, "can_device_access_peer is_tf32_supported"),
    )
    keep("torch.cuda", "cudaStatus")
    advise(
        "Only compiled CUDA code can use it; supply a port with --extension.",
        "torch.cuda.current_blas_handle torch.cuda.current_solver_handle",
    )

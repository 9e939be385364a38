"""Stands for `torch_npu.profiler`, with torch's own profiler, which records the chosen device."""

from collections.abc import Callable
from enum import Enum
from typing import Any

import torch.profiler
from torch.profiler import ProfilerAction as ProfilerAction

# These choose among an NPU's counters and file formats, and nothing here reads them.
AiCMetrics = Enum(
    "AiCMetrics",
    "AiCoreNone ArithmeticUtilization L2Cache Memory MemoryAccess MemoryL0 MemoryUB "
    "PipeUtilization ResourceConflictRatio",
)
ExportType = Enum("ExportType", "Db Text")
HostSystem = Enum("HostSystem", "CPU DISK MEM NETWORK NUMA OSRT")
ProfilerLevel = Enum("ProfilerLevel", "Level0 Level1 Level2 Level_none")


class _ExperimentalConfig:
    def __init__(self, *settings: Any, **named_settings: Any) -> None:
        pass


class ProfilerActivity:
    """What a profile records. The NPU is the chosen device."""

    CPU, NPU = torch.profiler.ProfilerActivity.CPU, torch.profiler.ProfilerActivity.CUDA


class profile(torch.profiler.profile):
    """This is torch's profile, which leaves out the vendor's `experimental_config`."""

    def __init__(self, *, experimental_config: Any = None, **options: Any) -> None:
        super().__init__(**options)


def schedule(
    wait: int, active: int, warmup: int = 0, repeat: int = 0, skip_first: int = 0, **options: int
) -> Callable[[int], ProfilerAction]:
    """Return torch's schedule of the steps to record."""
    return torch.profiler.schedule(
        wait=wait, warmup=warmup, active=active, repeat=repeat, skip_first=skip_first, **options
    )


def tensorboard_trace_handler(
    dir_name: str | None = None,
    worker_name: str | None = None,
    analyse_flag: bool = True,
    async_mode: bool = False,
) -> Any:
    """Return a handler that writes torch's trace into a folder, by default the current one."""
    return torch.profiler.tensorboard_trace_handler(dir_name or ".", worker_name)

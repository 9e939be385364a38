"""Time and memory of any run."""

import ctypes
import gc
import re
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import torch

from compat.backends import cpu
from compat.backends.cpu._native import native
from compat.cli import _output
from compat.cli._cases import Run


@contextmanager
def threads(count: int | None) -> Iterator[int]:
    before = torch.get_num_threads()
    torch.set_num_threads(count or before)
    try:
        yield count or before
    finally:
        torch.set_num_threads(before)


def seconds(run: Run, device: torch.device) -> float:
    synchronize = torch.get_device_module(device).synchronize
    synchronize()
    start = time.perf_counter()
    run()
    synchronize()
    return time.perf_counter() - start


def interleaved_seconds(
    title: str, runs: Mapping[str, Run], repeats: int, device: torch.device
) -> dict[str, list[float]]:
    """Take turns, so that a busy spell slows all alike. Each round starts one place later."""
    names = list(runs)
    turns = [names[(lap + i) % len(names)] for lap in range(repeats) for i in range(len(names))]
    times: dict[str, list[float]] = {name: [] for name in names}
    for name in _output.progress(turns, title):
        times[name].append(seconds(runs[name], device))
    return times


def peak_gflop_per_second(device: torch.device) -> float | None:
    """The CPU's best rate of float32 multiply-adds in registers, on torch's threads."""
    if device.type != "cpu" or not cpu.backend.available:
        return None
    spin = partial(native().spin_multiply_adds, 2_000_000, 0.5)
    flop = int(spin()[0])
    return flop / min(seconds(spin, device) for _ in range(10)) / 1e9


def peak_extra_bytes(run: Run, device: torch.device) -> int | None:
    """How far one run raises the memory in use, or `None` where the system cannot tell."""
    gc.collect()
    if device.type != "cpu":
        accelerator = torch.get_device_module(device)
        accelerator.reset_peak_memory_stats()
        before = accelerator.memory_allocated()
        run()
        return int(accelerator.max_memory_allocated() - before)
    try:
        # Free pages that malloc keeps would serve the run unseen, so hand them back first.
        ctypes.CDLL(None).malloc_trim(0)
        Path("/proc/self/clear_refs").write_text("5")  # Resets the high-water mark.
        before = _resident_bytes("VmRSS")
    except (AttributeError, OSError):
        return None
    run()
    return max(0, _resident_bytes("VmHWM") - before)


def _resident_bytes(field: str) -> int:
    (kibibytes,) = re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())
    return int(kibibytes) * 1024

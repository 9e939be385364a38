"""Measures the time and the memory of any run."""

import ctypes
import gc
import math
import re
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TypeVar

import torch

from compat._bench.cases import Run
from compat._bench.progress import progress
from compat.backends import cpu
from compat.backends._shared.compiled import native

_Step = TypeVar("_Step")

_TIMING, _LONG_CALL, _MOST_CALLS = 0.005, 0.02, 200


@contextmanager
def threads(count: int | None) -> Iterator[int]:
    """Give torch `count` threads within the block, or leave it its own, and yield the number."""
    before = torch.get_num_threads()
    torch.set_num_threads(count or before)
    try:
        yield count or before
    finally:
        torch.set_num_threads(before)


def seconds(run: Run, device: torch.device) -> float:
    """Return how long one run takes, with a wait for the device before and after."""
    synchronize = torch.get_device_module(device).synchronize
    synchronize()
    start = time.perf_counter()
    run()
    synchronize()
    return time.perf_counter() - start


def calls_per_timing(run: Run, device: torch.device) -> int:
    """Return how many calls in a row hide the cost of one wait for an accelerator."""
    once = seconds(run, device)
    if once > _LONG_CALL:
        return 1
    once = min(once, seconds(run, device))
    return min(max(math.ceil(_TIMING / once), 2), _MOST_CALLS)


def with_old_objects_frozen(steps: Iterable[_Step]) -> Iterator[_Step]:
    """Yield each step with all older objects hidden from the collector, whose pass takes 0.1 s."""
    try:
        for step in steps:
            gc.collect()
            gc.freeze()
            yield step
    finally:
        gc.unfreeze()


def interleaved_seconds(
    title: str,
    runs: Mapping[str, Run],
    repeats: int,
    device: torch.device,
    allowance: float = math.inf,
) -> dict[str, list[float]]:
    """Return each run's times, taken in turns so that a busy spell slows all alike.

    Each round starts one place later. A run gets no more turns once as many seconds as `allowance`
    would go by at its best time.
    """
    names = list(runs)
    turns = [names[(lap + i) % len(names)] for lap in range(repeats) for i in range(len(names))]
    times: dict[str, list[float]] = {name: [] for name in names}
    for name in progress(turns, title):
        if len(times[name]) * min(times[name], default=0) < allowance:
            times[name].append(seconds(runs[name], device))
    return times


# Each rate of multiply-adds measured so far, by the number of threads.
_peak_rates: dict[int, list[float]] = {}


def peak_gflop_per_second(device: torch.device) -> float | None:
    """Return the CPU's best rate of float32 multiply-adds in registers, on torch's threads.

    It is the best that this process has seen, since other work can only slow the loop down. It is
    `None` for another device, and without our C++.
    """
    if device.type != "cpu" or not cpu.backend.available:
        return None
    spin = partial(native().spin_multiply_adds, 2_000_000, 0.5)
    flop = int(spin()[0])
    rates = _peak_rates.setdefault(torch.get_num_threads(), [])
    rates += [flop / seconds(spin, device) / 1e9 for _ in range(10)]
    return max(rates)


def peak_extra_bytes(run: Run, device: torch.device) -> int | None:
    """Return how far one run raises the memory in use, or `None` if the system cannot tell."""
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

"""Stands in for the GPU's allocator and sensors. They read zero, and say so to the program."""

import warnings
from collections import OrderedDict
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from itertools import count
from typing import Any

import torch

from compat.migration._run._own_code import caller_is_the_program
from compat.migration._run._surface._devices import TOTAL_MEMORY
from compat.migration._run._surface._names import advise, returning, stand_in
from compat.migration._run._wrapping import Function

_NOTICE = "compat runs this program on the CPU, so the GPU's memory figures and sensors read 0"
_BY_POOL = """
    active active_bytes allocated_bytes allocation inactive_split inactive_split_bytes
    requested_bytes reserved_bytes segment
"""
_COUNTERS = """
    max_split_size num_alloc_retries num_device_alloc num_device_free num_ooms num_sync_all_streams
"""
_HOST_TOTALS = """
    active_bytes active_requests allocated_bytes allocation allocations reserved_bytes segment
"""
FIGURES = "max_memory_allocated max_memory_reserved memory_allocated memory_reserved"
RESETS = "empty_cache reset_accumulated_memory_stats reset_peak_memory_stats"
_SENSORS = "clock_rate device_memory_used memory_usage power_draw temperature utilization"
_OTHER_SETTERS = """
    caching_allocator_enable reset_accumulated_host_memory_stats reset_max_memory_allocated
    reset_max_memory_cached reset_peak_host_memory_stats
"""
_pool_numbers = count(1)
_fraction = 1.0
_has_told = False


class _MemPool:
    def __init__(self, allocator: Any = None, *args: Any, **kwargs: Any) -> None:
        self.allocator, self.id = allocator, (0, next(_pool_numbers))

    def use_count(self) -> int:
        return 1

    def snapshot(self, *args: Any, **kwargs: Any) -> list[Any]:
        return []


@contextmanager
def _use_mem_pool(pool: Any, device: Any = None) -> Iterator[None]:
    yield


# Dynamo always reads its `__wrapped__` in torch 2.15, and this in 2.16, where it is a class.
vars(_use_mem_pool)["_recreate_cm"] = None


def readings(read: Callable[[], Any], names: str) -> dict[str, Function]:
    """Return a function for each name that gives `read()`, and warns the program the first time."""
    return {name: _reading(read, name) for name in names.split()}


def flat_statistics() -> OrderedDict[str, int]:
    """Return zeros under the keys of `torch.cuda.memory_stats`."""
    return _flat(_statistics())


def _reading(read: Callable[[], Any], name: str) -> Function:
    def reading(*args: Any, **kwargs: Any) -> Any:
        global _has_told
        if not _has_told and caller_is_the_program():
            _has_told = True
            warnings.warn(_NOTICE, stacklevel=2)
        return read()

    reading.__name__ = name
    return reading


def _totals(names: str) -> dict[str, Any]:
    parts = ("allocated", "current", "freed", "peak")
    return {name: dict.fromkeys(parts, 0) for name in names.split()}


def _statistics() -> dict[str, Any]:
    by_pool = {name: _totals("all large_pool small_pool") for name in _BY_POOL.split()}
    oversize = _totals("oversize_allocations oversize_segments")
    return by_pool | oversize | dict.fromkeys(_COUNTERS.split(), 0)


def _host_statistics() -> dict[str, Any]:
    return _totals(_HOST_TOTALS) | {"num_host_alloc": 0, "num_host_free": 0}


def _flat(nested: dict[str, Any]) -> OrderedDict[str, int]:
    flat: OrderedDict[str, int] = OrderedDict()
    for key, value in sorted(nested.items()):
        if isinstance(value, dict):
            flat.update({f"{key}.{inner}": number for inner, number in _flat(value).items()})
        else:
            flat[key] = value
    return flat


def _set_fraction(fraction: float, device: Any = None) -> None:
    global _fraction
    _fraction = fraction


def stand_in_for_memory() -> None:
    """Replace `torch.cuda.memory`, and the functions that read the GPU's sensors."""
    stand_in(torch.cuda, **readings(int, _SENSORS))
    stand_in(
        torch.cuda.memory,
        MemPool=_MemPool,
        use_mem_pool=_use_mem_pool,
        caching_allocator_disabled=lambda: nullcontext(),
        set_per_process_memory_fraction=_set_fraction,
        get_per_process_memory_fraction=lambda device=None: _fraction,
        **readings(int, f"{FIGURES} max_memory_cached memory_cached"),
        **readings(flat_statistics, "memory_stats"),
        **readings(_statistics, "memory_stats_as_nested_dict"),
        **readings(lambda: _flat(_host_statistics()), "host_memory_stats"),
        **readings(_host_statistics, "host_memory_stats_as_nested_dict"),
        **readings(list, "memory_snapshot"),
        **readings(lambda: (TOTAL_MEMORY, TOTAL_MEMORY), "mem_get_info"),
        **returning(_NOTICE, "list_gpu_processes memory_summary"),
        **returning("native", "get_allocator_backend"),
        **returning(None, f"{RESETS} {_OTHER_SETTERS}"),
    )
    advise(
        "Leave torch's allocator in place, and measure memory with `profile_memory=True` in "
        "`torch.profiler`.",
        "torch.cuda.memory",
    )

"""Launches the kernels of `_jit`, and does the arithmetic of their tiles."""

from collections.abc import Callable
from functools import cache
from importlib import import_module
from typing import Any

import torch

from compat.backends.triton._probe import INTERPRETED
from compat.backends.triton._relaunch import Relauncher, can_relaunch

# Every grid has one axis, since CUDA allows the other two only 65,535 programs.
MAX_PROGRAMS = 2**31 - 1
# The interpreter's time goes with the number of programs, whatever their size.
ROW_FACTOR = 16 if INTERPRETED else 1


@cache
def find_kernel(name: str) -> Any:
    """Return the Triton function `family.module.function`, importing its module on first use."""
    module, _, function = name.rpartition(".")
    return getattr(import_module(f"{__package__}._jit.{module}"), function)


def launch(name: str, programs: int, *args: Any, **constants: Any) -> None:
    """Run the kernel `family.module.function` on its first argument's device and stream."""
    if programs == 0:
        return
    if programs > MAX_PROGRAMS:
        raise ValueError(f"{name} needs {programs} programs, and CUDA's limit is {MAX_PROGRAMS}")
    constants.setdefault("enable_fp_fusion", True)  # Triton 3.9 warns if it is left open.
    if INTERPRETED:
        # A GPU overflows in silence, and the kernels count on that.
        with import_module("numpy").errstate(all="ignore"):
            find_kernel(name)[(programs,)](*args, **constants)
        return
    device = args[0].get_device()
    if device == torch.cuda.current_device():
        _launcher(name)(device, programs, args, constants)
    else:
        with torch.cuda.device(device):
            _launcher(name)(device, programs, args, constants)


@cache
def _launcher(name: str) -> Callable[[int, int, tuple[Any, ...], dict[str, Any]], object]:
    kernel = find_kernel(name)
    if can_relaunch():
        return Relauncher(kernel)
    return lambda device, programs, args, constants: kernel[(programs,)](*args, **constants)


def cdiv(total: int, part: int) -> int:
    """Return `total / part`, rounded up."""
    return (total + part - 1) // part


def block_for(size: int, most: int, least: int = 1) -> int:
    """Return the power of two that covers `size`, within these bounds."""
    return min(1 << (max(size, least) - 1).bit_length(), most)


def tile_rows(on_a_gpu: int) -> int:
    """Return a tile's rows: `on_a_gpu`, or more under the interpreter."""
    return on_a_gpu * ROW_FACTOR


@cache
def multiprocessors(device: torch.device) -> int:
    """Return a GPU's number of multiprocessors, or 1 for any other device."""
    if device.type != "cuda":
        return 1
    return int(torch.cuda.get_device_properties(device).multi_processor_count)

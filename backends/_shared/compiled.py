"""Loads the compiled module that fits this CPU, for `cpu` and for other backends' host work."""

import platform
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import torch


def instruction_set() -> str:
    """Return the instruction set that torch uses here, which `ATEN_CPU_CAPABILITY` can lower."""
    if platform.machine() == "aarch64":
        return "neon"
    capability = torch.backends.cpu.get_cpu_capability()
    return {"AVX512": "avx512", "AVX2": "avx2"}.get(capability, "baseline")


def module_name() -> str:
    """Return the name of the compiled module that fits this CPU."""
    return f"compat.backends.cpu._kernels_{instruction_set()}"


@cache
def native() -> Any:
    """Return the compiled module, which is loaded on first use."""
    return import_module(module_name())


def probe() -> str | None:
    """Return why the compiled module cannot be used, or `None` if it loads."""
    if find_spec(module_name()) is None:
        return (
            "the C++ kernels were not compiled when compat was installed; "
            "install g++ and Python's headers, then install compat again"
        )
    native()
    return None

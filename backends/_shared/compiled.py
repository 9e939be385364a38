"""Loads the compiled module that fits this CPU, for `cpu` and for other backends' host work."""

import platform
import warnings
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import torch

_PREFIX = "compat.backends.cpu._kernels_"
# An install from source has one of the sets, and the fallback.
_WIDEST_FIRST = ("avx512", "avx2", "baseline", "fallback")


def instruction_set() -> str:
    """Return the instruction set that torch uses here, which `ATEN_CPU_CAPABILITY` can lower."""
    if platform.machine() == "aarch64":
        return "neon"
    capability = torch.backends.cpu.get_cpu_capability()
    return {"AVX512": "avx512", "AVX2": "avx2"}.get(capability, "baseline")


def module_name() -> str:
    """Return the name of the compiled module that fits this CPU best, of those that were built."""
    own = instruction_set()
    usable = _WIDEST_FIRST[_WIDEST_FIRST.index(own) :] if own in _WIDEST_FIRST else ()
    return _PREFIX + next((name for name in usable if find_spec(_PREFIX + name)), own)


@cache
def native() -> Any:
    """Return the compiled module, which is loaded on first use."""
    name = module_name()
    if name == _PREFIX + "fallback":
        warnings.warn(
            "compat was compiled for another kind of CPU, so its C++ kernels are slow on this one; "
            "install it again with COMPAT_INSTRUCTION_SETS=all and pip's --no-cache-dir",
            stacklevel=2,
        )
    return import_module(name)


def probe() -> str | None:
    """Return why the compiled module cannot be used, or `None` if it loads."""
    if find_spec(module_name()) is None:
        return (
            "the C++ kernels were not compiled when compat was installed; "
            "install g++ and Python's headers, then install compat again"
        )
    native()
    return None

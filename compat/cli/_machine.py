"""What a report says of this machine."""

import platform
from typing import Any

import torch

import compat
from compat._base.devices import device_name
from compat.cli._output import say
from compat.dispatch import backends


def backend_states() -> dict[str, dict[str, Any]]:
    """Return for each backend whether it is available, and if not, why."""
    return {
        name: {"available": backend.available, "reason": backend.reason}
        for name, backend in backends().items()
    }


def libraries() -> dict[str, dict[str, str | None]]:
    """Return the version of each library that an available backend calls, or why it is unused."""
    return {
        library.name: {"version": library.version, "reason": library.reason}
        for backend in backends().values()
        if backend.available
        for library in backend.libraries
    }


def machine() -> dict[str, str]:
    """Return the versions of compat, torch and Python, and the names of the device and the CPU."""
    device = compat.device()
    chip = {} if device.type == "cpu" else {"chip": device_name(device)}
    return {
        "compat": compat.__version__,
        "torch": str(torch.__version__),
        "python": platform.python_version(),
        "device": str(device),
        **chip,
        "cpu": f"{platform.machine()} {torch.backends.cpu.get_cpu_capability()}",
    }


def say_machine() -> None:
    """Print what `machine` returns, on one line."""
    say(", ".join(f"{part} {value}" for part, value in machine().items()))

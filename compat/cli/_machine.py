"""What a report says of this machine."""

import platform
from typing import Any

import torch

import compat
from compat._base.devices import device_name
from compat.cli._output import say
from compat.dispatch import backends


def backend_states() -> dict[str, dict[str, Any]]:
    return {
        name: {"available": backend.available, "reason": backend.reason}
        for name, backend in backends().items()
    }


def libraries() -> dict[str, dict[str, str | None]]:
    """What the available backends call."""
    return {
        library.name: {"version": library.version, "reason": library.reason}
        for backend in backends().values()
        if backend.available
        for library in backend.libraries
    }


def machine() -> dict[str, str]:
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
    say(", ".join(f"{part} {value}" for part, value in machine().items()))

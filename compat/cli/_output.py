"""Results go to stdout and progress to stderr. Nothing printed is read as markup."""

import json
import platform
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeVar

import torch
from rich import box
from rich.console import Console
from rich.markup import escape
from rich.progress import track
from rich.table import Column, Table

import compat
from compat.backends._devices import device_name
from compat.dispatch import backends

_Step = TypeVar("_Step")

FORMAT_VERSION = 1


def _console(stderr: bool = False) -> Console:
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False)


def say(line: str) -> None:
    _console().print(line, soft_wrap=True)


def table(labels: Sequence[str], figures: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """Print rows under left-aligned `labels` and then right-aligned `figures`."""
    grid = Table(
        *[Column(heading, overflow="fold") for heading in labels],
        *[Column(heading, overflow="fold", justify="right") for heading in figures],
        box=box.SIMPLE,
    )
    for row in rows:
        grid.add_row(*row)
    _console().print(grid)


def print_json(report: Mapping[str, Any]) -> None:
    print(json.dumps({"format_version": FORMAT_VERSION, **report}, indent=2))


def progress(steps: Sequence[_Step], title: str) -> Iterable[_Step]:
    console = _console(stderr=True)
    # A thread that redraws the bar would take time from the runs.
    return track(
        steps,
        escape(title),
        console=console,
        auto_refresh=False,
        transient=True,
        disable=not console.is_terminal,
    )


def duration(seconds: float) -> str:
    return f"{seconds * 1e3:,.1f} ms" if seconds >= 1e-3 else f"{seconds * 1e6:.1f} us"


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

"""Results go to stdout and progress to stderr. Nothing printed is read as markup."""

import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeVar

from rich import box
from rich.console import Console
from rich.markup import escape
from rich.progress import track
from rich.table import Column, Table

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

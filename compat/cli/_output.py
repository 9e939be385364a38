"""Prints results to stdout. Nothing printed is read as markup.

`make gpu` installs nothing, so without rich the tables are plain.
"""

import json
from collections.abc import Iterable, Mapping, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

from compat._base.user_errors import FileError, as_text

if (_HAS_RICH := find_spec("rich") is not None) or TYPE_CHECKING:
    from rich import box
    from rich.console import Console
    from rich.table import Column, Table


FORMAT_VERSION = 1


def _console() -> "Console":
    return Console(markup=False, emoji=False, highlight=False)


def say(line: str) -> None:
    """Print a line as text, without wrapping it."""
    line = as_text(line, keep="\t\n")
    if _HAS_RICH:
        _console().print(line, soft_wrap=True)
    else:
        print(line, flush=True)


def table(labels: Sequence[str], figures: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """Print rows under left-aligned `labels` and then right-aligned `figures`."""
    if not _HAS_RICH:
        say(_plain_table([[*labels, *figures], *rows], len(labels)))
        return
    grid = Table(
        *[Column(heading, overflow="fold") for heading in labels],
        *[Column(heading, overflow="fold", justify="right") for heading in figures],
        box=box.SIMPLE,
    )
    for row in rows:
        grid.add_row(*[as_text(cell, keep="\n") for cell in row])
    _console().print(grid)


def _plain_table(rows: Sequence[Sequence[str]], labels: int) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    text = ""
    for row in rows:
        cells = [
            cell.ljust(width) if column < labels else cell.rjust(width)
            for column, (cell, width) in enumerate(zip(row, widths, strict=True))
        ]
        text += "".join(f"  {cell}" for cell in cells).rstrip() + "\n"
    return text


def as_json(report: Mapping[str, Any], indent: int | None = 2) -> str:
    """Return a report as JSON text, with the format's version first."""
    return json.dumps({"format_version": FORMAT_VERSION, **report}, indent=indent)


def save_json(report: Mapping[str, Any], path: Path, indent: int | None = 2) -> None:
    """Write a report to `path` in one step, so that a run that is killed leaves whole JSON."""
    if path.exists() and not path.is_file():
        raise FileError(path, "cannot write the report: it is not a regular file")
    target = path.resolve()
    draft = target.with_name(f"{target.name}.partial")
    try:
        draft.write_text(as_json(report, indent) + "\n")
        draft.replace(target)
    except OSError as error:
        raise FileError(path, f"cannot write the report: {error.strerror}") from error


def print_json(report: Mapping[str, Any]) -> None:
    """Print a report as JSON."""
    print(as_json(report))


def duration(seconds: float) -> str:
    """Return a time as text, in milliseconds, or below one of those in microseconds."""
    return f"{seconds * 1e3:,.1f} ms" if seconds >= 1e-3 else f"{seconds * 1e6:.1f} us"

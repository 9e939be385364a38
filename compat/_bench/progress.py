"""Shows the progress of a long run on stderr."""

import sys
from collections.abc import Iterable, Sequence
from importlib.util import find_spec
from typing import TypeVar

_Step = TypeVar("_Step")


def progress(steps: Sequence[_Step], title: str) -> Iterable[_Step]:
    """Go through `steps`, with a bar if stderr is a terminal."""
    # `make gpu` installs nothing, so rich may be missing.
    if not (sys.stderr.isatty() and find_spec("rich")):
        return steps
    from rich.console import Console
    from rich.markup import escape
    from rich.progress import track

    console = Console(stderr=True, markup=False, emoji=False, highlight=False)
    # A thread that redraws the bar would take time from the runs.
    return track(steps, escape(title), console=console, auto_refresh=False, transient=True)

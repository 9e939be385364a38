"""Lays out the tables of `trace` and `shadow`."""

import io
from collections.abc import Iterable, Sequence

from compat._base.user_errors import as_text


def as_table(headings: Sequence[str], rows: Iterable[Sequence[str]], figure: str) -> str:
    """Return the rows as plain text, with the column `figure` aligned to the right."""
    from rich.console import Console
    from rich.table import Column, Table

    columns = [Column(name, justify="right" if name == figure else "left") for name in headings]
    table = Table(*columns, box=None)
    for row in rows:
        table.add_row(*map(as_text, row))
    text = io.StringIO()
    Console(
        file=text, width=10_000, markup=False, emoji=False, color_system=None, force_jupyter=False
    ).print(table)
    return "\n".join(line.rstrip() for line in text.getvalue().splitlines())

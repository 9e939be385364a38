"""A place in a project, as the report shows it."""

from functools import lru_cache
from typing import Any, NamedTuple

from compat.migration._scan._finding import Finding, Kind
from compat.migration._source.source import Source

LONGEST_LINE = 200


class Place(NamedTuple):
    """A line of a file or of a notebook's cell, with its text."""

    file: str
    line: int
    cell: int | None = None
    source: str = ""

    def finding(self, kind: Kind, name: str, detail: str = "", **rest: Any) -> Finding:
        """Return a finding at this place."""
        text = self.source[:LONGEST_LINE]
        return Finding(self.file, self.line, kind, name, detail, text, cell=self.cell, **rest)


def place_in(source: Source, file: str, line: int) -> Place:
    """Return the place of a line of a source's code."""
    text = _lines(source.code)[line - 1].strip()[:LONGEST_LINE]
    return Place(file, *source.place(line), text)


@lru_cache(maxsize=8)
def _lines(code: str) -> list[str]:
    return code.split("\n")

"""Finds the code cells in a Jupyter notebook's JSON."""

import json
from typing import Any, NamedTuple

from compat.migration._source.reading import Unreadable


class Cell(NamedTuple):
    """A code cell: its number among all cells, its text, and the JSON's keys that lead to that."""

    number: int
    text: str
    keys: tuple[str | int, ...]


def code_cells(content: bytes) -> list[Cell]:
    """Return the code cells of a Python notebook of format 3 or 4, or raise `Unreadable`."""
    try:
        notebook = json.loads(content.decode("utf-8-sig"))
    except (ValueError, RecursionError) as error:
        raise Unreadable(f"it is not valid JSON: {error}") from error
    try:
        language = _language(notebook.get("metadata") or {})
        if "python" not in language.lower():
            raise Unreadable(f"its kernel's language is {language}, not Python")
        return _cells(notebook)
    except (AttributeError, LookupError, TypeError) as error:
        raise Unreadable("it is JSON, but not a notebook") from error


def _language(metadata: dict[str, Any]) -> str:
    of_kernel = (metadata.get("kernelspec") or {}).get("language")
    return str(of_kernel or (metadata.get("language_info") or {}).get("name") or "python")


def _cells(notebook: dict[str, Any]) -> list[Cell]:
    home: tuple[str | int, ...]
    if "worksheets" in notebook:
        cells, home, key = notebook["worksheets"][0]["cells"], ("worksheets", 0, "cells"), "input"
    else:
        cells, home, key = notebook["cells"], ("cells",), "source"
    return [
        Cell(index + 1, "".join(cell[key]), (*home, index, key))
        for index, cell in enumerate(cells)
        if cell["cell_type"] == "code"
    ]

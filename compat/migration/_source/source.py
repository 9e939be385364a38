"""Reads a Python file or a notebook as one piece of Python."""

import ast
import io
import re
import tokenize
from bisect import bisect_right
from dataclasses import dataclass, field
from operator import itemgetter
from pathlib import Path
from typing import NamedTuple

from compat.migration._source import magics, notebooks
from compat.migration._source.reading import (
    MOST_BYTES,
    Unreadable,
    parse,
    read_bytes,
    without_surrogates,
)

LINE_END = re.compile(r"\r\n?|\n")


class Place(NamedTuple):
    """A line of a file, or of a notebook's cell. Both count from 1, and cells of prose count."""

    line: int
    cell: int | None = None


class Line(NamedTuple):
    """Some text that belongs to a line of `Source.code`."""

    number: int
    text: str


@dataclass
class Source:
    """The Python in a file. A notebook's is its code cells, one after another.

    Attributes:
        content: The file's bytes.
        encoding: What turns them into text.
        code: The Python that `tree` stands for, with "\\n" at the ends of its lines. The numbers of
            all lines here count in it, and `place` translates them.
        tree: Its syntax tree.
        commands: A notebook's shell commands and magics, such as "pip install x" for both
            `!pip install x` and `%pip install x`.
        unread: The notebook's cells that are missing from `code`, each with the cause.
        cells: The first line and the number of each code cell.
    """

    content: bytes
    encoding: str
    code: str
    tree: ast.Module
    commands: list[Line] = field(default_factory=list)
    unread: list[Line] = field(default_factory=list)
    cells: list[tuple[int, int]] = field(default_factory=list)

    def place(self, line: int) -> Place:
        """Return where the user finds a line of `code`."""
        if not self.cells:
            return Place(line)
        start, cell = self.cells[bisect_right(self.cells, line, key=itemgetter(0)) - 1]
        return Place(line - start + 1, cell)


def read_source(path: Path) -> Source:
    """Return the Python in a file or notebook, or raise `Unreadable`."""
    return source_in(read_bytes(path), path.suffix)


def source_in(content: bytes, suffix: str) -> Source:
    """Return the Python in the bytes of a file with this suffix, or raise `Unreadable`."""
    return _read_notebook(content) if suffix == ".ipynb" else _read_python(content)


def _read_python(content: bytes) -> Source:
    try:
        # Python imports a file whose comments are not UTF-8, though `tokenize` refuses it.
        head = io.StringIO(content.decode(errors="replace"), newline=None)
        encoding, _ = tokenize.detect_encoding(lambda: head.readline().encode())
        text = content.decode(encoding, "surrogateescape")
    except (SyntaxError, LookupError, UnicodeError) as error:
        raise Unreadable(f"it does not decode: {error}") from error
    code = _plain(text)
    if without_surrogates(text) != text:
        parse(content)  # Outside a comment, Python refuses such bytes.
    return Source(content, encoding, code, parse(code))


def _read_notebook(content: bytes) -> Source:
    cells = notebooks.code_cells(content)
    if sum(len(cell.text) for cell in cells) > MOST_BYTES:
        raise Unreadable(f"its code is larger than the limit of {MOST_BYTES // 2**20} MiB")
    source = Source(content, "utf-8", "", ast.Module([], []))
    lines: list[str] = []
    for cell in cells:
        source.cells.append((len(lines) + 1, cell.number))
        lines += _read_cell(_plain(cell.text), len(lines), source)
    source.code = "\n".join(lines)
    source.tree = parse(source.code)
    return source


def _read_cell(text: str, lines_before: int, source: Source) -> list[str]:
    """Return a cell's lines as Python, and note in `source` what else it has."""
    try:
        code, commands = magics.as_python(text)
        source.commands += [Line(lines_before + line, command) for line, command in commands]
        parse(code)
    except Unreadable as error:
        code = "\n" * text.count("\n")
        line = min(error.line, len(code) + 1)
        source.unread.append(Line(lines_before + line, str(error)))
    return code.split("\n")


def _plain(text: str) -> str:
    return without_surrogates(LINE_END.sub("\n", text) if "\r" in text else text)

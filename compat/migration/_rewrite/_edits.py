"""Words the changes to a file's code that move an import or a string to compat."""

import ast
import re
from typing import NamedTuple

from compat.migration._source.moves import Move

_PREFIX = "compat."
_FROM = re.compile(r"from[\s\\]*")
_OPENING_QUOTE = re.compile(r"""[rRuU]?("{3}|'{3}|"|')""")


class Edit(NamedTuple):
    """Text to put in the place of the characters from `start` up to `end`."""

    start: int
    end: int
    text: str


class Code:
    """Python code, with the places of its syntax tree's nodes."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.line_starts = [0, *[each.end() for each in re.finditer("\n", text)]]

    def edit_of_import(self, move: Move) -> Edit:
        """Return the edit that makes an import bind the same name to compat's object."""
        statement, alias = move.imported.statement, move.alias
        if isinstance(statement, ast.ImportFrom):
            keyword = _FROM.match(self.text, self._start_of(statement))
            assert keyword
            return Edit(keyword.end(), keyword.end(), _PREFIX)
        start = self._start_of(alias)
        if alias.asname:
            return Edit(start, start, _PREFIX)
        # `import a.b` binds `a`. Without an `as`, ours would bind `compat` in its place.
        text = f"{_PREFIX}{move.binds} as {move.binds}"
        if "." in alias.name and alias.name not in move.library.loaded_with_package:
            text = f"{_PREFIX}{alias.name} as {move.binds}, {text}"
        return Edit(start, self._offset(alias.end_lineno or 0, alias.end_col_offset or 0), text)

    def edit_of_string(self, node: ast.expr | ast.keyword, name: str) -> Edit | None:
        """Return the edit that prefixes a literal, unless it does not spell out `name` in full."""
        quote = _OPENING_QUOTE.match(self.text, self._start_of(node))
        if quote is None or not self.text.startswith(name, quote.end()):
            return None
        return Edit(quote.end(), quote.end(), _PREFIX)

    def edited(self, edits: list[Edit]) -> str:
        """Return the code with these edits, which are in order."""
        pieces, done = [], 0
        for start, end, text in edits:
            pieces += [self.text[done:start], text]
            done = end
        return "".join([*pieces, self.text[done:]])

    def _start_of(self, node: ast.stmt | ast.expr | ast.alias | ast.keyword) -> int:
        return self._offset(node.lineno, node.col_offset)

    def _offset(self, line: int, column: int) -> int:
        """Return the index of a place whose column counts bytes of UTF-8, as the parser's do."""
        start = self.line_starts[line - 1]
        before = self.text[start : start + column].encode()[:column]
        return start + len(before.decode(errors="ignore"))  # In an f-string it may be inexact.

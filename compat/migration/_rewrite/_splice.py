"""Makes edits of a file's code in the file's own bytes, and changes no other byte."""

import json
import re
from bisect import bisect_right
from collections.abc import Callable
from functools import cache, partial

from compat.migration._rewrite._edits import Code, Edit
from compat.migration._source.notebooks import code_cells
from compat.migration._source.source import LINE_END, Source

_LINE_END_BYTES = re.compile(LINE_END.pattern.encode())
_JSON_STRING = re.compile(r'"((?:\\.|[^"\\])*)"')
_JSON_CHARACTER = re.compile(r"\\u[dD][89abAB]..\\u[dD][c-fC-F]..|\\u....|\\.|.")
_JSON_PUNCTUATION = re.compile(r"[\s,:]*")

# It turns a line of the code, and a number of characters before its end, into an index of the file.
_Locator = Callable[[int, int], int]


def spliced(source: Source, edits: list[Edit]) -> bytes:
    """Return a file's bytes after these edits of its code, which are in order."""
    locate = _notebook_locator(source) if source.cells else _python_locator(source)
    starts = [*Code(source.code).line_starts, len(source.code) + 1]

    def in_file(offset: int) -> int:
        line = bisect_right(starts, offset)
        return locate(line, starts[line] - 1 - offset)

    if source.cells:
        in_json = [Edit(in_file(start), in_file(end), text) for start, end, text in edits]
        return Code(source.content.decode()).edited(in_json).encode()
    content = bytearray(source.content)
    for start, end, text in reversed(edits):
        content[in_file(start) : in_file(end)] = text.encode(_without_mark(source.encoding))
    return bytes(content)


def _python_locator(source: Source) -> _Locator:
    content, encoding = source.content, _without_mark(source.encoding)
    breaks = list(_LINE_END_BYTES.finditer(content))
    starts = [0, *[each.end() for each in breaks]]
    ends = [*[each.start() for each in breaks], len(content)]

    def locate(line: int, before_end: int) -> int:
        text = content[starts[line - 1] : ends[line - 1]].decode(encoding, "surrogateescape")
        tail = text[len(text) - before_end :]
        return ends[line - 1] - len(tail.encode(encoding, "surrogateescape"))

    return locate


def _notebook_locator(source: Source) -> _Locator:
    text = source.content.decode()
    cells = {cell.number: cell for cell in code_cells(source.content)}
    members = cache(partial(_members, text))

    @cache
    def line_ends_and_places(number: int) -> tuple[list[int], list[int]]:
        cell, span = cells[number], (text.index("{"), len(text))
        for key in cell.keys:
            span = members(span[0])[key]
        ends = [*[each.start() for each in LINE_END.finditer(cell.text)], len(cell.text)]
        return ends, _character_places(text, *span)

    def locate(line: int, before_end: int) -> int:
        place = source.place(line)
        ends, places = line_ends_and_places(place.cell or 0)
        return places[ends[place.line - 1] - before_end]

    return locate


def _members(text: str, start: int) -> dict[str | int, tuple[int, int]]:
    """Return where each value of the JSON object or array at `start` begins and ends."""
    decode = json.JSONDecoder().raw_decode
    spans: dict[str | int, tuple[int, int]] = {}
    position = _after_punctuation(text, start + 1)
    while text[position] not in "]}":
        key = len(spans)
        if text[start] == "{":
            key, position = decode(text, position)
            position = _after_punctuation(text, position)
        _, end = decode(text, position)
        spans[key] = position, end
        position = _after_punctuation(text, end)
    return spans


def _after_punctuation(text: str, position: int) -> int:
    punctuation = _JSON_PUNCTUATION.match(text, position)
    assert punctuation
    return punctuation.end()


def _character_places(text: str, start: int, end: int) -> list[int]:
    """Return where each character of the JSON strings in a span begins, and where the last ends."""
    spans = [each.span(1) for each in _JSON_STRING.finditer(text, start, end)]
    places = [each.start() for span in spans for each in _JSON_CHARACTER.finditer(text, *span)]
    return [*places, spans[-1][1]]


def _without_mark(encoding: str) -> str:
    return encoding.removesuffix("-sig")

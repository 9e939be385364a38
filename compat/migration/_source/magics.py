"""Turns a cell of IPython into Python.

Each line keeps its number, and code keeps its distance from the end of its line. So a place in the
result can be found again in the cell.
"""

import re
from collections.abc import Iterator

from compat.migration._source.reading import Unreadable, parse

Commands = list[tuple[int, str]]

_OF_PYTHON = ("capture", "debug", "memit", "prun", "python", "python3", "time", "timeit")
_OF_A_SHELL = ("!", "bash", "cmd", "sh", "shell", "sx", "system", "zsh")
_OF_PROSE = ("HTML", "html", "javascript", "js", "latex", "markdown", "svg")
_OF_A_FILE = ("file", "writefile")
_CELL_MAGIC = re.compile(r"\s*%%(?:script +)?(?P<name>\S+)(?P<arguments>.*)")
_WRAPPER = re.compile(r"%(?:time|timeit|prun|memit)(?: +-[nrpls] *\w+| +-\w+)* +(?P<code>.+)")
_COMMAND = re.compile(
    r"""
    (?: (?:[\w.,()\[\] ]+=\ *)? [!%]+  # !ls, %cd and files = !ls
      | (?=(?:pip|conda|mamba|cd|ls|cat|mkdir|rm|cp|mv|run|env|load_ext|matplotlib)\ +[\w./~$-])
    ) (?P<command>(?:.*\\\n)*.*)
    """,
    re.VERBOSE,
)
_HELP = re.compile(r"\?.*|[\w.*]+\?\?? *$", re.MULTILINE)
_PROMPT = re.compile(r"^(?:>>>|\.\.\.|In \[\d+\]:| +\.\.\.+:)(?: |$)", re.MULTILINE)
_INDENT = re.compile(r"[ \t]*")
_TOKEN = re.compile(
    r"""
      \#[^\n]*
    | (?P<long>\"\"\"|''') (?:\\.|[^\\])*? (?:(?P=long)|\\?\Z)
    | (?P<short>["']) (?:\\.|[^\\\n])*? (?:(?P=short)|(?=\n)|\\?\Z)
    | \\\n | (?P<opens>[(\[{]) | (?P<closes>[)\]}]) | (?P<ends>\n)
    """,
    re.VERBOSE | re.DOTALL,
)


def as_python(cell: str) -> tuple[str, Commands]:
    """Return a cell as Python, and its commands and magics with the numbers of their lines.

    Raises:
        Unreadable: If a cell magic gives the cell to another language.
    """
    if magic := _CELL_MAGIC.match(cell):
        body = "\n" * magic[0].count("\n") + cell[magic.end() :]
        name, blank = magic["name"], "\n" * cell.count("\n")
        is_a_script = name in _OF_A_FILE and magic["arguments"].strip(" '\"").endswith(".py")
        if name in _OF_A_SHELL:
            return blank, list(_shell_commands(body))
        if name in _OF_PYTHON or is_a_script:
            return _translate(_unindented(body))
        if name in _OF_PROSE:
            return blank, []
        raise Unreadable(f"it is a %%{name} cell, not Python")
    return _translate(_unindented(cell))


def _unindented(cell: str) -> str:
    """Return a cell without the prompts and the first line's indent, which IPython drops too."""
    if _PROMPT.match(cell.lstrip("\n")):
        cell = _PROMPT.sub("", cell)
    first = next((line for line in cell.split("\n") if line.strip()), "")
    indent = first.removesuffix(first.lstrip())
    return "\n".join(line.removeprefix(indent) for line in cell.split("\n"))


def _translate(cell: str) -> tuple[str, Commands]:
    pieces, commands, position, line = [], [], 0, 1
    while position < len(cell):
        indent = _INDENT.match(cell, position)
        assert indent
        code, command, position = _statement(cell, indent.end())
        pieces.append(indent[0] + code + cell[position : position + 1])
        if command:
            commands.append((line, command))
        line += code.count("\n") + 1
        position += 1
    return "".join(pieces), commands


def _statement(cell: str, start: int) -> tuple[str, str, int]:
    """Return the Python of the statement that starts here, its command if any, and its end."""
    if (wrapper := _WRAPPER.match(cell, start)) and _is_python(wrapper["code"]):
        return wrapper["code"], "", wrapper.end()
    if asked := _HELP.match(cell, start):
        return "pass", "", asked.end()
    if (magic := _COMMAND.match(cell, start)) and not _is_python(magic[0]):
        return "pass" + "\n" * magic[0].count("\n"), _joined(magic["command"]), magic.end()
    depth = 0
    for token in _TOKEN.finditer(cell, start):
        depth += bool(token["opens"]) - bool(token["closes"])
        if token["ends"] and depth <= 0:
            return cell[start : token.start()], "", token.start()
    return cell[start:], "", len(cell)


def _shell_commands(script: str) -> Iterator[tuple[int, str]]:
    line = 1
    for command in re.split(r"(?<!\\)\n", script):
        if command.strip() and not command.lstrip().startswith("#"):
            yield line, _joined(command)
        line += command.count("\n") + 1


def _joined(command: str) -> str:
    return " ".join(command.replace("\\\n", " ").split())


def _is_python(code: str) -> bool:
    try:
        parse(code)
    except Unreadable:
        return False
    return True

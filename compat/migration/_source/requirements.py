"""Finds requirements files by their names, and hands over their lines."""

import json
import re
from pathlib import Path
from typing import NamedTuple

from compat.migration._source.reading import Unreadable, read_bytes

_PIP_FILE = re.compile(r"(.*[-_.])?(requirements?|reqs)([-_.].*)?\.(txt|in|pip)", re.IGNORECASE)
_CONDA_FILE = re.compile(r"(.*[-_.])?(environment|conda)([-_.].*)?\.ya?ml", re.IGNORECASE)
_COMMENT = re.compile(r"(^|\s)#.*")
_CONDA_ITEM = re.compile(r"""\s*-\s+["']?(?:[\w/-]+::)?(?P<text>.*?)["']?""")


class Requirement(NamedTuple):
    """A line that asks for a package, such as "mmcv-full==1.4.0" or "-e git+https://..."."""

    line: int
    text: str


def is_requirements_file(path: Path) -> bool:
    """Return whether a file's name is one that pip's requirements or conda's environments have."""
    if path.suffix in (".txt", ".in") and path.parent.name == "requirements":
        return True
    return bool(_PIP_FILE.fullmatch(path.name) or _CONDA_FILE.fullmatch(path.name))


def read_requirements(path: Path) -> list[Requirement]:
    """Return a file's requirements without comments, or raise `Unreadable`.

    A line that goes on after a backslash counts as one. Of an environment, they are the items under
    `dependencies`, without their channels.
    """
    content = read_bytes(path)
    # pip goes by the byte order mark too, and PowerShell's `pip freeze >` writes UTF-16.
    text = content.decode(json.detect_encoding(content), "replace")
    if "\0" in text:
        raise Unreadable("it is not text")
    lines = [_COMMENT.sub("", line).rstrip() for line in text.splitlines()]
    return _of_conda(lines) if _CONDA_FILE.fullmatch(path.name) else _of_pip(lines)


def _of_pip(lines: list[str]) -> list[Requirement]:
    found, words, first = [], [], 1
    for number, line in enumerate([*lines, ""], 1):
        words += line.removesuffix("\\").split()
        if not line.endswith("\\"):
            if words:
                found.append(Requirement(first, " ".join(words)))
            words, first = [], number + 1
    return found


def _of_conda(lines: list[str]) -> list[Requirement]:
    found, section = [], ""
    for number, line in enumerate(lines, 1):
        if line[:1].isalpha():
            section = line.partition(":")[0]
        item = _CONDA_ITEM.fullmatch(line)
        if section == "dependencies" and item and not line.endswith(":"):
            found.append(Requirement(number, item["text"]))
    return found

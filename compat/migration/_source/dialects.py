"""Tells from its CUDA source which of several extensions with one name a project has."""

import re
from collections.abc import Iterable
from pathlib import Path

from compat.migration._libraries import Dialect, Extension
from compat.migration._source.top_level import content_of

_COMMENTS_AND_SPACE = re.compile(rb"//[^\n]*|/\*.*?\*/|\s+", re.DOTALL)


def facade_beside(extension: Extension, folders: Iterable[Path]) -> str | None:
    """Return our module for an extension that would be built in these folders of one package."""
    if not extension.dialects:
        return extension.facade
    dialect = dialect_beside(extension, folders)
    return dialect.facade if dialect else None


def dialect_beside(extension: Extension, folders: Iterable[Path]) -> Dialect | None:
    """Return the one dialect that the source in these folders fits, if there is just one."""
    files = [file for folder in folders for file in sorted(folder.glob("src/*.cu"))]
    code = b"".join(_bare(content_of(file)) for file in files)
    fitting = [each for each in extension.dialects if _fits(each, code)]
    return fitting[0] if len(fitting) == 1 else None


def advice_on_dialects(extension: Extension) -> str:
    """Return what to do about an extension whose source fits none of its dialects."""
    name = extension.name.rpartition(".")[2]
    choices = [f"--extension {name}={each.facade} if {each.meaning}" for each in extension.dialects]
    return (
        "Forks give this name different meanings, and its src folder has no CUDA source that "
        f"compat knows. Pass compat run {', or '.join(choices)}, or else a port of your own."
    )


def _fits(dialect: Dialect, code: bytes) -> bool:
    return all(_bare(sign.encode()) in code for sign in dialect.signs)


def _bare(code: bytes) -> bytes:
    return _COMMENTS_AND_SPACE.sub(b"", code)

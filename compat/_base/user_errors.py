"""Faults that the user can put right. Each ends the command with one line."""

from pathlib import Path


class CommandError(Exception):
    """A fault that ends the command with its message, and no traceback."""


class FileError(CommandError):
    """A fault of one file, whose message starts with that file's path."""

    def __init__(self, path: Path, cause: str) -> None:
        super().__init__(f"{printable(path)}: {as_text(cause)}")


def printable(path: Path) -> str:
    """Return the path on one line, with no character that a terminal would act on."""
    return str(path) if str(path).isprintable() else repr(str(path))


def as_text(line: str, keep: str = "\t") -> str:
    """Return the user's line, with an escape for each character that a terminal would act on."""
    if line.isprintable():
        return line
    return "".join(c if c.isprintable() or c in keep else ascii(c)[1:-1] for c in line)


def summarise(error: BaseException) -> str:
    """Return an exception's type and the first line of its message."""
    first_line = str(error).strip().partition("\n")[0]
    return f"{type(error).__name__}: {first_line}"

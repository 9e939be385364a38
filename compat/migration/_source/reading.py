"""Reads bytes and parses Python. Whatever goes wrong with one file is an `Unreadable`."""

import ast
import stat
import sys
import warnings
from contextlib import suppress
from pathlib import Path

MOST_BYTES = 2 * 2**20
_MOST_BYTES_OF_A_NOTEBOOK = 256 * 2**20  # Most of them are its pictures.
_SHALLOW_CHARACTERS = 20_000


class Unreadable(Exception):
    """A file cannot be read. The message says why, and `line` where."""

    def __init__(self, cause: str, line: int = 1) -> None:
        super().__init__(cause)
        self.line = line


def read_bytes(path: Path) -> bytes:
    """Return the content of a regular file that is not too large, or raise `Unreadable`."""
    most = _MOST_BYTES_OF_A_NOTEBOOK if path.suffix == ".ipynb" else MOST_BYTES
    try:
        status = path.stat()
        if not stat.S_ISREG(status.st_mode):
            raise Unreadable("it is not a regular file")
        if status.st_size > most:
            raise Unreadable(f"it is larger than the limit of {most // 2**20} MiB")
        return path.read_bytes()
    except OSError as error:
        raise Unreadable(str(error.strerror).lower()) from error


def without_surrogates(text: str) -> str:
    """Return text with a "?" for each byte that did not decode, which the parser would refuse."""
    return text.encode(errors="replace").decode()


def parse(code: str | bytes) -> ast.Module:
    """Return the syntax tree of Python code, or raise `Unreadable`."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            if sys.version_info < (3, 11) and len(code) > _SHALLOW_CHARACTERS:
                # There `ast.parse` crashes on a very deep tree, which the compiler refuses.
                with suppress(SyntaxError):
                    compile(code, "", "exec", dont_inherit=True)
            return ast.parse(code)
    except SyntaxError as error:
        raise Unreadable(f"it does not parse: {error.msg}", error.lineno or 1) from error
    except ValueError as error:
        raise Unreadable(f"it does not parse: {error}") from error
    except (RecursionError, MemoryError) as error:
        raise Unreadable("it does not parse: it is nested too deeply") from error

"""Prints a file's rewrite as a patch that `git apply -p0` takes."""

import difflib
import os
import re
import sys
from pathlib import Path

from compat._base.user_errors import as_text
from compat.migration._rewrite import Rewrite

_LINE = re.compile(rb"[^\n]*\n|[^\n]+")
_NO_NEWLINE = b"\n\\ No newline at end of file\n"


def print_patch(rewrite: Rewrite, folder: Path) -> None:
    """Print the patch to apply in `folder`: as text on a terminal, and elsewhere byte for byte."""
    # git follows no link, so the patch names the file itself.
    name = _quoted(rewrite.path.resolve().relative_to(folder).as_posix()).encode()
    old, new = _LINE.findall(rewrite.before), _LINE.findall(rewrite.after)
    lines = difflib.diff_bytes(difflib.unified_diff, old, new, name, name)
    patch = b"".join(line if line.endswith(b"\n") else line + _NO_NEWLINE for line in lines)
    if sys.stdout.isatty() or not hasattr(sys.stdout, "buffer"):
        text = patch.decode(rewrite.encoding, "backslashreplace").replace("\r\n", "\n")
        sys.stdout.write(as_text(text, keep="\t\n"))
    else:
        sys.stdout.flush()
        sys.stdout.buffer.write(patch)


def _quoted(name: str) -> str:
    """Return a file's name as git writes it, which is in C's quotes unless it is plain."""
    if re.fullmatch(r"[\w./+-]+", name, re.ASCII):
        return name
    plain = [byte for byte in range(32, 127) if chr(byte) not in '"\\']
    escaped = [chr(byte) if byte in plain else f"\\{byte:03o}" for byte in os.fsencode(name)]
    return f'"{"".join(escaped)}"'

"""Puts `compat.` in front of a file's imports, and changes no other byte."""

import os
import shutil
import tempfile
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import libcst as cst

from compat.migration._libraries import Manifest
from compat.migration._rewrite._prefixer import Prefixer
from compat.migration._source.moves import find_moves, import_key
from compat.migration._source.names import resolve_names
from compat.migration._source.reading import Unreadable
from compat.migration._source.source import read_source


@dataclass
class Rewrite:
    """A file's bytes before and after its imports move."""

    path: Path
    before: bytes
    after: bytes
    encoding: str = "utf-8"

    def write(self) -> None:
        """Replace the file with its new bytes, so that it is never seen half written."""
        path = self.path.resolve()
        if path.read_bytes() != self.before:
            raise OSError(0, "it changed while it was being migrated")
        handle, temporary = tempfile.mkstemp(dir=path.parent, prefix=".compat-")
        try:
            with open(handle, "wb") as file:
                file.write(self.after)
                file.flush()
                os.fsync(handle)
            with suppress(PermissionError):
                os.chown(temporary, path.stat().st_uid, path.stat().st_gid)
            shutil.copymode(path, temporary)
            os.replace(temporary, path)
        except BaseException:
            os.unlink(temporary)
            raise


def rewrite(path: Path, libraries: Collection[Manifest]) -> Rewrite:
    """Return a file with these libraries' imports moved, without writing it.

    Raises:
        Unreadable: If the file does not parse, or its other bytes could not be kept.
    """
    read = read_source(path)
    source, tree = read.content, read.tree
    moves = {import_key(each.imported): each for each in find_moves(resolve_names(tree), libraries)}
    if not moves:
        return Rewrite(path, source, source)
    with suppress(cst.ParserSyntaxError, SyntaxError, RecursionError, UnicodeError):
        module = cst.parse_module(source + b"\n")  # LibCST drops a last lone CR.
        if module.bytes[:-1] == source:
            return Rewrite(path, source, module.visit(Prefixer(moves)).bytes[:-1], module.encoding)
    raise Unreadable("its layout could not be kept, so edit it by hand")

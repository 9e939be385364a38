"""A file's new bytes, and the safe way to write them."""

import os
import shutil
import tempfile
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from compat.migration._rewrite._edits import Code, Edit
from compat.migration._rewrite._splice import spliced
from compat.migration._source.reading import Unreadable
from compat.migration._source.source import Source, source_in


@dataclass
class Rewrite:
    """A file's bytes before and after its imports move."""

    path: Path
    before: bytes
    after: bytes
    encoding: str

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


def rewrite(path: Path, source: Source, edits: list[Edit]) -> Rewrite:
    """Return a file with these edits, without writing it.

    Raises:
        Unreadable: If the new bytes would not read back as exactly the edited code.
    """
    with suppress(Unreadable, UnicodeError, IndexError):
        after = spliced(source, edits)
        if source_in(after, path.suffix).code == Code(source.code).edited(edits):
            return Rewrite(path, source.content, after, source.encoding)
    raise Unreadable("its other bytes could not be kept, so edit it by hand")

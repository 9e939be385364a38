"""Finds the records that pip, uv or conda left of what it installed, in whatever folder."""

import csv
import json
import os
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from urllib.parse import unquote, urlsplit

FOLDERS_OF_INSTALLERS = ("site-packages", "dist-packages")
# The kinds of metadata folder, and the file in each that lists what was installed. The egg-info
# that a build leaves in a source tree has no such list.
_LISTS = {".dist-info": "RECORD", ".egg-info": "installed-files.txt"}


@dataclass(eq=False)
class Installation:
    """One installed distribution, known by its metadata folder."""

    metadata: Path

    def is_named_for(self, package: str) -> bool:
        """Return whether its name starts with a package's, as `spconv_cu120` does."""
        return self.metadata.name.lower().startswith(package.lower())

    def holds(self, file: Path) -> bool:
        """Return whether the installer wrote this file, which may be a command in `bin`."""
        base = self.metadata.parent if self.metadata.suffix == ".dist-info" else self.metadata
        return os.path.relpath(file, base) in self._files

    def source_folder(self) -> Path | None:
        """Return the folder of this machine that it was built from, if there is one."""
        try:
            origin = json.loads(self._read("direct_url.json"))
            url = urlsplit(origin["url"])
        except (ValueError, KeyError, TypeError):
            return None
        return Path(unquote(url.path)).resolve() if "dir_info" in origin else None

    @cached_property
    def _files(self) -> frozenset[str]:
        lines = self._read(_LISTS[self.metadata.suffix]).splitlines()
        return frozenset(row[0] for row in csv.reader(lines) if row)

    def _read(self, name: str) -> str:
        try:
            return (self.metadata / name).read_text(encoding="utf-8", errors="replace")
        except OSError:
            return ""


def installation_of(file: Path) -> Installation | None:
    """Return the distribution that a file was installed with, or `None` if no record lists it."""
    for folder in file.parents:
        package = file.relative_to(folder).parts[0].removesuffix(".py")
        # Most are named for their package, which saves reading the others' lists.
        likely_first = sorted(_remembered_in(folder), key=lambda one: not one.is_named_for(package))
        if found := next((each for each in likely_first if each.holds(file)), None):
            return found
    return None


def installations_in(folder: Path) -> list[Installation]:
    """Return the distributions whose metadata lies directly in a folder."""
    try:
        names = os.listdir(folder)
    except OSError:
        return []
    return [Installation(folder / name) for name in names if Path(name).suffix in _LISTS]


_remembered_in = cache(installations_in)

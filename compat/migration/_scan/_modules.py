"""Finds which of a project's own files an import means."""

from collections.abc import Iterable
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

from compat.migration._source.files import Project


class Found(NamedTuple):
    """A module's file, and the folder that must be on Python's path for the import to find it."""

    file: str
    home: str | None


class Modules:
    """The modules of a project, by the names that its files import them under.

    Attributes:
        files: Its Python files.
        tops: The `__init__.py` of each package that no other holds.
        root_name: The name of its own folder, if that is a package.
    """

    def __init__(self, project: Project) -> None:
        self.files = {project.name_of(path) for path in project.python}
        self.root_name = project.root.resolve().name if "__init__.py" in self.files else None
        packages = {folder_of(file) for file in self.files if Path(file).name == "__init__.py"}
        self._packages_holding = cache(partial(_packages_holding, packages))
        inits = [_join(package, "__init__.py") for package in sorted(packages)]
        self.tops = [file for file in inits if not self.packages_above(file)]
        self._homes: dict[str, list[str]] = {}
        for top in filter(None, map(folder_of, self.tops)):
            self._homes.setdefault(top.rpartition("/")[2], []).append(folder_of(top))

    def top_level_names(self) -> set[str]:
        """Return the names of the project's top-level packages, and of the modules at its root."""
        at_root = {file.removesuffix(".py") for file in self.files if "/" not in file}
        return {*self._homes, *at_root, *filter(None, [self.root_name])}

    def packages_above(self, file: str) -> list[str]:
        """Return the `__init__.py` files that run before a module does, from the top down."""
        return [each for each in self._packages_holding(folder_of(file)) if each != file]

    def find(self, dotted: str, importer: str) -> Found | None:
        """Return the module that a file means by a dotted name, which may start with dots."""
        parts = [part for part in dotted.split(".") if part]
        folders = _folders_above(importer)
        if level := len(dotted) - len(dotted.lstrip(".")):
            file = self._file(folders[level - 1], parts) if level <= len(folders) else None
            return Found(file, None) if file else None
        if not parts:
            return None
        if parts[0] == self.root_name and (file := self._file("", parts[1:])):
            return Found(file, "..")
        # No folder inside a package is on the path, even one without an `__init__.py`.
        near = [each for each in folders if not each or not self.packages_above(f"{each}/_")]
        return self._first([*near, *self._homes.get(parts[0], ())], parts)

    def _first(self, homes: Iterable[str], parts: list[str]) -> Found | None:
        for home in homes:
            if file := self._file(home, parts):
                return Found(file, home)
        return None

    def _file(self, folder: str, parts: list[str]) -> str | None:
        path = _join(folder, *parts)
        candidates = _join(path, "__init__.py"), f"{path}.py"
        return next((file for file in candidates if file in self.files), None)


def folder_of(file: str) -> str:
    """Return the folder of a path in the project, which is "" at its root."""
    return file.rpartition("/")[0]


def _packages_holding(packages: set[str], folder: str) -> list[str]:
    folders = reversed(_folders_above(_join(folder, "__init__.py")))
    return [_join(each, "__init__.py") for each in folders if each in packages]


def _folders_above(file: str) -> list[str]:
    """Return the folders that hold a file, from its own up to the root."""
    parts = file.split("/")
    return ["/".join(parts[:count]) for count in reversed(range(len(parts)))]


def _join(*parts: str) -> str:
    return "/".join(filter(None, parts))

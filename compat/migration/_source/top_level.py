"""Finds the modules of a project that Python could import under a top-level name."""

import os
import re
from collections.abc import Iterator, Sequence
from importlib.machinery import all_suffixes
from pathlib import Path

from compat.migration._source.reading import Unreadable, read_bytes

_BUILD_FILES = ("setup.py", "pyproject.toml")
_RUNS_AS_A_SCRIPT = re.compile(rb"\A#!|^if\W+__name__\s*==\W+__main__", re.MULTILINE)
_RELATIVE_IMPORT = re.compile(rb"^from\s*\.", re.MULTILINE)


def module_in(folder: Path, name: str) -> Path | None:
    """Return the file of the module or regular package that has this name in a folder."""
    stems = (f"{name}/__init__", name)
    files = [folder / f"{stem}{suffix}" for stem in stems for suffix in all_suffixes()]
    return next(filter(os.path.isfile, files), None)


def is_namespace_package(folder: Path) -> bool:
    """Return whether a folder that has no `__init__.py` holds modules, and is no checkout."""
    if _is_a_checkout(folder):
        return False
    return any(name.endswith(".py") for _, _, names in os.walk(folder) for name in names)


class Layout:
    """The folders of a project, of which Python may search some for top-level modules."""

    def __init__(self, root: Path, files: Sequence[Path]) -> None:
        self._root, self._files = root, files
        self._entries: dict[Path, set[str]] = {}
        for folder in {root, *[path.parent for path in files]}:
            while folder not in self._entries and folder.is_relative_to(root):
                self._entries[folder] = _stems_in(folder)
                folder = folder.parent

    def modules_named(self, name: str) -> Iterator[Path]:
        """Yield the file of each top-level module or regular package of this name."""
        for folder in self.folders_with(name):
            if (file := module_in(folder, name)) and self._is_searched(folder, name):
                yield file

    def namespaces_named(self, name: str) -> Iterator[Path]:
        """Yield each folder that would be a top-level namespace package of this name."""
        for folder in self.folders_with(name):
            is_namespace = not module_in(folder, name) and is_namespace_package(folder / name)
            if is_namespace and self._is_searched(folder, name):
                yield folder / name

    def folders_with(self, name: str) -> list[Path]:
        """Return the folders that have a file or folder of this name, whatever its suffix."""
        return sorted(folder for folder, stems in self._entries.items() if name in stems)

    def files_in(self, folder: Path) -> list[Path]:
        """Return the project's source files that lie directly in a folder."""
        return [path for path in self._files if path.parent == folder]

    def imports_from(self, folder: Path) -> bool:
        """Return whether any file imports a module of this folder as if that were top-level."""
        inside = "|".join(map(re.escape, sorted(_stems_in(folder) - {""})))
        dotted = rf"(from|import)\s+{folder.name}(\.|\s+import[\s(]+)({inside})\b"
        return self._any_file_has(dotted)

    def _is_searched(self, folder: Path, name: str) -> bool:
        """Return whether `name` in this folder is a top-level name to some part of the project."""
        if _is_a_checkout(folder) or any(_is_a_script(e, name) for e in self.files_in(folder)):
            return True
        chain = [each for each in (folder, *folder.parents) if each in self._entries]
        if any(os.path.exists(each / "__init__.py") for each in chain):
            return False
        # A folder without `__init__.py` is still a package to whoever imports it as one.
        qualified = rf"(from|import)\s+[\w.]*\b{re.escape(folder.name)}(\.|\s+import\s+){name}\b"
        return folder == self._root or not self._any_file_has(qualified)

    def _any_file_has(self, pattern: str) -> bool:
        search = re.compile(os.fsencode(pattern)).search
        return any(search(content_of(path)) for path in self._files)


def content_of(path: Path) -> bytes:
    """Return a file's bytes, or none if it cannot be read, which `scan` reports elsewhere."""
    try:
        return read_bytes(path)
    except Unreadable:
        return b""


def _is_a_script(path: Path, but_for: str) -> bool:
    if path.suffix == ".ipynb":
        return True
    if path.stem in (but_for, "__init__", "__main__"):
        return False
    content = content_of(path)
    return bool(_RUNS_AS_A_SCRIPT.search(content)) and not _RELATIVE_IMPORT.search(content)


def _is_a_checkout(folder: Path) -> bool:
    return any(os.path.exists(folder / name) for name in _BUILD_FILES)


def _stems_in(folder: Path) -> set[str]:
    try:
        return {name.partition(".")[0] for name in os.listdir(folder)}
    except OSError:
        return set()

"""Finds a project's own copies of the libraries that compat replaces.

`is_a_fork` is the one rule. `install` asks it about what Python finds, and `scan` and `migrate`,
which cannot know the program's path, about all that Python might find.
"""

import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from compat.migration._libraries import Manifest, manifests, owner_of_package
from compat.migration._source.installed import FOLDERS_OF_INSTALLERS, installations_in
from compat.migration._source.top_level import Layout, content_of, module_in

if TYPE_CHECKING:  # It needs pathspec, which `install` and `make gpu` do without.
    from compat.migration._source.files import Project


class Fork(NamedTuple):
    """A library of which the project has its own copy, in the folder or file at `path`."""

    library: Manifest
    path: Path

    @property
    def advice(self) -> str:
        """What becomes of it, and how to choose otherwise."""
        name = self.library.name
        return (
            f"the project's own {name} is kept. To use compat's instead, pass --only {name} "
            "to `compat run` or `compat migrate`"
        )

    def holds(self, file: Path) -> bool:
        """Return whether a file is part of it."""
        return Path(os.path.realpath(file)).is_relative_to(os.path.realpath(self.path))


def is_a_fork(place: Path, package: str, project: Iterable[Path]) -> bool:
    """Return whether the folder or file that a package's import gives is a project's own copy.

    An editable install is one only if it lies under one of the `project` folders.
    """
    if (library := owner_of_package(package)) and library.is_its_source(place):
        return False
    home = place.parent.parent if place.parent.suffix == ".egg" else place.parent
    if home.name in FOLDERS_OF_INSTALLERS or _is_a_wrapper(place, package):
        return False
    records = {one.metadata.suffix for one in installations_in(home) if one.is_named_for(package)}
    if ".dist-info" in records:  # `pip install --target` leaves it in any folder.
        return False
    is_editable = ".egg-info" in records
    return not is_editable or any(home.resolve().is_relative_to(e.resolve()) for e in project)


def find_forks(project: "Project") -> list[Fork]:
    """Return the forks that a project's imports may reach, also from above it in its repository."""
    layout, above = Layout(project.root, project.sources), list(_searched_above(project.root))
    folders, forks = [project.root, *above], []
    for library in manifests().values():
        for package in library.packages:
            files = [*layout.modules_named(package), *[module_in(e, package) for e in above]]
            paths = [_whole(file) for file in files if file]
            paths += filter(layout.imports_from, layout.namespaces_named(package))
            if library.source_signs:  # A build installs the package from a folder of any layout.
                paths += [each for each in _checkouts(project, package) if each not in paths]
            forks += [Fork(library, path) for path in paths if is_a_fork(path, package, folders)]
    return forks


def find_library_sources(project: "Project") -> list[Fork]:
    """Return the folders that hold a library's own source, which compat saves from being built."""
    return [
        Fork(library, folder)
        for library in manifests().values()
        for folder in _checkouts(project, library.name)
        if library.is_its_source(folder)
    ]


def has_a_namesake_beside(file: Path, library: Manifest) -> bool:
    """Return whether a file, run as a script, would import its neighbour by the library's name."""
    neighbour = file.with_name(f"{library.name}.py")
    is_there = bool(library.source_signs) and os.path.isfile(neighbour)
    return is_there and not _is_a_wrapper(neighbour, library.name)


def _checkouts(project: "Project", name: str) -> list[Path]:
    """Return the project's folders of this name that have a `setup.py`."""
    return [path.parent for path in project.python if path.parts[-2:] == (name, "setup.py")]


def _searched_above(root: Path) -> Iterator[Path]:
    """Yield the folders above a part of a codebase from which its programs may be started."""
    real = root.resolve()
    chain = [real, *real.parents]
    packages = [os.path.exists(folder / "__init__.py") for folder in chain]
    repositories = [index for index, each in enumerate(chain) if os.path.exists(each / ".git")]
    start = chain.index(Path.cwd()) if Path.cwd() in chain else 0
    outside_packages = packages.index(False) if False in packages else 0
    top = repositories[0] if repositories else max(start, outside_packages)
    for height in range(1, top + 1):
        is_installed = chain[height].name in FOLDERS_OF_INSTALLERS
        if (not packages[height] or height == top) and not is_installed:
            yield root.joinpath(*[".."] * height)


def _whole(file: Path) -> Path:
    return file.parent if file.name.startswith("__init__.") else file


def _is_a_wrapper(place: Path, package: str) -> bool:
    """Return whether a lone module imports the library whose name it has, and so is not it."""
    imports_it = re.compile(rf"^\s*(from|import)\s+{package}\b".encode(), re.MULTILINE)
    return os.path.isfile(place) and bool(imports_it.search(content_of(place)))

"""The libraries that compat replaces. Each other public module here holds one's `MANIFEST`.

They are found by their files, so there is no list to edit. None may import torch or a facade at its
top, because `scan` and each process of `compat run` read them all.
"""

import pkgutil
from collections.abc import Iterable, Sequence
from functools import cache
from importlib import import_module
from typing import NamedTuple

from compat.migration._libraries._manifest import (
    Dialect,
    Distribution,
    Extension,
    Hook,
    KernelFile,
    Manifest,
    OldRelease,
    RegistryKey,
)

__all__ = [
    "Dialect",
    "Distribution",
    "Extension",
    "ExtensionUse",
    "Hook",
    "KernelFile",
    "Manifest",
    "OldRelease",
    "RegistryKey",
    "default_libraries",
    "extension_called",
    "extension_in",
    "library_of",
    "manifests",
    "manifests_named",
    "owner_of_package",
]


class ExtensionUse(NamedTuple):
    """An extension that a dotted name passes through, and the parts of the name that follow it."""

    library: Manifest
    extension: Extension
    inside: Sequence[str] = ()


@cache
def manifests() -> dict[str, Manifest]:
    """Return every library's manifest by its name, in alphabetical order."""
    found = {}
    for name in sorted(module.name for module in pkgutil.iter_modules(__path__)):
        if not name.startswith("_"):
            manifest = import_module(f"{__name__}.{name}").MANIFEST
            if manifest.name != name:
                raise ValueError(f"the manifest in {name}.py has the name {manifest.name!r}")
            found[name] = manifest
    return found


def default_libraries() -> list[Manifest]:
    """Return the manifests of the libraries that the user need not name."""
    return [library for library in manifests().values() if not library.only_if_named]


def manifests_named(libraries: Iterable[str] | str) -> list[Manifest]:
    """Return the manifests of one library or several, and raise `ValueError` for an unknown one."""
    names = [libraries] if isinstance(libraries, str) else list(libraries)
    for name in names:
        if name not in manifests():
            raise ValueError(f"unknown library {name!r}; choose from {', '.join(manifests())}")
    return [manifests()[name] for name in names]


def owner_of_package(dotted: str) -> Manifest | None:
    """Return the library that replaces all or part of a dotted name's top-level package."""
    return _by_package().get(dotted.partition(".")[0])


def library_of(dotted: str) -> Manifest | None:
    """Return the library that a dotted name belongs to, unless that name needs no moving."""
    library = owner_of_package(dotted)
    if library and library.rest_is_portable and not library.replaces(dotted):
        return None
    return library


def extension_called(module: str) -> ExtensionUse | None:
    """Return the known extension that a module's dotted name ends with."""
    for known in _by_last_part().get(module.rpartition(".")[2], ()):
        if f".{module}".endswith(f".{known.extension.name}"):
            return known
    return None


def extension_in(dotted: str, package: str = "") -> ExtensionUse | None:
    """Return the known extension that a dotted name passes through.

    A name that starts with a dot is taken to be relative to `package`.
    """
    parts = dotted.lstrip(".").split(".")
    outer = [package] if dotted.startswith(".") else []
    for count, part in enumerate(parts, 1):
        if part in _by_last_part() and (known := extension_called(".".join(outer + parts[:count]))):
            return known._replace(inside=parts[count:])
    return None


@cache
def _by_package() -> dict[str, Manifest]:
    return {package: library for library in manifests().values() for package in library.packages}


@cache
def _by_last_part() -> dict[str, list[ExtensionUse]]:
    """Return the extensions by the last part of their names, with the longest names first."""
    libraries = manifests().values()
    known = [ExtensionUse(library, each) for library in libraries for each in library.extensions]
    table: dict[str, list[ExtensionUse]] = {}
    for each in sorted(known, key=lambda each: -len(each.extension.name)):
        table.setdefault(each.extension.name.rpartition(".")[2], []).append(each)
    return table

"""Lets a codebase import its own compiled extensions where they are not built."""

import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ExtensionFileLoader, ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType

from compat._base.aliases import is_under
from compat.migration._install._unbuilt import fill_with_stand_ins
from compat.migration._libraries import Extension, Manifest, extension_called

# These have modules with an extension's last name, such as `_C` and our own facades.
_NEVER_A_PROJECTS = ("compat", "torch")


@cache
def supply_missing_extensions(library: Manifest) -> None:
    """Serve a library's extensions and build outputs wherever an import of them would fail."""
    if library.extensions or library.build_outputs:
        sys.meta_path.append(_ExtensionFinder(library, replaces_built=False))


@cache
def replace_built_extensions(library: Manifest) -> None:
    """Serve a library's extensions even where they are built."""
    if library.extensions:
        sys.meta_path.insert(0, _ExtensionFinder(library, replaces_built=True))


def loaded_built_extensions(library: Manifest) -> list[str]:
    """Return the names of the library's compiled extensions that have already been imported."""
    return [
        name
        for name, module in list(sys.modules.items())
        if _extension_of(library, name)
        and isinstance(getattr(module, "__loader__", None), ExtensionFileLoader)
    ]


def stand_in_for_unbuilt(names: Sequence[str]) -> None:
    """Make these modules import, whether or not they exist, with names that raise when called.

    A name means a top-level package with its submodules, or the end of any module's dotted path.
    """
    if names:
        sys.meta_path.insert(0, _UnbuiltFinder(names))


def _may_be_a_projects(module: str) -> bool:
    return module.partition(".")[0] not in _NEVER_A_PROJECTS


def _extension_of(library: Manifest, module: str) -> Extension | None:
    known = extension_called(module)
    if known and known.library is library and _may_be_a_projects(module):
        return known.extension
    return None


def _spec(module: str, facade: str | None) -> ModuleSpec:
    if facade:
        return ModuleSpec(module, _FacadeLoader(facade))
    return ModuleSpec(module, _StandInLoader(), is_package=True)


@dataclass(eq=False)
class _ExtensionFinder(MetaPathFinder):
    library: Manifest
    replaces_built: bool

    def find_spec(
        self, fullname: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if fullname in self.library.build_outputs and not self.replaces_built:
            return ModuleSpec(fullname, _AttributeLoader(self.library.build_outputs[fullname]))
        if (extension := _extension_of(self.library, fullname)) is None:
            return None
        if self.replaces_built:
            # A project's own port in Python can run anywhere, so it stays.
            own = PathFinder.find_spec(fullname, path)
            if own is not None and isinstance(own.loader, SourceFileLoader):
                return None
        elif extension.facade is None and path is None:
            return None  # A program that probes for a top-level package has a way on without it.
        return _spec(fullname, extension.facade)


@dataclass(eq=False)
class _UnbuiltFinder(MetaPathFinder):
    names: Sequence[str]

    def find_spec(
        self, fullname: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        is_named = any(is_under(n, fullname) or fullname.endswith(f".{n}") for n in self.names)
        if not (is_named and _may_be_a_projects(fullname)):
            return None
        known = extension_called(fullname)
        return _spec(fullname, known.extension.facade if known else None)


@dataclass(eq=False)
class _FacadeLoader(Loader):
    facade: str

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = import_module(self.facade)


@dataclass(eq=False)
class _AttributeLoader(Loader):
    attributes: Mapping[str, object]

    def exec_module(self, module: ModuleType) -> None:
        vars(module).update(self.attributes)


class _StandInLoader(Loader):
    def exec_module(self, module: ModuleType) -> None:
        fill_with_stand_ins(module)

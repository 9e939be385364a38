"""Lets a codebase import its own compiled extensions where they are missing or cannot run.

What the project has in Python is always used, but for the kernel files that manifests name.
"""

import os
import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from importlib import import_module
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ExtensionFileLoader, ModuleSpec
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from types import ModuleType
from typing import Any

from compat._base.aliases import is_replaced, is_under
from compat.migration._install._after_import import after_import
from compat.migration._install._kernel_files import KernelFileLoader, is_the_projects_own
from compat.migration._install._unbuilt import fill_with_stand_ins
from compat.migration._libraries import Manifest, extension_called
from compat.migration._source.dialects import advice_on_dialects, facade_beside
from compat.migration._source.kernel_files import kernel_file_at, may_be_a_kernel_file

# These have modules with an extension's last name, such as `_C` and our own facades.
_NEVER_A_PROJECTS = ("compat", "torch")


def supply_missing_extensions(library: Manifest) -> None:
    """Serve a library's extensions, kernel files and build outputs wherever they would fail."""
    if library.extensions or library.kernel_files or library.build_outputs:
        _installed_finder().libraries.add(library)


def stand_in_within_any_package() -> None:
    """Give stand-ins for known extensions in every package, and not only in their own project's."""
    _installed_finder().in_any_package = True


def replace_built_extensions(library: Manifest) -> None:
    """Serve a library's extensions and kernel files even where the project's own would run."""
    if library.extensions or library.kernel_files:
        _installed_finder().replaced.add(library)


def pass_over_cuda_builds() -> None:
    """Load no compiled file of a known or unbuilt extension, since its kernels need a GPU."""
    _installed_finder().has_cuda = False


def stand_in_for_unbuilt(names: Iterable[str]) -> None:
    """Make these modules import where they are missing or fail to, with names that raise."""
    for name in names:
        _installed_finder().unbuilt.add(name)
        if is_replaced(name):
            after_import(name, partial(_stand_in_beside_ours, name))


def _stand_in_beside_ours(name: str) -> None:
    """Give a facade the names that it lacks, since the program may mean another such package."""
    module = sys.modules[name]
    if is_replaced(name) and "__getattr__" not in vars(module):
        fill_with_stand_ins(module, name, "is not built")


def loaded_built_extensions(library: Manifest) -> list[str]:
    """Return the names of the library's compiled extensions that have already been imported."""
    return [
        name
        for name, module in sys.modules.copy().items()
        if (known := extension_called(name))
        and known.library is library
        and may_be_a_projects(name)
        and isinstance(getattr(module, "__loader__", None), ExtensionFileLoader)
    ]


def loaded_kernel_files(library: Manifest) -> list[str]:
    """Return the names of the library's kernel files whose own code has already been imported."""
    return [
        name
        for name, module in sys.modules.copy().items()
        if may_be_a_kernel_file(name)
        and (found := kernel_file_at(Path(getattr(module, "__file__", None) or "")))
        and found.library is library
        and is_the_projects_own(module, found)
    ]


def may_be_a_projects(module: str) -> bool:
    """Return whether a module lies outside torch and compat."""
    return module.partition(".")[0] not in _NEVER_A_PROJECTS


def is_meant_by(name: str, module: str) -> bool:
    """Return whether a user's name is a module's whole dotted name, or the end of it."""
    return f".{module}".endswith(f".{name}") and may_be_a_projects(module)


@dataclass(eq=False)
class _Finder(MetaPathFinder):
    libraries: set[Manifest] = field(default_factory=set)
    replaced: set[Manifest] = field(default_factory=set)
    unbuilt: set[str] = field(default_factory=set)
    has_cuda: bool = True
    in_any_package: bool = False

    def find_spec(
        self, fullname: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if not may_be_a_projects(fullname):
            return None
        for library in self.libraries:
            if attributes := library.build_outputs.get(fullname):
                written = self._find_without_us(fullname, path)
                return written or ModuleSpec(fullname, _AttributeLoader(attributes))
        if may_be_a_kernel_file(fullname) and (spec := self._find_kernel_file(fullname, path)):
            return spec
        known = extension_called(fullname)
        is_unbuilt = any(is_under(n, fullname) or is_meant_by(n, fullname) for n in self.unbuilt)
        if not (is_unbuilt or (known and known.library in self.libraries)):
            return None
        facade = facade_beside(known.extension, map(Path, path or ())) if known else None
        must_import = is_unbuilt or bool(
            known and (known.extension.facade or self._stands_in(known.library, fullname))
        )
        own = self._find_without_us(fullname, path)
        if own is None or own.origin is None:  # A folder may hold nothing but C++ sources.
            folders = list(own.submodule_search_locations or ()) if own else []
            return _substitute(fullname, facade, "is not built", folders) if must_import else None
        if not isinstance(own.loader, ExtensionFileLoader):
            # An error in a project's port of a known extension is for its author to see.
            return _with_fallback(own, facade) if is_unbuilt else own
        if not self.has_cuda or (known and known.library in self.replaced):
            return _source_beside(own) or _substitute(fullname, facade, "is built for a GPU")
        return _with_fallback(own, facade) if must_import else own

    def _find_kernel_file(self, name: str, path: Sequence[str] | None) -> ModuleSpec | None:
        spec = self._find_without_us(name, path)
        if spec is None or spec.origin is None or spec.loader is None:
            return None
        found = kernel_file_at(Path(spec.origin))
        if found is None or found.library not in self.libraries:
            return None
        may_use_a_gpu = self.has_cuda and found.library not in self.replaced
        spec.loader = KernelFileLoader(spec.loader, found, may_use_a_gpu)
        return spec

    def _stands_in(self, library: Manifest, module: str) -> bool:
        """Tell whether a stand-in is wanted, though it defeats any `except ImportError`."""
        package, dot, _ = module.partition(".")
        if not dot:  # A program that probes for a top-level package has a way on without it.
            return False
        return self.in_any_package or library in self.replaced or package in library.home_packages

    def _find_without_us(self, name: str, path: Sequence[str] | None) -> ModuleSpec | None:
        later = sys.meta_path[sys.meta_path.index(self) + 1 :]
        specs = (finder.find_spec(name, path) for finder in later if hasattr(finder, "find_spec"))
        return next(filter(None, specs), None)


_finder = _Finder()


def _installed_finder() -> _Finder:
    if _finder not in sys.meta_path:
        sys.meta_path.insert(0, _finder)
    return _finder


def _substitute(
    module: str, facade: str | None, reason: str, folders: Sequence[str] = ()
) -> ModuleSpec:
    """Return the spec of compat's facade, or else of a package of stand-ins."""
    if facade:
        return ModuleSpec(module, _FacadeLoader(facade))
    spec = ModuleSpec(module, _StandInLoader(reason))
    spec.submodule_search_locations = list(folders)
    return spec


def _source_beside(built: ModuleSpec) -> ModuleSpec | None:
    """Return the spec of a Python file that a compiled file of the same name hides."""
    folder, file = os.path.split(built.origin or "")
    source = os.path.join(folder, f"{file.partition('.')[0]}.py")
    return spec_from_file_location(built.name, source) if os.path.isfile(source) else None


def _with_fallback(own: ModuleSpec, facade: str | None) -> ModuleSpec:
    spec = ModuleSpec(own.name, _FallbackLoader(own, facade), origin=own.origin)
    spec.submodule_search_locations = own.submodule_search_locations
    return spec


def load(spec: ModuleSpec) -> ModuleType:
    """Run the module that a spec describes, enter it in `sys.modules`, and return it."""
    sys.modules[spec.name] = module = module_from_spec(spec)
    try:
        if spec.loader is not None:
            spec.loader.exec_module(module)
    except BaseException:
        sys.modules.pop(spec.name, None)
        raise
    return sys.modules[spec.name]


@dataclass(eq=False)
class _FallbackLoader(Loader):
    """Loads a project's own module, and another in its place if that fails to load."""

    own: ModuleSpec
    facade: str | None

    def __getattr__(self, name: str) -> Any:
        return getattr(self.own.loader, name)

    def exec_module(self, module: ModuleType) -> None:
        try:
            load(self.own)
        except (ImportError, OSError) as error:
            is_compiled = isinstance(self.own.loader, ExtensionFileLoader)
            source = _source_beside(self.own) if is_compiled else None
            folders = self.own.submodule_search_locations or ()
            reason = f"failed to load ({error})"
            load(source or _substitute(self.own.name, self.facade, reason, folders))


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


@dataclass(eq=False)
class _StandInLoader(Loader):
    reason: str

    def exec_module(self, module: ModuleType) -> None:
        known = extension_called(module.__name__)
        advice = advice_on_dialects(known.extension) if known and known.extension.dialects else ""
        fill_with_stand_ins(module, module.__name__, self.reason, advice)

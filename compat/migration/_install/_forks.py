"""Looks out for a program's own modules that have a replaced library's name, or compat's."""

import sys
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from importlib.abc import MetaPathFinder
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType

from compat._base import aliases
from compat.migration._libraries import Manifest
from compat.migration._source.clash import ADVICE, modules_named_compat
from compat.migration._source.forks import is_a_fork
from compat.migration._source.top_level import is_namespace_package

_overruled: set[Manifest] = set()


def overrule_fork(library: Manifest) -> None:
    """Let compat's library take the place of the program's own copy, from now on."""
    _overruled.add(library)


def keep_fork(library: Manifest) -> bool:
    """Give way to the program's own copy of a library and say so, or return that it has none."""
    forks = [] if library in _overruled else list(filter(None, map(_fork_of, library.packages)))
    if forks:
        for package in library.packages:
            aliases.withdraw(package)
        _tell(library, forks[0])
    return bool(forks)


def finds_only_its_source(library: Manifest) -> bool:
    """Return whether Python would import the library's source folder, which works only as built."""
    specs = filter(None, map(_original_spec, library.packages if library.source_signs else ()))
    places = [place for spec in specs for place in spec.submodule_search_locations or ()]
    return bool(places) and all(library.is_its_source(Path(place)) for place in places)


@cache
def watch_for_fork(library: Manifest) -> None:
    """Look again as the library is imported, since a program may add to `sys.path` until then."""
    sys.meta_path.insert(0, _Watcher(library))


@cache
def tell_of_clash() -> None:
    """Warn of the program's own module named `compat`, which this package now hides."""
    for path in modules_named_compat(*map(Path, sys.path[:1])):
        warnings.warn(f"{str(path)!r}: {ADVICE}", stacklevel=1)


@dataclass(eq=False)
class _Watcher(MetaPathFinder):
    library: Manifest

    def find_spec(
        self, fullname: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> None:
        if fullname in self.library.packages and not aliases.is_suspended(fullname):
            keep_fork(self.library)


def _fork_of(package: str) -> Path | None:
    """Return where Python finds a package, if that is the program's own copy."""
    spec = _original_spec(package)
    if spec is None or spec.name != package:
        return None
    places = [Path(each) for each in spec.submodule_search_locations or ()]
    if spec.origin is None:
        places = list(filter(is_namespace_package, places))
    elif not places and spec.has_location:
        places = [Path(spec.origin)]
    project = [Path.cwd(), *map(Path, sys.path[:1])]
    return next((place for place in places if is_a_fork(place, package, project)), None)


def _original_spec(package: str) -> ModuleSpec | None:
    if package in sys.modules:
        return getattr(sys.modules[package], "__spec__", None)
    with aliases.suspended([package]):
        return find_spec(package)


@cache
def _tell(library: Manifest, fork: Path) -> None:
    name = library.name
    warnings.warn(
        f"compat keeps the program's own {name}, at {str(fork)!r}. To use compat's "
        f"instead, name it: compat.install([{name!r}]), or compat run --only {name}",
        stacklevel=1,
    )

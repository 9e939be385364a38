"""Puts empty or made-up modules in the place of those that a ported model cannot import."""

import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from importlib import import_module
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import find_spec
from types import ModuleType
from typing import Any

from compat._base import aliases
from compat.mx_driving.patcher._lookup import as_served, import_if_present


class _Empty(ModuleType):
    """A package in which every public name is another such, and a call gives `None`."""

    def __init__(self, name: str) -> None:
        super().__init__(name)
        vars(self).update(__path__=[], __all__=[], __spec__=ModuleSpec(name, _finder))

    def __getattr__(self, name: str) -> ModuleType:
        if name.startswith("_"):
            raise AttributeError(f"the skipped module {self.__name__} has no {name}")
        return import_module(f"{self.__name__}.{name}")

    def __call__(self, *args: Any, **kwargs: Any) -> None:
        return None

    def __iter__(self) -> Iterator[Any]:
        return iter(())

    def __len__(self) -> int:
        return 0


class _InsideEmpty(MetaPathFinder, Loader):
    def find_spec(
        self, fullname: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        parent = sys.modules.get(fullname.rpartition(".")[0])
        return ModuleSpec(fullname, self) if isinstance(parent, _Empty) else None

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        return _Empty(spec.name)

    def exec_module(self, module: ModuleType) -> None:
        pass


_finder = _InsideEmpty()


def skip_module(name: str) -> None:
    """Make a module import as an empty one, without running the packages that hold it."""
    if name in sys.modules or _works_here(name):
        return
    if _finder not in sys.meta_path:
        sys.meta_path.insert(0, _finder)
    *outer, _ = _prefixes(name)
    folders: Sequence[str] | None = None
    for package in outer:
        if package in sys.modules:
            folders = getattr(sys.modules[package], "__path__", [])
        elif spec := _find_on_disk(package, folders):
            folders = spec.submodule_search_locations or []
        else:
            _put(_Empty(package))
            folders = []
    _put(_Empty(name))


def _works_here(name: str) -> bool:
    """Return whether compat supplies the module, or it is an installed torch_scatter.

    On an NPU, the vendor's patches take the place of what is skipped. Here they do nothing.
    """
    package = name.partition(".")[0]
    if any(aliases.is_under(each, name) for each in aliases.replacements_under(package)):
        return import_if_present(name) is not None
    return package == "torch_scatter" and find_spec(package) is not None


def _find_on_disk(package: str, folders: Sequence[str] | None) -> ModuleSpec | None:
    if folders is None:
        return find_spec(package)
    # By its last name alone, since a namespace package would look for its unimported parent.
    return PathFinder.find_spec(package.rpartition(".")[2], list(folders))


def _prefixes(name: str) -> list[str]:
    parts = name.split(".")
    return [".".join(parts[: count + 1]) for count in range(len(parts))]


def _put(module: ModuleType) -> None:
    sys.modules[module.__name__] = module
    parent, _, child = module.__name__.rpartition(".")
    if parent in sys.modules:
        setattr(sys.modules[parent], child, module)


@dataclass(frozen=True)
class Replacement:
    """A module to make: a copy of `base_module`, if there is one, with `exports` added."""

    base_module: str | None
    exports: Mapping[str, Any]


def replace_module(name: str, replacement: Replacement) -> None:
    """Make a module that has not been imported yet mean `replacement`, and import its packages."""
    if name in sys.modules:
        return
    module = ModuleType(name)
    if replacement.base_module:
        base = import_module(as_served(replacement.base_module))
        vars(module).update(vars(base), __name__=name)
    vars(module).update(replacement.exports)
    sys.modules[name] = module  # Its packages may import it as they load.
    for package in _prefixes(name)[:-1]:
        if import_if_present(package) is None:
            _put(_bare_package(package))
    _put(module)


def _bare_package(name: str) -> ModuleType:
    """Return a package that is missing or fails to import, with only its submodules."""
    package, spec = ModuleType(name), find_spec(name)
    package.__path__ = list(spec.submodule_search_locations or ()) if spec else []
    return package


def inject_name(source: str, name: str, target: str) -> None:
    """Give module `target` a name of module `source`, in its `__all__` too, unless it has one."""
    value, module = getattr(import_module(as_served(source)), name), import_module(target)
    if name not in vars(module):
        setattr(module, name, value)
        if (exported := vars(module).get("__all__")) is not None:
            vars(module)["__all__"] = type(exported)([*exported, name])

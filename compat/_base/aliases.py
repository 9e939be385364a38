"""Gives a package a second import path, with the same module objects under both."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from importlib import import_module
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from types import ModuleType

# Other projects' module names that now mean ours.
_replacements: dict[str, "_Finder"] = {}


def alias_submodules(alias: str, original: Callable[[str], str | None]) -> None:
    """Make `import alias.name` give the module called `original(name)`, unless that is `None`."""
    prefix = f"{alias}."
    _add(lambda name: original(name[len(prefix) :]) if name.startswith(prefix) else None)


def replace(name: str, ours: str) -> None:
    """Make `name` and its submodules mean `ours` and its submodules."""
    if name not in _replacements:
        _replacements[name] = _add(
            lambda full: ours + full[len(name) :] if _under(name, full) else None
        )


def is_replaced(name: str) -> bool:
    return name in _replacements


def share_loaded(alias: str, original: str) -> None:
    """Put the loaded submodules under the alias too.

    Importing one by that name would make it its parent's attribute, in place of a function that has
    the same name.
    """
    for name, module in list(sys.modules.items()):
        if name.startswith(f"{original}."):
            sys.modules.setdefault(alias + name.removeprefix(original), module)


@contextmanager
def real_modules(package: str) -> Iterator[None]:
    """Inside, imports find the real `package`, not our replacements of it or of its parts."""
    names = [name for name in _replacements if _under(package, name)]
    ours = _take_loaded(names)
    for name in names:
        sys.meta_path.remove(_replacements[name])
    try:
        yield
    finally:
        for name in _take_loaded(names):
            parent, _, child = name.rpartition(".")
            if parent in sys.modules:
                vars(sys.modules[parent]).pop(child, None)
        sys.modules.update(ours)
        for name in names:
            sys.meta_path.insert(0, _replacements[name])
            parent, _, child = name.rpartition(".")
            if name in ours and parent in sys.modules:
                setattr(sys.modules[parent], child, ours[name])


def _under(package: str, name: str) -> bool:
    return name == package or name.startswith(f"{package}.")


def _take_loaded(packages: Sequence[str]) -> dict[str, ModuleType]:
    names = [name for name in list(sys.modules) if any(_under(each, name) for each in packages)]
    return {name: sys.modules.pop(name) for name in names}


def _add(original: Callable[[str], str | None]) -> "_Finder":
    # It goes first, or the path finder would run the original's files again under the new name.
    sys.meta_path.insert(0, finder := _Finder(original))
    return finder


@dataclass(eq=False)
class _Finder(MetaPathFinder):
    original: Callable[[str], str | None]

    def find_spec(
        self, fullname: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        original = self.original(fullname)
        if original is None or (spec := find_spec(original)) is None:
            return None
        return ModuleSpec(fullname, _Loader(original), origin=spec.origin)


@dataclass(eq=False)
class _Loader(Loader):
    original: str

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = import_module(self.original)
        share_loaded(module.__name__, self.original)

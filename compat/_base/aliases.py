"""Gives a package a second import path, with the same module objects under both."""

import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from importlib import import_module
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from types import ModuleType


class _ThisThread(threading.local):
    suspended: frozenset[str] = frozenset()


# Other projects' module names, and the modules of ours that they now mean.
_replacements: dict[str, str] = {}
_this_thread = _ThisThread()


def is_under(package: str, name: str) -> bool:
    """Return whether the dotted `name` is `package` or lies inside it."""
    return name == package or name.startswith(f"{package}.")


def alias_submodules(alias: str, original: Callable[[str], str | None]) -> None:
    """Make `import alias.name` give the module called `original(name)`, unless that is `None`."""
    prefix = f"{alias}."

    def original_of(name: str) -> str | None:
        return original(name.removeprefix(prefix)) if name.startswith(prefix) else None

    _add_finder(original_of)


def replace(name: str, ours: str) -> None:
    """Make `name` and its submodules mean `ours` and its submodules."""

    def ours_for(imported: str) -> str | None:
        if not is_under(name, imported) or is_suspended(name) or not is_replaced(name):
            return None
        return ours + imported.removeprefix(name)

    if name not in _replacements:
        _replacements[name] = ours
        _add_finder(ours_for)


def withdraw(package: str) -> None:
    """Undo `replace` for `package` and the names in it. Modules that are loaded stay so."""
    for name in replacements_under(package):
        del _replacements[name]


def is_replaced(name: str) -> bool:
    """Return whether `replace` has been called for exactly this name."""
    return name in _replacements


def replacements_under(package: str) -> dict[str, str]:
    """Return the replaced names that are `package` or lie in it, each with the name of ours."""
    return {name: ours for name, ours in _replacements.copy().items() if is_under(package, name)}


@contextmanager
def suspended(names: Iterable[str]) -> Iterator[None]:
    """Let this thread's imports search the disk for these replaced names, inside the block."""
    before = _this_thread.suspended
    _this_thread.suspended = before.union(names)
    try:
        yield
    finally:
        _this_thread.suspended = before


def is_suspended(name: str) -> bool:
    """Return whether this thread is inside `suspended` for this replaced name."""
    return name in _this_thread.suspended


def share_loaded(alias: str, original: str) -> None:
    """Put the loaded submodules of `original` into `sys.modules` under `alias` too.

    Importing one by that name would make it its parent's attribute, in place of a function that has
    the same name.
    """
    # Unlike `list(sys.modules.items())`, a copy cannot be interrupted by another thread's import.
    for name, module in sys.modules.copy().items():
        if name.startswith(f"{original}."):
            sys.modules.setdefault(alias + name.removeprefix(original), module)


def _add_finder(original: Callable[[str], str | None]) -> None:
    # It goes first, or the path finder would run the original's files again under the new name.
    sys.meta_path.insert(0, _Finder(original))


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

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        """Return a forwarding module, since another thread may take it before ours has loaded."""

        def from_the_original(name: str) -> object:
            if spec.name not in sys.modules:  # Python is still setting this module up.
                raise AttributeError(name)
            return getattr(import_module(self.original), name)

        module = ModuleType(spec.name)
        vars(module)["__getattr__"] = from_the_original
        return module

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = import_module(self.original)
        share_loaded(module.__name__, self.original)

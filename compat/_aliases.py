"""Gives a package a second import path, with the same module objects under both."""

import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from importlib import import_module
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from types import ModuleType


def alias_submodules(alias: str, original: Callable[[str], str | None]) -> None:
    """Make `import alias.name` give the module called `original(name)`, unless that is `None`."""
    # It goes first, or the path finder would run the original's files again under the new name.
    sys.meta_path.insert(0, _Finder(f"{alias}.", original))


@dataclass(eq=False)
class _Finder(MetaPathFinder):
    prefix: str
    original: Callable[[str], str | None]

    def find_spec(
        self, fullname: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if not fullname.startswith(self.prefix):
            return None
        original = self.original(fullname.removeprefix(self.prefix))
        if original is None or find_spec(original) is None:
            return None
        return ModuleSpec(fullname, _Loader(original))


@dataclass(eq=False)
class _Loader(Loader):
    original: str

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = import_module(self.original)

"""Puts work off until a program imports a module, so that one which never does pays nothing."""

import sys
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from types import ModuleType
from typing import Any


def after_import(name: str, action: Callable[[], object], outside: Sequence[str] = ()) -> None:
    """Call `action` once, as soon as `name` is imported and none of `outside` is half loaded."""
    if sys.modules.get(name) is not None:
        action()
    else:
        sys.meta_path.insert(0, _Watcher(name, action, (name, *outside)))


@dataclass(eq=False)
class _Watcher(MetaPathFinder):
    """Wraps the loaders of the `watched` modules, and acts when the last of them has ended."""

    name: str
    action: Callable[[], object] | None
    watched: tuple[str, ...]
    loading: int = 0
    searching: threading.local = field(default_factory=threading.local)

    def find_spec(
        self, fullname: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if self.action is None or fullname not in self.watched:
            return None
        if getattr(self.searching, "now", False):  # The search below has come back here.
            return None
        self.searching.now = True
        try:
            spec = find_spec(fullname)
        finally:
            self.searching.now = False
        if spec is not None and spec.loader is not None:
            spec.loader = _Loader(spec.loader, self)
        return spec

    def load(self, loader: Loader, module: ModuleType) -> None:
        self.loading += 1
        try:
            loader.exec_module(module)
        finally:
            self.loading -= 1
        if self.action and not self.loading and self.name in sys.modules:
            action, self.action = self.action, None
            action()


@dataclass(eq=False)
class _Loader(Loader):
    real: Loader
    watcher: _Watcher

    def __getattr__(self, name: str) -> Any:
        return getattr(self.real, name)

    def create_module(self, spec: ModuleSpec) -> ModuleType | None:
        return self.real.create_module(spec)

    def exec_module(self, module: ModuleType) -> None:
        if module.__spec__ is not None:
            module.__spec__.loader = module.__loader__ = self.real
        self.watcher.load(self.real, module)

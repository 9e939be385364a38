"""Lets a backend import a library that compat has replaced, while other threads still get ours.

The real library imports itself by name, from Python and from C, so it must be in `sys.modules`
while it loads. All threads share that table, and an import reads it before it asks any finder. So
for that time the two functions through which every import enters are wrapped, and take other
threads straight to our modules under their `compat.` names. Making them wait could deadlock.
"""

import builtins
import importlib
import sys
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from importlib.util import resolve_name
from types import FrameType, ModuleType
from typing import Any

from compat._base import aliases

# `import_module` looks up this module's `_gcd_import` on each call, so wrapping that also reaches
# those who have already run `from importlib import import_module`.
_bootstrap: Any = vars(importlib)["_bootstrap"]
_one_at_a_time = threading.RLock()
# An import that has not ended by then is taken to be waiting for this thread.
_LONGEST_WAIT_SECONDS = 60


@contextmanager
def real_modules(package: str) -> Iterator[None]:
    """Make this thread's imports find the real `package` inside the block, and not our facade.

    The real modules leave `sys.modules` afterwards, so the caller must keep those that it needs.
    """
    replaced = aliases.replacements_under(package)
    if not replaced:
        yield
        return
    with _one_at_a_time, aliases.suspended(replaced), _Detour(replaced) as detour:
        _wait_for_imports_of(detour.covers)
        ours = _take_loaded(detour.covers)
        try:
            yield
        finally:
            _take_loaded(detour.covers)
            sys.modules.update(ours)
            for name, our_name in replaced.items():
                _bind_in_parent(name, sys.modules.get(our_name))


class _Detour:
    """Serves other threads' imports of the `replaced` names, apart from `sys.modules`."""

    def __init__(self, replaced: dict[str, str]) -> None:
        self._replaced = replaced
        self._statement, self._by_name = builtins.__import__, _bootstrap._gcd_import

    def __enter__(self) -> "_Detour":
        vars(builtins)["__import__"] = self._import_statement
        _bootstrap._gcd_import = self._import_by_name
        return self

    def __exit__(self, *error: object) -> None:
        # The library may have wrapped ours in turn. Both then stay, which changes no result.
        if builtins.__import__ == self._import_statement:
            builtins.__import__ = self._statement
        _bootstrap._gcd_import = self._by_name

    def covers(self, name: str) -> bool:
        return any(aliases.is_under(each, name) for each in self._replaced)

    def _applies_here(self) -> bool:
        return not any(map(aliases.is_suspended, self._replaced))

    def _import_statement(
        self,
        name: str,
        globals: Mapping[str, Any] | None = None,
        locals: Mapping[str, Any] | None = None,
        fromlist: Sequence[str] | None = (),
        level: int = 0,
    ) -> ModuleType:
        arguments = name, globals, locals, fromlist or (), level
        if not self._applies_here():
            return self._statement(*arguments)
        importer = globals or {}
        if self.covers(importer.get("__name__") or ""):  # The real library started this thread.
            with aliases.suspended(self._replaced):
                return self._statement(*arguments)
        absolute = _absolute(name, importer.get("__package__"), level)
        if not self.covers(absolute):
            for child in fromlist or ():
                if f"{absolute}.{child}" in self._replaced:
                    self._import_ours(f"{absolute}.{child}")
            return self._statement(*arguments)
        module = self._import_ours(absolute)
        if fromlist:
            return self._statement(module.__name__, None, None, fromlist, 0)
        return self._import_ours(absolute.partition(".")[0])

    def _import_by_name(self, name: str, package: str | None = None, level: int = 0) -> Any:
        if self._applies_here() and self.covers(absolute := _absolute(name, package, level)):
            return self._import_ours(absolute)
        return self._by_name(name, package, level)

    def _import_ours(self, name: str) -> ModuleType:
        """Import the name and its parents, of which the outer ones may be real."""
        parent_name, _, child = name.rpartition(".")
        parent = self._import_ours(parent_name) if parent_name else None
        holders = [each for each in self._replaced if aliases.is_under(each, name)]
        if nearest := max(holders, key=len, default=None):
            module: ModuleType = self._by_name(self._replaced[nearest] + name.removeprefix(nearest))
        else:
            module = self._by_name(name)
        if parent is not None and name in self._replaced:
            setattr(parent, child, module)
        return module


def _absolute(name: str, package: str | None, level: int) -> str:
    return resolve_name("." * level + name, package) if level else name


def _wait_for_imports_of(covers: Callable[[str], bool]) -> None:
    """Let the imports end that other threads began before the detour, since they use the table."""
    deadline = time.monotonic() + _LONGEST_WAIT_SECONDS
    while time.monotonic() < deadline:
        frames = sys._current_frames()
        del frames[threading.get_ident()]
        if not any(covers(name) for frame in frames.values() for name in _being_imported(frame)):
            return
        time.sleep(0.005)


def _being_imported(frame: FrameType | None) -> Iterator[str]:
    while frame is not None:
        name = frame.f_locals.get("name") if frame.f_globals is vars(_bootstrap) else None
        if isinstance(name, str):
            yield name
        frame = frame.f_back


def _take_loaded(covers: Callable[[str], bool]) -> dict[str, ModuleType]:
    return {name: sys.modules.pop(name) for name in list(sys.modules) if covers(name)}


def _bind_in_parent(name: str, ours: ModuleType | None) -> None:
    """Importing a real submodule made it an attribute of its parent, which both libraries share."""
    parent_name, _, child = name.rpartition(".")
    if (parent := sys.modules.get(parent_name)) is None:
        return
    if ours is None:
        vars(parent).pop(child, None)
    else:
        setattr(parent, child, ours)

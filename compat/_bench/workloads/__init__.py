"""The workloads of `demo` and `bench`, each of which is a module here.

A module has `demo(options)`, `bench(options)` or both. Each yields the cases of
`compat._bench.cases`, and a string for each line that the user should read. It imports an optional
package with `optional`: at its top if it cannot work without, or under `except Unavailable` for a
peer. The modules of a workload that is a package are its parts, such as `gpu.boxes`.
"""

import pkgutil
from collections.abc import Iterable, Iterator
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any, Literal

from compat._base.user_errors import summarise


class Unavailable(Exception):
    """An optional package is missing or broken."""


def optional(module: str) -> ModuleType:
    """Import and return a module, or raise `Unavailable` with the reason why it cannot be."""
    package = module.partition(".")[0]
    try:
        return import_module(module)
    except Exception as error:  # A broken install can raise anything.
        if isinstance(error, ModuleNotFoundError) and error.name == package:
            raise Unavailable(f"{package} is not installed") from error
        raise Unavailable(f"{package} fails to import ({summarise(error)})") from error


def names() -> list[str]:
    """Return the workloads' names, in the order in which they run."""
    # The one that is about the user's own scan goes first.
    return sorted(_public_modules(__path__), key=lambda name: name != "sparse")


def parts(name: str) -> list[str]:
    """Return the dotted names of a workload's parts. One that is not a package has none."""
    folders = [str(Path(folder, name)) for folder in __path__]
    return [f"{name}.{part}" for part in _public_modules(folders)]


def _public_modules(folders: Iterable[str]) -> list[str]:
    return [module.name for module in pkgutil.iter_modules(folders) if module.name[0] != "_"]


def items(name: str, command: Literal["demo", "bench"], options: object) -> Iterator[Any]:
    """Yield what a workload has for this command, and a note if it lacks a package or device."""
    try:
        module = import_module(f"{__name__}.{name}")
        if hasattr(module, command):
            yield from getattr(module, command)(options)
    except Unavailable as error:
        yield f"Skipped {name}: {error}."

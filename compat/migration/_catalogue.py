"""Asks the facades whether they serve one of the original libraries' names, and on what."""

import multiprocessing
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType
from typing import Any, NamedTuple

from compat.migration._ops_by_name import ops_behind


class Entry(NamedTuple):
    """`name` ends at the class or function, or at the first part that is missing.

    `ops` has the backends of each op that it runs.
    """

    name: str
    served: bool
    is_module: bool
    ops: dict[str, list[str]]


LookUp = Callable[[str], Entry]


@contextmanager
def catalogue() -> Iterator[LookUp]:
    """A worker answers, so that torch loads while this process reads files."""
    with multiprocessing.get_context("fork").Pool(1, _prepare) as worker:
        yield cache(lambda dotted: worker.apply(_look_up, [dotted]))


def _prepare() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    # Our layers have the same names without it, and it takes seconds to import.
    sys.modules.setdefault("mmengine", None)  # type: ignore[arg-type]
    with suppress(Exception):  # The first question raises it again, where it is seen.
        import_module("compat.dispatch")


def _look_up(dotted: str) -> Entry:
    from compat.dispatch import backends

    name, *parts = dotted.split(".")
    found: Any = import_module(f"compat.{name}")
    for part in parts:
        module = sys.modules.get(f"compat.{name}", found)  # A function may hide its own module.
        if not isinstance(module, ModuleType) or (module is not found and hasattr(found, part)):
            break
        name = f"{name}.{part}"
        if hasattr(module, "__path__") and find_spec(f"{module.__name__}.{part}"):
            import_module(f"{module.__name__}.{part}")
        found = getattr(module, part, None)
        if not hasattr(module, part) or getattr(found, "_is_stand_in", False):
            return Entry(name, False, False, {})
    if isinstance(found, ModuleType):
        return Entry(name, True, True, {})
    ops = ops_behind(name, backends()["reference"].kernels)
    offers = {op: [name for name, each in backends().items() if op in each.kernels] for op in ops}
    return Entry(name, True, False, offers)

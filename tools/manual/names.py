"""Lists the public names, and chooses the one path at which each object is described."""

import inspect
from collections import defaultdict
from dataclasses import dataclass
from functools import cache, cached_property
from importlib import import_module
from typing import Any

from tests.promises.public_api import describe

PROPERTIES = (property, cached_property)


@dataclass(frozen=True, eq=False)
class Name:
    """One path to a public object. `facts` are its lines in the snapshot of the public API."""

    module: str
    name: str
    value: Any
    facts: set[str]

    @property
    def path(self) -> str:
        return f"{self.module}.{self.name}"

    @property
    def is_placeholder(self) -> bool:
        return hasattr(self.value, "_is_stand_in")

    @property
    def is_definition(self) -> bool:
        """Whether it is a function or a class that can be used."""
        is_callable = inspect.isclass(self.value) or inspect.isroutine(self.value)
        return is_callable and not self.is_placeholder

    @property
    def is_constant(self) -> bool:
        """Whether it is any other value, but for one that hides the submodule which defines it."""
        is_module = inspect.ismodule(self.value) or self.path in public_names()
        return not (self.is_definition or self.is_placeholder or is_module)

    @property
    def methods(self) -> list[str]:
        """A class's public methods and properties, without its constructor."""
        if not inspect.isclass(self.value):
            return []
        called = {fact.partition("(")[0] for fact in self.facts if "(" in fact}
        properties = {
            name
            for name in self._dotted
            if isinstance(inspect.getattr_static(self.value, name, None), PROPERTIES)
        }
        return sorted((called | properties) - {"__init__", "__new__"})

    @property
    def attributes(self) -> list[str]:
        return sorted(self._dotted - {*self.methods})

    @property
    def bases(self) -> list[str]:
        """A class's public base classes, from the nearest."""
        names = [base.__name__ for base in getattr(self.value, "__mro__", ())[1:]]
        return [name for name in dict.fromkeys(names) if f"is a {name}" in self.facts]

    @property
    def _dotted(self) -> set[str]:
        return {fact[1:] for fact in self.facts if fact.startswith(".")}


@cache
def public_names() -> dict[str, list[Name]]:
    """Return each public module's names."""
    import_module("compat.scheduler")  # Without diffusers its names would be left out in silence.
    described = describe()
    modules: dict[str, list[Name]] = {
        key: [] for key, facts in sorted(described.items()) if facts == {"module"}
    }
    for key, facts in sorted(described.items(), key=lambda item: item[0].lower()):
        module, _, name = key.partition(":")
        if name:
            modules[module].append(Name(module, name, getattr(import_module(module), name), facts))
    return modules


@cache
def homes() -> dict[Name, Name]:
    """Return, for each path to a function or a class, the path at which it is described."""
    paths = defaultdict(list)
    for names in public_names().values():
        for name in names:
            if name.is_definition:
                paths[id(name.value)].append(name)
    return {name: min(group, key=_rank) for group in paths.values() for name in group}


def _rank(name: Name) -> tuple[bool, bool, bool, int]:
    """Prefer where it is defined, and else a short path. A submodule's path is already taken."""
    return (
        name.path in public_names(),
        name.name != name.value.__name__,
        name.module != name.value.__module__,
        name.path.count("."),
    )

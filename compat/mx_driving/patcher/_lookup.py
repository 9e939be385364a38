"""Finds what a dotted path names, through modules, attributes and the keys of dictionaries."""

from importlib import import_module
from typing import Any

from compat._base.aliases import is_under


def import_if_present(name: str) -> Any:
    """Return a module, or `None` if it or something that it imports is missing."""
    try:
        return import_module(as_served(name))
    except ImportError:
        return None


def as_served(name: str) -> str:
    """Return a module's name, which for mx_driving is ours: `migrate` leaves strings alone."""
    return f"compat.{name}" if is_under("mx_driving", name) else name


def resolve(path: str) -> Any:
    """Return what `path` names, importing modules on the way, or `None` if there is nothing."""
    reached, *parts = path.split(".")
    found = import_if_present(reached)
    for part in parts:
        reached += f".{part}"
        if found is None:
            break
        if isinstance(found, dict):
            found = found.get(part)
        else:
            found = getattr(found, part) if hasattr(found, part) else import_if_present(reached)
    return found

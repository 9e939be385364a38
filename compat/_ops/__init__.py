"""One backend-neutral definition for each op: its signature, input checks and sample inputs."""

import pkgutil
from importlib import import_module
from typing import Any

from compat.dispatch import Op, registered_ops


def all_ops() -> dict[str, Op[Any]]:
    """Import every definition, and return the ops by name."""
    for module in pkgutil.walk_packages(__path__, f"{__name__}."):
        import_module(module.name)
    return registered_ops()

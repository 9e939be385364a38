"""Writes the list of names that `scan` and `migrate` read, which spares them importing torch:

python -m tools.catalogue > compat/migration/_catalogue.json
"""

import json
import pkgutil
from collections.abc import Container, Iterator
from importlib import import_module
from types import ModuleType

from compat.dispatch._registry import _BUILT_IN
from compat.migration._libraries import REPLACED


def survey() -> str:
    """Each module of the originals that we offer with its names, and each op with its backends."""
    roots = [*REPLACED["mmcv"], *[library for library in REPLACED if library != "mmcv"]]
    modules = {name: module for root in roots for name, module in _modules(root)}
    exported = {name for module in modules.values() for name in vars(module).get("__all__", ())}
    names = {
        name: " ".join(sorted(_offered(each, modules, exported))) for name, each in modules.items()
    }
    backends = sorted(_BUILT_IN, key=lambda backend: -backend.priority)
    ops = {
        op: " ".join(each.name for each in backends if op in each.kernels)
        for op in backends[-1].kernels
    }
    return json.dumps({"modules": names, "ops": ops}, indent=1, sort_keys=True)


def _modules(name: str) -> Iterator[tuple[str, ModuleType]]:
    yield name, (module := import_module(f"compat.{name}"))
    for inner in pkgutil.iter_modules(getattr(module, "__path__", [])):
        if not inner.name.startswith("_"):
            yield from _modules(f"{name}.{inner.name}")


def _offered(module: ModuleType, modules: Container[str], exported: set[str]) -> Iterator[str]:
    """Not the stand-ins, nor what a module imports for its own use."""
    for name, value in vars(module).items():
        if isinstance(value, ModuleType) or getattr(value, "_is_stand_in", False):
            continue
        home = getattr(value, "__module__", module.__name__).removeprefix("compat.")
        is_ours = home in modules
        is_function = hasattr(value, "backward")  # Projects import some of mmcv's private ones.
        is_public = not name.startswith("_") or is_function or name == "__version__"
        if name in exported or (is_ours and is_public):
            yield name


if __name__ == "__main__":
    print(survey())

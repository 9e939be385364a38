"""Says whether compat serves one of the original libraries' names, and on which backends.

The names come from the facades' source and their ops from the manifests. Only the backends of each
op are generated, into `backends.json`, because the registry cannot be read without torch.
"""

import json
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

from compat.migration._catalogue._facades import offered_names, placeholders, public_submodules
from compat.migration._libraries import ExtensionUse, KernelFile, Manifest, owner_of_package

_OF_EVERY_MODULE = (
    "__all__",
    "__dict__",
    "__doc__",
    "__file__",
    "__name__",
    "__path__",
    "__spec__",
)


class Entry(NamedTuple):
    """What compat has for a dotted name.

    Attributes:
        name: The name, up to its class or function, or up to its first part that is missing.
        served: Whether compat offers it.
        is_module: Whether it is a module.
        ops: The backends of each op that it can run.
        is_placeholder: Whether it can be imported although it is not served.
    """

    name: str
    served: bool
    is_module: bool
    ops: dict[str, list[str]]
    is_placeholder: bool = False


@cache
def look_up(dotted: str) -> Entry:
    """Return what compat has for a dotted name in one of the replaced libraries' packages."""
    package, *parts = dotted.split(".")
    if (library := owner_of_package(package)) is None:
        return Entry(package, False, False, {})
    return _follow(library, package, f"compat.{package}", parts)


def look_up_in_extension(use: ExtensionUse) -> Entry:
    """Return what compat has for a name inside a project's compiled extension."""
    library, extension, inside = use
    if extension.facade is None:
        return Entry(extension.name, False, True, {})
    return _follow(library, extension.name, extension.facade, inside)


def look_up_in_kernel_file(library: Manifest, file: KernelFile, name: str) -> Entry:
    """Return what compat has for a name that a project's kernel file defines."""
    return _follow(library, file.name, file.facade, [name])


def served_modules(library: Manifest) -> Iterator[tuple[str, str]]:
    """Yield each module of a library that compat serves: the original's name, and that of ours."""
    roots = library.modules if library.rest_is_portable else library.packages
    modules = [(root, f"compat.{root}") for root in roots]
    modules += library.own_modules_served
    for module, facade in modules:  # The list grows as it is read.
        yield module, facade
        modules += [(f"{module}.{part}", f"{facade}.{part}") for part in public_submodules(facade)]


def _follow(library: Manifest, module: str, facade: str, parts: Sequence[str]) -> Entry:
    """Follow `parts` down from `module`, which our module `facade` serves."""
    for count, part in enumerate(parts, 1):
        name = f"{module}.{part}"
        if part in _OF_EVERY_MODULE:
            return Entry(name, True, False, {})
        is_module = name in library.modules or part in public_submodules(facade)
        # A function may hide the module that defines it. Further parts then mean the module.
        if part in offered_names(facade) and not (is_module and count < len(parts)):
            ops = {op: _backends().get(op, "").split() for op in library.ops_behind(name)}
            return Entry(name, True, False, ops)
        if not is_module:
            return Entry(name, False, False, {}, part in placeholders(facade))
        module, facade = name, f"{facade}.{part}"
    return Entry(module, True, True, {})


@cache
def _backends() -> dict[str, str]:
    return dict(json.loads(Path(__file__).with_name("backends.json").read_bytes()))

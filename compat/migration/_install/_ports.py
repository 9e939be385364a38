"""Imports a user's own port of an extension in place of that extension."""

import os
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib import import_module
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from importlib.util import find_spec, spec_from_file_location
from types import ModuleType

from compat._base.aliases import is_under
from compat.migration._install._extensions import is_meant_by, load

Port = ModuleType | str | os.PathLike[str]

# Each extension's name, with its port's address and, once that is at hand, the port itself.
_addresses: dict[str, str] = {}
_modules: dict[str, ModuleType] = {}
# The names under which a port has been imported, and the extension that each means.
_served: dict[str, str] = {}


def address_of(port: Port) -> str:
    """Return the name or file by which another process finds a port, or "" if it cannot."""
    if isinstance(port, ModuleType):
        if port.__spec__ is not None and sys.modules.get(port.__spec__.name) is port:
            return port.__spec__.name
        file = vars(port).get("__file__")
        return os.path.abspath(file) if file else ""
    if not isinstance(port, str | os.PathLike):
        raise TypeError(f"a port is a module, its name or its file, not {type(port).__name__}")
    text = os.fspath(port)
    if text.endswith(".py"):
        if not os.path.isfile(text):
            raise ValueError(f"{text}: no such file")
        return os.path.abspath(text)
    if not all(map(str.isidentifier, text.split("."))):
        raise ValueError(f"{text!r} is neither the name of a module nor a .py file")
    return text


def refuse_if_imported(name: str, port: Port) -> None:
    """Raise `RuntimeError` if the program already has something other than this port as `name`."""
    address = address_of(port)
    for imported, module in sys.modules.copy().items():
        if module is None or module is port or not is_meant_by(name, imported):
            continue
        is_this_port = address and (imported == address or _served.get(imported) == name)
        if not is_this_port:
            raise RuntimeError(
                f"{imported} has already been imported; give compat.install() its port before "
                "anything imports it"
            )


def keep_module(name: str, port: ModuleType) -> None:
    """Have this process use this very object for the extension, and not load its address."""
    _modules[name] = port


def supply_ports(addresses: Mapping[str, str]) -> None:
    """Make each name, as the whole or the end of a module's name, import the port given."""
    _addresses.update(addresses)
    if _finder in sys.meta_path:
        sys.meta_path.remove(_finder)
    if _addresses:  # It goes first, since a port comes before all that compat supplies.
        sys.meta_path.insert(0, _finder)


class _Finder(MetaPathFinder):
    def find_spec(
        self, fullname: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if any(is_under(address, fullname) for address in _addresses.values()):
            return None  # A port may have the same last name as its extension.
        if names := [name for name in _addresses if is_meant_by(name, fullname)]:
            return ModuleSpec(fullname, _PortLoader(max(names, key=len)))
        parent, _, child = fullname.rpartition(".")
        if any(is_under(each, parent) for each in _served):
            submodule = f"{sys.modules[parent].__name__}.{child}"
            if submodule != fullname and find_spec(submodule):
                return ModuleSpec(fullname, _SubmoduleLoader(submodule))
        return None


_finder = _Finder()


@dataclass(eq=False)
class _PortLoader(Loader):
    extension: str

    def exec_module(self, module: ModuleType) -> None:
        if self.extension not in _modules:
            _modules[self.extension] = _load_port(module.__name__, _addresses[self.extension])
        sys.modules[module.__name__] = _modules[self.extension]
        _served[module.__name__] = self.extension


@dataclass(eq=False)
class _SubmoduleLoader(Loader):
    """Gives a port's submodule, whose file would otherwise run again under the second name."""

    submodule: str

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = import_module(self.submodule)


def _load_port(name: str, address: str) -> ModuleType:
    # Not an `ImportError`, which a program may take to mean that it should go on without the port.
    if not address:
        raise RuntimeError(
            f"compat: the port of {name} exists only in the memory of the process that started "
            "this one; put it in a file, so that workers can import it"
        )
    try:
        spec = spec_from_file_location(name, address) if os.path.isabs(address) else None
        return load(spec) if spec else import_module(address)
    except ImportError as error:
        raise RuntimeError(f"compat: {address}, the port of {name}, failed: {error}") from error

"""Finds the backends: ours in `compat.backends`, others through entry points."""

import pkgutil
import warnings
from functools import cache
from importlib import import_module
from importlib.metadata import EntryPoint, entry_points
from types import ModuleType
from typing import Any

import compat.backends
from compat.backends import Backend

REFERENCE = "reference"
PORTABLE = "portable"
ONNX = "onnx"
PLAIN_TORCH = (PORTABLE, REFERENCE)  # A call that ends on either has fallen back.


def _load_built_in(package_name: str) -> Backend:
    package = import_module(package_name)
    for family in _import_public_modules(package):
        _import_public_modules(family)
    backend: Backend = package.backend
    return backend


def _import_public_modules(package: ModuleType) -> list[ModuleType]:
    names = [module.name for module in pkgutil.iter_modules(package.__path__)]
    return [import_module(f"{package.__name__}.{name}") for name in names if name[0] != "_"]


def _load_plugin(entry: EntryPoint) -> Backend:
    try:
        backend = entry.load()
    except Exception as error:  # Another package's fault must not stop the other backends.
        reason = f"{entry.value} failed to load: {type(error).__name__}: {error}"
    else:
        if isinstance(backend, Backend):
            _warn_of_what_cannot_run(backend, entry.value)
            return backend
        reason = f"{entry.value} is not a compat.backends.Backend"
    return Backend(entry.name, devices=(), probe=lambda: reason)


def _warn_of_what_cannot_run(plugin: Backend, source: str) -> None:
    """Warn of a taken name or an unknown op. The plug-in may be meant for a later release."""
    ours = {backend.name: backend for backend in _BUILT_IN}
    if plugin.name in ours:
        warnings.warn(f"{source} is not used: the name {plugin.name!r} is taken", stacklevel=1)
    if unknown := sorted(plugin.kernels.keys() - ours[REFERENCE].kernels.keys()):
        warnings.warn(f"{source} has kernels for ops that compat lacks: {unknown}", stacklevel=1)


# Loaded on import, so that an exported program finds our torch.library ops before any call.
_BUILT_IN = [
    _load_built_in(module.name)
    for module in pkgutil.iter_modules(compat.backends.__path__, "compat.backends.")
    if module.ispkg and "._" not in module.name
]


@cache
def backends() -> dict[str, Backend]:
    """Return every backend by name, available or not, in order of preference."""
    plugins = [_load_plugin(entry) for entry in entry_points(group="compat.backends")]
    by_name = {backend.name: backend for backend in (*plugins, *_BUILT_IN)}
    return dict(sorted(by_name.items(), key=lambda item: (-item[1].priority, item[0])))


def is_plugin(name: str) -> bool:
    """Tell whether the backend with this name comes from another package."""
    return all(backend.name != name for backend in _BUILT_IN)


def find_backend(name: str) -> Backend:
    """Return the backend with this name, or raise `ValueError` with the names that there are."""
    if name not in backends():
        raise ValueError(f"unknown backend {name!r}; choose from {', '.join(backends())}")
    return backends()[name]


def run_reference(op: str, *args: Any) -> Any:
    """Run an op's reference kernel, without dispatch."""
    return backends()[REFERENCE].kernels[op].run(*args)

"""Makes the original libraries' import paths give our facades. It imports none of them itself."""

import sys
from collections.abc import Iterable, Sequence
from functools import cache, partial
from importlib import import_module
from importlib.util import find_spec
from typing import Any

from compat._base import aliases
from compat.migration._install import _extensions, _forks
from compat.migration._install._after_import import after_import
from compat.migration._install._metadata import supply_metadata
from compat.migration._libraries import Hook, Manifest, default_libraries, manifests_named


def replace_libraries(
    libraries: Iterable[str] | str | None, off_an_npu: bool = False
) -> list[Manifest]:
    """Replace these libraries, or for `None` the default ones, and return those chosen.

    With `off_an_npu`, the default ones include those whose installed original needs an NPU.
    """
    _forks.tell_of_clash()
    if libraries is None:
        named = []
        harmless = [each for each in default_libraries() if not _would_break_another(each)]
        unforked = [each for each in harmless if not _forks.keep_fork(each)]
        chosen = [
            each
            for each in unforked
            if each.offered_whole or (off_an_npu and each.needs_an_npu) or _is_missing(each)
        ]
    else:
        named = manifests_named(libraries)
        companions = manifests_named(name for each in named for name in each.companions)
        chosen = named + [each for each in companions if _is_missing(each)]
    for library in chosen:
        _refuse_if_imported(library, with_extensions=library in named)
    for library in chosen:
        _replace_modules(library)
        _supply(library)
        _forks.watch_for_fork(library)
    for library in named:
        _forks.overrule_fork(library)
        _extensions.replace_built_extensions(library)
    return chosen


def ops_to_load_early(libraries: Iterable[Manifest]) -> list[str]:
    """Return the libraries' `early_ops`, or none on a machine that has no Ascend software."""
    ops = sorted({op for library in libraries for op in library.early_ops})
    return ops if ops and _is_installed("torch_npu") else []


def load_early_libraries(ops: Sequence[str]) -> None:
    """Load these ops' vendor packages now, so that none patches torch in the middle of a model."""
    from compat._ops import all_ops

    definitions = all_ops()
    for op in ops:
        definitions[op].load_early_libraries()


def __getattr__(name: str) -> Any:
    """Give `install`, which a pickle may look for under this path."""
    if name != "install":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return import_module("compat.migration").install


def _is_installed(package: str) -> bool:
    if package in sys.modules:
        return sys.modules[package] is not None
    return find_spec(package) is not None


def _is_missing(library: Manifest) -> bool:
    return not any(map(_is_installed, library.packages)) or _forks.finds_only_its_source(library)


def _would_break_another(library: Manifest) -> bool:
    originals = [package for package in library.breaks if not aliases.is_replaced(package)]
    return any(map(_is_installed, originals))


def _refuse_if_imported(library: Manifest, with_extensions: bool) -> None:
    originals = [name for name in library.modules if _is_loaded_original(name)]
    if with_extensions:
        originals += _extensions.loaded_built_extensions(library)
        originals += _extensions.loaded_kernel_files(library)
    if originals:
        raise RuntimeError(
            f"the original {originals[0]} has already been imported; call compat.install() before "
            f"anything imports it, or leave {library.name!r} out of the list"
        )


def _is_loaded_original(name: str) -> bool:
    module = sys.modules.get(name)
    if module is None or aliases.is_replaced(name):
        return False
    return not module.__name__.startswith("compat.")


def _replace_modules(library: Manifest) -> None:
    if _is_replaced(library):
        return
    for package in library.packages:
        if package in library.modules or not _is_installed(package):
            _replace_package(package, library)
    for module in library.modules:
        aliases.replace(module, f"compat.{module}")


def _is_replaced(library: Manifest) -> bool:
    return any(map(aliases.is_replaced, library.modules))


@cache
def _supply(library: Manifest) -> None:
    _extensions.supply_missing_extensions(library)
    if library.distribution:
        supply_metadata(library.distribution, library.packages)
    for hook in library.after_import:
        after_import(hook.module, partial(_run_hook, hook, library))


def _run_hook(hook: Hook, library: Manifest) -> None:
    if _is_replaced(library) or not library.modules:  # It may have given way to a fork by now.
        hook.action()


def _replace_package(package: str, library: Manifest) -> None:
    if package in sys.modules and sys.modules[package] is None:  # This would block its import.
        del sys.modules[package]
    # A facade with a portable rest looks that up in the original, so it cannot be the original.
    ours = "compat._base.empty_package" if library.rest_is_portable else f"compat.{package}"
    aliases.replace(package, ours)

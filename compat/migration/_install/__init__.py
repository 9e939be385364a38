"""Makes the original libraries' import paths give our facades. It imports none of them itself."""

import sys
from collections.abc import Iterable
from functools import cache, partial
from importlib import import_module
from importlib.util import find_spec

from compat._base import aliases
from compat.migration._install._after_import import after_import
from compat.migration._libraries import OFFERED_WHOLE, REPLACED, checked

_OUR_OPS = "compat.mmcv.ops"


def install(libraries: Iterable[str] | str | None = None) -> None:
    """Make `import spconv`, `mmcv.ops` and the others give compat's, so that code runs unmodified.

    By default spconv and mmcv's ops are replaced, and the libraries of which compat offers only a
    part are supplied where they are missing. A library that is named is always replaced. Call this
    before importing any of them; calling it again does no harm.
    """
    if needs_mx_driving(replace_libraries(libraries)):
        load_early_libraries()


def replace_libraries(libraries: Iterable[str] | str | None) -> list[str]:
    chosen = _choose(libraries)
    for library in chosen:
        for name in REPLACED[library]:
            if sys.modules.get(name) is not None and not _is_ours(name):
                raise RuntimeError(
                    f"the original {name} has already been imported; call compat.install() before "
                    f"anything imports it, or leave {library!r} out of the list"
                )
    for library in chosen:
        _replace(library)
    if "mmcv" in chosen:
        _join_registries()
    return chosen


def needs_mx_driving(libraries: list[str]) -> bool:
    return bool({"spconv", "mmcv", "mx_driving"} & {*libraries}) and _is_installed("torch_npu")


def load_early_libraries() -> None:
    """mx_driving patches torch as it loads, which must not happen in the middle of a model."""
    import_module("compat._ops.sparse").load_libraries_for_sparse_conv()
    import_module("compat._ops.attention.deformable").load_libraries_for_deformable_attention()


def _choose(libraries: Iterable[str] | str | None) -> list[str]:
    if libraries is None:
        return [name for name in REPLACED if name in OFFERED_WHOLE or not _is_installed(name)]
    chosen = checked(libraries)
    # spconv's users import cumm, which comes with the real spconv.
    return [*chosen, "cumm"] if "spconv" in chosen and not _is_installed("cumm") else chosen


def _is_installed(package: str) -> bool:
    return sys.modules[package] is not None if package in sys.modules else bool(find_spec(package))


def _is_ours(name: str) -> bool:
    return aliases.is_replaced(name) or sys.modules[name].__name__.startswith("compat.")


def _replace(library: str) -> None:
    if library in REPLACED[library] or not _is_installed(library):
        if sys.modules.get(library, True) is None:
            del sys.modules[library]
        aliases.replace(
            library, "compat._base.empty_package" if library == "mmcv" else f"compat.{library}"
        )
    for name in REPLACED[library]:
        aliases.replace(name, f"compat.{name}")


@cache
def _join_registries() -> None:
    """mmengine takes seconds to import, so this waits until the program imports it."""
    after_import(_OUR_OPS, lambda: import_module("compat.mmcv._registry").register())
    after_import("mmengine", partial(import_module, _OUR_OPS))
    after_import(
        "mmengine", lambda: import_module("compat.mmcv._checkpoints").allow_mmengines_types()
    )

"""Makes the original libraries' import paths give our facades."""

import sys
from collections.abc import Iterable
from importlib import import_module
from importlib.util import find_spec

from compat import _aliases
from compat._ops.deformable_attention import announce_deformable_attention
from compat._ops.sparse import announce_sparse_conv

_ROTARY = "mindspeed.ops.npu_rotary_position_embedding"
# For each library: the names to replace, and what stands for it where it is not installed.
_LIBRARIES = {
    "spconv": (["spconv"], "compat.spconv"),
    "mmcv": (["mmcv.ops", "mmcv._ext"], "compat._absent"),
    "cumm": (["cumm"], "compat._cumm"),
    "transformer_engine": (["transformer_engine"], "compat.transformer_engine"),
    "mindspeed": ([_ROTARY], "compat.mindspeed"),
    "mx_driving": (["mx_driving"], "compat.mx_driving"),
}
_OFFERED_WHOLE = ("spconv", "mmcv")


def install(libraries: Iterable[str] | str | None = None) -> None:
    """Make `import spconv`, `mmcv.ops` and the others give compat's, so that code runs unmodified.

    By default spconv and mmcv's ops are replaced, and the libraries of which compat offers only a
    part are supplied where they are missing. A library that is named is always replaced. Call this
    before importing any of them; calling it again does no harm.
    """
    chosen = _choose(libraries)
    for library in chosen:
        for name in _LIBRARIES[library][0]:
            if sys.modules.get(name) is not None and not _is_ours(name):
                raise RuntimeError(
                    f"the original {name} has already been imported; call compat.install() before "
                    f"anything imports it, or leave {library!r} out of the list"
                )
    for library in chosen:
        _replace(library)
    if "mmcv" in chosen and find_spec("mmengine") is not None:
        import_module("compat.mmcv._registry").register()
        import_module("compat.mmcv._checkpoints").allow_mmengines_types()
    if {"spconv", "mmcv", "mx_driving"} & set(chosen):
        announce_sparse_conv()
        announce_deformable_attention()


def _choose(libraries: Iterable[str] | str | None) -> list[str]:
    if libraries is None:
        return [name for name in _LIBRARIES if name in _OFFERED_WHOLE or not _is_installed(name)]
    chosen = [libraries] if isinstance(libraries, str) else list(libraries)
    for name in chosen:
        if name not in _LIBRARIES:
            raise ValueError(f"unknown library {name!r}; choose from {', '.join(_LIBRARIES)}")
    # spconv's users import cumm, which comes with the real spconv.
    return [*chosen, "cumm"] if "spconv" in chosen and not _is_installed("cumm") else chosen


def _is_installed(package: str) -> bool:
    return sys.modules[package] is not None if package in sys.modules else bool(find_spec(package))


def _is_ours(name: str) -> bool:
    return _aliases.is_replaced(name) or sys.modules[name].__name__.startswith("compat.")


def _replace(library: str) -> None:
    names, whole = _LIBRARIES[library]
    if library in names or not _is_installed(library):
        if sys.modules.get(library, True) is None:
            del sys.modules[library]
        _aliases.replace(library, whole)
    for name in names:
        _aliases.replace(name, f"compat.{name}")

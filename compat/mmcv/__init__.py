"""The API of mmcv. `ops` is ours and needs only torch; every other name is mmcv-lite's."""

import sys
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType
from typing import Any

from compat._base.aliases import alias_submodules


def _install_hint(name: str) -> str:
    return (
        f"compat.mmcv.{name} comes from mmcv-lite, which is not installed. "
        "Install compat's [mmcv] extra, or run: pip install mmcv-lite"
    )


def _original_submodule(name: str) -> str | None:
    if name.partition(".")[0] == "ops" or name.startswith("_"):
        return None
    if find_spec("mmcv") is None:
        raise ModuleNotFoundError(_install_hint(name), name="mmcv")
    return f"mmcv.{name}"


def __getattr__(name: str) -> Any:
    """Return our `ops`, or the installed mmcv's attribute or submodule of this name."""
    if name == "ops":
        return import_module("compat.mmcv.ops")
    if name == "__all__":
        return _public_names()
    if not name.startswith("_") or name == "__version__":
        if find_spec("mmcv") is None:
            raise AttributeError(_install_hint(name))
        mmcv = import_module("mmcv")
        if hasattr(mmcv, name):
            return getattr(mmcv, name)
        if find_spec(f"mmcv.{name}") is not None:
            return import_module(f"mmcv.{name}")
    raise AttributeError(f"module 'compat.mmcv' has no attribute {name!r}")


def __dir__() -> list[str]:
    """Return `ops` and the public names of the installed mmcv."""
    return _public_names()


def _public_names() -> list[str]:
    theirs = dir(import_module("mmcv")) if find_spec("mmcv") else []
    return sorted({"ops", *[name for name in theirs if not name.startswith("_")]})


def _is_the_originals(name: str) -> bool:
    return name != "ops" and not name.startswith("_") and find_spec("mmcv") is not None


class _Facade(ModuleType):
    """Makes a change such as `mmcv.imread = patched` in the original, where all modules see it."""

    def __setattr__(self, name: str, value: Any) -> None:
        if not _is_the_originals(name):
            super().__setattr__(name, value)
        elif value is None or value is not sys.modules.get(f"{__name__}.{name}"):
            setattr(import_module("mmcv"), name, value)  # An import's binding must undo no change.

    def __delattr__(self, name: str) -> None:
        if _is_the_originals(name):
            delattr(import_module("mmcv"), name)
        else:
            super().__delattr__(name)


sys.modules[__name__].__class__ = _Facade
alias_submodules(__name__, _original_submodule)

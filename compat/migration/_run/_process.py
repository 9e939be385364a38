"""Prepares one process. Whatever needs torch waits until the program imports it, so that the
program can still set the environment first."""

import os
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from importlib import import_module
from importlib.abc import MetaPathFinder
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from types import ModuleType

from compat._base import aliases
from compat.migration._install import (
    _extensions,
    load_early_libraries,
    needs_mx_driving,
    replace_libraries,
)
from compat.migration._install._after_import import after_import
from compat.migration._run import _settings
from compat.migration._run._own_code import caller_is_the_program

_HERE = "compat.migration._run"


def prepare() -> None:
    if (settings := _settings.inherited()) is None:
        return
    libraries = _replace(settings.only)
    _extensions.supply(settings.unbuilt, without_cuda=settings.device in ("cpu", "npu"))
    if settings.device == "npu":
        after_import("torch", _transfer_to_npu, outside=["torch_npu", "compat.backends"])
    elif device := settings.device:
        sys.meta_path.insert(0, _TorchNpu(is_installed=find_spec("torch_npu") is not None))
        after_import("torch", lambda: _redirect(device))
        after_import("compat.dispatch", lambda: _leave_the_npu(device))
    if settings.device in (None, "npu") and needs_mx_driving(libraries):
        halves = ["torch_npu", "compat.backends", "compat.dispatch", "compat._ops"]
        after_import("torch", load_early_libraries, outside=halves)
    if settings.trace or settings.shadow:
        after_import("compat.dispatch", lambda: import_module(f"{_HERE}._reports").open(settings))


def _replace(only: list[str] | None) -> list[str]:
    """A library may lie beside the script, whose folder is not yet on the path."""
    by_name = sys.argv[0] in ("", "-", "-c", "-m")
    sys.path.insert(0, "" if by_name else os.path.dirname(os.path.realpath(sys.argv[0])))
    try:
        return replace_libraries(only)
    finally:
        del sys.path[0]


@dataclass(eq=False)
class _TorchNpu(MetaPathFinder):
    """Our stand-in hides the real torch_npu. Where there is none, only the program finds one."""

    is_installed: bool

    def find_spec(
        self, fullname: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if fullname != "torch_npu" or not (self.is_installed or caller_is_the_program()):
            return None
        aliases.replace(fullname, f"{_HERE}._torch_npu")
        return find_spec(fullname)


def _transfer_to_npu() -> None:
    transfer = import_module("compat._base.transfer_to_npu")
    with transfer.mended():
        import_module(transfer.MODULE)


def _redirect(device: str) -> None:
    torch = import_module("torch")
    if device == "cuda" and not torch.backends.cuda.is_built():
        sys.exit(f"compat run: --device cuda needs a torch with CUDA, not {torch.__version__}")
    import_module(f"{_HERE}._redirect").send_to(device)


def _leave_the_npu(device: str) -> None:
    import_module("compat.dispatch").backends()["ascend"].reason = f"it runs with --device {device}"

"""Prepares one process of `compat run`.

Whatever needs torch waits until the program imports it, so that the program can still set the
environment first.
"""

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
    ops_to_load_early,
    replace_libraries,
)
from compat.migration._install._after_import import after_import
from compat.migration._libraries import Manifest, manifests
from compat.migration._run._own_code import caller_is_the_program
from compat.migration._run._settings import Settings, inherited_settings

_HERE = "compat.migration._run"


def prepare_process() -> None:
    """Apply the options of the `compat run` that started this process, if one did."""
    if (settings := inherited_settings()) is None:
        return
    libraries = _replace_libraries(settings.only)
    _supply_extensions(settings)
    if settings.device == "npu":
        after_import("torch", _transfer_to_npu, outside=["torch_npu", "compat.backends"])
    elif device := settings.device:
        sys.meta_path.insert(0, _TorchNpu(is_installed=find_spec("torch_npu") is not None))
        after_import("torch", lambda: _redirect(device))
        after_import("compat.dispatch", lambda: _turn_off_ascend(device))
    if settings.device in (None, "npu") and (ops := ops_to_load_early(libraries)):
        # Each of these imports torch, and the ops cannot load while one is half imported.
        importers = ["torch_npu", "compat.backends", "compat.dispatch", "compat._ops"]
        after_import("torch", lambda: load_early_libraries(ops), outside=importers)
    if settings.trace or settings.shadow:
        after_import("compat.dispatch", lambda: _start_reports(settings))


def _replace_libraries(only: list[str] | None) -> list[Manifest]:
    # A library may lie beside the script, whose folder is not yet on the path.
    has_no_script = sys.argv[0] in ("", "-", "-c", "-m")
    sys.path.insert(0, "" if has_no_script else os.path.dirname(os.path.realpath(sys.argv[0])))
    try:
        return replace_libraries(only)
    finally:
        del sys.path[0]


def _supply_extensions(settings: Settings) -> None:
    """Supply every project's extensions, whatever `--only` says, since no rewrite can move them."""
    for library in manifests().values():
        _extensions.supply_missing_extensions(library)
        if settings.device in ("cpu", "npu"):  # One that is built for CUDA cannot run there.
            _extensions.replace_built_extensions(library)
    _extensions.stand_in_for_unbuilt(settings.unbuilt)


@dataclass(eq=False)
class _TorchNpu(MetaPathFinder):
    """Gives our stand-in for torch_npu. Where none is installed, only the program finds it."""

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


def _start_reports(settings: Settings) -> None:
    import_module(f"{_HERE}._reports").start_reports(settings)


def _turn_off_ascend(device: str) -> None:
    import_module("compat.dispatch").backends()["ascend"].reason = f"it runs with --device {device}"
